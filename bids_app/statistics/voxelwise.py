"""The test of one term in every voxel: a robust t, its enhancement, and a family-wise p."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bids_app.imaging.filters import convolve
from bids_app.imaging.volume import Volume
from bids_app.statistics.enhancement import cluster_support, face_neighbours
from bids_app.statistics.model import LinearModel
from bids_app.statistics.resampling import PermutedNull, family_wise_p, null_maxima, random_orders

SAMPLES_PER_FWHM = 2  # a smooth image holds next to nothing between samples that are this close


def lattice_spacing(mask: Volume, smoothing_mm: float) -> float:
    """Return the mm between the voxels that the permutations need: every second one, if the smoothing allows that."""
    voxel_mm = float(mask.grid.spacing.max())
    return 2 * voxel_mm if smoothing_mm >= SAMPLES_PER_FWHM * 2 * voxel_mm else voxel_mm


@dataclass(frozen=True, eq=False)
class Lattice:
    """Every `step`-th voxel, along each axis, of a `mask`. The permutations run on these alone."""

    mask: np.ndarray
    step: int

    @classmethod
    def of(cls, mask: Volume, smoothing_mm: float) -> "Lattice":
        return cls(mask.data, round(lattice_spacing(mask, smoothing_mm) / mask.grid.spacing.max()))

    @cached_property
    def points(self) -> np.ndarray:
        """The lattice, as a mask on the whole grid."""
        points, every = np.zeros_like(self.mask), (slice(None, None, self.step),) * 3
        points[every] = self.mask[every]
        return points

    @cached_property
    def neighbours(self) -> np.ndarray:
        return face_neighbours(self.mask[:: self.step, :: self.step, :: self.step])

    def interpolate(self, values: np.ndarray) -> np.ndarray:
        """Spread values from the lattice to the mask's voxels, linearly. None comes out larger than the largest."""
        both = np.zeros((*self.mask.shape, 2), np.float32)
        both[self.points] = np.column_stack([values, np.ones(len(values))])
        totals, weights = convolve(both, [1 - np.arange(self.step) / self.step] * 3)[self.mask].T
        return totals / np.maximum(weights, np.finfo(np.float32).tiny)


def voxelwise_test(
    model: LinearModel,
    blocks: Iterable[np.ndarray],
    mask: Volume,
    *,
    least_mean: float,
    smoothing_mm: float,
    draws: int,
    seed: int,
    threads: int = 1,
) -> tuple[Volume, Volume]:
    """Return images of t and of the family-wise p of both signs, with NaN where nothing was tested.

    `blocks` (people, some voxels) hold the model's people in the voxels of `mask`. A voxel is tested if everyone has a
    value there, and their mean is above `least_mean`. `blocks` is read twice, and only the lattice stays in memory.
    """
    t = np.full(mask.grid.shape, np.nan, np.float32)
    t[mask.data] = np.concatenate([np.where(own.mean(axis=0) > least_mean, model.fit(own).t, np.nan) for own in blocks])
    lattice, p = Lattice.of(mask.with_data(np.isfinite(t)), smoothing_mm), np.full_like(t, np.nan)
    if draws and lattice.points.any():
        null = PermutedNull.of(model, _columns(blocks, lattice.points[mask.data], len(model.rows)))

        def largest(random: np.random.Generator, count: int) -> np.ndarray:
            maps = null.t(random_orders(random, count, len(model.rows)))
            return np.array([np.abs(cluster_support(own, lattice.neighbours)).max() for own in maps])

        maxima = null_maxima(largest, draws, seed, threads)
        support = lattice.interpolate(cluster_support(t[lattice.points], lattice.neighbours))
        p[lattice.mask] = family_wise_p(support * np.sign(t[lattice.mask]), maxima)
    return mask.with_data(t), mask.with_data(p)


def _columns(blocks: Iterable[np.ndarray], wanted: np.ndarray, people: int) -> np.ndarray:
    values, read, kept = np.empty((people, wanted.sum()), np.float32), 0, 0
    for block in blocks:
        own = block[:, wanted[read : read + block.shape[1]]]
        values[:, kept : kept + own.shape[1]] = own
        read, kept = read + block.shape[1], kept + own.shape[1]
    return values
