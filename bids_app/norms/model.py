"""Fitted norms. They hold sums over controls, and nothing that belongs to one person."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bids_app.choices import ModelName
from bids_app.cohort.cohort import Cohort, MeasureTable
from bids_app.cohort.summary import CohortSummary
from bids_app.norms.design import AGE, LOG_HEAD_SIZE, SITE, Design
from bids_app.norms.regression import Offsets, Prediction, Regression
from bids_app.norms.shape import Sample, Shape
from bids_app.quantities import Measure


@dataclass(frozen=True)
class Scope:
    """Measures that are fitted together: as shares of head size or not, and for flows within one ASL `protocol`.

    `proportions` lie between 0 and 1.
    """

    measures: tuple[str, ...]
    per_head_size: bool
    protocol: str | None
    proportions: bool = False


@dataclass(frozen=True)
class Rows:
    """Some scans of a cohort, with the measures of one scope.

    `values` (measures, rows) are already divided by `divisor`.
    """

    index: np.ndarray
    values: np.ndarray
    divisor: np.ndarray
    covariates: Mapping[str, np.ndarray]
    proportions: bool = False

    def __len__(self) -> int:
        return len(self.index)

    @property
    def sites(self) -> np.ndarray:
        return self.covariates.get(SITE, np.full(len(self), ""))

    def take(self, rows: np.ndarray) -> "Rows":
        covariates = {name: values[rows] for name, values in self.covariates.items()}
        return Rows(self.index[rows], self.values[:, rows], self.divisor[rows], covariates, self.proportions)

    def sample(self, design: Design) -> tuple[Sample, np.ndarray]:
        """Return these rows, which must be sorted by site, as a sample to fit; and the names of the sites."""
        names, sites = np.unique(self.sites, return_inverse=True)
        assert (np.diff(sites) >= 0).all()
        x, spread_x = design.mean_columns(self.covariates, len(self)), design.spread_columns(self.covariates, len(self))
        return Sample(self.values, x, spread_x, sites, len(names), self.proportions), names


@dataclass(frozen=True)
class Family:
    """The norms of the measures in one scope. `offsets` has an entry for each of `sites`.

    `sites` is ``("",)`` if the controls' sites were not known, and everyone is then taken to share theirs.
    """

    scope: Scope
    controls: int
    design: Design
    shape: Shape
    regression: Regression
    sites: tuple[str, ...]
    offsets: Offsets

    def site_indices(self, sites: np.ndarray) -> np.ndarray:
        """Return the place of each site in `offsets`, or -1 for one that was not seen."""
        return np.zeros(len(sites), int) if self.sites == ("",) else lookup(self.sites, sites)

    def predict(self, rows: Rows, offsets: Offsets | None = None) -> Prediction:
        """Predict the transformed values of healthy people like `rows`: at their sites, or at these `offsets`."""
        if offsets is None:
            offsets = self.offsets.with_unseen(self.shape.site_ratio).take(self.site_indices(rows.sites))
        weights = self.shape.weights(self.design.spread_columns(rows.covariates, len(rows)))
        return self.regression.predict(self.design.mean_columns(rows.covariates, len(rows)), weights, offsets)


@dataclass(frozen=True)
class Norms:
    """The norms of one source. `skipped` says why a measure has none.

    `cohort` describes the controls. A model of format 1 has no such description. `built_in` marks the norms that come
    with morphoflow, adapted or not: they give no score outside their range of ages.
    """

    model: ModelName
    measures: tuple[Measure, ...]
    families: tuple[Family, ...]
    provenance: Mapping[str, Any]
    skipped: Mapping[str, str]
    cohort: CohortSummary | None = None
    built_in: bool = False

    @property
    def knows_no_scanner(self) -> bool:
        """Whether these are the built-in norms as they come, whose range allows for any scanner."""
        return self.built_in and not any(family.sites for family in self.families)


def lookup(names: tuple[str, ...] | np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the index of each of `wanted` in `names`, or -1."""
    places = {name: index for index, name in enumerate(np.asarray(names).tolist())}
    return np.array([places.get(name, -1) for name in wanted.tolist()], int)


def usable_rows(cohort: Cohort, table: MeasureTable, scope: Scope) -> np.ndarray:
    """Mark the scans that have one of the scope's measures, and the age, head size and protocol that it needs."""
    usable = np.isfinite(table.values[:, [table.names.index(n) for n in scope.measures if n in table.names]]).any(1)
    if AGE in cohort.covariates:
        usable &= np.isfinite(cohort.covariates[AGE])
    if scope.per_head_size:
        usable &= table.icv is not None and table.icv > 0
    if scope.protocol is not None:
        usable &= np.any([own == scope.protocol for own in table.protocols.values()], axis=0)
    return usable


def select_rows(cohort: Cohort, table: MeasureTable, scope: Scope, index: np.ndarray) -> Rows:
    """Return the scans at `index`, which are usable. A measure that the table lacks is missing."""
    columns = lookup(table.names, np.array(scope.measures))
    values = table.values.T[columns].take(index, axis=1)
    values[columns < 0] = np.nan
    covariates = {name: column[index] for name, column in {**cohort.constants, **cohort.covariates}.items()}
    divisor = np.ones(len(index))
    if scope.per_head_size and table.icv is not None:
        divisor = table.icv[index]
        covariates[LOG_HEAD_SIZE] = np.log(divisor)
        values /= divisor
    return Rows(index, values, divisor, covariates, scope.proportions)


def control_index(cohort: Cohort, table: MeasureTable, scope: Scope) -> np.ndarray:
    """Return the rows to fit, sorted by site: each person's earliest usable scan, if they were then a control."""
    index = np.flatnonzero(cohort.first_scans(usable_rows(cohort, table, scope)) & cohort.is_control & ~cohort.unfitted)
    sites = cohort.covariates.get(SITE, cohort.constants.get(SITE))
    return index if sites is None else index[np.argsort(sites[index], kind="stable")]
