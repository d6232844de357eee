"""`--cache-dir`: arrays that depend only on an atlas or a template, made once for all scans and array jobs."""

import hashlib
import json
import zipfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.errors import DataError
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume
from bids_app.io.files import atomic_path, exclusive
from bids_app.quantities import VOLUME

Entry = Mapping[str, Volume | Transform]


def entry_path(cache_dir: Path, kind: str, *inputs: object) -> Path:
    """Return the path of a cache entry.

    It is named by a hash of the anatomy's method and the `inputs`, so is never stale.
    """
    digest = hashlib.sha256(json.dumps([VOLUME.version, *inputs]).encode()).hexdigest()
    return cache_dir / f"{kind}-{digest[:32]}.npz"


def is_cached(path: Path) -> bool:
    return zipfile.is_zipfile(path)


def make_once(path: Path, make: Callable[[], Entry]) -> None:
    """Make a cache entry unless it exists. Other processes that want the same entry wait for this one."""
    if is_cached(path):  # without a lock, so that a filled cache may be read-only
        return
    with exclusive(path):
        if not is_cached(path):
            arrays = {f"{name}.{part}": array for name, item in make().items() for part, array in _parts(item).items()}
            with atomic_path(path) as partial:
                np.savez(partial, allow_pickle=False, **arrays)


def load_entry(path: Path) -> dict[str, Any]:
    """Read the volumes and transforms that `make` returned."""
    parts: defaultdict[str, dict[str, np.ndarray]] = defaultdict(dict)
    try:
        with np.load(path) as arrays:
            for key, array in arrays.items():
                name, part = key.split(".")
                parts[name][part] = array
    except (zipfile.BadZipFile, ValueError) as error:
        raise DataError(f"{path} is damaged ({error}). Delete it, and it is made again.") from error
    return {name: _whole(**arrays) for name, arrays in parts.items()}


def _whole(matrix: np.ndarray | None = None, **volume: np.ndarray) -> Volume | Transform:
    return Volume(**volume) if matrix is None else Transform(matrix, Volume(**volume) if volume else None)


def _parts(item: Volume | Transform) -> dict[str, np.ndarray]:
    if isinstance(item, Volume):
        return {"data": item.data, "affine": item.affine}
    return {"matrix": item.matrix, **(_parts(item.displacement) if item.displacement else {})}
