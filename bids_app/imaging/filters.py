"""Separable smoothing, and the morphology that follows from it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numba import prange

from bids_app.imaging.interpolation import as_channels
from bids_app.imaging.jit import inline, parallel_kernel
from bids_app.imaging.volume import Volume

FWHM_PER_SIGMA = 2 * np.sqrt(2 * np.log(2))
TRUNCATE_SIGMAS = 3.0


@inline
def _scale(out: np.ndarray, source: np.ndarray, weight: float) -> None:
    for n in range(len(out)):
        out[n] = weight * source[n]


@inline
def _add_pair(out: np.ndarray, first: np.ndarray, second: np.ndarray, weight: float) -> None:
    for n in range(len(out)):
        out[n] += weight * (first[n] + second[n])


@parallel_kernel
def _convolve(data: np.ndarray, wx: np.ndarray, wy: np.ndarray, wz: np.ndarray, out: np.ndarray) -> None:
    """All three passes a plane at a time, so that memory is read once. Weights run from the centre outwards."""
    nx, ny, nz, channels = data.shape
    width, pad = nz * channels, (len(wz) - 1) * channels
    planes, rows = data.reshape(nx, ny * width), out.reshape(nx, ny, width)
    for index in prange(nx):
        i: Any = np.int64(index)  # the loop's own is unsigned
        flat, row = np.empty(ny * width, np.float32), np.empty(width + 2 * pad, np.float32)
        _scale(flat, planes[i], wx[0])
        for tap in range(1, len(wx)):
            _add_pair(flat, planes[max(i - tap, 0)], planes[min(i + tap, nx - 1)], wx[tap])
        plane, middle = flat.reshape(ny, width), row[pad : pad + width]
        for j in range(ny):
            _scale(middle, plane[j], wy[0])
            for tap in range(1, len(wy)):
                _add_pair(middle, plane[max(j - tap, 0)], plane[min(j + tap, ny - 1)], wy[tap])
            for n in range(pad):
                row[pad - 1 - n] = row[pad - 1 - n + channels]
                row[pad + width + n] = row[pad + width + n - channels]
            target = rows[i, j]
            _scale(target, middle, wz[0])
            for tap in range(1, len(wz)):
                _add_pair(target, row[pad - tap * channels :], row[pad + tap * channels :], wz[tap])


def convolve(data: np.ndarray, weights: Sequence[np.ndarray], out: np.ndarray | None = None) -> np.ndarray:
    """Filter `data` (x, y, z[, channel]) with one symmetric kernel an axis, repeating the edge. Gives float32.

    Each kernel is given from its centre outwards. `out`, if given, is C-ordered float32 and is not `data`.
    """
    out = np.empty(data.shape, np.float32) if out is None else out
    _convolve(as_channels(data), *(np.asarray(half, np.float32) for half in weights), as_channels(out))
    return out


@lru_cache(256)
def _gaussian_weights(sigma: float) -> np.ndarray:
    half = np.exp(-0.5 * (np.arange(int(TRUNCATE_SIGMAS * sigma + 0.5) + 1) / max(sigma, 1e-6)) ** 2)
    return half / (2 * half.sum() - 1)


def gaussian(data: np.ndarray, sigma_voxels: np.ndarray | float, out: np.ndarray | None = None) -> np.ndarray:
    return convolve(data, [_gaussian_weights(sigma) for sigma in np.broadcast_to(sigma_voxels, 3)], out)


def box_mean(data: np.ndarray, radius_voxels: np.ndarray | int, out: np.ndarray | None = None) -> np.ndarray:
    """The mean over a box of `2 * radius + 1` voxels a side."""
    return convolve(data, [np.full(r + 1, 1 / (2 * r + 1)) for r in np.broadcast_to(radius_voxels, 3)], out)


def smooth(volume: Volume, sigma_mm: np.ndarray | float) -> Volume:
    """Gaussian smoothing. `sigma_mm` is one number, or one for each voxel axis."""
    return volume.with_data(gaussian(volume.data, sigma_mm / volume.grid.spacing))


def smooth_within(volume: Volume, weights: np.ndarray, sigma_mm: np.ndarray | float) -> Volume:
    """The local weighted mean of a 3D volume: what has no weight does not leak in. Zero far from any weight."""
    total = smooth(volume.with_data(volume.data * weights), sigma_mm).data
    return volume.with_data(total / np.maximum(smooth(volume.with_data(weights), sigma_mm).data, np.float32(1e-12)))
