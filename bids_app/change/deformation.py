"""The deformation between two scans that already lie on one grid of their halfway space.

One field `u` serves both: the first scan is read at `x - u / 2` and the second at `x + u / 2`, so swapping the scans
only changes its sign. Gauss-Newton steps lower their squared difference plus the field's membrane energy. A membrane
would also shrink the very change that is wanted, so the mean growth of each structure is exempt from it.

Fields are arrays (x, y, z, 3) on the nodes of `change.nodes`, in voxels of their level.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bids_app.change.borders import Borders
from bids_app.change.matching import MeanImage, explained_difference, local_ratio, noise_sd, robust_weights
from bids_app.change.nodes import STRIDE, node_shape, relax, spread
from bids_app.imaging.filters import gaussian, smooth_within
from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.volume import Volume

STIFFNESS = 2.0  # of the membrane, against the image's mean squared slope: a length in voxels, squared
ROUNDS, SWEEPS = 6, 3  # in each step: how often the structures' growth is updated, and the nodes relaxed between
BIAS_SIGMA_MM = 4.0
USUAL_SHIFT = 0.2  # voxels: what an edge may still be off by, without being taken for an artefact
CALM_SIGMA, HALVING_SIGMA = 1.5, 0.9  # voxels
ARTEFACT_SIGMA_NODES = 1.0
FOLD_SIGMA_MM = 4.0  # what is finer than this is the pattern of a person's folds


@dataclass(frozen=True, eq=False)
class _Comparison:
    """What remains (n,) of the scans' difference, its weights, and their mean with its slopes (3, n)."""

    mean: np.ndarray
    residuals: np.ndarray
    weights: np.ndarray
    slopes: np.ndarray
    mean_steepness: float


@dataclass(frozen=True, eq=False)
class Remainder:
    """The mean `values` of two scans that a field has aligned, and what remains of their difference."""

    index: np.ndarray  # flat, of the voxels that count
    trust: np.ndarray
    values: np.ndarray
    residuals: np.ndarray
    mismatch_mm: float  # the shift that would explain the scans' noise


@dataclass(frozen=True, eq=False)
class ImagePair:
    """Two images on one isotropic grid, with white matter at 1.

    `trust`, from 0 to 1, says where their match counts, and `steady` where atrophy leaves the brightness alone.
    """

    first: np.ndarray
    second: np.ndarray
    trust: np.ndarray
    steady: np.ndarray
    spacing_mm: float

    def halved(self) -> "ImagePair":
        """Return the pair with voxels twice as large, of which the first stays in its place."""
        first, second, trust, known = (
            gaussian(data, HALVING_SIGMA)[::2, ::2, ::2].copy()
            for data in (self.first, self.second, self.trust, self.trust > 0)
        )
        return ImagePair(first, second, trust * (known > 0.8), self.steady[::2, ::2, ::2], 2 * self.spacing_mm)

    def at_rest(self) -> np.ndarray:
        return np.zeros((*self._nodes, 3), np.float32)

    def refined(self, coarser: np.ndarray) -> np.ndarray:
        """Bring a field of the halved pair onto this one's nodes."""
        return 2 * interpolate(coarser, np.moveaxis(np.indices(self._nodes, np.float32), 0, -1) / 2, fill=None)

    def fit(self, field: np.ndarray, steps: int, borders: Borders | None = None) -> np.ndarray:
        """Improve a field. The mean growth within each of the `borders` meets no resistance."""
        for _ in range(steps):
            found, start, field = self._compare(field), field, field.copy()
            weighted = found.weights * found.slopes
            forces = spread(self._places, weighted * -found.residuals, self._nodes)
            products = np.stack([weighted[a] * found.slopes[b] for a, b in zip(*np.triu_indices(3), strict=True)])
            hessians, stiffness = spread(self._places, products, self._nodes), STIFFNESS * found.mean_steepness
            for _ in range(ROUNDS):
                pushed = forces + np.float32(stiffness) * borders.pressure(field) if borders else forces
                relax(field, start, hessians, pushed, STRIDE * stiffness, SWEEPS)
        return field

    def remainder(self, field: np.ndarray) -> Remainder:
        found = self._compare(field)
        mismatch_mm = self.spacing_mm * noise_sd(found.residuals) / np.sqrt(found.mean_steepness)
        return Remainder(self._index, self._trust, found.mean, found.residuals, mismatch_mm)

    def likeness(self, field: np.ndarray) -> float:
        """Return the correlation of the scans' fine detail, once `field` has aligned them."""
        details = [
            image - smooth_within(Volume(image, np.eye(4)), self.trust, FOLD_SIGMA_MM / self.spacing_mm).data
            for image in (self.first, self.second)
        ]
        covariance = np.cov(self._read(details[0], details[1], field), aweights=self._trust)
        return float(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]))

    def labels_halfway(self, first: np.ndarray, second: np.ndarray, field: np.ndarray) -> list[np.ndarray]:
        """Move each scan's labels, which lie on this grid, by its half of the field."""
        voxels = np.stack(np.nonzero((first > 0) | (second > 0)), axis=1)
        points = voxels.astype(np.float32)
        half, moved = interpolate(field / 2, points / STRIDE), [np.zeros_like(first), np.zeros_like(second)]
        for out, labels, shifted in zip(moved, (first, second), (points - half, points + half), strict=True):
            out[tuple(voxels.T)] = interpolate(labels, shifted, order=0)
        return moved

    @cached_property
    def _nodes(self) -> tuple[int, ...]:
        return node_shape(self.trust.shape)

    @cached_property
    def _index(self) -> np.ndarray:
        """The flat index of each voxel that counts. Those on the grid's faces lack a neighbour."""
        return np.flatnonzero(np.pad(self.trust[1:-1, 1:-1, 1:-1] > 0, 1))

    @cached_property
    def _trust(self) -> np.ndarray:
        return self.trust.ravel()[self._index]

    @cached_property
    def _voxels(self) -> np.ndarray:
        return np.stack(np.unravel_index(self._index, self.trust.shape), axis=1).astype(np.float32)

    @cached_property
    def _places(self) -> np.ndarray:
        return self._voxels / np.float32(STRIDE)

    def _read(self, first: np.ndarray, second: np.ndarray, field: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        half = interpolate(field / 2, self._places)
        return interpolate(first, self._voxels - half, fill=None), interpolate(second, self._voxels + half, fill=None)

    def _derivatives(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and second differences (3, n) of an image at the voxels that count."""
        flat, (_, ny, nz) = image.ravel(), self.trust.shape
        ahead, behind = (
            np.stack([flat.take(self._index + way * step) for step in (ny * nz, nz, 1)]) for way in (1, -1)
        )
        return (ahead - behind) / 2, ahead + behind - 2 * flat.take(self._index)

    @cached_property
    def _calm(self) -> tuple[np.ndarray, np.ndarray]:
        image = gaussian((self.first + self.second) / 2, CALM_SIGMA)
        return image.ravel()[self._index], self._derivatives(image)[1]

    def _compare(self, field: np.ndarray) -> _Comparison:
        one, other = self._read(self.first, self.second, field)
        mean, whole = (one + other) / 2, ((self.first + self.second) / 2).ravel()
        whole[self._index] = mean
        slopes, curvatures = self._derivatives(whole)
        steepness, residuals = np.einsum("ij,ij->j", slopes, slopes), other - one
        sigma = BIAS_SIGMA_MM / (STRIDE * self.spacing_mm)
        described = MeanImage(mean, steepness, curvatures, *self._calm, self.steady.ravel()[self._index], self._places)
        residuals -= explained_difference(residuals, described, self._nodes, sigma)
        weights = self._trust * robust_weights(residuals, np.float32(USUAL_SHIFT**2) * steepness)
        # Ghosts and pulsing vessels spoil whole neighbourhoods.
        spoilt = local_ratio(self._places, residuals**2, np.ones_like(residuals), self._nodes, ARTEFACT_SIGMA_NODES)
        typical = np.float32(noise_sd(residuals) ** 2)
        weights *= typical / np.maximum(interpolate(spoilt, self._places), typical)
        return _Comparison(mean, residuals, weights, slopes, float(steepness.mean()))
