"""Coarse voxels cut into parts about 1 mm wide, and the means that take results back to the voxels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array

from bids_app.imaging.spline import resample_exactly
from bids_app.imaging.volume import Box, Volume

PART_MM = 1.0


@dataclass(frozen=True, eq=False)
class Subdivision:
    """A box of an image, on the grid of its voxels' parts."""

    image: Volume
    parts: np.ndarray  # of a voxel, along each axis
    owners: np.ndarray  # for each part, the flat index of its voxel in the whole image

    @classmethod
    def of(cls, whole: Volume, box: Box) -> "Subdivision":
        image = whole.crop(box)
        parts = np.maximum(np.rint(image.grid.spacing / PART_MM), 1).astype(int)
        if parts.max() > 1:
            image = resample_exactly(image, image.grid.with_spacing(image.grid.spacing / parts))
        i, j, k = np.ix_(*(np.arange(side.start, side.stop).repeat(n) for side, n in zip(box, parts, strict=True)))
        return cls(image, parts, (i * whole.grid.shape[1] + j) * whole.grid.shape[2] + k)


def pooling(owners: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """Return the voxels that own some parts, and a function from values (parts, ...) to each voxel's mean."""
    voxels, rows, counts = np.unique(owners, return_inverse=True, return_counts=True)
    return voxels, coo_array((1 / counts[rows].astype(np.float32), (rows, np.arange(len(owners))))).dot
