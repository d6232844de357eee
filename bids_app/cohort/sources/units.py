"""The units of a table's volumes, and its values in other units, told by the size that a structure can have."""

from collections.abc import Sequence
from math import isfinite, log, nan

import numpy as np

from bids_app.cohort.cohort import ML_PER_UNIT
from bids_app.quantities import Measure

# Units are a thousand times apart. Atrophy leaves more than a thirtieth of a tissue; fluid varies more.
TISSUE_FACTOR, FLUID_FACTOR = 30.0, 200.0
TISSUE_SPREAD, FLUID_SPREAD = 0.25, 0.8  # the largest SD of the logarithm that each factor is safe with
MAD_TO_SD = 1.4826


def middle(values: np.ndarray) -> float:
    """Return the lower median of the positive values, or NaN. Of values in two units, it is never between the two."""
    positive = values[(values > 0) & np.isfinite(values)]
    at = (len(positive) - 1) // 2
    return float(np.partition(positive, at)[at]) if len(positive) else nan


def nearest_units(value: float, typical_ml: float) -> str:
    """Return the units in which a value is nearest to a structure's typical size, or ``""`` if either is unknown."""
    if not (isfinite(value) and isfinite(typical_ml)):
        return ""
    return min(ML_PER_UNIT, key=lambda units: abs(log(value) + log(ML_PER_UNIT[units] / typical_ml)))


def tolerated_factor(spread: float, is_tissue: bool) -> float:
    """Return how many times too large or small a value must be to be in other units, given the SD of logarithms."""
    return TISSUE_FACTOR if is_tissue and spread < TISSUE_SPREAD else FLUID_FACTOR if spread < FLUID_SPREAD else np.inf


def in_other_units(measures: Sequence[Measure], values: np.ndarray, head_size: str | None) -> np.ndarray:
    """Mark the values (rows, measures) that are in other units than most of their column.

    Where most of a row's volumes are, so are those that vary too much to be judged alone. Head sizes are not judged.
    """
    wrong, judged = np.zeros(values.shape, bool, "F"), np.zeros(values.shape, bool, "F")
    for index, (measure, column) in enumerate(zip(measures, values.T, strict=True)):
        rows = np.flatnonzero((column > 0) & np.isfinite(column))
        if measure.name != head_size and 4 * len(rows) > 3 * np.isfinite(column).sum():
            distance = np.abs(np.log(column[rows]) - log(middle(column)))
            near = distance[distance < log(TISSUE_FACTOR)]
            spread = MAD_TO_SD * float(np.median(near))
            factor = tolerated_factor(spread, is_tissue=measure.abnormal == "low")
            wrong[rows, index], judged[rows, index] = distance > log(factor), isfinite(factor)
    volumes = np.array([measure.kind == "volume" and measure.name != head_size for measure in measures])
    most = 2 * wrong[:, volumes].sum(axis=1) >= np.maximum(judged[:, volumes].sum(axis=1), 1)
    most &= wrong[:, volumes].sum(axis=1) >= np.minimum(judged[:, volumes].sum(axis=1), 2)
    return wrong | (most[:, None] & volumes & np.isfinite(values))
