"""Fields that are linear between nodes, which lie `STRIDE` voxels apart, and the equations that they obey."""

import numpy as np

from bids_app.imaging.interpolation import ONE
from bids_app.imaging.jit import Part, kernel, parallel_kernel

STRIDE = 2
OVER_RELAXATION = 1.6


def node_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the number of nodes along each axis of an image. The last lies beyond it."""
    return tuple((size - 1) // STRIDE + 2 for size in shape)


@kernel
def _spread(places: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for n in range(len(places)):
        i, j, k = int(places[n, 0]), int(places[n, 1]), int(places[n, 2])
        x, y, z = places[n, 0] - np.float32(i), places[n, 1] - np.float32(j), places[n, 2] - np.float32(k)
        for a in range(2):
            for b in range(2):
                share = (x if a else ONE - x) * (y if b else ONE - y)
                if share > 0:
                    near, far = share * (ONE - z), share * z
                    for c in range(len(values)):
                        out[i + a, j + b, k, c] += near * values[c, n]
                        out[i + a, j + b, k + 1, c] += far * values[c, n]


def spread(places: np.ndarray, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Sum `values` (channel, n) onto the nodes around `places` (n, 3), as (x, y, z, channel).

    This is the transpose of interpolating.
    """
    out = np.zeros((*shape, len(values)), np.float32)
    _spread(places, np.ascontiguousarray(values, np.float32), out)
    return out


@parallel_kernel
def _relax(
    part: Part,
    hessians: np.ndarray,
    forces: np.ndarray,
    start: np.ndarray,
    stiffness: float,
    colour: int,
    field: np.ndarray,
) -> None:
    """Solve for the nodes of one colour of a checkerboard. All their neighbours have the other."""
    nx, ny, nz, _ = field.shape
    for i in range(*part):
        pull, step = np.empty(3), np.empty(3)
        for j in range(ny):
            for k in range((i + j + colour) % 2, nz, 2):
                for c in range(3):
                    around = field[max(i - 1, 0), j, k, c] + field[min(i + 1, nx - 1), j, k, c]
                    around += field[i, max(j - 1, 0), k, c] + field[i, min(j + 1, ny - 1), k, c]
                    around += field[i, j, max(k - 1, 0), c] + field[i, j, min(k + 1, nz - 1), c]
                    pull[c] = forces[i, j, k, c] + stiffness * (around - 6 * start[i, j, k, c])
                h, own = hessians[i, j, k], 6 * stiffness
                xx, xy, xz, yy, yz, zz = h[0] + own, h[1], h[2], h[3] + own, h[4], h[5] + own
                first, second, third = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
                mixed, scale = xy * xz - xx * yz, 1 / (xx * first + xy * second + xz * third)
                step[0] = first * pull[0] + second * pull[1] + third * pull[2]
                step[1] = second * pull[0] + (xx * zz - xz * xz) * pull[1] + mixed * pull[2]
                step[2] = third * pull[0] + mixed * pull[1] + (xx * yy - xy * xy) * pull[2]
                for c in range(3):
                    field[i, j, k, c] += OVER_RELAXATION * (start[i, j, k, c] + scale * step[c] - field[i, j, k, c])


def relax(
    field: np.ndarray, start: np.ndarray, hessians: np.ndarray, forces: np.ndarray, stiffness: float, sweeps: int
) -> None:
    """Move `field` in place towards the solution of `hessians @ (field - start) = forces + stiffness * Laplacian`.

    `hessians` holds the upper triangle (x, y, z, 6) of each node's matrix.
    """
    for half_sweep in range(2 * sweeps):
        _relax(len(field), hessians, forces, start, float(stiffness), half_sweep % 2, field)
