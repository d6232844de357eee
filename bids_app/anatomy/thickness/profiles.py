"""Where the cortex ends, along rays that leave the white surface.

Intensity is read as a *level*, on which CSF is 0 and grey matter 1. A ray runs to the middle of its sulcus, which is
the darkest stretch before the opposite bank. Any fluid that it met on the way is taken off its length. That amount is
an integral, which blur does not change, so a gap far narrower than a voxel counts for what it is.
"""

import numpy as np

from bids_app.anatomy.thickness.surface import Surface, spacing_of
from bids_app.imaging.interpolation import BLOCK, blocks_of, cell_at, steps_of, trilinear
from bids_app.imaging.jit import Part, inline, parallel_kernel
from bids_app.imaging.volume import Volume

STEP_MM = 1 / 3
SAMPLES = 33  # 11 mm, which crosses two thick banks that touch
LEAVING_WHITE_SAMPLES = 3  # noise may lift these above the level of the white surface
VALLEY_LEVEL, VALLEY_RISE = 0.8, 0.15  # a dip below the first is a sulcus, and ends once the level has risen this much
FLOOR_HEIGHT = 0.22  # the middle of a sulcus is the centroid of what lies within this of its lowest level
OPEN_LEVEL, EDGE_REACH_MM = 0.5, 1.2  # in open fluid a ray goes this far past that level, to take in the blurred edge
LEAST_DESCENT = 0.4  # of the way from the white surface's level to grey matter: a ray that falls less met no cortex


@inline
def _depth(levels: np.ndarray, lowest: float) -> float:
    """Return the length of tissue, in steps, between the start of a profile and the middle of its sulcus."""
    weight = moment = 0.0
    for n in range(len(levels)):
        below = max(lowest + FLOOR_HEIGHT - levels[n], 0.0)
        weight, moment = weight + below, moment + below * n
    middle = moment / weight
    for n in range(1, len(levels)):
        if levels[n] < OPEN_LEVEL <= levels[n - 1]:
            middle = min(middle, n - (OPEN_LEVEL - levels[n]) / (levels[n - 1] - levels[n]) + EDGE_REACH_MM / STEP_MM)
            break
    fluid = 0.0
    for n in range(len(levels)):
        fluid += min(max(1 - levels[n], 0.0), 1.0) * min(max(middle - n + 0.5, 0.0), 1.0)
    return middle - fluid


@parallel_kernel
def _cast(
    part: Part,
    image: np.ndarray,
    starts: np.ndarray,
    strides: np.ndarray,
    greys: np.ndarray,
    edges: np.ndarray,
    out: np.ndarray,
) -> None:
    """Follow each ray through an image in which CSF is 0. `starts` and `strides` are in voxels."""
    flat, steps = image.reshape(-1), steps_of(image.shape, 1)
    for block in range(*part):
        levels = np.empty(SAMPLES, np.float32)
        for ray in range(block * BLOCK, min((block + 1) * BLOCK, len(starts))):
            (x, y, z), (dx, dy, dz), white = starts[ray], strides[ray], edges[ray] / greys[ray]
            lowest, count, ended = np.inf, 0, False
            while count < SAMPLES and not ended:
                first, wx, wy, wz = cell_at(image.shape, x + count * dx, y + count * dy, z + count * dz)
                level = levels[count] = trilinear(flat, np.uint64(first), steps, wx, wy, wz)[0] / greys[ray]
                lowest = min(lowest, level)
                in_white = level > white and count > LEAVING_WHITE_SAMPLES
                ended = in_white or (lowest < VALLEY_LEVEL and level > lowest + VALLEY_RISE)
                count += 1
            crossed = (ended or lowest < VALLEY_LEVEL) and lowest < white - LEAST_DESCENT * (white - 1)
            out[ray] = STEP_MM * _depth(levels[:count], lowest) if crossed else np.nan


def pial_depth(image: Volume, white: Surface, grey: np.ndarray, edge: np.ndarray) -> np.ndarray:
    """Return the distance in mm from each point of the white surface to the pial surface, along its normal.

    In `image`, CSF is 0. `grey` and `edge` are the intensities of cortex, and of its edge with white matter, at each
    point. A ray that crosses no cortex, or finds no end to it, gives NaN.
    """
    spacing, depth = spacing_of(image), np.empty(len(white), np.float32)
    starts, strides = white.points / spacing, white.normals * np.float32(STEP_MM) / spacing
    _cast(blocks_of(depth), image.data, starts, strides, grey, edge, depth)
    return depth
