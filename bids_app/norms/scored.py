"""One source's measures together with their norms and scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bids_app.cohort.cohort import Cohort, MeasureTable
from bids_app.norms.detection import Detection
from bids_app.norms.intervals import Curves, age_curves, centile_values
from bids_app.norms.model import Norms
from bids_app.norms.scoring import Scores
from bids_app.quantities import QUANTITIES


@dataclass(frozen=True)
class SourceNorms:
    """One source's measures, norms and scores."""

    cohort: Cohort
    table: MeasureTable
    model: Norms
    scores: Scores
    detection: list[Detection]
    notes: Sequence[str]

    def curves(self, measure: str, centiles: Sequence[float] = (10, 50, 90)) -> Curves | None:
        """Return a measure's centile curves over age, or None if it has no norms."""
        return age_curves(self.model, self.cohort, self.table, measure, centiles)

    @cached_property
    def main_curves(self) -> dict[str, Curves]:
        """The curves that a person's report draws."""
        names = [name for quantity in QUANTITIES.values() for name in quantity.curve_measures]
        return {name: curves for name in names if name in self.table.names and (curves := self.curves(name))}

    def limits(self, centile: float) -> np.ndarray:
        """Return the value at a centile for a new healthy person like each scan, (scans, measures)."""
        return centile_values(self.model, self.cohort, self.table, centile)
