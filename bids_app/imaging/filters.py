"""Separable smoothing, and the morphology that follows from it."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from bids_app.imaging.interpolation import as_channels
from bids_app.imaging.jit import Part, inline, parallel_kernel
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


@inline
def _copy_row(source: np.ndarray, out: np.ndarray) -> None:
    for n in range(len(out)):
        out[n] = source[n]


@parallel_kernel
def _convolve(part: Part, data: np.ndarray, wx: np.ndarray, wy: np.ndarray, wz: np.ndarray, out: np.ndarray) -> None:
    """Filter along all three axes a plane at a time, so that memory is read once.

    Kernel lengths are multiples of three.
    """
    nx, ny, nz, channels = data.shape
    reach_y, reach_z = len(wy) - 1, len(wz) - 1
    width, pad = nz * channels, reach_z * channels
    flat, rows, wide = data.reshape(-1), out.reshape(nx, ny, width), width + 2 * pad
    # With its edges repeated, a plane is filtered as one long row. Short rows would leave vectors half empty.
    plane, padded = np.empty(ny * wide, np.float32), np.empty((ny + 2 * reach_y) * wide, np.float32)
    for i in range(*part):
        _weighted_sum(plane[: ny * width], flat, i, ny * width, nx - 1, wx)
        for j in range(ny + 2 * reach_y):
            source, row = plane[min(max(j - reach_y, 0), ny - 1) * width :], padded[j * wide :]
            _copy_row(source, row[pad : pad + width])
            for c in range(channels):
                first, final = source[c], source[width - channels + c]
                for n in range(reach_z):
                    row[np.uint64(n * channels + c)], row[np.uint64(pad + width + n * channels + c)] = first, final
        _weighted_sum(plane, padded, reach_y, wide, 2 * reach_y, wy)
        _weighted_sum(padded[: ny * wide - 2 * pad], plane, reach_z, channels, 2 * reach_z, wz)
        for j in range(ny):
            _copy_row(padded[j * wide :], rows[i, j])


def _in_threes(half: np.ndarray) -> np.ndarray:
    weights = np.zeros(-(-len(half) // 3) * 3, np.float32)
    weights[: len(half)] = half
    return weights


def convolve(data: np.ndarray, weights: Iterable[np.ndarray], out: np.ndarray | None = None) -> np.ndarray:
    """Filter `data` (x, y, z[, channel]) with one symmetric kernel an axis, repeating the edge. Gives float32.

    Each kernel is given from its centre outwards. `out`, if given, is C-ordered float32 and is not `data`.
    """
    out = np.empty(data.shape, np.float32) if out is None else out
    _convolve(len(data), as_channels(data), *map(_in_threes, weights), as_channels(out))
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
