"""The feature sets that come from tables: the cohort's measures, and the regions of further atlases."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from bids_app.anatomy.outputs.stored import StoredAnatomy
from bids_app.choices import VOXEL_SETS, feature_set_names
from bids_app.classification.features import FeatureSet
from bids_app.classification.regions import atlas_features, table_features
from bids_app.cohort.cohort import OWN, Cohort
from bids_app.derivatives.regions import BUILT_IN, read_regions, read_values
from bids_app.quantities import VOLUME


def tabular_sets(
    cohort: Cohort, rows: np.ndarray, sources: Iterable[str], names: Iterable[str], output_dir: Path | None
) -> Iterator[FeatureSet]:
    """Yield each named feature set that a source allows.

    `region` also brings `region_<atlas>` for each further atlas.
    """
    wanted = [name for name in feature_set_names() if name in names and name not in VOXEL_SETS]
    for source in sources:
        for name in wanted:
            if features := table_features(source, name, cohort.sources[source], rows):
                yield features
            if output_dir and source == OWN and name == "region":
                yield from _atlas_sets(cohort, rows, output_dir)


def _atlas_sets(cohort: Cohort, rows: np.ndarray, output_dir: Path) -> Iterator[FeatureSet]:
    """Yield a feature set for each further atlas by which everyone was labelled."""
    table, stems = cohort.sources[OWN], [cohort.scans[row].t1w for row in rows]
    anatomies = [StoredAnatomy(output_dir / stem) for stem in stems if stem]
    for atlas in sorted(set(anatomies[0].qc["Segmentations"]) - {BUILT_IN}) if anatomies else ():
        if any(name.startswith(f"{atlas}_") for name in table.names):
            grey = [_grey_matter(output_dir / stem, atlas) if stem else {} for stem in stems]
            if features := atlas_features(OWN, atlas, grey, table, rows):
                yield features


def _grey_matter(prefix: Path, atlas: str) -> dict[str, float]:
    """Read the grey matter of each single label of an atlas. Sums such as lobes would count their parts twice."""
    labels = read_regions(prefix, atlas)
    grey = read_values(prefix, VOLUME, atlas, ["gm_ml"])["gm_ml"]
    return {name: volume for name, volume in grey.items() if len(labels.get(name, ())) == 1}
