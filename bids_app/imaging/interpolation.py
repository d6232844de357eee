"""Reading an array between its voxels. All positions here are voxel indices."""

import numpy as np
from numba import prange
from numpy.typing import DTypeLike

from bids_app.imaging.jit import inline, parallel_kernel

BLOCK = 4096  # points that a thread takes at a time
ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)
NEXT = np.uint64(1)  # an unsigned index stays one only when the step is unsigned too


@inline
def bracket(position: float, size: int) -> tuple[np.uint64, np.uint64, np.float32]:
    """The voxels on either side of a position, held within the array, and the weight of the second."""
    held = min(max(ZERO, np.float32(position)), np.float32(size - 1))
    low = np.int32(held)
    # Unsigned indices spare Numba's test for negative ones.
    return np.uint64(low), np.uint64(np.minimum(low + 1, size - 1)), held - np.float32(low)


@inline
def blend(first: float, second: float, weight: float) -> float:
    return first + weight * (second - first)


@inline
def trilinear(data: np.ndarray, x: tuple, y: tuple, z: tuple, channel: int) -> float:
    """One channel of `data` (x, y, z, channel) at a position given by three `bracket`s."""
    (x0, x1, wx), (y0, y1, wy), (z0, z1, wz), c = x, y, z, np.uint64(channel)
    near = blend(
        blend(data[x0, y0, z0, c], data[x0, y0, z1, c], wz), blend(data[x0, y1, z0, c], data[x0, y1, z1, c], wz), wy
    )
    far = blend(
        blend(data[x1, y0, z0, c], data[x1, y0, z1, c], wz), blend(data[x1, y1, z0, c], data[x1, y1, z1, c], wz), wy
    )
    return blend(near, far, wx)


@inline
def sample_row(data: np.ndarray, points: np.ndarray, start: np.uint64, stop: np.uint64, out: np.ndarray) -> None:
    """`trilinear` for `data` (x, y, z), two voxels thick at least, at a run of `points` (3, n), which it overwrites."""
    nx, ny, nz = data.shape
    first = out.view(np.uint32)
    for n in range(start, stop):
        x = min(max(ZERO, points[0, n]), np.float32(nx - 1.001))
        y = min(max(ZERO, points[1, n]), np.float32(ny - 1.001))
        z = min(max(ZERO, points[2, n]), np.float32(nz - 1.001))
        i, j, k = np.int32(x), np.int32(y), np.int32(z)
        first[n] = (i * np.int32(ny) + j) * np.int32(nz) + k
        points[0, n], points[1, n], points[2, n] = x - np.float32(i), y - np.float32(j), z - np.float32(k)
    flat, row, plane = data.reshape(-1), np.uint64(nz), np.uint64(ny * nz)
    for n in range(start, stop):
        a, wy, wz = np.uint64(first[n]), points[1, n], points[2, n]
        b, c, d = a + row, a + plane, a + plane + row
        near = blend(blend(flat[a], flat[a + NEXT], wz), blend(flat[b], flat[b + NEXT], wz), wy)
        far = blend(blend(flat[c], flat[c + NEXT], wz), blend(flat[d], flat[d + NEXT], wz), wy)
        out[n] = blend(near, far, points[0, n])


@inline
def is_inside(shape: tuple, x: float, y: float, z: float) -> bool:
    return (min(x, y, z) >= -HALF) & (x <= shape[0] - HALF) & (y <= shape[1] - HALF) & (z <= shape[2] - HALF)


@parallel_kernel
def _linear(data: np.ndarray, points: np.ndarray, fill: float, extend: bool, out: np.ndarray) -> None:
    for block in prange(-(-len(points) // BLOCK)):
        for n in range(block * BLOCK, min((block + 1) * BLOCK, len(points))):
            px, py, pz = points[n, 0], points[n, 1], points[n, 2]
            if extend or is_inside(data.shape, px, py, pz):
                x, y, z = bracket(px, data.shape[0]), bracket(py, data.shape[1]), bracket(pz, data.shape[2])
                for channel in range(data.shape[3]):
                    out[n, channel] = trilinear(data, x, y, z, channel)
            else:
                for channel in range(data.shape[3]):
                    out[n, channel] = fill


@parallel_kernel
def _nearest(data: np.ndarray, points: np.ndarray, fill: np.ndarray, extend: bool, out: np.ndarray) -> None:
    """The arrays are seen as bytes, so that one compiled kernel serves every type."""
    nx, ny, nz, size = data.shape
    for n in prange(len(points)):
        px, py, pz = points[n, 0], points[n, 1], points[n, 2]
        x, y, z = bracket(px + HALF, nx)[0], bracket(py + HALF, ny)[0], bracket(pz + HALF, nz)[0]
        inside = extend or is_inside(data.shape, px, py, pz)
        for byte in range(size):
            out[n, byte] = data[x, y, z, byte] if inside else fill[byte]


def as_channels(data: np.ndarray, dtype: DTypeLike = np.float32) -> np.ndarray:
    """`data` as the kernels take it: C-ordered (x, y, z, channel)."""
    ordered = np.array(data, dtype, order="C", copy=None if data.flags.writeable else True)
    return ordered.reshape(*data.shape[:3], -1)


def interpolate(
    data: np.ndarray, points: np.ndarray, order: int = 1, fill: float | None = 0.0, out: np.ndarray | None = None
) -> np.ndarray:
    """Values of `data` (x, y, z[, channel]) at `points` (..., 3), shaped (...[, channel]).

    `order` 1 is trilinear and gives float32; 0 takes the nearest voxel and keeps the type. Points more than half a
    voxel outside get `fill`, or the edge's value if that is None. `out`, if given, is C-ordered.
    """
    flat = np.ascontiguousarray(points, np.float32).reshape(-1, 3)
    channels = as_channels(data, np.float32 if order else data.dtype)
    out = np.empty(points.shape[:-1] + data.shape[3:], channels.dtype) if out is None else out
    rows = out.reshape(len(flat), channels.shape[3])
    if order:
        _linear(channels, flat, np.float32(fill or 0), fill is None, rows)
    else:
        outside = np.full(channels.shape[3], fill or 0, data.dtype)
        _nearest(channels.view(np.uint8), flat, outside.view(np.uint8), fill is None, rows.view(np.uint8))
    return out
