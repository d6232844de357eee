"""Rigid and affine registration by normalised mutual information (Studholme 1998)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numba import prange
from scipy.linalg import expm
from scipy.optimize import minimize

from bids_app.imaging.interpolation import as_channels, cell_at, interpolate, is_inside, steps_of, trilinear
from bids_app.imaging.jit import parallel_kernel, serial_blas
from bids_app.imaging.resample import blur_to, coarsen
from bids_app.imaging.transform import product
from bids_app.imaging.volume import Volume, apply_matrix, scaling

Model = Literal["rigid", "scaled", "affine"]
PARAMETERS = {"rigid": 6, "scaled": 9, "affine": 12}
BINS = 32
BLOCKS = 8  # fixed, so that sums do not depend on the number of threads
HEAD_RADIUS_MM = 60.0  # a unit of any parameter moves a point this far from the centre by about 1 mm
SEARCH_SAMPLES, FINAL_SAMPLES = 2_500, 40_000
SEARCH_ITERATIONS, FINAL_ITERATIONS = 15, 40
FINALISTS = 3  # starts that go on to the second level


def _generators() -> np.ndarray:
    """Return the derivatives (12, 4, 4) of a matrix by its translations, rotations, scalings and shears."""
    generators = np.zeros((4, 3, 4, 4))
    for a, b, c in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        generators[0, a, a, 3] = HEAD_RADIUS_MM
        generators[1, a, c, b], generators[1, a, b, c] = 1, -1
        generators[2, a, a, a] = 1
        generators[3, a, b, c] = generators[3, a, c, b] = 1
    return generators.reshape(12, 4, 4) / HEAD_RADIUS_MM


GENERATORS = _generators()


@parallel_kernel
def _joint_histogram(
    image: np.ndarray, points: np.ndarray, bins: np.ndarray, matrix: np.ndarray, sampled: np.ndarray, out: np.ndarray
) -> None:
    """Fill a joint histogram. A quadratic B-spline spreads each moving value over three bins, which makes it smooth.

    `sampled` gets that value and its slopes. Beyond the image lies background.
    """
    flat, steps = image.reshape(-1), steps_of(image.shape, 1)
    for block in prange(BLOCKS):
        for n in range(block * len(points) // BLOCKS, (block + 1) * len(points) // BLOCKS):
            x, y, z = product(matrix, points[n, 0], points[n, 1], points[n, 2], np.float32(1))
            first, wx, wy, wz = cell_at(image.shape, x, y, z)
            found, seen = trilinear(flat, np.uint64(first), steps, wx, wy, wz), is_inside(image.shape, x, y, z)
            for column in range(4):
                sampled[n, column] = found[column] * seen
            low = int(sampled[n, 0])
            t = sampled[n, 0] - low
            out[block, bins[n], low] += 0.5 * (1 - t) ** 2
            out[block, bins[n], low + 1] += 0.5 + t * (1 - t)
            out[block, bins[n], low + 2] += 0.5 * t * t


@parallel_kernel
def _matrix_gradient(
    points: np.ndarray, bins: np.ndarray, sampled: np.ndarray, by_count: np.ndarray, out: np.ndarray
) -> None:
    for block in prange(BLOCKS):
        for n in range(block * len(points) // BLOCKS, (block + 1) * len(points) // BLOCKS):
            row, low = bins[n], int(sampled[n, 0])
            t = sampled[n, 0] - low
            by_value = (t - 1) * by_count[row, low] + (1 - 2 * t) * by_count[row, low + 1] + t * by_count[row, low + 2]
            for axis in range(3):
                force = by_value * sampled[n, axis + 1]
                out[block, axis, 3] += force
                for column in range(3):
                    out[block, axis, column] += force * points[n, column]


def _to_bins(values: np.ndarray) -> np.ndarray:
    """Scale intensities from 0 to `BINS`, with the extremes held at the ends."""
    some = values.ravel()[:: values.size // 100_000 + 1]
    low = np.percentile(some, 0.5)
    high = np.percentile(some[some > low], 99.5) if (some > low).any() else low + 1
    return np.clip((values - low) * (BINS / (high - low)), 0, BINS - 0.01).astype(np.float32)


@dataclass(frozen=True, eq=False)
class LinearFit:
    matrix: np.ndarray  # maps points of the fixed image to the moving one
    similarity: float  # normalised mutual information: 1 for unrelated images, 2 at most


@dataclass(frozen=True, eq=False)
class _SampledPair:
    """Sample points of the fixed image, in mm from `centre`, with their bins; and the moving image in bins."""

    points: np.ndarray
    centre: np.ndarray
    bins: np.ndarray
    moving: Volume

    def similarity(self, to_voxels: np.ndarray) -> tuple[float, np.ndarray]:
        """Return normalised mutual information, and its derivative (4, 4) by the matrix from
        `points` to moving voxels.
        """
        sampled, counts = np.empty((len(self.points), 4), np.float32), np.zeros((BLOCKS, BINS, BINS + 2))
        _joint_histogram(self.moving.data, self.points, self.bins, to_voxels.astype(np.float32), sampled, counts)
        joint = counts.sum(axis=0) / len(self.points) + 1e-12
        of_fixed, of_moving, log_joint = joint.sum(axis=1), joint.sum(axis=0), np.log(joint)
        joint_entropy = max(-np.vdot(joint, log_joint), 1e-6)
        value = -(of_fixed @ np.log(of_fixed) + of_moving @ np.log(of_moving)) / joint_entropy
        by_count = (value * log_joint - np.log(of_moving)) / (joint_entropy * len(self.points))
        gradient = np.zeros((BLOCKS, 4, 4))
        _matrix_gradient(self.points, self.bins, sampled, by_count, gradient)
        return float(value), gradient.sum(axis=0)

    def climb(self, start: np.ndarray, model: Model, iterations: int, step_mm: float) -> LinearFit:
        generators = step_mm * GENERATORS[: PARAMETERS[model]].reshape(-1, 16)
        base = np.linalg.inv(self.moving.affine) @ start @ scaling(1.0, self.centre)

        def cost(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            logarithm = (parameters @ generators).reshape(4, 4)
            value, gradient = self.similarity(base @ expm(logarithm))
            # The corner of this block matrix's exponential is the chain rule through `expm` (Higham 2008, eq. 3.16).
            block = np.zeros((8, 8))
            block[:4, :4] = block[4:, 4:] = logarithm.T
            block[:4, 4:] = base.T @ gradient
            return -value, -generators @ expm(block)[:4, 4:].ravel()

        options = {"maxiter": iterations, "maxfun": 2 * iterations, "ftol": 1e-7, "gtol": 1e-7, "maxls": 8}
        best = minimize(cost, np.zeros(len(generators)), jac=True, method="L-BFGS-B", options=options)
        change = scaling(1.0, self.centre) @ expm((best.x @ generators).reshape(4, 4)) @ scaling(1.0, -self.centre)
        return LinearFit(start @ change, -float(best.fun))


def _level(fixed: Volume, moving: Volume, candidates: np.ndarray, spacing_mm: float, samples: int) -> _SampledPair:
    generator = np.random.default_rng(0)
    chosen = np.sort(generator.choice(candidates, samples, replace=samples > len(candidates)))
    # Points off the lattice keep interpolation from favouring poses in which the two grids line up.
    voxels = np.stack(np.unravel_index(chosen, fixed.grid.shape), axis=1) + generator.uniform(-0.5, 0.5, (samples, 3))
    bins = _to_bins(interpolate(blur_to(fixed, spacing_mm).data, voxels, fill=None)).astype(np.int32)
    points = apply_matrix(fixed.affine, voxels)
    centre = points.mean(axis=0)
    coarse = blur_to(coarsen(moving, spacing_mm / 2), spacing_mm)
    binned = coarse.with_data(_to_bins(as_channels(coarse.data)[..., 0]))
    return _SampledPair((points - centre).astype(np.float32), centre, bins, binned)


def pose_starts(
    fixed_centre: np.ndarray, moving_centres: Iterable[np.ndarray], degrees: float = 0.0
) -> list[np.ndarray]:
    """Return matrices that put `fixed_centre` on each of `moving_centres`, upright and turned both ways about each
    axis.
    """
    angles = np.radians(degrees) * HEAD_RADIUS_MM * np.array([-1, 1] if degrees else [])
    turns = [np.eye(4), *(expm(angle * generator) for generator in GENERATORS[3:6] for angle in angles)]
    return [scaling(1.0, centre) @ turn @ scaling(1.0, -fixed_centre) for centre in moving_centres for turn in turns]


@serial_blas()
def register_linear(
    fixed: Volume,
    moving: Volume,
    model: Model = "rigid",
    mask: np.ndarray | None = None,
    starts: Sequence[np.ndarray] = (),
    levels_mm: Sequence[float] = (8.0, 4.0, 2.0),
) -> LinearFit:
    """Find the matrix from points of `fixed` to points of `moving`, judged at the fixed voxels in `mask`.

    Points that leave `moving` read as its background, so make the image with less coverage the fixed one. Without
    `starts`, the headers are trusted. Several starts are tried rigidly on the first level, and the best go on.
    """
    candidates = np.flatnonzero(np.ones(fixed.grid.shape, bool) if mask is None else mask)
    moving = coarsen(moving, min(levels_mm) / 2)
    fits = [LinearFit(start, 0.0) for start in starts or [np.eye(4)]]
    for index, spacing in enumerate(levels_mm):
        searching = index == 0 and len(levels_mm) > 1
        samples = max(int(FINAL_SAMPLES * (min(levels_mm) / spacing) ** 2), SEARCH_SAMPLES)
        level = _level(fixed, moving, candidates, spacing, samples)
        level_model: Model = "rigid" if searching else model
        iterations = SEARCH_ITERATIONS if searching else FINAL_ITERATIONS
        fits = [level.climb(fit.matrix, level_model, iterations, spacing) for fit in fits]
        fits = sorted(fits, key=lambda fit: -fit.similarity)[: FINALISTS if searching else 1]
    return fits[0]
