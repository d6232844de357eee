"""Maps from the points of one space to those of another.

The one convention: a transform maps *points*, in RAS mm. To resample an image onto a grid, give the transform from the
grid's space to the image's. So `scan_to_template` pulls template images onto the scan, and in BIDS and ITK, which name
a transform after the image it moves, it is the file `from-template_to-T1w`.
"""

from dataclasses import dataclass, field

import numpy as np

from bids_app.imaging.filters import smooth
from bids_app.imaging.interpolation import (
    NEXT,
    ONE,
    as_channels,
    cell_at,
    find_cells,
    interpolate,
    steps_of,
    trilinear,
)
from bids_app.imaging.jit import Part, inline, parallel_kernel
from bids_app.imaging.volume import Grid, Volume, apply_matrix

NO_FIELD = np.zeros((0, 0, 0, 3), np.float32)
INVERSION_STEPS = 40
INVERSION_TOLERANCE_MM = 0.02


@inline
def product(matrix: np.ndarray, x: float, y: float, z: float, w: float) -> tuple[float, float, float]:
    """Return the first three rows of `matrix @ (x, y, z, w)`."""
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3] * w,
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3] * w,
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3] * w,
    )


@inline
def _map_row(matrix: np.ndarray, i: int, j: int, row: np.ndarray) -> None:
    for k in range(row.shape[1]):
        row[0, k], row[1, k], row[2, k] = product(matrix, np.float32(i), np.float32(j), np.float32(np.int32(k)), ONE)


@inline
def _vector_in(flat: np.ndarray, cell: np.uint32, steps: tuple, wx: float, wy: float, wz: float) -> tuple:
    first = cell * np.uint64(3)
    return (
        trilinear(flat, first, steps, wx, wy, wz)[0],
        trilinear(flat, first + NEXT, steps, wx, wy, wz)[0],
        trilinear(flat, first + NEXT + NEXT, steps, wx, wy, wz)[0],
    )


@parallel_kernel
def _map_grid(part: Part, linear: np.ndarray, vectors: np.ndarray, to_field: np.ndarray, out: np.ndarray) -> None:
    _, ny, nz, _ = out.shape
    mapped, cells = np.empty((3, nz), np.float32), np.empty((4, nz), np.float32)
    flat, steps, first = vectors.reshape(-1), steps_of(vectors.shape, 3), cells[3].view(np.uint32)
    for i in range(*part):
        for j in range(ny):
            _map_row(linear, i, j, mapped)
            if vectors.shape[0]:
                _map_row(to_field, i, j, cells)
                find_cells(vectors.shape, cells, np.uint64(0), np.uint64(nz))
                for k in range(nz):
                    x, y, z = _vector_in(flat, first[k], steps, cells[0, k], cells[1, k], cells[2, k])
                    mapped[0, k], mapped[1, k], mapped[2, k] = mapped[0, k] + x, mapped[1, k] + y, mapped[2, k] + z
            target = out[i, j].reshape(-1)
            for k in range(nz):
                target[3 * k], target[3 * k + 1], target[3 * k + 2] = mapped[0, k], mapped[1, k], mapped[2, k]


@parallel_kernel
def _multiply(part: Part, matrix: np.ndarray, vectors: np.ndarray, w: float, out: np.ndarray) -> None:
    for n in range(*part):
        out[n, 0], out[n, 1], out[n, 2] = product(matrix, vectors[n, 0], vectors[n, 1], vectors[n, 2], w)


def map_points(matrix: np.ndarray, points: np.ndarray, shifted: bool = True) -> np.ndarray:
    """Map many points (..., 3) by a 4 x 4 matrix, in float32. Vectors are not `shifted`."""
    flat, out = np.ascontiguousarray(points, np.float32).reshape(-1, 3), np.empty(points.shape, np.float32)
    _multiply(len(flat), matrix.astype(np.float32), flat, np.float32(shifted), out.reshape(-1, 3))
    return out


@parallel_kernel
def _invert(part: Part, vectors: np.ndarray, to_field: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    """Solve `start + out + vectors(start + out) = start` at each point, with shorter steps where it overshoots."""
    flat, steps = vectors.reshape(-1), steps_of(vectors.shape, 3)
    for i in range(*part):
        for j in range(out.shape[1]):
            x = y = z = np.float32(0)  # each point starts from its neighbour's answer
            for k in range(out.shape[2]):
                step, previous = ONE, np.float32(np.inf)
                for _ in range(INVERSION_STEPS):
                    px, py, pz = product(
                        to_field, starts[i, j, k, 0] + x, starts[i, j, k, 1] + y, starts[i, j, k, 2] + z, ONE
                    )
                    cell, wx, wy, wz = cell_at(vectors.shape, px, py, pz)
                    dx, dy, dz = _vector_in(flat, cell, steps, wx, wy, wz)
                    error = (x + dx) ** 2 + (y + dy) ** 2 + (z + dz) ** 2
                    if error < INVERSION_TOLERANCE_MM**2:
                        break
                    if error > 0.9 * previous:
                        step = max(step * np.float32(0.7), np.float32(0.25))
                    x, y, z, previous = x - step * (x + dx), y - step * (y + dy), z - step * (z + dz), error
                out[i, j, k, 0], out[i, j, k, 1], out[i, j, k, 2] = x, y, z


@parallel_kernel
def _determinants(part: Part, points: np.ndarray, out: np.ndarray) -> None:
    nx, ny, nz = out.shape
    for i in range(*part):
        for j in range(ny):
            for k in range(nz):
                i0, j0, k0 = max(i - 1, 0), max(j - 1, 0), max(k - 1, 0)
                i1, j1, k1 = min(i + 1, nx - 1), min(j + 1, ny - 1), min(k + 1, nz - 1)
                total = 0.0
                for a in range(3):
                    b, c = (a + 1) % 3, (a + 2) % 3
                    total += (points[i1, j, k, a] - points[i0, j, k, a]) * (
                        (points[i, j1, k, b] - points[i, j0, k, b]) * (points[i, j, k1, c] - points[i, j, k0, c])
                        - (points[i, j1, k, c] - points[i, j0, k, c]) * (points[i, j, k1, b] - points[i, j, k0, b])
                    )
                out[i, j, k] = total / ((i1 - i0) * (j1 - j0) * (k1 - k0))


@dataclass(frozen=True, eq=False)
class Transform:
    """A map of world points.

    `p -> matrix @ p + displacement(p)`. The displacement (x, y, z, 3), in mm, keeps its edge value outside.
    """

    matrix: np.ndarray = field(default_factory=lambda: np.eye(4))
    displacement: Volume | None = None

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Map world points (..., 3)."""
        mapped = apply_matrix(self.matrix, points)
        if self.displacement is not None:
            voxels = apply_matrix(np.linalg.inv(self.displacement.affine), points)
            mapped += interpolate(self.displacement.data, voxels, fill=None)
        return mapped

    def on_grid(self, grid: Grid) -> np.ndarray:
        """Return the point to which each voxel of `grid` is mapped, as float32 (x, y, z, 3)."""
        vectors, to_field = NO_FIELD, np.eye(4)
        if self.displacement is not None:
            vectors = as_channels(self.displacement.data)
            to_field = np.linalg.inv(self.displacement.affine) @ grid.affine
        points = np.empty((*grid.shape, 3), np.float32)
        linear = (self.matrix @ grid.affine).astype(np.float32)
        _map_grid(len(points), linear, vectors, to_field.astype(np.float32), points)
        return points

    def dense(self, grid: Grid) -> Volume:
        """Return the whole transform, its matrix included, as a displacement field on `grid`."""
        return Volume(Transform(self.matrix - np.eye(4), self.displacement).on_grid(grid), grid.affine)

    def after(self, matrix: np.ndarray) -> "Transform":
        """Compose with a matrix that is applied first: `p -> self(matrix @ p)`."""
        moved = self.displacement and Volume(self.displacement.data, np.linalg.inv(matrix) @ self.displacement.affine)
        return Transform(self.matrix @ matrix, moved)

    def then(self, matrix: np.ndarray) -> "Transform":
        """Compose with a matrix that is applied second: `p -> matrix @ self(p)`."""
        if self.displacement is None:
            return Transform(matrix @ self.matrix)
        turned = map_points(matrix, self.displacement.data, shifted=False)
        return Transform(matrix @ self.matrix, self.displacement.with_data(turned))

    def smoothed(self, sigma_mm: float) -> "Transform":
        return Transform(self.matrix, self.displacement and smooth(self.displacement, sigma_mm))

    def followed_by(self, other: "Transform", grid: Grid) -> "Transform":
        """Compose as `p -> other(self(p))`, with the displacement sampled on `grid`."""
        matrix = other.matrix @ self.matrix
        rest = other(self.on_grid(grid)) - Transform(matrix).on_grid(grid)
        return Transform(matrix, Volume(rest.astype(np.float32), grid.affine))

    def inverse(self, grid: Grid) -> "Transform":
        """Invert the transform, with its displacement sampled on `grid`, which lies in the space that `self` maps to.

        `matrix` must hold the bulk of any rotation, as it does after a registration.
        """
        back = np.linalg.inv(self.matrix)
        residual = self.then(back).displacement
        if residual is None:
            return Transform(back)
        vectors = np.empty((*grid.shape, 3), np.float32)
        to_field = np.linalg.inv(residual.affine).astype(np.float32)
        _invert(len(vectors), as_channels(residual.data), to_field, Transform(back).on_grid(grid), vectors)
        return Transform(back, Volume(vectors, grid.affine))

    def jacobian(self, grid: Grid) -> np.ndarray:
        """Return the Jacobian determinant at each voxel of `grid`, by central differences. Zero or less is a fold."""
        determinants = np.empty(grid.shape, np.float32)
        _determinants(len(determinants), self.on_grid(grid), determinants)
        return determinants / np.float32(np.linalg.det(grid.affine))
