"""Separable smoothing, and the morphology that follows from it."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numba import prange

from bids_app.imaging.interpolation import as_channels
from bids_app.imaging.jit import inline, parallel_kernel
from bids_app.imaging.volume import Volume

FWHM_PER_SIGMA = 2 * np.sqrt(2 * np.log(2))
TRUNCATE_SIGMAS = 3.0


@inline
def _tap(source: np.ndarray, at: int, step: int, tap: int, last: int) -> np.ndarray:
    return source[min(max(at + tap, 0), last) * step :]


@inline
def _weighted_sum(out: np.ndarray, source: np.ndarray, at: int, step: int, last: int, weights: np.ndarray) -> None:
    """Filter across runs of `source` that start `step` apart, centred on run `at`. A loop takes five or six at once."""
    centre, w0, w1, w2 = _tap(source, at, step, 0, last), weights[0], weights[1], weights[2]
    a, b = _tap(source, at, step, -1, last), _tap(source, at, step, 1, last)
    c, d = _tap(source, at, step, -2, last), _tap(source, at, step, 2, last)
    for n in range(len(out)):
        out[n] = w0 * centre[n] + w1 * (a[n] + b[n]) + w2 * (c[n] + d[n])
    for tap in range(3, len(weights), 3):
        w0, w1, w2 = weights[tap], weights[tap + 1], weights[tap + 2]
        a, b = _tap(source, at, step, -tap, last), _tap(source, at, step, tap, last)
        c, d = _tap(source, at, step, -tap - 1, last), _tap(source, at, step, tap + 1, last)
        e, f = _tap(source, at, step, -tap - 2, last), _tap(source, at, step, tap + 2, last)
        for n in range(len(out)):
            out[n] += w0 * (a[n] + b[n]) + w1 * (c[n] + d[n]) + w2 * (e[n] + f[n])


@parallel_kernel
def _convolve(data: np.ndarray, wx: np.ndarray, wy: np.ndarray, wz: np.ndarray, out: np.ndarray) -> None:
    """Filter along all three axes a plane at a time, so that memory is read once.

    Kernel lengths are multiples of three.
    """
    nx, ny, nz, channels = data.shape
    width, reach = nz * channels, len(wz) - 1
    flat, rows, pad = data.reshape(-1), out.reshape(nx, ny, width), reach * channels
    for i in prange(nx):
        plane, padded = np.empty(ny * width, np.float32), np.empty((ny, width + 2 * pad), np.float32)
        _weighted_sum(plane, flat, np.int64(i), ny * width, nx - 1, wx)
        for j in range(ny):
            row = padded[j]
            _weighted_sum(row[pad : pad + width], plane, j, width, ny - 1, wy)
            for c in range(channels):
                first, final = row[pad + c], row[pad + width - channels + c]
                for n in range(reach):
                    row[np.uint64(n * channels + c)], row[np.uint64(pad + width + n * channels + c)] = first, final
        for j in range(ny):
            _weighted_sum(rows[i, j], padded[j], reach, channels, 2 * reach, wz)


def _in_threes(half: np.ndarray) -> np.ndarray:
    weights = np.zeros(-(-len(half) // 3) * 3, np.float32)
    weights[: len(half)] = half
    return weights


def convolve(data: np.ndarray, weights: Iterable[np.ndarray], out: np.ndarray | None = None) -> np.ndarray:
    """Filter `data` (x, y, z[, channel]) with one symmetric kernel an axis, repeating the edge. Gives float32.

    Each kernel is given from its centre outwards. `out`, if given, is C-ordered float32 and is not `data`.
    """
    out = np.empty(data.shape, np.float32) if out is None else out
    _convolve(as_channels(data), *map(_in_threes, weights), as_channels(out))
    return out


@lru_cache(256)
def _gaussian_weights(sigma: float) -> np.ndarray:
    half = np.exp(-0.5 * (np.arange(int(TRUNCATE_SIGMAS * sigma + 0.5) + 1) / max(sigma, 1e-6)) ** 2)
    return half / (2 * half.sum() - 1)


def gaussian(data: np.ndarray, sigma_voxels: np.ndarray | float, out: np.ndarray | None = None) -> np.ndarray:
    return convolve(data, map(_gaussian_weights, np.full(3, sigma_voxels).tolist()), out)


def box_mean(data: np.ndarray, radius_voxels: np.ndarray | int, out: np.ndarray | None = None) -> np.ndarray:
    """Return the mean over a box of `2 * radius + 1` voxels a side."""
    return convolve(data, [np.full(r + 1, 1 / (2 * r + 1)) for r in np.full(3, radius_voxels).tolist()], out)


def smooth(volume: Volume, sigma_mm: np.ndarray | float) -> Volume:
    """Smooth with a Gaussian. `sigma_mm` is one number, or one for each voxel axis."""
    return volume.with_data(gaussian(volume.data, sigma_mm / volume.grid.spacing))


def smooth_within(volume: Volume, weights: np.ndarray, sigma_mm: np.ndarray | float) -> Volume:
    """Return the local weighted mean of a 3D volume.

    What has no weight does not leak in; far from any weight it is zero.
    """
    total = smooth(volume.with_data(volume.data * weights), sigma_mm).data
    return volume.with_data(total / np.maximum(smooth(volume.with_data(weights), sigma_mm).data, np.float32(1e-12)))
