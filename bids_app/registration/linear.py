"""Rigid and affine registration by normalised mutual information (Studholme 1998)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from scipy.linalg import expm
from scipy.optimize import minimize

from bids_app.imaging.interpolation import (
    NEXT,
    ONE,
    as_channels,
    find_cells,
    interpolate,
    is_inside,
    steps_of,
    trilinear,
)
from bids_app.imaging.jit import kernel, serial_blas
from bids_app.imaging.resample import blur_to, coarsen
from bids_app.imaging.threads import threaded_map
from bids_app.imaging.transform import product
from bids_app.imaging.volume import Volume, apply_matrix, scaling

Model = Literal["rigid", "scaled", "affine"]
PARAMETERS = {"rigid": 6, "scaled": 9, "affine": 12}
BINS = 32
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


@kernel
def _joint_histogram(
    image: np.ndarray, points: np.ndarray, bins: np.ndarray, matrix: np.ndarray, sampled: np.ndarray, out: np.ndarray
) -> None:
    """Fill a joint histogram. A quadratic B-spline spreads each moving value over three bins, which makes it smooth.

    `sampled` (4, n) gets that value and its slopes; until then it holds the cells. Beyond the image lies background.
    """
    flat, steps, count = image.reshape(-1), steps_of(image.shape, 1), np.uint64(len(bins))
    seen, first = np.empty(len(bins), np.float32), sampled[3].view(np.uint32)
    for n in range(count):
        sampled[0, n], sampled[1, n], sampled[2, n] = product(matrix, points[0, n], points[1, n], points[2, n], ONE)
    for n in range(count):
        seen[n] = is_inside(image.shape, sampled[0, n], sampled[1, n], sampled[2, n])
    find_cells(image.shape, sampled, np.uint64(0), count)
    for n in range(count):
        value, x, y, z = trilinear(flat, np.uint64(first[n]), steps, sampled[0, n], sampled[1, n], sampled[2, n])
        sampled[0, n], sampled[1, n] = value * seen[n], x * seen[n]
        sampled[2, n], sampled[3, n] = y * seen[n], z * seen[n]
    for n in range(count):
        row, low = bins[n], np.uint64(np.int32(sampled[0, n]))
        t = np.float64(sampled[0, n]) - np.int32(low)
        out[row, low] += 0.5 * (1 - t) * (1 - t)
        out[row, low + NEXT] += 0.5 + t * (1 - t)
        out[row, low + NEXT + NEXT] += 0.5 * t * t


@kernel
def _matrix_gradient(
    points: np.ndarray, bins: np.ndarray, sampled: np.ndarray, by_count: np.ndarray, out: np.ndarray
) -> None:
    by_value = np.empty(len(bins))
    for n in range(len(bins)):
        row, low = bins[n], np.uint64(np.int32(sampled[0, n]))
        t = np.float64(sampled[0, n]) - np.int32(low)
        below, middle, above = by_count[row, low], by_count[row, low + NEXT], by_count[row, low + NEXT + NEXT]
        by_value[n] = (t - 1) * below + (1 - 2 * t) * middle + t * above
    for axis in range(3):
        x = y = z = shift = 0.0
        for n in range(len(bins)):
            force = by_value[n] * sampled[axis + 1, n]
            x, y, z, shift = x + force * points[0, n], y + force * points[1, n], z + force * points[2, n], shift + force
        out[axis, 0], out[axis, 1], out[axis, 2], out[axis, 3] = x, y, z, shift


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
    """Sample points (3, n) of the fixed image, in mm from `centre`, with their bins; and the moving image in bins."""

    points: np.ndarray
    centre: np.ndarray
    bins: np.ndarray
    moving: Volume

    def similarity(self, to_voxels: np.ndarray) -> tuple[float, np.ndarray]:
        """Return normalised mutual information, and its derivative (4, 4) by the matrix from
        `points` to moving voxels.
        """
        sampled, counts = np.empty((4, len(self.bins)), np.float32), np.zeros((BINS, BINS + 2))
        _joint_histogram(self.moving.data, self.points, self.bins, to_voxels.astype(np.float32), sampled, counts)
        joint = counts / len(self.bins) + 1e-12
        of_fixed, of_moving, log_joint = joint.sum(axis=1), joint.sum(axis=0), np.log(joint)
        joint_entropy = max(-np.vdot(joint, log_joint), 1e-6)
        value = -(of_fixed @ np.log(of_fixed) + of_moving @ np.log(of_moving)) / joint_entropy
        by_count = (value * log_joint - np.log(of_moving)) / (joint_entropy * len(self.bins))
        gradient = np.zeros((4, 4))
        _matrix_gradient(self.points, self.bins, sampled, by_count, gradient)
        return float(value), gradient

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
    bins = _to_bins(interpolate(blur_to(fixed, spacing_mm).data, voxels, fill=None)).astype(np.uint32)
    points = apply_matrix(fixed.affine, voxels)
    centre = points.mean(axis=0)
    coarse = blur_to(coarsen(moving, spacing_mm / 2), spacing_mm)
    binned = coarse.with_data(_to_bins(as_channels(coarse.data)[..., 0]))
    return _SampledPair(np.ascontiguousarray((points - centre).T, np.float32), centre, bins, binned)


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
        climb = partial(level.climb, model=level_model, iterations=iterations, step_mm=spacing)
        fits = threaded_map(climb, [fit.matrix for fit in fits])
        fits = sorted(fits, key=lambda fit: -fit.similarity)[: FINALISTS if searching else 1]
    return fits[0]
