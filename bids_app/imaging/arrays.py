"""Plain work on large arrays, where the usual NumPy or SciPy call is slow or uses one thread."""

import numpy as np

from bids_app.imaging.jit import Part, parallel_kernel

TILE = 16  # planes copied together, so that a cache line of the source is used up once it is read


@parallel_kernel
def _copy(part: Part, source: np.ndarray, out: np.ndarray) -> None:
    nx, ny, nz = out.shape
    for tile in range(*part):
        for j in range(ny):
            for i in range(tile * TILE, min((tile + 1) * TILE, nx)):
                for k in range(nz):
                    out[i, j, k] = source[i, j, k]


def c_ordered(data: np.ndarray) -> np.ndarray:
    """Return a float32 copy of a 3D array of any layout."""
    out = np.empty(data.shape, np.float32)
    _copy(-(-len(data) // TILE), np.asarray(data, np.float32), out)
    return out


def interleaved(channels: np.ndarray) -> np.ndarray:
    """Turn an array (channel, x, y, z) into a C-ordered (x, y, z, channel)."""
    count, nx, *rest = channels.shape
    return c_ordered(np.moveaxis(channels.reshape(count, nx, -1), 0, -1)).reshape(nx, *rest, count)


def masked(data: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return `data[mask]` for data (x, y, z, channel), several times faster."""
    return np.compress(mask.ravel(), data.reshape(mask.size, -1), axis=0)


@parallel_kernel
def _grow(part: Part, mask: np.ndarray, within: np.ndarray, out: np.ndarray) -> None:
    """Dilate a mask by one voxel. The arrays have an empty border."""
    for i in range(part[0] + 1, part[1] + 1):
        for j in range(1, mask.shape[1] - 1):
            row, allowed, target = mask[i, j], within[i, j], out[i, j]
            left, right, back, front = mask[i - 1, j], mask[i + 1, j], mask[i, j - 1], mask[i, j + 1]
            for n in range(len(row) - 2):
                beside = row[n] | row[n + 2] | left[n + 1] | right[n + 1] | back[n + 1] | front[n + 1]
                target[n + 1] = row[n + 1] | (allowed[n + 1] & beside)


def dilated(mask: np.ndarray, steps: int = 1, within: np.ndarray | None = None) -> np.ndarray:
    """Dilate a mask `steps` times into the six neighbours of each voxel, as far as they are `within`."""
    current, allowed = np.pad(mask, 1), np.pad(np.ones_like(mask) if within is None else within, 1)
    following = np.zeros_like(current)
    for _ in range(steps):
        _grow(len(mask), current, allowed, following)
        current, following = following, current
    return current[1:-1, 1:-1, 1:-1]


def eroded(mask: np.ndarray, steps: int = 1) -> np.ndarray:
    """Erode a mask `steps` times. The array's own edge erodes nothing."""
    return ~dilated(~mask, steps)
