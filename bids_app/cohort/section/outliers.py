"""Which scans to look at first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bids_app.derivatives.records import Record
from bids_app.modalities import modality_of

MAD_TO_SD = 1.4826  # for a normal distribution
MEAN_DEVIATION_TO_SD = 1.2533
LEAST_SCALE = 0.01  # of the median: a coverage of 0.999 among ones is no outlier
LEAST_FAULT_SCALE = 0.2  # of the top of the usual range, so that little within that range is outlying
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
        tops = (_usual_most(records, name) for name in metrics)
        distances = np.reshape(list(map(robust_distances, values, tops)), values.shape)
        rows = map(QualityRow, records, values.T.tolist(), distances.T.tolist())
        return cls([shown[name] for name in metrics], sorted(rows, key=lambda row: (-row.severity, -row.distance)))


def usual_metric(record: Record, metric: str) -> tuple[float | None, float | None] | None:
    """Return the usual range of one of a scan's metrics, if it has one. An open end is None."""
    usual = modality_of(record).section.USUAL.get(metric) if record.qc.get(metric) is not None else None
    return usual(record.qc) if callable(usual) else usual


def _usual_most(records: Sequence[Record], metric: str) -> float | None:
    """Return the top of the usual range, if the metric is the size of a fault, such as ringing; otherwise None."""
    ranges = filter(None, (usual_metric(record, metric) for record in records))
    return max((high for low, high in ranges if not low and high is not None), default=None)


def robust_distances(values: np.ndarray, usual_most: float | None = None) -> np.ndarray:
    """Return distances from the median in robust SDs, or 0 if missing.

    If most values are equal, the mean deviation scales. Sizes of a fault come with `usual_most`: less than the median
    is then no distance, and a trace among zeros is a small one.
    """
    median = np.nanmedian(values)
    deviations = np.abs(values - median)
    scale = MAD_TO_SD * np.nanmedian(deviations) or MEAN_DEVIATION_TO_SD * np.nanmean(deviations)
    if usual_most is not None:
        deviations, scale = np.maximum(values - median, 0), max(scale, LEAST_FAULT_SCALE * usual_most)
    return np.nan_to_num(deviations / (max(scale, LEAST_SCALE * abs(median)) or 1.0))
