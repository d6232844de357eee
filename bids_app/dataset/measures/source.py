"""What every reader of measures returns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from bids_app.cohort.cohort import Direction, Exclusion, Measure, MeasureTable, Scan
from bids_app.dataset.people.identifiers import Key

HEAD_SIZE = "icv"
# Fluid and lesions grow with disease. `VentralDC` and `BrainSegVolNotVent` are tissue.
_GROWING = re.compile(
    r"(?<!not)(?<!not_)vent(?!r[ao])|csf|horn|choroid|hyp(o|er).?intens|lesion|wmh|holes", re.IGNORECASE
)


@dataclass(frozen=True)
class Source:
    """One tool's measures: a row of `table` for each of `scans`, in their order within each session."""

    scans: Sequence[Scan]
    table: MeasureTable
    excluded: Sequence[Exclusion] = ()
    notes: Sequence[str] = ()
    conflicts: Sequence[str] = ()
    field_strengths: Mapping[Key, str] = field(default_factory=dict)

    @property
    def mentioned(self) -> list[Key]:
        """Everyone that the source knows of, kept or not."""
        return [scan.key for scan in self.scans] + [item.key for item in self.excluded]

    def respelt(self, spelling: Mapping[str, str]) -> "Source":
        def respell(key: Key) -> Key:
            return spelling.get(key[0], key[0]), spelling.get(key[1], key[1])

        scans = [Scan(*respell(scan.key), scan.t1w, scan.asl) for scan in self.scans]
        return replace(self, scans=scans, excluded=[Exclusion(*respell(e.key), e.reason) for e in self.excluded])


def abnormal_direction(name: str) -> Direction:
    """High for CSF, ventricles and lesions, and low for everything else."""
    return "high" if _GROWING.search(name) else "low"


@cache
def volume(name: str) -> Measure:
    """A volume under one of our own names."""
    return Measure(name, "volume", "mL", "both" if name == HEAD_SIZE else abnormal_direction(name))


def stack(rows: Sequence[Mapping[Measure, float]]) -> tuple[tuple[Measure, ...], np.ndarray]:
    """Every measure that any row has, volumes first, and the (rows, measures) matrix of them."""
    seen = dict.fromkeys(measure for row in rows for measure in row)
    measures = tuple(sorted(seen, key=lambda measure: measure.kind != "volume"))
    values = np.array([[row.get(measure, np.nan) for measure in measures] for row in rows], float)
    return measures, values.reshape(len(rows), len(measures))
