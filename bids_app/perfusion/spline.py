"""Cubic B-spline interpolation.

The label is a hundredth of the tissue's signal. Trilinear interpolation blurs each volume by an amount that depends on
its shift, and the difference between two blurs would be larger than the label.
"""

import numpy as np

from bids_app.imaging.filters import convolve
from bids_app.imaging.interpolation import is_inside
from bids_app.imaging.jit import inline, kernel

_PAD = 2  # voxels that a spline reaches beyond the edge
_PREFILTER = np.sqrt(3) * (np.sqrt(3) - 2) ** np.arange(11)  # the spline's inverse (Unser 1993), exact to 1e-6


@inline
def _taps(position: float, size: int) -> tuple[np.uint64, tuple[float, float, float, float]]:
    """The first of four padded voxels around a position, and their weights."""
    held = min(max(position, 0.0), size - 1.0)
    low = int(held)
    t = held - low
    first, last = (1 - t) ** 3 / 6, t**3 / 6
    second = 2 / 3 - t * t * (1 - t / 2)
    return np.uint64(low + _PAD - 1), (first, second, 1 - first - second - last, last)


@kernel
def _sample(knots: np.ndarray, voxels: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    shape = (knots.shape[0] - 2 * _PAD, knots.shape[1] - 2 * _PAD, knots.shape[2] - 2 * _PAD)
    for n in range(len(voxels)):
        i, j, k = voxels[n, 0], voxels[n, 1], voxels[n, 2]
        px = matrix[0, 0] * i + matrix[0, 1] * j + matrix[0, 2] * k + matrix[0, 3]
        py = matrix[1, 0] * i + matrix[1, 1] * j + matrix[1, 2] * k + matrix[1, 3]
        pz = matrix[2, 0] * i + matrix[2, 1] * j + matrix[2, 2] * k + matrix[2, 3]
        if not is_inside(shape, px, py, pz):
            out[n] = np.nan
            continue
        (x, wx), (y, wy), (z, wz) = _taps(px, shape[0]), _taps(py, shape[1]), _taps(pz, shape[2])
        total = 0.0
        for a in range(4):
            for b in range(4):
                along = 0.0
                for c in range(4):
                    along += wz[c] * knots[x + np.uint64(a), y + np.uint64(b), z + np.uint64(c)]
                total += wx[a] * wy[b] * along
        out[n] = total


class Spline:
    """A 3D array as a smooth function. It passes through the voxels' values if `exact`, and otherwise smooths them."""

    def __init__(self, data: np.ndarray, exact: bool) -> None:
        padded = np.pad(np.ascontiguousarray(data, np.float32), _PAD, mode="edge")
        self._knots = convolve(padded, [_PREFILTER] * 3) if exact else padded

    def __call__(self, voxels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """Values at `matrix @ voxels` (n, 3), both in voxel indices; NaN more than half a voxel outside."""
        values = np.empty(len(voxels), np.float32)
        _sample(self._knots, np.ascontiguousarray(voxels, np.float32), np.ascontiguousarray(matrix, float), values)
        return values
