"""Registration of one skull-stripped brain to another from nothing, as peers do it, for tests and benchmarks."""

import numpy as np

from bids_app.imaging.filters import smooth
from bids_app.imaging.resample import coarsen
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, apply_matrix
from bids_app.registration.linear import pose_starts, register_linear
from bids_app.registration.pairwise import PAIR_LEVELS, deformation

MARGIN_MM = 8.0


def _surroundings(brain: Volume) -> tuple[Volume, np.ndarray]:
    """A coarse mask of the brain and a few mm around it, and the world points of that mask."""
    blurred = smooth(coarsen(brain, 3.0), 3.0)
    mask = blurred.data > 0.1 * np.median(blurred.data[blurred.data > blurred.data.mean()])
    return blurred.with_data(mask), apply_matrix(blurred.affine, np.argwhere(mask))


def align(fixed: Volume, moving: Volume) -> np.ndarray:
    """The affine matrix from points of one skull-stripped brain to another's, wherever their headers put them."""
    (near, points), moving_points = _surroundings(fixed), _surroundings(moving)[1]
    starts = pose_starts(points.mean(axis=0), [moving_points.mean(axis=0)], degrees=30)
    return register_linear(coarsen(fixed, 3.0), moving, "affine", near.data, starts, (8.0, 5.0, 3.0)).matrix


def register(fixed: Volume, moving: Volume, engine: str = "native", matrix: np.ndarray | None = None) -> Transform:
    """The transform from points of one skull-stripped brain to another's. `matrix` replaces the linear stage."""
    near, points = _surroundings(fixed)
    start = Transform(align(fixed, moving) if matrix is None else matrix)
    return deformation(engine)(fixed, moving, start, Grid.around(points, 1.0, MARGIN_MM), PAIR_LEVELS, near)
