"""Reading an array between its voxels. All positions here are voxel indices."""

import numpy as np
from numpy.typing import DTypeLike

from bids_app.imaging.jit import Part, inline, parallel_kernel
from bids_app.imaging.prefetch import prefetch

BLOCK = 512  # points that a thread takes at a time
ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)
NEXT = np.uint64(1)  # unsigned indices spare Numba's test for negative ones, and stay so only if the step is too


@inline
def bracket(position: float, size: int) -> tuple[np.int32, np.float32]:
    """Return the first of the two voxels around a position, held within the array, and the weight of the second."""
    held = min(max(ZERO, np.float32(position)), np.float32(size - 1))
    low = np.int32(min(held, np.float32(max(size - 2, 0))))
    return low, held - np.float32(low)


@inline
def cell_at(shape: tuple, x: float, y: float, z: float) -> tuple[np.uint32, np.float32, np.float32, np.float32]:
    """Return the number of the first of the eight voxels around a position, and how far along each axis it lies."""
    (i, wx), (j, wy), (k, wz) = bracket(x, shape[0]), bracket(y, shape[1]), bracket(z, shape[2])
    return np.uint32((i * np.int32(shape[1]) + j) * np.int32(shape[2]) + k), wx, wy, wz


@inline
def steps_of(shape: tuple, channels: int) -> tuple[np.uint64, np.uint64, np.uint64]:
    """Return the strides of the flattened array along each axis, with 0 where it is one voxel thick."""
    nx, ny, nz = shape[:3]
    return np.uint64((nx > 1) * ny * nz * channels), np.uint64((ny > 1) * nz * channels), np.uint64((nz > 1) * channels)


@inline
def _blend(first: float, second: float, weight: float) -> tuple[float, float]:
    return first + weight * (second - first), second - first


@inline
def trilinear(flat: np.ndarray, first: np.uint64, steps: tuple, wx: float, wy: float, wz: float) -> tuple:
    """Return the value within a cell, and its slope along each axis.

    The compiler drops the slopes where they go unused.
    """
    sx, sy, sz = steps
    a, da = _blend(flat[first], flat[first + sz], wz)
    b, db = _blend(flat[first + sy], flat[first + sy + sz], wz)
    c, dc = _blend(flat[first + sx], flat[first + sx + sz], wz)
    d, dd = _blend(flat[first + sx + sy], flat[first + sx + sy + sz], wz)
    (near, near_slope), (far, far_slope) = _blend(a, b, wy), _blend(c, d, wy)
    value, along_x = _blend(near, far, wx)
    along_z = _blend(_blend(da, db, wy)[0], _blend(dc, dd, wy)[0], wx)[0]
    return value, along_x, _blend(near_slope, far_slope, wx)[0], along_z


@inline
def find_cells(shape: tuple, row: np.ndarray, start: np.uint64, stop: np.uint64) -> None:
    """Turn the positions in `row[:3]` of a float32 (4, n) into their cells, for `read_cells`.

    Two short loops vectorise, where one that did both would not.
    """
    first = row[3].view(np.uint32)
    for n in range(start, stop):
        first[n], row[0, n], row[1, n], row[2, n] = cell_at(shape, row[0, n], row[1, n], row[2, n])


@inline
def _prefetch_cell(flat: np.ndarray, first: np.uint64, steps: tuple) -> None:
    prefetch(flat, first)
    prefetch(flat, first + steps[1])
    prefetch(flat, first + steps[0])
    prefetch(flat, first + steps[0] + steps[1])


@inline
def read_cells(
    data: np.ndarray, channel: int, row: np.ndarray, start: np.uint64, stop: np.uint64, out: np.ndarray
) -> None:
    """Interpolate one channel of `data` (x, y, z, channel) in the cells of `row`."""
    flat, first, channels = data.reshape(-1)[channel:], row[3].view(np.uint32), data.shape[3]
    steps = steps_of(data.shape, channels)
    for n in range(start, stop):
        at = np.uint64(first[n]) * np.uint64(channels)
        _prefetch_cell(flat, at + steps[0] + steps[0], steps)  # which the next plane of a grid will read
        out[n] = trilinear(flat, at, steps, row[0, n], row[1, n], row[2, n])[0]


@inline
def is_inside(shape: tuple, x: float, y: float, z: float) -> bool:
    return (min(x, y, z) >= -HALF) & (x <= shape[0] - HALF) & (y <= shape[1] - HALF) & (z <= shape[2] - HALF)


@parallel_kernel
def _linear(part: Part, data: np.ndarray, points: np.ndarray, fill: float, extend: bool, out: np.ndarray) -> None:
    for block in range(*part):
        some, target = points[block * BLOCK : (block + 1) * BLOCK], out[block * BLOCK : (block + 1) * BLOCK]
        row, values, count = np.empty((4, BLOCK), np.float32), np.empty(BLOCK, np.float32), np.uint64(len(some))
        inside, flat = np.empty(BLOCK, np.bool_), some.reshape(-1)
        for n in range(len(some)):
            row[0, n], row[1, n], row[2, n] = flat[3 * n], flat[3 * n + 1], flat[3 * n + 2]
        for n in range(count):
            inside[n] = extend | is_inside(data.shape, row[0, n], row[1, n], row[2, n])
        find_cells(data.shape, row, np.uint64(0), count)
        for channel in range(data.shape[3]):
            read_cells(data, channel, row, np.uint64(0), count, values)
            for n in range(count):
                target[n, channel] = values[n] if inside[n] else fill


@parallel_kernel
def _nearest(part: Part, data: np.ndarray, points: np.ndarray, fill: np.ndarray, extend: bool, out: np.ndarray) -> None:
    """Copy the nearest voxel's value. The arrays are seen as bytes, so that one compiled kernel serves every type."""
    flat, size, (sx, sy, sz) = data.reshape(-1), np.uint64(data.shape[3]), steps_of(data.shape, data.shape[3])
    for n in range(*part):
        px, py, pz = points[n, 0], points[n, 1], points[n, 2]
        first, wx, wy, wz = cell_at(data.shape, px, py, pz)
        at = first * size + np.uint64(wx >= HALF) * sx + np.uint64(wy >= HALF) * sy + np.uint64(wz >= HALF) * sz
        inside = extend or is_inside(data.shape, px, py, pz)
        prefetch(flat, at + sx + sx)
        for byte in range(size):
            out[n, byte] = flat[at + byte] if inside else fill[byte]


def blocks_of(points: np.ndarray) -> int:
    return -(-len(points) // BLOCK)


def as_channels(data: np.ndarray, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Return `data` as the kernels take it: C-ordered (x, y, z, channel)."""
    ordered = np.array(data, dtype, order="C", copy=None if data.flags.writeable else True)
    return ordered.reshape(*data.shape[:3], -1)


def interpolate(
    data: np.ndarray, points: np.ndarray, order: int = 1, fill: float | None = 0.0, out: np.ndarray | None = None
) -> np.ndarray:
    """Return the values of `data` (x, y, z[, channel]) at `points` (..., 3), shaped (...[, channel]).

    `order` 1 is trilinear and gives float32; 0 takes the nearest voxel and keeps the type. Points more than half a
    voxel outside get `fill`, or the edge's value if that is None. `out`, if given, is C-ordered.
    """
    flat = np.ascontiguousarray(points, np.float32).reshape(-1, 3)
    channels = as_channels(data, np.float32 if order else data.dtype)
    out = np.empty(points.shape[:-1] + data.shape[3:], channels.dtype) if out is None else out
    rows = out.reshape(len(flat), channels.shape[3])
    if order:
        _linear(blocks_of(flat), channels, flat, np.float32(fill or 0), fill is None, rows)
    else:
        outside = np.full(channels.shape[3], fill or 0, data.dtype)
        _nearest(len(flat), channels.view(np.uint8), flat, outside.view(np.uint8), fill is None, rows.view(np.uint8))
    return out
