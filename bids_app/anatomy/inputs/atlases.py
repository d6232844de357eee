"""`--atlas-dir`: each atlas is prepared once and cached, then fused on every scan."""

import hashlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bids_app.anatomy.inputs.atlas_files import (
    LABEL_TABLE,
    AtlasFiles,
    Regions,
    find_atlases,
    labels_in,
    read_labels,
    read_regions,
)
from bids_app.anatomy.inputs.options import ReferenceOptions
from bids_app.derivatives.cache import Entry, entry_path, is_cached, make_once
from bids_app.errors import DataError
from bids_app.io.files import sha256
from bids_app.io.images import read_volume
from bids_app.running.tasks import Workers


@dataclass(frozen=True, eq=False)
class AtlasSet:
    names: tuple[str, ...]
    entries: tuple[Path, ...]  # in the cache
    regions: Regions
    digest: str  # of the atlases, their table, and how they were prepared


def prepare_atlases(options: ReferenceOptions, workers: Workers) -> AtlasSet | None:
    if options.atlas_dir is None:
        return None
    atlases, table = find_atlases(options.atlas_dir), options.atlas_dir / LABEL_TABLE
    regions = read_regions(table, set().union(*(labels_in(atlas.labels) for atlas in atlases)))
    method = options.registration, options.bias
    entries = {a: entry_path(options.cache, "atlas", sha256(a.t1w), sha256(a.labels), *method) for a in atlases}
    missing = [(atlas, entry) for atlas, entry in entries.items() if not is_cached(entry)]
    list(workers.map(partial(_cache, options), missing, "Preparing atlases"))
    digest = hashlib.sha256(repr(([entry.name for entry in entries.values()], regions)).encode()).hexdigest()
    return AtlasSet(tuple(atlas.name for atlas in atlases), tuple(entries.values()), regions, digest)


def _cache(options: ReferenceOptions, item: tuple[AtlasFiles, Path]) -> None:
    from bids_app.anatomy.fusion import prepare_atlas

    files, entry = item

    def prepare() -> Entry:
        t1w, labels = read_volume(files.t1w), read_labels(files.labels)
        try:
            return vars(prepare_atlas(t1w, labels, options.registration, options.bias))
        except DataError as error:
            raise DataError(f"The atlas {files.t1w}: {error}") from error

    make_once(entry, prepare)
