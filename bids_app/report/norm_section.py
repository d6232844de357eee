"""What the group report shows of one source's norms."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

import numpy as np

from bids_app.cohort.cohort import Cohort, MeasureTable
from bids_app.cohort.detection import Detection
from bids_app.cohort.norms.intervals import Curves
from bids_app.cohort.norms.scoring import Scores
from bids_app.report.demographics import NO_GROUP
from bids_app.report.names import CURVE_MEASURES
from bids_app.report.norm_charts import AgePanel, SingleMeasure, cohort_against_age, single_measure_rocs
from bids_app.report.page import Chart

LEAST_PANELS = 6
MOST_CURVES = 6  # in one ROC figure
MOST_GROUPS = 6  # with a ROC figure of their own


class Scored(Protocol):
    """The part of a source's norms that is shown."""

    @property
    def table(self) -> MeasureTable: ...
    @property
    def scores(self) -> Scores: ...
    @property
    def detection(self) -> Sequence[Detection]: ...
    def curves(self, measure: str) -> Curves | None: ...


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
    def of(cls, source: str, cohort: Cohort, norms: Scored) -> "NormSection":
        detection = sorted(norms.detection, key=lambda found: -found.auc)
        charts = [*_against_age(source, cohort, norms, detection), *_rocs(source, cohort, norms, detection)]
        return cls(source, charts, detection, _extremes(norms))


def _against_age(source: str, cohort: Cohort, norms: Scored, detection: Sequence[Detection]) -> Iterator[Chart]:
    """The usual measures; where a table lacks them, those that best tell its groups apart, or else its first."""
    table = norms.table

    def panels(names: Sequence[str]) -> Iterator[AgePanel]:
        for name in dict.fromkeys(names):
            if name in table.names and (curves := norms.curves(name)):
                values = np.where(_first_scans(cohort, table, name), curves.adjusted, np.nan)
                yield AgePanel(name, table.measures[table.names.index(name)].units, curves.ages, curves.bands, values)

    shown = list(panels(CURVE_MEASURES))
    others = [name for name in (*(found.measure for found in detection), *table.names) if name not in CURVE_MEASURES]
    shown += islice(panels([name for name in others if name != table.head_size]), max(LEAST_PANELS - len(shown), 0))
    if shown and "age" in cohort.covariates:
        groups = {group or NO_GROUP: cohort.groups == group for group in sorted(set(cohort.groups.tolist()))}
        yield cohort_against_age(source, shown, cohort.covariates["age"], groups, cohort.control)


def _rocs(source: str, cohort: Cohort, norms: Scored, detection: Sequence[Detection]) -> Iterator[Chart]:
    """The usual measures rather than this cohort's best, whose curves would flatter."""
    usual = [name for name in CURVE_MEASURES if not name.startswith("right_")]
    sizes = {found.group: found.patients for found in detection}
    for group in sorted(sizes, key=lambda group: (-sizes[group], group))[:MOST_GROUPS]:
        own = [found for found in detection if found.group == group]
        chosen = [found for found in own if found.measure in usual] or own
        singles = [_single(cohort, norms, found) for found in chosen[:MOST_CURVES]]
        yield single_measure_rocs(source, group, cohort.control or "", singles)


def _single(cohort: Cohort, norms: Scored, found: Detection) -> SingleMeasure:
    at = norms.table.names.index(found.measure)
    sides: dict[str, Callable[[np.ndarray], np.ndarray]] = {"low": np.negative, "high": np.positive, "both": np.abs}
    oddness, patients = sides[norms.table.measures[at].abnormal](norms.scores.z[:, at]), cohort.groups == found.group
    rows = _first_scans(cohort, norms.table, found.measure) & np.isfinite(oddness) & (patients | cohort.is_control)
    return SingleMeasure(found.measure, oddness[rows], patients[rows], found.auc)


def _first_scans(cohort: Cohort, table: MeasureTable, measure: str) -> np.ndarray:
    return cohort.first_scans(table.measured(table.measures[table.names.index(measure)].kind))


def _extremes(norms: Scored) -> list[Extreme]:
    z = norms.scores.z
    scored, flags, farthest = np.isfinite(z).sum(axis=1), norms.scores.flagged.sum(axis=1), np.nan_to_num(np.abs(z))
    columns = farthest.argmax(axis=1)
    return [
        Extreme(row, flags[row], scored[row], norms.table.names[columns[row]], z[row, columns[row]])
        for row in np.argsort(-farthest.max(axis=1), kind="stable")
        if scored[row]
    ]
