"""What is measured between two T1w scans."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import nan

import numpy as np

from bids_app.imaging.volume import Volume

METHOD_VERSION = "0.3.0"  # the release that last changed these numbers
LEAST_LIKENESS = 0.75  # two people have up to 0.6, and one person over 0.9: see docs/change.md


@dataclass(frozen=True, eq=False)
class PairChange:
    """How the second of two scans differs from the first.

    `log_ratios` holds the natural logarithm of later over earlier volume, by measure. It is empty if the scans were
    taken for two people's.
    """

    likeness: float  # the correlation of the two patterns of folds
    first_to_second: np.ndarray  # the matrix that aligns the brains
    log_ratios: Mapping[str, float] = field(default_factory=dict)
    skull_ratio: float = nan  # of volume: the scanner's drift, which is taken out. NaN without a skull.
    mismatch_mm: float = nan  # the shift of a typical edge that would change a voxel as much as the noise does
    voxel_mm: float = nan  # the longest edge of either scan's voxels
    percent_map: Volume | None = None  # on the grid of the first scan's labels

    @property
    def alike(self) -> bool:
        """Whether the anatomy is that of one person."""
        return self.likeness >= LEAST_LIKENESS

    @property
    def measured(self) -> bool:
        return bool(self.log_ratios)
