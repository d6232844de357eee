"""Change that moves no border: a sulcus that opens, or a rim of CSF thinner than a voxel, only darkens its voxels.

What the deformation leaves of the scans' difference is integrated over the edge of grey matter and CSF, as in the
boundary shift integral (Freeborough and Fox 1997).
"""

from collections.abc import Sequence

import numpy as np

from bids_app.change.deformation import Remainder
from bids_app.templates.structures import LABEL_LIMIT, both_sides, labels_of

# The other nuclei are paler than cortex, and lie between white matter and a ventricle, whose edge the field follows.
GREY = (*labels_of("cortex", "cerebellar_grey"), *both_sides("hippocampus"), *both_sides("amygdala"))
IS_GREY = np.isin(np.arange(LABEL_LIMIT), GREY)
PURE_FLUID = 0.1  # of the step from CSF to grey matter: in darker voxels, a change is noise
FLUID_PERCENTILE = 25  # of the ventricles, whose edges are mixed


def _owners(labels: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return the grey label that each of these flat indices has, or else that of a neighbour, or else 0."""
    grey, (_, ny, nz) = (labels * IS_GREY[labels]).ravel(), labels.shape
    beside = np.max([grey.take(index + way * step) for step in (ny * nz, nz, 1) for way in (1, -1)], axis=0)
    return np.where(grey.take(index) > 0, grey.take(index), beside)


def growth_by_mixing(left: Remainder, labellings: Sequence[np.ndarray]) -> np.ndarray:
    """Return the voxels that each grey label gains from the first scan to the second. All labellings count alike."""
    own = np.stack([labels.take(left.index[::8]) for labels in labellings])
    values = np.broadcast_to(left.values[::8], own.shape)
    grey = float(np.median(values[IS_GREY[own]]))
    fluid = float(np.percentile(values[np.isin(own, labels_of("ventricle"))], FLUID_PERCENTILE))
    dark = fluid + PURE_FLUID * (grey - fluid)
    before, after = (np.clip(left.values + way * left.residuals / 2, dark, grey) for way in (-1, 1))
    mixed = np.flatnonzero(after != before)
    gained = left.trust[mixed] * (after - before)[mixed] / (grey - dark)
    totals = [np.bincount(_owners(labels, left.index[mixed]), gained, LABEL_LIMIT) for labels in labellings]
    return np.mean(totals, axis=0) * IS_GREY
