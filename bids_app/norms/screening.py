"""Values of controls that are too wild to be fitted: a slip of the decimal point, or a failed measurement."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from bids_app.cohort.cohort import Cohort, MeasureTable
from bids_app.norms.fit import FAMILY_VALUES, MIN_CONTROLS, ModelForm, scopes
from bids_app.norms.model import Rows, control_index, lookup, select_rows
from bids_app.norms.regression import JITTER, Equations
from bids_app.norms.shape import Sample, first_shape, quartiles

FALSE_ALARM = 0.003  # the chance that any one of a measure's values is set aside, if all are sound and log-normal
GROSS_FACTOR, GROSS_SD = 4.0, 6.0  # a value this many times too large or small is wild on less evidence
SUSPECT_IQR = 2.0  # beyond the quartiles: such values start outside the fit, so that they cannot hide one another
SITE_RATIO = 1.0  # a whole site may lie far from the others without being wild
LEAST_DOF = 4  # with fewer, the values that are left can fit closely by chance, so only gross ones are set aside
MAX_ROUNDS = 4
CURVED_CONTROLS = 40


def wild_values(cohort: Cohort, table: MeasureTable) -> np.ndarray:
    """Mark the controls' values (scans, measures) that lie too far from a fit to the other controls.

    A wild head size takes all that scan's shares with it.
    """
    wild, size = np.zeros(table.values.shape, bool), max(1, FAMILY_VALUES // max(len(cohort), 1))
    for scope in sorted(scopes(table), key=lambda scope: scope.per_head_size):
        index = control_index(cohort, table, scope)
        columns = lookup(table.names, np.array(scope.measures))
        if scope.per_head_size and table.head_size:
            wild_head = wild[index, table.names.index(table.head_size)]
            wild[np.ix_(index[wild_head], columns)] = True
            index = index[~wild_head]
        for start in range(0, len(columns) if len(index) >= MIN_CONTROLS else 0, size):
            rows = select_rows(cohort, table, replace(scope, measures=scope.measures[start : start + size]), index)
            wild[np.ix_(index, columns[start : start + size])] = _screen(rows).T
    return wild & np.isfinite(table.values)


def without(table: MeasureTable, wild: np.ndarray) -> MeasureTable:
    """Return the table with these values missing."""
    return replace(table, values=np.where(wild.T, np.nan, table.values.T).T) if wild.any() else table


def named(cohort: Cohort, table: MeasureTable, wild: np.ndarray) -> Iterator[str]:
    """Yield each person who has wild values, with their measures."""
    for row in np.flatnonzero(wild.any(axis=1)).tolist():
        yield f"{cohort.people[row]} ({', '.join(np.array(table.names)[wild[row]])})"


def _screen(rows: Rows) -> np.ndarray:
    """Set the suspects aside, then judge every value by a fit to the others, until the verdicts no longer change."""
    form = ModelForm(power=0.0, curved=len(rows) >= CURVED_CONTROLS, flexible=False, fits_head_size=True)
    sample, _ = rows.sample(form.design(rows))
    shape = first_shape(sample, form.power)
    normal = shape.transform(sample.values)
    low, high = quartiles(normal).T[..., None]
    wild = (high > low) & ((normal < low - SUSPECT_IQR * (high - low)) | (normal > high + SUSPECT_IQR * (high - low)))
    unsettled = np.flatnonzero(high > low)
    for _ in range(MAX_ROUNDS):
        if len(unsettled):
            before = wild[unsettled]
            wild[unsettled] = _judge(normal[unsettled], before, shape.power[unsettled] == 0, sample)
            unsettled = unsettled[(wild[unsettled] != before).any(axis=1)]
    return wild


def _judge(normal: np.ndarray, aside: np.ndarray, logarithmic: np.ndarray, sample: Sample) -> np.ndarray:
    """Test each value's studentised residual, from a fit without it and without those that are set `aside`."""
    known = np.isfinite(normal)
    used = (known & ~aside).astype(float)
    equations = Equations(np.where(used > 0, normal, 0), sample.x, used, sample.sites, sample.site_count)
    fit, by_site = equations.solve(np.full(len(normal), SITE_RATIO))
    offsets = by_site.take(sample.sites)
    leverage = fit.leverage(sample.x, offsets)
    inflation = 1 / np.maximum(1 - used * leverage, JITTER)
    residual = (normal - fit.mean(sample.x, offsets)) * inflation
    dof = fit.dof[:, None] - used
    variance = np.maximum(fit.squares[:, None] - used * residual**2 / inflation, JITTER) / np.maximum(dof, 1)
    t = np.abs(residual) / np.sqrt(variance * (1 + leverage * inflation))
    tail = FALSE_ALARM / 2 / known.sum(axis=1, keepdims=True)
    fitted_limit, aside_limit = (-special.stdtrit(np.maximum(fit.dof[:, None] - one, 1), tail) for one in (1, 0))
    gross = logarithmic[:, None] & (np.abs(residual) > np.log(GROSS_FACTOR)) & (t > GROSS_SD)
    return known & (dof >= 1) & (gross | ((dof >= LEAST_DOF) & (t > np.where(aside, aside_limit, fitted_limit))))
