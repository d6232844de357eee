"""`--atlas-dir`: each atlas is prepared once and cached, then fused on every scan."""

import hashlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bids_app.anatomy.result import Anatomy
from bids_app.dataset.atlases import LABEL_TABLE, AtlasFiles, Regions, find_atlases, read_labels, read_regions
from bids_app.dataset.cache import entry_path, is_cached
from bids_app.dataset.files import sha256
from bids_app.imaging.volume import Volume
from bids_app.running.tasks import Workers
from bids_app.settings import Settings

MULTIATLAS = "multiatlas"


@dataclass(frozen=True, eq=False)
class AtlasSet:
    names: tuple[str, ...]
    entries: tuple[Path, ...]  # in the cache
    regions: Regions
    digest: str  # of the atlases, their table, and how they were prepared


def prepare_atlases(settings: Settings, workers: Workers) -> AtlasSet | None:
    if settings.atlas_dir is None:
        return None
    atlases, table = find_atlases(settings.atlas_dir), settings.atlas_dir / LABEL_TABLE
    used = {
        int(label)
        for atlas in atlases
        for label in np.flatnonzero(np.bincount(read_labels(atlas.labels).data.ravel("K")))
    }
    regions = read_regions(table, used)
    entries = {
        atlas: entry_path(
            settings.cache, "atlas", sha256(atlas.t1w), sha256(atlas.labels), settings.registration, settings.bias
        )
        for atlas in atlases
    }
    missing = [(atlas, entry) for atlas, entry in entries.items() if not is_cached(entry)]
    list(workers.map(partial(_cache, settings), missing, "Preparing atlases"))
    digest = hashlib.sha256(repr(([entry.name for entry in entries.values()], regions)).encode()).hexdigest()
    return AtlasSet(tuple(atlas.name for atlas in atlases), tuple(entries.values()), regions, digest)


def fuse_atlases(atlases: AtlasSet, anatomy: Anatomy, settings: Settings) -> Volume:
    raise NotImplementedError


def _cache(settings: Settings, item: tuple[AtlasFiles, Path]) -> None:
    raise NotImplementedError
