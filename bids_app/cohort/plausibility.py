"""Values that cannot be true, and rows that cannot be two people."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from bids_app.cohort.cohort import ML_PER_UNIT, MeasureTable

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
MIN_PEOPLE = 5  # to judge a covariate by
WILD_CHANCE, WILD_SD = 0.01, 4.0  # a wild covariate is this unlikely among so many people, and this far from the mean
WILD_GAP_SD, CODE_GAP_SD = 2.0, 10.0  # to the nearest value: for one or two people, and for more who have a code as 999
MAX_WILD_SHARE = 0.1
CHILD_YEARS, CHILD_GAP_YEARS = 12.0, 10.0  # an adult's age with the decimal point slipped is a child's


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


def wild_covariate(values: np.ndarray, judges: np.ndarray, is_age: bool) -> np.ndarray:
    """Mark the values that a wide gap parts from those of nearly all the `judges`, who have one row each."""
    ordered = np.sort(values[judges & np.isfinite(values)])
    if len(ordered) < MIN_PEOPLE:
        return np.zeros(len(values), bool)
    low, high = -np.inf, np.inf
    for _ in range(2):  # one end's wild values hide the other's
        sound = ordered[(ordered > low) & (ordered < high)]
        low, high = max(low, _wild_below(sound, is_age)), min(high, -_wild_below(-sound[::-1], is_age))
    return (values <= low) | (values >= high)


def _wild_below(ordered: np.ndarray, is_age: bool) -> float:
    """Return the largest of the wild values at the lower end of sorted ones, or minus infinity."""
    most = max(1, int(MAX_WILD_SHARE * len(ordered)))
    gaps = np.diff(ordered[: most + 1])
    for count in sorted({1, min(2, most), int(gaps.argmax()) + 1}, reverse=True):
        last, gap, rest = ordered[count - 1], gaps[count - 1], ordered[count:]
        if len(rest) < MIN_PEOPLE - 1 or rest[0] == rest[-1]:
            continue
        sd = rest.std(ddof=1) * np.sqrt(1 + 1 / len(rest))
        far = rest.mean() - last > sd * max(WILD_SD, -special.stdtrit(len(rest) - 1, WILD_CHANCE / 2 / len(ordered)))
        if count <= 2 and far and gap > max(WILD_GAP_SD * sd, CHILD_GAP_YEARS * is_age):
            return float(last)
        if (0 < last < CHILD_YEARS and gap > CHILD_GAP_YEARS) if is_age else (far and gap > CODE_GAP_SD * sd):
            return float(last)
    return -np.inf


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
    ml = table.column(table.head_size) * _ml(table, table.head_size)
    ratio = brain_to_head(table)
    for row in np.flatnonzero(ratio > MAX_BRAIN_TO_HEAD).tolist():
        yield Impossible(row, None, f"impossible head size: {ml[row]:.0f} mL for a brain of {ml[row] * ratio[row]:.0f}")
    least = np.where(ages < INFANT_YEARS, MIN_INFANT_HEAD_ML, HEAD_SIZE_ML[0])
    for row in np.flatnonzero((ml < least) | (ml > HEAD_SIZE_ML[1])).tolist():
        yield Impossible(
            row, None, f"impossible head size: {ml[row]:.0f} mL, outside {least[row]} to {HEAD_SIZE_ML[1]}"
        )


def _impossible_cells(table: MeasureTable) -> Iterator[Impossible]:
    head = np.nan if table.icv is None else _median(table.icv[table.icv > 0]) * _ml(table, table.head_size)
    for column, (measure, values) in enumerate(zip(table.measures, table.values.T, strict=True)):
        wrong = np.isinf(values)
        if measure.kind == "volume":
            ml = values * _ml(table, measure.name)
            share = _median(ml) / head
            wrong |= values < 0
            wrong |= (values == 0) & (measure.abnormal == "low" and share > MIN_SOLID_SHARE)
            wrong |= (ml > MAX_VOLUME_TO_HEAD * head) & (share < MAX_VOLUME_TO_HEAD)
        for row in np.flatnonzero(wrong).tolist():
            yield Impossible(row, column, f"impossible value: {measure.name} is {values[row]:g}; the others are used")


def _ml(table: MeasureTable, name: str | None) -> float:
    return ML_PER_UNIT.get(table.measure(name).units, np.nan) if name else np.nan


def _median(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return float(np.median(known)) if len(known) else np.nan
