"""Which scans to look at first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bids_app.derivatives.records import Record
from bids_app.modalities import modality_of

MAD_TO_SD = 1.4826  # for a normal distribution
MEAN_DEVIATION_TO_SD = 1.2533
LEAST_SCALE = 0.01  # of the median: a coverage of 0.999 among ones is no outlier
OUTLYING = 3.5  # robust standard deviations
SEVERITY = {"fail": 2, "warn": 1, "pass": 0}


@dataclass(frozen=True, eq=False)
class QualityRow:
    """One scan in the table of quality.

    `distances` says how many robust standard deviations each of `metrics` lies from the cohort's median.
    """

    record: Record
    metrics: list[float]
    distances: list[float]

    @property
    def severity(self) -> int:
        return SEVERITY[self.record.status]

    @property
    def distance(self) -> float:
        return max(self.distances, default=0.0)


@dataclass(frozen=True, eq=False)
class QualityTable:
    """The quality of one modality's scans: failures, then warnings, then the rest, each with the most unusual first."""

    metrics: list[tuple[str, int]]  # the heading and decimals of each
    rows: list[QualityRow]

    @classmethod
    def of(cls, records: Sequence[Record]) -> "QualityTable":
        shown = modality_of(records[0]).section.METRICS
        metrics = [name for name in shown if any(record.qc.get(name) is not None for record in records)]
        values = np.array([[record.qc.get(name) for record in records] for name in metrics], float)
        values = values.reshape(len(metrics), len(records))
        distances = np.reshape([robust_distances(column) for column in values], values.shape)
        rows = map(QualityRow, records, values.T.tolist(), distances.T.tolist())
        return cls([shown[name] for name in metrics], sorted(rows, key=lambda row: (-row.severity, -row.distance)))


def robust_distances(values: np.ndarray) -> np.ndarray:
    """Return distances from the median in robust SDs, or 0 if missing.

    If most values are equal, the mean deviation scales.
    """
    median = np.nanmedian(values)
    deviations = np.abs(values - median)
    scale = MAD_TO_SD * np.nanmedian(deviations) or MEAN_DEVIATION_TO_SD * np.nanmean(deviations)
    return np.nan_to_num(deviations / (max(scale, LEAST_SCALE * abs(median)) or 1.0))
