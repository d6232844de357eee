"""Change that moves no border: a sulcus that opens, or a rim of CSF thinner than a voxel, only darkens its voxels.

What the deformation leaves of the scans' difference is integrated over the edge of grey matter and CSF, as in the
boundary shift integral (Freeborough and Fox 1997).
"""

from collections.abc import Sequence

import numpy as np

from bids_app.change.deformation import Remainder
from bids_app.templates.builtin import label_table
from bids_app.templates.structures import both_sides, labels_of

# The other nuclei are paler than cortex, and lie between white matter and a ventricle, whose edge the field follows.
GREY = (*labels_of("cortex", "cerebellar_grey"), *both_sides("hippocampus"), *both_sides("amygdala"))
IS_GREY, IS_VENTRICLE = label_table(GREY), label_table(labels_of("ventricle"))
PURE_FLUID = 0.1  # of the step from CSF to grey matter: in darker voxels, a change is noise
FLUID_PERCENTILE = 25  # of the ventricles, whose edges are mixed


class Mixing:
    """The grey matter that voxels gain, and the voxels of grey matter and of a ventricle to which that is booked.

    `labellings` are both visits' structures, on the grid of the `remainder`.
    """

    def __init__(self, remainder: Remainder, labellings: Sequence[np.ndarray]) -> None:
        index, gained = _gained(remainder, labellings)
        self._entries = []
        for labels in labellings:
            (in_grey, grey), (in_fluid, fluid) = (_nearest(labels, index, kind) for kind in (IS_GREY, IS_VENTRICLE))
            in_fluid &= in_grey
            self._entries.append((np.r_[grey[in_grey], fluid[in_fluid]], np.r_[gained[in_grey], -gained[in_fluid]]))

    def growth(self, labellings: Sequence[np.ndarray], label_limit: int) -> np.ndarray:
        """Return the voxels that each label gains from the first scan to the second, in any atlas of both visits."""
        pairs = zip(labellings, self._entries, strict=True)
        return np.mean([np.bincount(labels.take(at), gained, label_limit) for labels, (at, gained) in pairs], axis=0)


def _gained(left: Remainder, labellings: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat indices of the voxels between CSF and grey matter, and the share of grey that each gains."""
    own = np.stack([labels.take(left.index[::8]) for labels in labellings])
    values = np.broadcast_to(left.values[::8], own.shape)
    grey, fluid = np.median(values[IS_GREY[own]]), np.percentile(values[IS_VENTRICLE[own]], FLUID_PERCENTILE)
    dark = np.float32(fluid + PURE_FLUID * (grey - fluid))
    before, after = (np.clip(left.values + way * left.residuals / 2, dark, grey) for way in (-1, 1))
    mixed = np.flatnonzero(after != before)
    return left.index[mixed], left.trust[mixed] * (after - before)[mixed] / (grey - dark)


def _nearest(labels: np.ndarray, index: np.ndarray, is_wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each flat index, or else one of its six neighbours, has a wanted label; and the index that has."""
    _, ny, nz = labels.shape
    steps = np.array([0, 1, -1, nz, -nz, ny * nz, -ny * nz])
    wanted = is_wanted[labels.take(index[:, None] + steps)]
    return wanted.any(axis=1), index + steps[wanted.argmax(axis=1)]
