"""What a saved model says of the people that it was fitted to. No number in it is one person's own."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import ceil, floor

import numpy as np

from bids_app.cohort.cautions import Caution, Concern
from bids_app.cohort.cohort import Acquisition, Cohort
from bids_app.imaging.acquisition import differing_fields

MIN_PER_LEVEL = 3  # a level, site or protocol with fewer people would describe individuals
AGE_STEP_YEARS, AGE_ORIGIN_YEARS = 2.0, 0.5  # ages are mostly whole numbers, and the ends of their range never are


@dataclass(frozen=True)
class CohortSummary:
    """How many `people` a model was fitted to, and what they were like.

    `ages` is a range in years that covers theirs, or empty. `sexes` and `sites` count the people of each level, and
    `protocols` are their T1w protocols, the commonest first. What fewer than three people share is not listed.
    """

    people: int
    ages: tuple[float, ...]
    sexes: Mapping[str, int]
    sites: Mapping[str, int]
    protocols: tuple[Acquisition, ...]
    simulated: bool

    @classmethod
    def of(cls, cohort: Cohort, rows: np.ndarray) -> "CohortSummary":
        """Describe the scans at the indices `rows`, one for each person."""
        columns = {name: values[rows] for name, values in (*cohort.categories.items(), *cohort.covariates.items())}
        ages = columns.get("age", np.empty(0))
        ages = ages[np.isfinite(ages)]
        sexes, sites = (_shared(columns[name].tolist() if name in columns else ()) for name in ("sex", "site"))
        protocols = _shared_protocols(cohort.scans[row].acquisition for row in rows.tolist())
        return cls(len(rows), age_range(ages) if len(ages) else (), sexes, sites, protocols, cohort.simulated)

    def cautions(self, cohort: Cohort) -> dict[Caution, np.ndarray]:
        """Mark the scans that each caution holds for: simulated people behind the model, and another T1w protocol."""
        found = {Caution(Concern.SIMULATED, "scans"): np.ones(len(cohort), bool)} if self.simulated else {}
        for row, scan in enumerate(cohort.scans):
            if fields := min((differing_fields(scan.acquisition, own) for own in self.protocols), key=len, default=()):
                caution = Caution(Concern.OTHER_ACQUISITION, ", ".join(fields))
                found.setdefault(caution, np.zeros(len(cohort), bool))[row] = True
        return found


def covering_range(values: np.ndarray, step: float, origin: float = 0.0) -> tuple[float, float]:
    """Return the nearest points of a grid that lie strictly below and above all the values."""
    low, high = ((float(end) - origin) / step for end in (values.min(), values.max()))
    return origin + step * (ceil(low) - 1), origin + step * (floor(high) + 1)


def age_range(ages: np.ndarray) -> tuple[float, float]:
    """Return a range in years that covers these ages, and whose ends are nobody's."""
    low, high = covering_range(ages, AGE_STEP_YEARS, AGE_ORIGIN_YEARS)
    return max(low, 0.0), high


def _shared(levels: Iterable[str]) -> dict[str, int]:
    return {level: count for level, count in sorted(Counter(levels).items()) if level and count >= MIN_PER_LEVEL}


def _shared_protocols(acquisitions: Iterable[Acquisition]) -> tuple[Acquisition, ...]:
    """Return each protocol that enough scans share. If none is, return the fields in which all the scans agree."""
    kinds: list[list[Acquisition]] = []
    for acquisition in filter(None, acquisitions):
        alike = (kind for kind in kinds if kind[0].keys() == acquisition.keys())
        if kind := next((kind for kind in alike if not differing_fields(acquisition, kind[0])), None):
            kind.append(acquisition)
        else:
            kinds.append([acquisition])
    shared = tuple(kind[0] for kind in sorted(kinds, key=len, reverse=True) if len(kind) >= MIN_PER_LEVEL)
    if shared or len(kinds) < 2:
        return shared
    disputed = {name for kind in kinds for name in differing_fields(kind[0], kinds[0][0])}
    return ({name: value for name, value in kinds[0][0].items() if name not in disputed},)
