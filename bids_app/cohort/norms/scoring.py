"""Z-scores and centiles from prediction intervals."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from bids_app.cohort.cohort import Cohort, Kind, MeasureTable
from bids_app.cohort.norms.design import AGE, HEAD_SIZE
from bids_app.cohort.norms.fit import Recipe
from bids_app.cohort.norms.model import Family, Norms, Rows, control_index, lookup, select_rows, usable_rows
from bids_app.cohort.norms.regression import Equations, FittedRows, Prediction
from bids_app.cohort.norms.shape import Shape

FLAG_CENTILE = 10.0  # Schmitter, figures 1 to 3; split between the tails where either is abnormal
SHAPE_FOLDS = 5
UNSEEN_SITE = "unseen site"
AGE_OUTSIDE = "age outside the fitted range"
OTHER_PROTOCOL = "flow is not scored: no norms for this ASL protocol"

Predicted = tuple[Rows, Shape, Prediction]
Predictor = Callable[[Family, Rows], Iterator[Predicted]]


@dataclass(frozen=True)
class Scores:
    """Arrays of (scans, measures), in the order of the table that was scored, NaN where there is no score.

    `expected` is the healthy median, in the measure's units. `flagged` marks a centile in the abnormal tail. `doubts`
    maps each reason to doubt a score to the scans that it holds for.
    """

    z: np.ndarray
    centile: np.ndarray
    expected: np.ndarray
    flagged: np.ndarray
    doubts: dict[str, np.ndarray]

    @property
    def cautions(self) -> list[str]:
        """Each scan's doubts, as text."""
        return [self.caution(row) for row in range(len(self.z))]

    def caution(self, row: int, kind: Kind = "flow") -> str:
        """One scan's doubts about its measures of one kind."""
        doubts = (doubt for doubt, holds in self.doubts.items() if holds[row])
        return "; ".join(doubt for doubt in doubts if kind == "flow" or doubt != OTHER_PROTOCOL)


def score_new(norms: Norms, cohort: Cohort, table: MeasureTable) -> Scores:
    """Score people whom the norms have not seen."""
    return score_with(norms, cohort, table, lambda family, rows: iter([(rows, family.shape, family.predict(rows))]))


def score_fitted(norms: Norms, cohort: Cohort, table: MeasureTable) -> Scores:
    """Score the cohort that the norms were fitted to. No scan of a control meets a fit that saw that control."""

    def predictor(family: Family, rows: Rows) -> Iterator[Predicted]:
        controls = select_rows(cohort, table, family.scope, control_index(cohort, table, family.scope))
        own = lookup(cohort.individuals[controls.index], cohort.individuals[rows.index])
        others = rows.take(np.flatnonzero(own < 0))
        yield others, family.shape, family.predict(others)
        yield from _held_out(family, Recipe.of(norms.model, len(controls)), controls, rows, own)

    return score_with(norms, cohort, table, predictor)


def unfitted_values(norms: Norms, cohort: Cohort, table: MeasureTable) -> Iterator[tuple[str, str]]:
    """The control and the measure of each value that lay outside the fences, and so was kept out of the fit."""
    for family in norms.families:
        rows = select_rows(cohort, table, family.scope, control_index(cohort, table, family.scope))
        outside = np.isfinite(rows.values) & ~family.shape.inside(family.shape.transform(rows.values))
        yield from ((cohort.people[rows.index[row]], family.scope.measures[at]) for at, row in np.argwhere(outside))


def _held_out(family: Family, recipe: Recipe, controls: Rows, rows: Rows, own: np.ndarray) -> Iterator[Predicted]:
    """The shape comes from the folds without the person, and the regression from every control but the person."""
    design = family.design
    sample, sites = controls.sample(design)
    folds = np.arange(len(controls)) % SHAPE_FOLDS
    for fold in range(SHAPE_FOLDS):
        shape = recipe.shape(sample.take(np.flatnonzero(folds != fold)))
        normal, weights = shape.prepare(sample)
        fit, offsets = Equations(normal, sample.x, weights, sample.sites, len(sites)).solve(shape.site_ratio)
        offsets = offsets.with_unseen(shape.site_ratio)
        members = np.flatnonzero((own >= 0) & (folds[own] == fold))
        scans, seen = rows.take(members), own[members]
        at, seen_at = lookup(sites, scans.sites), sample.sites[seen]
        fitted = FittedRows(normal[:, seen], sample.x[seen], weights[:, seen], offsets.take(seen_at), at == seen_at)
        x = design.mean_columns(scans.covariates, len(scans))
        scan_weights = shape.weights(design.spread_columns(scans.covariates, len(scans)))
        yield scans, shape, fit.predict_without(x, scan_weights, offsets.take(at), fitted)


def score_with(norms: Norms, cohort: Cohort, table: MeasureTable, predictor: Predictor) -> Scores:
    """Score every usable scan against the predictions that `predictor` makes for it."""
    z, expected = np.full(table.values.shape, np.nan), np.full(table.values.shape, np.nan)
    doubts: dict[str, np.ndarray] = {}
    for family in norms.families:
        usable = select_rows(cohort, table, family.scope, np.flatnonzero(usable_rows(cohort, table, family.scope)))
        if not len(usable):
            continue
        columns = lookup(table.names, np.array(family.scope.measures))
        present = columns >= 0
        for rows, shape, prediction in predictor(family, usable):
            cells = np.ix_(rows.index, columns[present])
            z[cells] = _normal_scores(shape.transform(rows.values), prediction)[present].T
            expected[cells] = (shape.restore(prediction.mean) * rows.divisor)[present].T
        for doubt, holds in _doubts(family, usable):
            doubts.setdefault(doubt, np.zeros(len(cohort), bool))[usable.index[holds]] = True
    if table.flow_protocols is not None:
        known = [family.scope.protocol for family in norms.families if family.scope.protocol]
        doubts[OTHER_PROTOCOL] = table.measured("flow") & ~np.isin(table.flow_protocols, known)
    centile = 100 * special.ndtr(z)
    return Scores(z, centile, expected, _flags(centile, table), {d: rows for d, rows in doubts.items() if rows.any()})


def _normal_scores(normal: np.ndarray, prediction: Prediction) -> np.ndarray:
    """The normal deviate with the same tail probability, taken in the nearer tail, where it is not rounded to 1."""
    t = (normal - prediction.mean) / prediction.scale
    tail = np.maximum(special.stdtr(prediction.dof, -np.abs(t)), np.finfo(float).tiny)
    return np.copysign(special.ndtri(tail), t)


def _flags(centile: np.ndarray, table: MeasureTable) -> np.ndarray:
    tails = {"low": (FLAG_CENTILE, 0.0), "high": (0.0, FLAG_CENTILE), "both": (FLAG_CENTILE / 2, FLAG_CENTILE / 2)}
    low, high = np.array([tails[measure.abnormal] for measure in table.measures]).T
    return (centile < low) | (centile > 100 - high)


def _doubts(family: Family, rows: Rows) -> Iterator[tuple[str, np.ndarray]]:
    yield UNSEEN_SITE, family.site_indices(rows.sites) < 0
    for name, term in family.design.numeric.items():
        if name in rows.covariates:
            values = rows.covariates[name]
            label = "head size" if name == HEAD_SIZE else name
            outside = AGE_OUTSIDE if name == AGE else f"{label} outside the fitted range"
            yield outside, (values < term.low) | (values > term.high)
            yield f"no {label}: taken as the controls' mean", np.isnan(values) & (name in family.design.terms)
    for name, category in family.design.categories.items():
        if name in rows.covariates:
            values = rows.covariates[name]
            yield f"{name} unlike the controls'", (values != "") & ~np.isin(values, category.levels)
            yield f"no {name}: taken as the controls' mean", (values == "") & (name in family.design.terms)
