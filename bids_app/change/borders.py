"""The borders of labelled structures. What a field carries across a border is the change of the volume within."""

from collections.abc import Sequence

import numpy as np

from bids_app.change.nodes import STRIDE, spread
from bids_app.imaging.interpolation import interpolate

# Nodes cannot follow a border exactly, so a structure's growth is judged over a little less than its size.
BLURRED_PER_FACE, LEAST_SHARP_SHARE = 0.18, 0.7  # voxels; a share of the size


class Borders:
    """The faces between voxels of different labels, in each visit's label image. All the images count alike.

    `voxels` is the mean size of each label, by its number.
    """

    def __init__(self, labellings: Sequence[np.ndarray], label_limit: int) -> None:
        self._count, self._limit = len(labellings), label_limit
        self.voxels = sum(self._sum(labels[labels > 0]) for labels in labellings) + np.zeros(label_limit)
        self._faces = [
            [np.concatenate(part) for part in zip(*(_faces(labels, axis) for labels in labellings), strict=True)]
            for axis in range(3)
        ]
        area = sum(self._sum(behind) + self._sum(ahead) for _, behind, ahead in self._faces)
        self._sharp_voxels = np.maximum(self.voxels - BLURRED_PER_FACE * area, LEAST_SHARP_SHARE * self.voxels + 1)

    def growth(self, field: np.ndarray) -> np.ndarray:
        """Return the voxels that each label gains from the first scan to the second, by the divergence theorem."""
        total = np.zeros(self._limit)
        for axis, (places, behind, ahead) in enumerate(self._faces):
            shift = interpolate(field[..., axis], places)
            total += self._sum(behind, shift) - self._sum(ahead, shift)
        return total

    def pressure(self, field: np.ndarray) -> np.ndarray:
        """Return the forces on the nodes that cancel a membrane's resistance to each label's mean growth."""
        strain = (self.growth(field) / self._sharp_voxels / self._count).astype(np.float32)
        strain[0] = 0  # the background
        along = [
            spread(places, (strain[behind] - strain[ahead])[None], field.shape[:3])
            for places, behind, ahead in self._faces
        ]
        return np.concatenate(along, axis=-1)

    def _sum(self, labels: np.ndarray, amounts: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(labels, amounts, self._limit) / self._count


def _faces(labels: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the places (n, 3), among the nodes, of the faces across an axis; and the labels behind and ahead."""
    behind, ahead = (labels[(slice(None),) * axis + (part,)] for part in (slice(-1), slice(1, None)))
    differ = behind != ahead
    places = np.stack(np.unravel_index(np.flatnonzero(differ), differ.shape), axis=1).astype(np.float32)
    places[:, axis] += 0.5
    return places / np.float32(STRIDE), behind[differ].astype(np.intp), ahead[differ].astype(np.intp)
