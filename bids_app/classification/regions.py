"""The feature sets that come from a table of measures: Schmitter's volumes, Bron's regions, and the baseline."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from bids_app.classification.features import (
    BASELINE,
    BASELINE_SET,
    BRON,
    SCHMITTER,
    Channel,
    FeatureSet,
    People,
    with_flow,
)
from bids_app.cohort.cohort import MeasureTable
from bids_app.quantities import QUANTITIES, Measure
from bids_app.templates.structures import LOBES, SIDES, STRUCTURES

Regions = Mapping[str, Sequence[str]]  # each feature, and the rows of a table that it sums


def _paired(*names: str) -> list[str]:
    return [f"{side}_{name}" for name in names for side in SIDES]


def _each(names: Sequence[str]) -> Regions:
    return {name: [name] for name in names}


GREY = [structure for structure in STRUCTURES if structure.kind in ("cortex", "deep_grey")]  # supratentorial
LOBE_OF = {
    grey.name: grey.lobe or ("temporal" if grey.name.endswith(("hippocampus", "amygdala")) else "central")
    for grey in GREY
}
ALZHEIMER_REGIONS = _paired(
    "hippocampus", "amygdala", "entorhinal", "parahippocampal", "middle_temporal", "inferior_temporal",
    "posterior_cingulate", "isthmus_cingulate", "precuneus", "inferior_parietal",
)  # fmt: skip
FRONTOTEMPORAL_REGIONS = _paired(
    "rostral_anterior_cingulate", "caudal_anterior_cingulate", "medial_orbitofrontal", "lateral_orbitofrontal",
    "superior_frontal", "rostral_middle_frontal", "insula",
)  # fmt: skip
SCHMITTER_SETS: dict[str, Regions] = {
    "volumes10": _each([
        "total_gm", *_paired("temporal_gm", "hippocampus"),
        "total_csf", *_paired("lateral_ventricle"), "third_ventricle", "fourth_ventricle",
    ]),
    "hippocampus": _each(["hippocampus"]),
}  # fmt: skip
BRON_SETS: dict[str, Regions] = {
    "region": _each(list(LOBE_OF)),
    "selection": _each(ALZHEIMER_REGIONS + FRONTOTEMPORAL_REGIONS),
    "lobe": {
        f"{side}_{lobe}": [name for name, own in LOBE_OF.items() if own == lobe and name.startswith(side)]
        for lobe in (*LOBES, "central")
        for side in SIDES
    },
    "hemisphere": {side: [name for name in LOBE_OF if name.startswith(side)] for side in SIDES},
    "brain": {"brain": list(LOBE_OF)},
}
# In another atlas only a name can tell what is not supratentorial grey matter. These are Bron's exclusions.
NOT_CEREBRAL_GREY = re.compile(
    r"cerebell|verm(is|al)|brain_?stem|pons|medulla|midbrain|nigra|callos|ventricle|_vent$|temporal_?horn|csf|"
    r"white_?matter|(^|_)wm($|_)|chiasm|vessel|choroid|background|unknown"
)


def table_features(source: str, name: str, table: MeasureTable, rows: np.ndarray) -> FeatureSet | None:
    """Build the named feature set for these rows. Returns None if the table lacks a column of it."""
    if name == "measures":
        every = [measure for measure in table.measures if measure.name != table.head_size]
        return _plain_features(source, name, every, table, rows) if source == "measures" else None
    if quantity := QUANTITIES.get(name):
        declared = [quantity.measure(region) for region in quantity.classified]
        columns = (one.name if one in table.measures else table.structures.get(one.name) for one in declared)
        return _plain_features(source, name, [table.measure(column) for column in columns if column], table, rows)
    regions = {**SCHMITTER_SETS, **BRON_SETS}[name]
    found = {member: table.region(member) for members in regions.values() for member in members}
    volumes = {member: values[rows] for member, values in found.items() if values is not None}
    if table.icv is None or len(volumes) < len(found):
        return None
    if name in SCHMITTER_SETS:
        shares = Channel([_summed(regions, volumes.__getitem__) / table.icv[rows, None]])
        return FeatureSet(source, name, SCHMITTER, {"gm": shares}, len(regions), tuple(regions))
    return _bron_features(
        source, name, regions, table.icv[rows], volumes.__getitem__, lambda row: _column(table, rows, f"{row}_cbf_pvc")
    )


def atlas_features(
    source: str, atlas: str, grey_ml: Sequence[Mapping[str, float]], table: MeasureTable, rows: np.ndarray
) -> FeatureSet | None:
    """Build the set `region_<atlas>`, from the grey matter in each label of each row, and the flows in `table`."""
    labels = dict.fromkeys(name for volumes in grey_ml for name in volumes)
    regions = _each([name for name in labels if not NOT_CEREBRAL_GREY.search(name)])
    if not regions or table.icv is None:
        return None
    return _bron_features(
        source,
        f"region_{atlas}",
        regions,
        table.icv[rows],
        volume=lambda name: np.array([volumes.get(name, np.nan) for volumes in grey_ml]),
        flow=lambda name: _column(table, rows, f"{atlas}_{name}_cbf_pvc"),
    )


def _bron_features(
    source: str,
    name: str,
    regions: Regions,
    icv: np.ndarray,
    volume: Callable[[str], np.ndarray],
    flow: Callable[[str], np.ndarray],
) -> FeatureSet:
    """Build Bron's features: grey matter over intracranial volume, and flow averaged over the grey
    matter that has one.
    """
    grey = Channel([_summed(regions, volume) / icv[:, None]])
    weighted = _summed(regions, lambda row: np.nan_to_num(volume(row) * flow(row)))
    measured = _summed(regions, lambda row: np.nan_to_num(volume(row)) * np.isfinite(flow(row)))
    flows = Channel([weighted / np.where(measured > 0, measured, np.nan)])
    channels = with_flow(grey, flows) if measured.any() else {"gm": grey}
    return FeatureSet(source, name, BRON, channels, len(regions), tuple(regions))


def baseline_features(source: str, people: People, columns: Sequence[str] = ()) -> FeatureSet:
    """Build the baseline of age, sex and site, with no image.

    `columns` are those of a saved classifier, if one is used.
    """
    categories = {"sex": people.sex, "site": people.scanner}
    every = [f"{name}={level}" for name, values in categories.items() for level in np.unique(values) if level]
    columns = tuple(columns or ["age", *every])

    def column(name: str) -> np.ndarray:
        category, _, level = name.partition("=")
        return np.where(categories[category] == "", np.nan, categories[category] == level) if level else people.age

    table = Channel([np.column_stack([column(name) for name in columns])])
    return FeatureSet(source, BASELINE_SET, BASELINE, {"table": table}, len(columns), columns)


def _plain_features(
    source: str, name: str, used: Sequence[Measure], table: MeasureTable, rows: np.ndarray
) -> FeatureSet | None:
    """Make each of these measures a feature, divided by head size if its quantity scales with that."""
    if not used:
        return None
    head = 1.0 if table.icv is None else table.icv[rows]
    values = [table.column(measure.name)[rows] / (head if measure.per_head_size else 1.0) for measure in used]
    channels = {"table": Channel([np.column_stack(values)])}
    return FeatureSet(source, name, SCHMITTER, channels, len(used), tuple(measure.name for measure in used))


def _column(table: MeasureTable, rows: np.ndarray, name: str) -> np.ndarray:
    return table.column(name)[rows] if name in table.names else np.full(len(rows), np.nan)


def _summed(regions: Regions, column: Callable[[str], np.ndarray]) -> np.ndarray:
    return np.column_stack([np.sum([column(member) for member in members], axis=0) for members in regions.values()])
