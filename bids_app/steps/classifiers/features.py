"""The feature sets that come from tables: the cohort's measures, and the regions of further atlases."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from bids_app.cohort.classification.features import FeatureSet
from bids_app.cohort.classification.people import OWN
from bids_app.cohort.classification.regions import atlas_features, table_features
from bids_app.cohort.classification.voxels import VOXEL_SETS
from bids_app.cohort.cohort import Cohort
from bids_app.dataset.anatomy import STRUCTURES, StoredAnatomy
from bids_app.dataset.files import read_json
from bids_app.dataset.scan import derivative
from bids_app.dataset.tables import read_table
from bids_app.settings import FEATURE_SETS


def tabular_sets(
    cohort: Cohort, rows: np.ndarray, sources: Iterable[str], names: Iterable[str], output_dir: Path
) -> Iterator[FeatureSet]:
    """Those of the named sets that each source allows. `region` brings `region_<atlas>` for each further atlas."""
    wanted = [name for name in FEATURE_SETS if name in names and name not in VOXEL_SETS]
    for source in sources:
        for name in wanted:
            if features := table_features(source, name, cohort.sources[source], rows):
                yield features
            if source == OWN and name == "region":
                yield from _atlas_sets(cohort, rows, output_dir)


def _atlas_sets(cohort: Cohort, rows: np.ndarray, output_dir: Path) -> Iterator[FeatureSet]:
    """The cohort has an atlas's measures only if everyone was labelled by it."""
    table, stems = cohort.sources[OWN], [cohort.scans[row].t1w for row in rows]
    anatomies = [StoredAnatomy(output_dir / stem) for stem in stems if stem]
    for atlas in sorted(set(anatomies[0].qc["Segmentations"]) - {STRUCTURES}) if anatomies else ():
        if any(name.startswith(f"{atlas}_") for name in table.names):
            grey = [_grey_matter(output_dir / stem, atlas) if stem else {} for stem in stems]
            if features := atlas_features(OWN, atlas, grey, table, rows):
                yield features


def _grey_matter(prefix: Path, atlas: str) -> dict[str, float]:
    """Of each row that is a single label: sums such as lobes would count their parts twice."""
    labels = read_json(derivative(prefix, f"seg-{atlas}_volumes.json"))["Regions"]
    table = read_table(derivative(prefix, f"seg-{atlas}_volumes.tsv"), key=("name",))
    rows = zip(table.text("name"), table.numbers("gm_ml"), strict=True)
    return {name: volume for name, volume in rows if len(labels.get(name, ())) == 1}
