"""Where the head is in an ASL image, found from its intensities alone."""

import numpy as np

from bids_app.imaging.filters import box_mean, smooth
from bids_app.imaging.volume import Volume

HEAD_SMOOTHING_MM = 3.0
HEAD_THRESHOLD = 0.35  # of the mean of the brighter voxels


def head_mask(image: Volume) -> np.ndarray:
    """The voxels that stand out from the background. Empty if the image is flat."""
    smoothed = smooth(image, HEAD_SMOOTHING_MM).data
    bright = smoothed[smoothed > smoothed.mean(dtype=float)]
    return smoothed > HEAD_THRESHOLD * bright.mean() if len(bright) else np.zeros(smoothed.shape, bool)


def widened(mask: np.ndarray, spacing_mm: np.ndarray, margin_mm: float) -> np.ndarray:
    """`mask` grown by about `margin_mm` along each axis."""
    return box_mean(mask, np.maximum(np.rint(margin_mm / spacing_mm), 1).astype(int)) > 0
