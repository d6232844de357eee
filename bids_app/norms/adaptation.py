"""Adapt saved norms to new sites: only the sites' offsets are fitted, from their controls."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bids_app.cohort.cohort import Cohort, MeasureTable
from bids_app.cohort.summary import MIN_PER_LEVEL, CohortSummary
from bids_app.norms.model import Family, Norms, Rows, Scope, control_index, lookup, select_rows
from bids_app.norms.regression import SiteSums, site_sums
from bids_app.norms.scoring import Predicted, Scores, score_with

# A site is adapted because it may differ more than the fitted ones do, so its offset is shrunk no harder than this.
MIN_SITE_RATIO = 1.0


def adapt_norms(
    norms: Norms, cohort: Cohort, table: MeasureTable, fitted: MeasureTable
) -> tuple[Norms, Scores, set[str]]:
    """Fit offsets for new sites to the `fitted` values, and score the `table`.

    Returns the adapted norms, the scores (a control's without them), and the sites' names.
    """
    sites = {family.scope: _NewSites(family, _controls(cohort, fitted, family.scope)) for family in norms.families}
    adapted = replace(norms, families=tuple(new.adapted() for new in sites.values()))
    if norms.cohort:  # an offset allows for the protocols of its site's controls
        local = CohortSummary.of(cohort, max((new.controls.index for new in sites.values()), key=len))
        protocols = (*norms.cohort.protocols, *(one for one in local.protocols if one not in norms.cohort.protocols))
        simulated = norms.cohort.simulated or local.simulated
        adapted = replace(adapted, cohort=replace(norms.cohort, protocols=protocols, simulated=simulated))

    def predictor(family: Family, rows: Rows) -> Iterator[Predicted]:
        new = sites[family.scope]
        own = lookup(cohort.individuals[new.controls.index], cohort.individuals[rows.index])
        helped = own >= 0
        helped[helped] = new.controls.sites[own[helped]] == rows.sites[helped]
        others, controls = rows.take(np.flatnonzero(~helped)), rows.take(np.flatnonzero(helped))
        yield others, family.shape, family.predict(others)
        offsets = new.sums_without(own[helped]).offsets(family.regression.coefficients, new.ratio)
        yield controls, family.shape, family.predict(controls, offsets)

    names = {name for new in sites.values() for name in new.names.tolist()}
    return adapted, score_with(adapted, cohort, table, predictor), names


def _controls(cohort: Cohort, table: MeasureTable, scope: Scope) -> Rows:
    rows = select_rows(cohort, table, scope, control_index(cohort, table, scope))
    _, sites, counts = np.unique(rows.sites, return_inverse=True, return_counts=True)
    return rows.take(np.flatnonzero(counts[sites] >= MIN_PER_LEVEL))


class _NewSites:
    def __init__(self, family: Family, controls: Rows) -> None:
        self.family, self.controls = family, controls
        self.ratio = np.maximum(family.shape.site_ratio, MIN_SITE_RATIO)
        self.sample, self.names = controls.sample(family.design)
        self.normal, self.weights = family.shape.prepare(self.sample)
        self.sums = site_sums(self.normal, self.sample.x, self.weights, self.sample.sites, len(self.names))

    def adapted(self) -> Family:
        """Return the family with the new sites.

        A site without a name stands for everyone, and so replaces the others.
        """
        family, names = self.family, self.names.tolist()
        if not names:
            return family
        kept = [i for i, name in enumerate(family.sites) if name and name not in names and names != [""]]
        offsets = family.offsets.take(np.array(kept, int))
        new = self.sums.offsets(family.regression.coefficients, self.ratio)
        offsets = offsets.join(new.where(self.sample.site_counts >= MIN_PER_LEVEL, self.ratio))
        return replace(family, sites=(*(family.sites[i] for i in kept), *names), offsets=offsets)

    def sums_without(self, controls: np.ndarray) -> SiteSums:
        """Return, for each of these controls, the sums over the others at their site."""
        sites, weights = self.sample.sites[controls], self.weights[:, controls]
        return SiteSums(
            self.sums.weight[:, sites] - weights,
            self.sums.y[:, sites] - weights * self.normal[:, controls],
            self.sums.x[:, sites] - weights[..., None] * self.sample.x[controls],
        )
