"""Everything that is learnt before the machine: masks, selection, imputation, detrending, site offsets and scaling.

Each step sees the training people alone, one block of features at a time.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from bids_app.classification.columns import centre, group_sums, moments, subtract_groups, weighted_sum
from bids_app.classification.features import People, Preprocessing
from bids_app.classification.gram import aligned_matrix

SELECTION_P = 0.05  # two-sided; Schmitter, section 4.1
MIN_MEASURED = 0.5  # the share of training people in whom a feature must be measured
MIN_CONTROLS = 3  # for an age slope
NO_VARIANCE = 1e-10  # a variance under this share of the mean square is rounding


@dataclass(frozen=True, eq=False)
class Training:
    """The people of one training fold.

    The `rows` that a classifier learns from, which of them are `positive`, and the `controls` for its age slopes.
    """

    people: People
    rows: np.ndarray
    positive: np.ndarray
    controls: np.ndarray

    @cached_property
    def mean_age(self) -> float:
        known = self.people.age[self.rows][np.isfinite(self.people.age[self.rows])]
        return float(known.mean()) if len(known) else 0.0

    @cached_property
    def ages(self) -> np.ndarray:
        """Each person's age minus the mean training age, or 0 if it is unknown."""
        return np.nan_to_num(self.people.age - self.mean_age)

    @cached_property
    def slope_weights(self) -> np.ndarray:
        """The weights whose product with the controls' values is the least-squares slope in age; all 0 if it cannot be
        fitted.
        """
        known = np.isfinite(self.people.age[self.controls])
        ages = self.ages[self.controls]
        if known.sum() < MIN_CONTROLS or np.ptp(ages[known]) == 0:
            return np.zeros(len(ages))
        spread = np.where(known, ages - ages[known].mean(), 0)
        return spread / (spread @ spread)

    @cached_property
    def sites(self) -> np.ndarray:
        """The scanners that the training people come from, sorted."""
        return np.unique(self.people.scanner[self.rows])

    @cached_property
    def site_codes(self) -> np.ndarray:
        """The index of each person's scanner in `sites`, or -1 for an unseen one."""
        places = np.searchsorted(self.sites, self.people.scanner).clip(max=len(self.sites) - 1)
        return np.where(self.sites[places] == self.people.scanner, places, -1)


@dataclass(frozen=True, eq=False)
class Correction:
    """The fitted preprocessing of one block of features.

    One block's features become ``(value - mean - slope * age - offset[site]) * scale``; a missing value is the mean.
    `means` covers the whole block. The rest cover the `columns` in use, padded; `offsets` has a row a site, or none.
    """

    columns: np.ndarray
    means: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    scales: np.ndarray

    def apply(self, block: np.ndarray, training: Training, rows: np.ndarray) -> np.ndarray:
        """Return the prepared features of any `rows`: (rows, columns in use, padded with zeros)."""
        prepared = _detrended(block, training, rows, self.columns, self.means, self.slopes)
        if len(self.offsets):
            subtract_groups(prepared, training.site_codes[rows], self.offsets)
        prepared *= self.scales
        return prepared

    def weights(self, block: np.ndarray, training: Training, coefficients: np.ndarray) -> np.ndarray:
        """Return ``coefficients @ apply(training rows)``, without building that matrix."""
        total = _padded(weighted_sum(block, training.rows, coefficients, self.means)[self.columns], len(self.scales))
        total -= (coefficients @ training.ages[training.rows]) * self.slopes
        if len(self.offsets):
            total -= np.bincount(training.site_codes[training.rows], coefficients).astype(total.dtype) @ self.offsets
        return total * self.scales

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Put values (..., columns in use) at their places in the whole block, with zeros between."""
        whole = np.zeros((*values.shape[:-1], len(self.means)), values.dtype)
        whole[..., self.columns] = values[..., : len(self.columns)]
        return whole


def fit_correction(
    block: np.ndarray, support: np.ndarray | None, min_support: float, preprocessing: Preprocessing, training: Training
) -> tuple[Correction, np.ndarray]:
    """Fit one block (people, features). Also returns the training people's prepared features."""
    rows = training.rows
    usable, means, variances = _usable(block, preprocessing, training)
    usable &= (means if support is None else moments(support, rows)[1]) >= min_support
    # Gathering columns is slower than carrying a few that are scaled to zero.
    columns = np.flatnonzero(usable) if usable.mean() < 0.75 else np.arange(len(usable))
    means = means.astype(block.dtype)
    slopes = np.zeros(0, block.dtype)
    if preprocessing.detrend:
        slopes = weighted_sum(block, training.controls, training.slope_weights, means)[columns]
    prepared = _detrended(block, training, rows, columns, means, slopes)
    width = prepared.shape[1]
    offsets = np.zeros((0, width), block.dtype)
    if preprocessing.correct_sites and len(training.sites) > 1:
        offsets = _site_offsets(prepared, training.site_codes[rows])
        subtract_groups(prepared, training.site_codes[rows], offsets)
    scales = _padded(usable[columns].astype(block.dtype), width)
    if preprocessing.scale:
        left = _mean_squares(prepared)
        scales *= left > NO_VARIANCE * _padded(variances[columns], width)
        scales /= np.sqrt(np.where(scales > 0, left, 1))
    prepared *= scales
    return Correction(columns, means, _padded(slopes, width), offsets, scales), prepared


def _usable(
    block: np.ndarray, preprocessing: Preprocessing, training: Training
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return which features are measured, vary and pass any t-test of selection; and their means and variances."""
    n1, mean1, squares1 = moments(block, training.rows[training.positive])
    n0, mean0, squares0 = moments(block, training.rows[~training.positive])
    count = np.maximum(n1 + n0, 1)
    means, within, between = (n1 * mean1 + n0 * mean0) / count, squares1 + squares0, (mean1 - mean0) ** 2 * n1 * n0
    between /= count
    variances = (within + between) / count
    usable = (count >= MIN_MEASURED * len(training.rows)) & (variances > NO_VARIANCE * means**2)
    if preprocessing.select:
        critical = stdtrit(len(training.rows) - 2, 1 - SELECTION_P / 2)
        usable &= between * (count - 2) > critical**2 * within
    return usable, means, variances


def _detrended(
    block: np.ndarray, training: Training, rows: np.ndarray, columns: np.ndarray, means: np.ndarray, slopes: np.ndarray
) -> np.ndarray:
    prepared = aligned_matrix(len(rows), len(columns), block.dtype)
    centre(block, rows, columns, means[columns], training.ages, _padded(slopes, prepared.shape[1]), prepared)
    return prepared


def _site_offsets(centred: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return each site's mean (sites, features), shrunk where noise could explain it (Morris, JASA 1983).

    Diagnoses play no part. Offsets from the controls alone carry their sampling error into the other groups, and over
    many voxels a classifier would read the site from that error.
    """
    counts = np.bincount(codes).astype(centred.dtype)
    people, sites = len(codes), len(counts)
    means = group_sums(centred, codes, sites) / counts[:, None]
    if sites <= 3 or people == sites:
        return means * (people > sites)
    between = counts @ means**2
    within = np.maximum(people * _mean_squares(centred) - between, 0) / (people - sites)
    real = np.maximum(between - (sites - 1) * within, 0) / (people - counts @ counts / people)
    noise = within / counts[:, None]
    return means * (1 - (sites - 3) / (sites - 1) * noise / np.maximum(noise + real, np.finfo(centred.dtype).tiny))


def _mean_squares(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", matrix, matrix) / len(matrix)


def _padded(values: np.ndarray, width: int) -> np.ndarray:
    if len(values) == width:
        return values
    padded = np.zeros(width, values.dtype)
    padded[: len(values)] = values
    return padded
