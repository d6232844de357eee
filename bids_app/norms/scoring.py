"""Z-scores and centiles from prediction intervals."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from bids_app.cohort.cautions import Caution, Concern
from bids_app.cohort.cohort import Cohort, MeasureTable
from bids_app.norms.builtin import built_in_cautions, within_ages
from bids_app.norms.cautions import FEW_CONTROLS, FLAG_CENTILE, UNSEEN_SITE
from bids_app.norms.design import AGE, LOG_HEAD_SIZE
from bids_app.norms.fit import ModelForm
from bids_app.norms.model import Family, Norms, Rows, control_index, lookup, select_rows, usable_rows
from bids_app.norms.regression import Equations, FittedRows, Prediction
from bids_app.norms.shape import Shape

SHAPE_FOLDS = 5

Predicted = tuple[Rows, Shape, Prediction]
Predictor = Callable[[Family, Rows], Iterator[Predicted]]


@dataclass(frozen=True)
class Scores:
    """The scores of a table, as arrays of (scans, measures) in its order, with NaN where there is none.

    `expected` is the healthy median, in the measure's units. `flagged` marks a centile in the abnormal tail.
    `cautioned` maps each reason to doubt a score to the scans that it holds for.
    """

    z: np.ndarray
    centile: np.ndarray
    expected: np.ndarray
    flagged: np.ndarray
    cautioned: dict[Caution, np.ndarray]

    def cautions_of(self, row: int, kind: str | None = None) -> list[Caution]:
        """Return the cautions about one scan's scores, or about those of one kind of measure."""
        return [one for one, holds in self.cautioned.items() if holds[row] and (not kind or one.kind in (None, kind))]


def score_new(norms: Norms, cohort: Cohort, table: MeasureTable) -> Scores:
    """Score people whom the norms have not seen."""
    return score_with(norms, cohort, table, lambda family, rows: iter([(rows, family.shape, family.predict(rows))]))


def score_fitted(norms: Norms, cohort: Cohort, table: MeasureTable, fitted: MeasureTable) -> Scores:
    """Score the cohort whose `fitted` values made the norms. No scan of a control meets a fit that saw them."""

    def predictor(family: Family, rows: Rows) -> Iterator[Predicted]:
        controls = select_rows(cohort, fitted, family.scope, control_index(cohort, fitted, family.scope))
        own = lookup(cohort.individuals[controls.index], cohort.individuals[rows.index])
        others = rows.take(np.flatnonzero(own < 0))
        yield others, family.shape, family.predict(others)
        yield from _held_out(family, ModelForm.of(norms.model, len(controls)), controls, rows, own)

    return score_with(norms, cohort, table, predictor)


def _held_out(family: Family, form: ModelForm, controls: Rows, rows: Rows, own: np.ndarray) -> Iterator[Predicted]:
    """Predict each control's scans from a fit without that person. The shape leaves out the person's whole fold."""
    design = family.design
    sample, sites = controls.sample(design)
    folds = np.arange(len(controls)) % SHAPE_FOLDS
    for fold in range(SHAPE_FOLDS):
        shape = form.shape(sample.take(np.flatnonzero(folds != fold)))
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
    cautioned: dict[Caution, np.ndarray] = {}
    for family in norms.families:
        usable = select_rows(cohort, table, family.scope, np.flatnonzero(usable_rows(cohort, table, family.scope)))
        if norms.built_in:
            usable = usable.take(np.flatnonzero(within_ages(usable.covariates[AGE])))
        if not len(usable):
            continue
        columns = lookup(table.names, np.array(family.scope.measures))
        present = columns >= 0
        for rows, shape, prediction in predictor(family, usable):
            cells = np.ix_(rows.index, columns[present])
            z[cells] = _normal_scores(shape.transform(rows.values), prediction)[present].T
            expected[cells] = (shape.restore(prediction.mean) * rows.divisor)[present].T
        for caution, holds in (*_cautions(family, usable), *_few_controls(norms, family, usable)):
            cautioned.setdefault(caution, np.zeros(len(cohort), bool))[usable.index[holds]] = True
    unlike = norms.cohort.cautions(cohort) if norms.cohort and not norms.knows_no_scanner else {}
    for caution, holds in {
        **cohort.cautioned,
        **unlike,
        **(built_in_cautions(cohort) if norms.built_in else {}),
    }.items():
        cautioned[caution] = holds & np.isfinite(z).any(axis=1)
    known = [family.scope.protocol for family in norms.families if family.scope.protocol]
    for kind, protocols in () if norms.built_in else table.protocols.items():
        cautioned[Caution(Concern.OTHER_PROTOCOL, kind, kind)] = table.measured(kind) & ~np.isin(protocols, known)
    centile = 100 * special.ndtr(z)
    return Scores(
        z, centile, expected, _flags(centile, table), {d: rows for d, rows in cautioned.items() if rows.any()}
    )


def _normal_scores(normal: np.ndarray, prediction: Prediction) -> np.ndarray:
    """Return the normal deviate with the same tail probability, taken in the nearer tail, where it
    is not rounded to 1.
    """
    t = (normal - prediction.mean) / prediction.scale
    tail = np.maximum(special.stdtr(prediction.dof, -np.abs(t)), np.finfo(float).tiny)
    return np.copysign(special.ndtri(tail), t)


def _flags(centile: np.ndarray, table: MeasureTable) -> np.ndarray:
    tails = {"low": (FLAG_CENTILE, 0.0), "high": (0.0, FLAG_CENTILE), "both": (FLAG_CENTILE / 2, FLAG_CENTILE / 2)}
    low, high = np.array([tails[measure.abnormal] for measure in table.measures]).T
    return (centile < low) | (centile > 100 - high)


def _few_controls(norms: Norms, family: Family, rows: Rows) -> Iterator[tuple[Caution, np.ndarray]]:
    """Yield a caution if few controls stand behind a family. It names the measures if other families have enough."""
    if family.controls < FEW_CONTROLS:
        scope = family.scope
        most = max(other.controls for other in norms.families if other.scope.protocol == scope.protocol)
        named = f"{family.controls} for {', '.join(scope.measures[:3])}{' and others' * (len(scope.measures) > 3)}"
        kind = next(one.kind for one in norms.measures if one.name == scope.measures[0])
        if most >= FEW_CONTROLS:
            yield Caution(Concern.FEW, named, kind), np.isfinite(rows.values).any(axis=0)
        else:
            for kind in dict.fromkeys(one.kind for one in norms.measures if one.name in scope.measures):
                yield Caution(Concern.FEW, str(most), kind), np.ones(len(rows), bool)


def _cautions(family: Family, rows: Rows) -> Iterator[tuple[Caution, np.ndarray]]:
    yield UNSEEN_SITE, family.site_indices(rows.sites) < 0
    for name, term in family.design.numeric.items():
        if name in rows.covariates:
            values = rows.covariates[name]
            label = "head size" if name == LOG_HEAD_SIZE else name
            yield Caution(Concern.OUTSIDE_RANGE, label), (values < term.low) | (values > term.high)
            yield Caution(Concern.MISSING, label), np.isnan(values) & (name in family.design.terms)
    for name, category in family.design.categories.items():
        if name in rows.covariates:
            values = rows.covariates[name]
            yield Caution(Concern.UNLIKE, name), (values != "") & ~np.isin(values, category.levels)
            yield Caution(Concern.MISSING, name), (values == "") & (name in family.design.terms)
