"""Images and the grids they lie on. World coordinates are RAS millimetres, as in NIfTI."""

from dataclasses import dataclass

import numpy as np
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation, ornt_transform

Box = tuple[slice, ...]


def apply_matrix(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Map points (..., 3) by a 4 x 4 matrix."""
    flat = np.reshape(points, (-1, 3))  # one product, and not one for each row of a grid
    return (flat @ matrix[:3, :3].T + matrix[:3, 3]).reshape(np.shape(points))


def scaling(factors: np.ndarray | float, shift: np.ndarray | float = 0.0) -> np.ndarray:
    """Return the 4 x 4 matrix of `p -> factors * p + shift`."""
    matrix = np.eye(4)
    matrix[:3, :3] *= factors
    matrix[:3, 3] = shift
    return matrix


def bounding_box(mask: np.ndarray, margin: np.ndarray | int = 0) -> Box:
    """Return the smallest box around a non-empty 3D mask, widened by `margin` voxels as far as the array goes."""
    box = []
    for axis, pad in enumerate(np.broadcast_to(margin, 3).astype(int)):
        filled = np.flatnonzero(mask.any(axis=tuple({0, 1, 2} - {axis})))
        box.append(slice(max(int(filled[0] - pad), 0), min(int(filled[-1] + pad + 1), mask.shape[axis])))
    return tuple(box)


@dataclass(frozen=True, eq=False)
class Grid:
    """A lattice of voxel centres. `affine` maps voxel indices to world millimetres."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @classmethod
    def around(cls, points: np.ndarray, spacing_mm: float, margin_mm: float = 0.0) -> "Grid":
        """Return an isotropic grid along the world's axes that holds these world points (n, 3)."""
        axes = np.ascontiguousarray(points.T)
        low, high = axes.min(axis=1) - margin_mm, axes.max(axis=1) + margin_mm
        return cls(tuple(int(n) + 1 for n in np.ceil((high - low) / spacing_mm)), scaling(spacing_mm, low))

    @property
    def spacing(self) -> np.ndarray:
        """The voxel's edges in mm."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    @property
    def centre(self) -> np.ndarray:
        return apply_matrix(self.affine, (np.array(self.shape) - 1) / 2)

    @property
    def corners(self) -> np.ndarray:
        """The world positions (8, 3) of the outer corners."""
        return apply_matrix(self.affine, np.array(list(np.ndindex(2, 2, 2))) * self.shape - 0.5)

    def crop(self, box: Box) -> "Grid":
        start = np.array([side.start for side in box])
        return Grid(tuple(side.stop - side.start for side in box), self.affine @ scaling(1.0, start))

    def box_of(self, part: "Grid") -> Box:
        """Undo `crop`: return the box that gives this part."""
        start = np.rint(apply_matrix(np.linalg.inv(self.affine), part.affine[:3, 3])).astype(int)
        return tuple(slice(at, at + count) for at, count in zip(start, part.shape, strict=True))

    def box_around(self, points: np.ndarray) -> Box:
        """Return the part of this grid that holds these world points (n, 3); one voxel at least."""
        voxels, last = apply_matrix(np.linalg.inv(self.affine), points), np.array(self.shape) - 1
        low, high = np.clip(np.floor(voxels.min(axis=0)), 0, last), np.clip(np.ceil(voxels.max(axis=0)), 0, last)
        return tuple(slice(int(start), int(end) + 1) for start, end in zip(low, high, strict=True))

    def with_spacing(self, spacing_mm: np.ndarray | float) -> "Grid":
        """Return a grid with the same axes and centre that covers this one with voxels of another size."""
        ratio, old = spacing_mm / self.spacing, np.array(self.shape)
        new = np.ceil(old / ratio - 1e-3).astype(int)
        return Grid(tuple(new.tolist()), self.affine @ scaling(ratio, (old - 1) / 2 - ratio * (new - 1) / 2))


@dataclass(frozen=True, eq=False)
class Volume:
    """An array (x, y, z), or (x, y, z, channel) for series and vectors, and its voxel-to-world `affine`."""

    data: np.ndarray
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        return Grid(self.data.shape[:3], self.affine)

    def with_data(self, data: np.ndarray) -> "Volume":
        return Volume(data, self.affine)

    def crop(self, box: Box) -> "Volume":
        return Volume(np.ascontiguousarray(self.data[box]), self.grid.crop(box).affine)

    def reoriented(self, like: np.ndarray | None = None) -> "Volume":
        """Return a view of the same voxels with the axis order and directions of the affine `like` (default: RAS)."""
        change = ornt_transform(io_orientation(self.affine), io_orientation(np.eye(4) if like is None else like))
        return Volume(apply_orientation(self.data, change), self.affine @ inv_ornt_aff(change, self.data.shape[:3]))

    def placed_on(self, grid: Grid) -> "Volume":
        """Undo cropping and reorienting: these voxels on the `grid` that they came from, with zeros around them."""
        part = self.reoriented(grid.affine)
        data = np.zeros(grid.shape + self.data.shape[3:], self.data.dtype, order="F")  # NIfTI's own order
        data[grid.box_of(part.grid)] = part.data
        return Volume(data, grid.affine)

    def part_on(self, grid: Grid) -> "Volume":
        """Undo `placed_on`: the voxels of a `grid` that was cut from this volume."""
        whole = self.reoriented(grid.affine)
        return whole.crop(whole.grid.box_of(grid))
