"""Normative ranges in a measure's own units: for each scan, and as curves over age."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bids_app.cohort.cohort import Cohort, MeasureTable
from bids_app.norms.design import AGE, LOG_HEAD_SIZE
from bids_app.norms.model import Family, Norms, Rows, lookup, select_rows, usable_rows
from bids_app.norms.regression import Offsets, Prediction

CURVE_POINTS = 60


@dataclass(frozen=True)
class Curves:
    """Centile `bands` (centiles, ages) of a typical control, and each scan's value `adjusted` to such a person.

    A typical control has the mean head size and covariates, at the average site. An adjusted value keeps its centile.
    """

    ages: np.ndarray
    bands: np.ndarray
    adjusted: np.ndarray


def centile_values(norms: Norms, cohort: Cohort, table: MeasureTable, centile: float) -> np.ndarray:
    """Return the value at `centile` (0 to 100) for a new healthy person like each scan, (scans, measures)."""
    values = np.full(table.values.shape, np.nan)
    for family in norms.families:
        rows = select_rows(cohort, table, family.scope, np.flatnonzero(usable_rows(cohort, table, family.scope)))
        columns = lookup(table.names, np.array(family.scope.measures))
        if len(rows):
            limits = _quantile(family, family.predict(rows), centile) * rows.divisor
            values[np.ix_(rows.index, columns[columns >= 0])] = limits[columns >= 0].T
    return values


def age_curves(
    norms: Norms, cohort: Cohort, table: MeasureTable, measure: str, centiles: Sequence[float]
) -> Curves | None:
    """Return the curves of one measure (a flow's for the commonest protocol), or None if it has no norms over age."""
    families = [f for f in norms.families if measure in f.scope.measures and AGE in f.design.numeric]
    if not families:
        return None
    family = max(families, key=lambda f: usable_rows(cohort, table, f.scope).sum())
    at, age = family.scope.measures.index(measure), family.design.numeric[AGE]
    ages = np.linspace(age.low, age.high, CURVE_POINTS)
    curve, divisor = _typical(family, ages)
    bands = np.array([_quantile(family, curve, centile)[at] for centile in centiles]) * divisor
    adjusted = np.full(len(cohort), np.nan)
    rows = select_rows(cohort, table, family.scope, np.flatnonzero(usable_rows(cohort, table, family.scope)))
    if len(rows) and AGE in rows.covariates:
        own, typical = family.predict(rows), _typical(family, rows.covariates[AGE])[0]
        moved = typical.mean + typical.scale * (family.shape.transform(rows.values) - own.mean) / own.scale
        adjusted[rows.index] = family.shape.restore(moved)[at] * divisor
    return Curves(ages, bands, adjusted)


def _quantile(family: Family, prediction: Prediction, centile: float) -> np.ndarray:
    # `stdtrit` is only good to 1e-9 or so in older SciPy; the incomplete beta function is exact.
    tail = special.betaincinv(0.5, prediction.dof / 2, abs(centile / 50 - 1))
    t = np.sign(centile - 50) * np.sqrt(prediction.dof * tail / (1 - tail))
    return family.shape.restore(prediction.mean + t * prediction.scale)


def _typical(family: Family, ages: np.ndarray) -> tuple[Prediction, float]:
    """Return the prediction for typical controls of these ages, and their head size (1 if that plays no part)."""
    design, count = family.design, len(ages)
    covariates = {name: np.full(count, term.mean) for name, term in design.numeric.items()}
    covariates |= {name: np.full(count, "") for name in design.categories} | {AGE: ages}
    sites = family.offsets if family.sites else family.offsets.with_unseen(family.shape.site_ratio)
    average = Offsets(*(np.mean(part, axis=1, keepdims=True) for part in (sites.offset, sites.variance, sites.centre)))
    rows = Rows(np.arange(count), np.empty((0, count)), np.ones(count), covariates)
    divisor = float(np.exp(design.numeric[LOG_HEAD_SIZE].mean)) if LOG_HEAD_SIZE in design.numeric else 1.0
    return family.predict(rows, average), divisor
