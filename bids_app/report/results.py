"""All that a group run found, as the methods text and the pages take it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from bids_app.change.rates import Rates
from bids_app.classification.results import Classification
from bids_app.cohort.cohort import Cohort
from bids_app.cohort.section.demographics import Demographics
from bids_app.derivatives.records import Record
from bids_app.norms.scored import SourceNorms
from bids_app.statistics.results import Statistics

QUALITY_PAGE = "quality.html"


@dataclass(eq=False)
class GroupResults:
    """Each step fills in its part. `records` are of every scan, used or not; `problems` tell of steps that failed."""

    cohort: Cohort
    records: Sequence[Record] = ()
    norms: Mapping[str, SourceNorms] = field(default_factory=dict)
    classification: Classification = field(default_factory=Classification)
    statistics: Statistics = field(default_factory=Statistics)
    rates: Rates | None = None
    problems: Sequence[str] = ()

    @cached_property
    def demographics(self) -> Demographics:
        return Demographics(self.cohort)
