"""Fit norms to a cohort's controls."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bids_app.choices import ModelName
from bids_app.cohort.cohort import Cohort, MeasureTable
from bids_app.cohort.derived import OCCUPANCY
from bids_app.cohort.summary import MIN_PER_LEVEL, CohortSummary
from bids_app.norms.design import CONTROLS_PER_CURVE, LOG_HEAD_SIZE, Design, choose_design
from bids_app.norms.model import Family, Norms, Rows, Scope, control_index, select_rows
from bids_app.norms.shape import Sample, Shape, estimate_shape, quartiles

MIN_CONTROLS = 5  # a line through the other four leaves two degrees of freedom for each control's own score
MIN_CURVED_CONTROLS = 12  # for a spline that was asked for by name
MIN_FLEXIBLE_CONTROLS = CONTROLS_PER_CURVE[0]  # below this, `auto` is log-normal and straight in age
FAMILY_VALUES = 1_000_000  # scans times measures in one family, which bounds the memory


@dataclass(frozen=True)
class ModelForm:
    """The form of the regression that a model's name stands for, given the number of controls."""

    power: float
    curved: bool
    flexible: bool
    fits_head_size: bool

    @classmethod
    def of(cls, model: ModelName, controls: int) -> "ModelForm":
        flexible = model == "auto" and controls >= MIN_FLEXIBLE_CONTROLS
        curved = flexible or (model == "spline" and controls >= MIN_CURVED_CONTROLS)
        return cls(0.0 if model in ("auto", "lognormal") else 1.0, curved, flexible, fits_head_size=model == "auto")

    def design(self, rows: Rows) -> Design:
        unfitted = () if self.fits_head_size else (LOG_HEAD_SIZE,)
        return choose_design(rows.covariates, len(rows), unfitted, curved=self.curved, varying_spread=self.flexible)

    def shape(self, sample: Sample) -> Shape:
        return estimate_shape(sample, self.power, flexible=self.flexible)


def fit_norms(cohort: Cohort, table: MeasureTable, model: ModelName = "auto") -> Norms:
    """Fit norms for each measure that enough controls have. There may be none.

    Every value of a control is fitted, so the table should be without its wild ones.
    """
    families: list[Family] = []
    skipped: dict[str, str] = {}
    for scope in scopes(table):
        for part in _well_measured(cohort, table, scope, skipped):
            rows = select_rows(cohort, table, part, control_index(cohort, table, part))
            families.append(_fit_family(part, rows, ModelForm.of(model, len(rows))))
    fitted = {name for family in families for name in family.scope.measures}
    skipped = {name: reason for name, reason in skipped.items() if name not in fitted}
    controls = max((control_index(cohort, table, family.scope) for family in families), key=len, default=None)
    summary = None if controls is None else CohortSummary.of(cohort, controls)
    return Norms(model, table.measures, tuple(families), table.provenance, skipped, summary)


def scopes(table: MeasureTable) -> Iterator[Scope]:
    """Yield the sets of a table's measures that are modelled alike."""
    members: dict[tuple[bool, str, bool], list[str]] = {}
    for measure in table.measures:
        per_head_size = measure.per_head_size and table.head_size not in (None, measure.name)
        key = (per_head_size, measure.kind if measure.by_protocol else "", measure == OCCUPANCY)
        members.setdefault(key, []).append(measure.name)
    for (per_head_size, kind, proportions), names in members.items():
        protocols = np.unique(table.protocols[kind]).tolist() if kind in table.protocols else [None]
        yield from (Scope(tuple(names), per_head_size, one, proportions) for one in protocols if one != "")


def _well_measured(cohort: Cohort, table: MeasureTable, scope: Scope, skipped: dict[str, str]) -> Iterator[Scope]:
    """Split a scope, so that a measure which few controls have gets the simpler model that they support."""
    rows = select_rows(cohort, table, scope, control_index(cohort, table, scope))
    names = np.array(scope.measures)
    counts = np.isfinite(rows.values).sum(axis=1)
    enough = counts >= MIN_CONTROLS
    for name, count in zip(names[~enough].tolist(), counts[~enough], strict=True):
        skipped[name] = f"{count} of the {MIN_CONTROLS} controls that are needed"
    if not enough.any():
        return
    middle = quartiles(rows.values)
    varies = enough & (middle[:, 1] > middle[:, 0])
    if scope.per_head_size:  # a constant volume is not a constant share
        volumes = quartiles(rows.values * rows.divisor)
        varies &= ~np.isclose(volumes[:, 0], volumes[:, 1], rtol=1e-12, atol=0)
    skipped.update(dict.fromkeys(names[enough & ~varies].tolist(), "constant, or the same in most controls"))
    tiers = np.floor(2 * np.log2(len(rows) / np.maximum(counts, 1)))  # counts within a factor of 1.4
    size = max(1, FAMILY_VALUES // len(cohort))
    for tier in np.unique(tiers[varies]):
        members = names[varies & (tiers == tier)].tolist()
        yield from (replace(scope, measures=tuple(members[i : i + size])) for i in range(0, len(members), size))


def _fit_family(scope: Scope, rows: Rows, form: ModelForm) -> Family:
    design = form.design(rows)
    sample, sites = rows.sample(design)
    shape = form.shape(sample)
    regression, offsets = shape.equations(sample).solve(shape.site_ratio)
    offsets = offsets.where(sample.site_counts >= MIN_PER_LEVEL, shape.site_ratio)
    kept = np.flatnonzero((np.bincount(sample.sites) >= MIN_PER_LEVEL) & ((sites != "") | (len(sites) == 1)))
    return Family(scope, len(rows), design, shape, regression, tuple(sites[kept].tolist()), offsets.take(kept))
