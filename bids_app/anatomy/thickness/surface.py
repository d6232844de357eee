"""Surfaces as clouds of oriented points, placed between voxels. Positions are in mm from the first voxel's centre."""

from dataclasses import dataclass

import numpy as np

from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.jit import Part, parallel_kernel
from bids_app.imaging.threads import threaded_map
from bids_app.imaging.transform import map_points
from bids_app.imaging.volume import Volume, scaling

CELL_MM = 2.0  # of the lattice by which points are sorted, to find those nearby
SAME_BANK_COSINE = 0.5  # points whose normals differ by over 60 degrees lie on different banks of a fold


def spacing_of(volume: Volume) -> np.ndarray:
    return volume.grid.spacing.astype(np.float32)


def sample(volume: Volume, points: np.ndarray, order: int = 1) -> np.ndarray:
    """Return the volume's values at these points (n, 3); beyond its edge, those of the edge."""
    return interpolate(volume.data, map_points(scaling(1 / volume.grid.spacing), points), order, fill=None)


@dataclass(frozen=True, eq=False)
class Surface:
    """Points (n, 3) of a surface, and its outward unit normals there."""

    points: np.ndarray
    normals: np.ndarray

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, which: np.ndarray | slice) -> "Surface":
        rows = np.arange(len(self))[which]  # taking rows is several times faster than indexing them
        return Surface(self.points.take(rows, axis=0), self.normals.take(rows, axis=0))

    def at(self, depth_mm: np.ndarray | float) -> np.ndarray:
        """Return the points that lie this far along the normals."""
        return self.points + self.normals * np.asarray(depth_mm, np.float32)[..., None]


def isosurface(field: Volume, level: float, within: np.ndarray, slopes: Volume, stride: int = 1) -> Surface:
    """Return the points where `field` passes `level` between two neighbouring voxels that are both `within`.

    Normals point down the slope of `slopes`, which should be smooth. One point in `stride` is kept.
    """
    above, values = field.data > level, field.data.ravel()

    def crossings(axis: int) -> np.ndarray:
        first, second = ((slice(None),) * axis + (part,) for part in (slice(None, -1), slice(1, None)))
        crossed = np.zeros_like(above)
        crossed[first] = (above[first] != above[second]) & within[first] & within[second]
        index = np.flatnonzero(crossed)
        here, there = values[index], values[index + int(np.prod(above.shape[axis + 1 :]))]
        voxels = np.stack(np.unravel_index(index, above.shape), axis=1, dtype=np.float32)
        voxels[:, axis] += (here - level) / (here - there)
        return voxels

    voxels = np.concatenate(threaded_map(crossings, range(3)))[::stride].copy()

    def moved(step: np.ndarray) -> np.ndarray:
        return interpolate(slopes.data, map_points(scaling(1.0, step), voxels), fill=None)

    downhill = np.stack([moved(-half) - moved(half) for half in np.eye(3) / 2]) / spacing_of(field)[:, None]
    length = np.linalg.norm(downhill, axis=0)
    normals = np.stack(list(downhill / np.maximum(length, np.float32(1e-12))), axis=1)
    return Surface(map_points(scaling(field.grid.spacing), voxels), normals)[length > 0]


def areas_mm2(surface: Surface, spacing: np.ndarray) -> np.ndarray:
    """Return the area that each point of an `isosurface` stands for. A tilted surface crosses more edges of voxels."""
    return np.prod(spacing) / (abs(surface.normals) @ spacing)


@parallel_kernel
def _shorten(
    part: Part,
    points: np.ndarray,
    normals: np.ndarray,
    cloud: np.ndarray,
    starts: np.ndarray,
    cells: np.ndarray,
    mm: np.ndarray,
) -> None:
    """Lower each of `mm` to the distance of any nearer point of `cloud` (n, 6), which is sorted by cell."""
    for n in range(*part):
        (x, y, z), (u, v, w), reach = points[n], normals[n], mm[n]
        best = reach * reach
        low, high = max(int((z - reach) / CELL_MM), 0), min(int((z + reach) / CELL_MM) + 1, cells[2])
        for i in range(max(int((x - reach) / CELL_MM), 0), min(int((x + reach) / CELL_MM) + 1, cells[0])):
            for j in range(max(int((y - reach) / CELL_MM), 0), min(int((y + reach) / CELL_MM) + 1, cells[1])):
                row = (i * cells[1] + j) * cells[2]
                for m in range(starts[row + min(low, high)], starts[row + high]):
                    squared = (cloud[m, 0] - x) ** 2 + (cloud[m, 1] - y) ** 2 + (cloud[m, 2] - z) ** 2
                    if squared < best and cloud[m, 3] * u + cloud[m, 4] * v + cloud[m, 5] * w > SAME_BANK_COSINE:
                        best = squared
        mm[n] = np.sqrt(best)


def shortest_distance(start: Surface, depth_mm: np.ndarray, surface: Surface) -> np.ndarray:
    """Return how far the points at `depth_mm` above `start`, a part of `surface`, are from their own bank of it."""
    cell = (surface.points / CELL_MM).astype(np.int64)
    cells = np.array([column.max(initial=0) + 1 for column in cell.T])
    index = np.ravel_multi_index(tuple(cell.T), tuple(cells))
    starts = np.append(0, np.cumsum(np.bincount(index, minlength=cells.prod()))).astype(np.uint32)
    cloud = np.hstack([surface.points, surface.normals]).take(np.argsort(index, kind="stable"), axis=0)
    distance = depth_mm.astype(np.float32)
    _shorten(len(start), start.at(depth_mm), np.ascontiguousarray(start.normals), cloud, starts, cells, distance)
    return distance
