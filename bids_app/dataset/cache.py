"""`--cache-dir`: arrays that depend only on an atlas or a template, made once for all scans and array jobs."""

import hashlib
import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from bids_app import __version__
from bids_app.dataset.files import atomic_path, exclusive
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume

Entry = Mapping[str, Volume | Transform]


def entry_path(cache_dir: Path, kind: str, *recipe: object) -> Path:
    """Named by a hash of the version and `recipe`, so an entry is never stale and no user's text is in a path."""
    digest = hashlib.sha256(json.dumps([__version__, *recipe]).encode()).hexdigest()
    return cache_dir / f"{kind}-{digest[:32]}.npz"


def is_cached(path: Path) -> bool:
    return zipfile.is_zipfile(path)


def make_once(path: Path, make: Callable[[], Entry]) -> None:
    """Other processes that want the same entry wait for this one."""
    if is_cached(path):  # without a lock, so that a filled cache may be read-only
        return
    with exclusive(path):
        if not is_cached(path):
            arrays = {f"{name}.{part}": array for name, item in make().items() for part, array in _parts(item).items()}
            with atomic_path(path) as partial:
                np.savez(partial, allow_pickle=False, **arrays)


def load_volume(path: Path, name: str) -> Volume:
    with np.load(path) as arrays:
        return Volume(arrays[f"{name}.data"], arrays[f"{name}.affine"])


def load_transform(path: Path, name: str) -> Transform:
    with np.load(path) as arrays:
        return Transform(arrays[f"{name}.matrix"], load_volume(path, name) if f"{name}.data" in arrays else None)


def _parts(item: Volume | Transform) -> dict[str, np.ndarray]:
    if isinstance(item, Volume):
        return {"data": item.data, "affine": item.affine}
    return {"matrix": item.matrix, **(_parts(item.displacement) if item.displacement else {})}
