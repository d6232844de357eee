"""Everything that is learnt before the machine: masks, selection, imputation, detrending, site means and scaling.

Each step sees the training people alone, one block of features at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from bids_app.classification.columns import centre, group_sums, moments, subtract_groups, weighted_sum
from bids_app.classification.features import MIN_MEASURED, People, Preprocessing
from bids_app.classification.gram import aligned_matrix
from bids_app.classification.sites import deal, within_sites

SELECTION_P = 0.05  # two-sided; Schmitter, section 4.1
SELECTION_PARTS = 4  # left out in turn, to learn how much of what is selected replicates
MIN_PAIR_SIZE = 0.5  # the sum of squared labels of one pair; with no pair it is 0, and so is the difference
MIN_CONTROLS = 3  # for an age slope
LONE_TOLERANCE = 1e-3  # relative, for sums in float32
NO_VARIANCE = 1e-10  # a variance under this share of the mean square is rounding


@dataclass(frozen=True, eq=False)
class Training:
    """The people of one training fold.

    The `rows` that a classifier learns from, which of them are `positive`, and the `controls` for its age slopes.
    If it `corrects_sites`, each of their sites has both classes.
    """

    people: People
    rows: np.ndarray
    positive: np.ndarray
    controls: np.ndarray
    corrects_sites: bool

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
        """The scanners that get an offset, sorted."""
        return np.unique(self.people.scanner[self.rows if self.corrects_sites else []])

    @cached_property
    def site_codes(self) -> np.ndarray:
        """The index of each person's scanner in `sites`, or -1 for an unseen one. Uncorrected, all are 0."""
        if not self.corrects_sites:
            return np.zeros(len(self.people.scanner), int)
        places = np.searchsorted(self.sites, self.people.scanner).clip(max=len(self.sites) - 1)
        return np.where(self.sites[places] == self.people.scanner, places, -1)

    @cached_property
    def own_sites(self) -> np.ndarray:
        """The `site_codes` of the training people."""
        return self.site_codes[self.rows]

    @cached_property
    def selection_labels(self) -> np.ndarray:
        """The labels within sites (1 + parts, rows): of all training people, and then of each part of them."""
        parts = deal(self.positive, self.own_sites, SELECTION_PARTS) == np.arange(SELECTION_PARTS)[:, None]
        signs = np.where(self.positive, 1.0, -1.0)
        return within_sites(np.vstack([signs, signs * parts]), self.own_sites)


@dataclass(frozen=True, eq=False)
class Correction:
    """The fitted preprocessing of one block of features.

    One block's features become ``(value - mean - slope * age - offset[site]) * scale``; a missing value is the mean.
    `means` covers the whole block. The rest cover the `columns` in use, padded; `offsets` has a row a site, or none.
    `replication` is what `_selected` says of it.
    """

    columns: np.ndarray
    means: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    scales: np.ndarray
    replication: tuple[float, float]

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
            total -= np.bincount(training.own_sites, coefficients).astype(total.dtype) @ self.offsets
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
    usable, means, variances = _usable(block, training)
    usable &= (means if support is None else moments(support, rows)[1]) >= min_support
    means = means.astype(block.dtype)
    slopes, replication = np.zeros_like(means), (1.0, 1.0)
    if preprocessing.detrend:
        slopes = weighted_sum(block, training.controls, training.slope_weights, means)
    if preprocessing.select:
        usable, replication = _selected(block, training, usable, means, slopes)
    # Gathering columns is slower than carrying a few that are scaled to zero.
    columns = np.flatnonzero(usable) if usable.mean() < 0.75 else np.arange(len(usable))
    slopes = slopes[columns]
    prepared = _detrended(block, training, rows, columns, means, slopes)
    width = prepared.shape[1]
    offsets = np.zeros((0, width), block.dtype)
    if len(training.sites) > 1:
        counts = np.bincount(training.own_sites).astype(block.dtype)
        offsets = group_sums(prepared, training.own_sites, len(counts)) / counts[:, None]
        subtract_groups(prepared, training.own_sites, offsets)
    scales = _padded(usable[columns].astype(block.dtype), width)
    if preprocessing.scale:
        left = _mean_squares(prepared)
        scales *= left > NO_VARIANCE * _padded(variances[columns], width)
        scales /= np.sqrt(np.where(scales > 0, left, 1))
    prepared *= scales
    return Correction(columns, means, _padded(slopes, width), offsets, scales, replication), prepared


def _usable(block: np.ndarray, training: Training) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return which features are measured and vary, in more than one person; and their means and variances."""
    n1, mean1, squares1 = moments(block, training.rows[training.positive])
    n0, mean0, squares0 = moments(block, training.rows[~training.positive])
    count = np.maximum(n1 + n0, 1)
    means, within, between = (n1 * mean1 + n0 * mean0) / count, squares1 + squares0, (mean1 - mean0) ** 2 * n1 * n0
    between /= count
    variances = (within + between) / count
    usable = (count >= MIN_MEASURED * len(training.rows)) & (variances > NO_VARIANCE * means**2)
    # These are the sums of squares if all but one person agree. The mean would then give that person's value away.
    at = np.flatnonzero(usable & ~(np.minimum(squares1, squares0) > 0))
    side = np.where(squares1[at] > 0, n1[at], n0[at])
    lone = (mean1[at] - mean0[at]) ** 2 * side * (side - 1)
    usable[at] = np.abs(within[at] - lone) > LONE_TOLERANCE * within[at]
    return usable, means, variances


def _selected(
    block: np.ndarray, training: Training, usable: np.ndarray, means: np.ndarray, slopes: np.ndarray
) -> tuple[np.ndarray, tuple[float, float]]:
    """Return which usable features pass Student's t-test within sites, and how well that selection replicates.

    That is two sums over parts of the people, of their class difference times that of the rest: for the features that
    the rest alone would select, and for those that everyone selected.
    """
    rows, sites, labels = training.rows, training.own_sites, training.selection_labels
    differences = np.array([weighted_sum(block, rows, own, means) for own in labels], float)
    sizes = (labels**2).sum(axis=1)
    freedom = max(len(rows) - sites.max() - 2, 1)
    squares = sum(moments(block, rows[sites == site])[2] for site in range(sites.max() + 1))
    explained, parts = differences**2 / np.maximum(sizes, MIN_PAIR_SIZE)[:, None], differences[1:]

    def passes(between: np.ndarray, within: np.ndarray, freedom: int) -> np.ndarray:
        return usable & (between * freedom > stdtrit(max(freedom, 1), 1 - SELECTION_P / 2) ** 2 * within)

    selected = passes(explained[0], squares - explained[0], freedom)
    # The rest's variance must not tell whether the part agrees with them, so each part's own difference is taken out.
    between = (parts.sum(axis=0) - parts) ** 2 / np.maximum(sizes[1:].sum() - sizes[1:, None], MIN_PAIR_SIZE)
    by_rest = passes(between, squares - explained[1:].sum(axis=0), freedom + 1 - int(np.count_nonzero(sizes[1:])))
    parts = parts - np.outer(labels[1:] @ training.ages[rows], slopes)
    products = parts * (parts.sum(axis=0) - parts)
    return selected, (float(products[by_rest].sum()), float(products[:, selected].sum()))


def replicating_share(corrections: Sequence[Correction]) -> float:
    """Return the share of a held-out class difference that is not owed to selecting features on the same people."""
    honest, apparent = np.sum([fitted.replication for fitted in corrections], axis=0)
    return float(np.clip(honest / apparent, -1, 1)) if apparent > 0 else 1.0


def _detrended(
    block: np.ndarray, training: Training, rows: np.ndarray, columns: np.ndarray, means: np.ndarray, slopes: np.ndarray
) -> np.ndarray:
    prepared = aligned_matrix(len(rows), len(columns), block.dtype)
    centre(block, rows, columns, means[columns], training.ages, _padded(slopes, prepared.shape[1]), prepared)
    return prepared


def _mean_squares(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", matrix, matrix) / len(matrix)


def _padded(values: np.ndarray, width: int) -> np.ndarray:
    if len(values) == width:
        return values
    padded = np.zeros(width, values.dtype)
    padded[: len(values)] = values
    return padded
