"""What the group report shows of one source's norms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from bids_app.cohort.cohort import Cohort, MeasureTable
from bids_app.figures.finished import Chart
from bids_app.norms.detection import Detection, abnormality
from bids_app.norms.scored import SourceNorms
from bids_app.norms.section.charts import AgePanel, SingleMeasure, cohort_against_age, single_measure_rocs
from bids_app.quantities import QUANTITIES

LEAST_PANELS = 6
MOST_CURVES = 6  # in one ROC figure
MOST_GROUPS = 6  # with a ROC figure of their own


@dataclass(frozen=True)
class Extreme:
    """A row of the cohort, its flags, and the measure on which it lies farthest from the norms."""

    row: int
    flags: int
    scored: int
    measure: str
    z: float


@dataclass(frozen=True, eq=False)
class NormSection:
    source: str
    charts: list[Chart]
    detection: list[Detection]  # the best first
    extremes: list[Extreme]  # the farthest first

    @classmethod
    def of(cls, source: str, cohort: Cohort, norms: SourceNorms) -> "NormSection":
        detection = sorted(norms.detection, key=lambda found: -found.auc)
        charts = [*_against_age(source, cohort, norms, detection), *_rocs(source, cohort, norms, detection)]
        return cls(source, charts, detection, _extremes(norms))


def _against_age(source: str, cohort: Cohort, norms: SourceNorms, detection: Sequence[Detection]) -> Iterator[Chart]:
    """Draw the usual measures against age. A table that lacks them shows those that best tell its groups apart."""
    table = norms.table

    def panels(names: Sequence[str]) -> Iterator[AgePanel]:
        for name in dict.fromkeys(names):
            if name in table.names and (curves := norms.curves(name)):
                values = np.where(_first_scans(cohort, table, name), curves.adjusted, np.nan)
                yield AgePanel(name, table.measure(name).units, curves.ages, curves.bands, values)

    shown = list(panels(_curve_measures()))
    others = [name for name in (*(found.measure for found in detection), *table.names) if name not in _curve_measures()]
    shown += islice(panels([name for name in others if name != table.head_size]), max(LEAST_PANELS - len(shown), 0))
    if shown and "age" in cohort.covariates:
        yield cohort_against_age(source, shown, cohort.covariates["age"], cohort.groups, cohort.control)


def _rocs(source: str, cohort: Cohort, norms: SourceNorms, detection: Sequence[Detection]) -> Iterator[Chart]:
    """Draw ROC curves of the usual measures, rather than of this cohort's best, whose curves would flatter."""
    usual = [name for name in _curve_measures() if not name.startswith("right_")]
    sizes = {found.group: found.patients for found in detection}
    for group in sorted(sizes, key=lambda group: (-sizes[group], group))[:MOST_GROUPS]:
        own = [found for found in detection if found.group == group]
        chosen = [found for found in own if found.measure in usual] or own
        singles = [_single(cohort, norms, found) for found in chosen[:MOST_CURVES]]
        yield single_measure_rocs(source, group, cohort.control or "", singles)


def _single(cohort: Cohort, norms: SourceNorms, found: Detection) -> SingleMeasure:
    z, patients = norms.scores.z[:, norms.table.names.index(found.measure)], cohort.groups == found.group
    rows = _first_scans(cohort, norms.table, found.measure) & np.isfinite(z) & (patients | cohort.is_control)
    return SingleMeasure(abnormality(z[rows], norms.table.measure(found.measure)), patients[rows], found)


def _first_scans(cohort: Cohort, table: MeasureTable, measure: str) -> np.ndarray:
    return cohort.first_scans(table.measured(table.measure(measure).kind))


def _extremes(norms: SourceNorms) -> list[Extreme]:
    z = norms.scores.z
    scored, flags, farthest = np.isfinite(z).sum(axis=1), norms.scores.flagged.sum(axis=1), np.nan_to_num(np.abs(z))
    columns = farthest.argmax(axis=1)
    return [
        Extreme(row, flags[row], scored[row], norms.table.names[columns[row]], z[row, columns[row]])
        for row in np.argsort(-farthest.max(axis=1), kind="stable")
        if scored[row]
    ]


def _curve_measures() -> list[str]:
    return [name for quantity in QUANTITIES.values() for name in quantity.curve_measures]
