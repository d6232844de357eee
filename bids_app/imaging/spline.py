"""Cubic B-spline interpolation.

Trilinear interpolation blurs by an amount that depends on the shift. The difference between two such blurs is larger
than an ASL label, or a year's atrophy.
"""

import numpy as np

from bids_app.imaging.filters import convolve
from bids_app.imaging.interpolation import BLOCK, HALF, NEXT, ONE, ZERO, blocks_of, bracket, is_inside
from bids_app.imaging.jit import Part, inline, parallel_kernel
from bids_app.imaging.transform import Transform, product
from bids_app.imaging.volume import Grid, Volume

_SIXTH = np.float32(1 / 6)
_PAD = 2  # voxels that a spline reaches beyond the edge
_PREFILTER = np.sqrt(3) * (np.sqrt(3) - 2) ** np.arange(11)  # the spline's inverse (Unser 1993), exact to 1e-6


@inline
def _taps(position: float, size: int, out: np.ndarray, axis: int, n: int) -> np.int32:
    """Return the first of four padded voxels around a position; their weights go to `out[axis, :, n]`."""
    low, t = bracket(position, size)
    first, last = (ONE - t) * (ONE - t) * (ONE - t) * _SIXTH, t * t * t * _SIXTH
    second = np.float32(2 / 3) - t * t * (ONE - HALF * t)
    third = ONE - first - second - last
    out[axis, 0, n], out[axis, 1, n], out[axis, 2, n], out[axis, 3, n] = first, second, third, last
    return low + np.int32(_PAD - 1)


@parallel_kernel
def _sample(part: Part, knots: np.ndarray, voxels: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    nx, ny, nz = knots.shape
    shape, flat = (nx - 2 * _PAD, ny - 2 * _PAD, nz - 2 * _PAD), knots.reshape(-1)
    for block in range(*part):
        some, target = voxels[block * BLOCK : (block + 1) * BLOCK].reshape(-1), out[block * BLOCK : (block + 1) * BLOCK]
        w, first = np.empty((3, 4, BLOCK), np.float32), np.empty(BLOCK, np.uint32)
        for n in range(len(target)):
            px, py, pz = product(matrix, some[3 * n], some[3 * n + 1], some[3 * n + 2], ONE)
            x, y, z = _taps(px, shape[0], w, 0, n), _taps(py, shape[1], w, 1, n), _taps(pz, shape[2], w, 2, n)
            first[n] = (x * np.int32(ny) + y) * np.int32(nz) + z
            target[n] = ZERO if is_inside(shape, px, py, pz) else np.float32(np.nan)
        for n in range(len(target)):
            s0 = s1 = s2 = s3 = ZERO
            for a in range(4):
                for b in range(4):
                    at, weight = first[n] + np.uint64((a * ny + b) * nz), w[0, a, n] * w[1, b, n]
                    s0, s1 = s0 + weight * flat[at], s1 + weight * flat[at + NEXT]
                    s2, s3 = s2 + weight * flat[at + np.uint64(2)], s3 + weight * flat[at + np.uint64(3)]
            target[n] += s0 * w[2, 0, n] + s1 * w[2, 1, n] + s2 * w[2, 2, n] + s3 * w[2, 3, n]


class Spline:
    """A 3D array as a smooth function. It passes through the voxels' values if `exact`, and otherwise smooths them."""

    def __init__(self, data: np.ndarray, exact: bool) -> None:
        padded = np.pad(np.ascontiguousarray(data, np.float32), _PAD, mode="edge")
        self._knots = convolve(padded, [_PREFILTER] * 3) if exact else padded

    def __call__(self, voxels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """Return the values at `matrix @ voxels` (n, 3), both in voxel indices, or NaN more than
        half a voxel outside.
        """
        voxels, values = np.ascontiguousarray(voxels, np.float32), np.empty(len(voxels), np.float32)
        _sample(blocks_of(voxels), self._knots, voxels, matrix.astype(np.float32), values)
        return values


def resample_exactly(volume: Volume, grid: Grid, transform: Transform | None = None) -> Volume:
    """Resample a volume as `resample` does, but by the spline through its voxels."""
    points = (transform or Transform()).on_grid(grid).reshape(-1, 3)
    values = Spline(volume.data, exact=True)(points, np.linalg.inv(volume.affine))
    return Volume(np.nan_to_num(values, copy=False).reshape(grid.shape), grid.affine)
