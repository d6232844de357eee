"""Where the head and its tissues are in an ASL image."""

import numpy as np

from bids_app.imaging.filters import box_mean, smooth
from bids_app.imaging.volume import Volume

HEAD_SMOOTHING_MM = 3.0
HEAD_THRESHOLD = 0.35  # of the mean of the brighter voxels
MOSTLY = 0.7  # the share of a tissue that makes a voxel count as that tissue


def head_mask(image: Volume) -> np.ndarray:
    """Mark the voxels that stand out from the background. None does if the image is flat."""
    smoothed = smooth(image, HEAD_SMOOTHING_MM).data
    bright = smoothed[smoothed > smoothed.mean(dtype=float)]
    return smoothed > HEAD_THRESHOLD * bright.mean() if len(bright) else np.zeros(smoothed.shape, bool)


def widened(mask: np.ndarray, spacing_mm: np.ndarray, margin_mm: float) -> np.ndarray:
    """Dilate a mask by about `margin_mm` along each axis."""
    return box_mean(mask, np.maximum(np.rint(margin_mm / spacing_mm), 1).astype(int)) > 0


def mostly(fraction: np.ndarray) -> np.ndarray:
    """Mark the voxels that are mainly one tissue or, in a coarse scan with few such, the purest that there are."""
    present = fraction[fraction > 0.1]
    return fraction >= min(MOSTLY, np.percentile(present, 80)) if len(present) else np.zeros(fraction.shape, bool)


def mean_within(image: np.ndarray, mask: np.ndarray) -> float:
    values = image[mask & np.isfinite(image)]
    return float(values.mean(dtype=float)) if len(values) else np.nan
