"""Values that cannot be true, and rows that cannot be two people."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bids_app.cohort.cohort import MeasureTable

ML_PER_UNIT = {"mm^3": 1e-3, "mL": 1.0, "L": 1e3}
MAX_AGE_YEARS = 120
HEAD_SIZE_ML = (800, 2600)  # over four SDs from the adult mean, either way
INFANT_YEARS, MIN_INFANT_HEAD_ML = 3, 200
MAX_BRAIN_TO_HEAD = 1.2  # FreeSurfer's eTIV is a scale factor, not a mask, and may fall a little short of the brain
MAX_VOLUME_TO_HEAD = 2.0
MIN_SOLID_SHARE = 5e-4  # of head size: tissue this large in most people is never truly zero
BRAIN_SUMS = (
    ("total_gm", "total_wm"),
    ("TotalGrayVol", "CerebralWhiteMatterVol"),
    ("TotalGrayVol", "CorticalWhiteMatterVol"),
    ("BrainSegVol",),
)
MIN_VALUES_OF_DUPLICATE = 3


@dataclass(frozen=True)
class Impossible:
    """A value of one row that is left out; a `column` of None takes all the row's values with it."""

    row: int
    column: int | None
    reason: str


def impossible_values(table: MeasureTable, ages: np.ndarray) -> list[Impossible]:
    """Find impossible head sizes, and then single values that are infinite, negative, zero or larger than the head."""
    heads = {found.row: found for found in _impossible_heads(table, ages)}
    return [*heads.values(), *(found for found in _impossible_cells(table) if found.row not in heads)]


def brain_to_head(table: MeasureTable) -> np.ndarray:
    """Return grey plus white matter over head size (rows,), or NaN if the table does not have them in one unit."""
    for names in BRAIN_SUMS:
        if table.icv is not None and set(names) <= set(table.names):
            ratio = sum(table.column(name) for name in names) / np.where(table.icv > 0, table.icv, np.nan)
            if 0.1 < _median(ratio) < 10:
                return ratio
    return np.full(len(table.values), np.nan)


def duplicates(table: MeasureTable) -> list[tuple[int, int]]:
    """Find the pairs of an earlier and a later row whose values are all the same."""
    first: dict[bytes, int] = {}
    rows = np.flatnonzero(np.isfinite(table.values).sum(axis=1) >= MIN_VALUES_OF_DUPLICATE).tolist()
    pairs = ((first.setdefault(table.values[row].tobytes(), row), row) for row in rows)
    return [(earlier, later) for earlier, later in pairs if earlier != later]


def _impossible_heads(table: MeasureTable, ages: np.ndarray) -> Iterator[Impossible]:
    if table.head_size is None:
        return
    ml = table.column(table.head_size) * ML_PER_UNIT[table.measure(table.head_size).units]
    ratio = brain_to_head(table)
    for row in np.flatnonzero(ratio > MAX_BRAIN_TO_HEAD).tolist():
        yield Impossible(row, None, f"impossible head size: {ml[row]:.0f} mL for a brain of {ml[row] * ratio[row]:.0f}")
    least = np.where(ages < INFANT_YEARS, MIN_INFANT_HEAD_ML, HEAD_SIZE_ML[0])
    for row in np.flatnonzero((ml < least) | (ml > HEAD_SIZE_ML[1])).tolist():
        yield Impossible(
            row, None, f"impossible head size: {ml[row]:.0f} mL, outside {least[row]} to {HEAD_SIZE_ML[1]}"
        )


def _impossible_cells(table: MeasureTable) -> Iterator[Impossible]:
    head = np.nan if table.icv is None else _median(table.icv)
    for column, (measure, values) in enumerate(zip(table.measures, table.values.T, strict=True)):
        wrong = np.isinf(values)
        if measure.kind == "volume":
            share = _median(values) / head
            wrong |= values < 0
            wrong |= (values == 0) & (measure.abnormal == "low" and share > MIN_SOLID_SHARE)
            wrong |= (values > MAX_VOLUME_TO_HEAD * head) & (share < MAX_VOLUME_TO_HEAD)
        for row in np.flatnonzero(wrong).tolist():
            yield Impossible(row, column, f"impossible value: {measure.name} is {values[row]:g}; the others are used")


def _median(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) else np.nan
