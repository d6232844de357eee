"""Family-wise and false discovery p values. The first compare a statistic with the largest of data that are redrawn.

With a model's basis Q and variance weights W, data y have the coefficients Q'y, and the last one's variance is
y'Wy - (Q'y)·(G'y), where G = 2WQ - QQ'WQ. So a draw needs only products with the projections [Q, G], and many draws
make one large product.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from bids_app.statistics.model import LinearModel

DRAWS_PER_BATCH = 128
BLOCK_VALUES = 2**18  # of a product, which then stays in a core's own cache
LEAST_PERSON_VARIANCE = 0.2  # of the mean: a straight line through variances can fall below zero
LEAST_VARIANCE = 1e-6  # of the expected one: below it, single precision has only rounding left


@dataclass(frozen=True, eq=False)
class WildNull:
    """The wild bootstrap: each person's `residuals` (people, measures) under the null hypothesis get a random sign.

    So each person keeps their own variance in each measure, however the measures differ (Davidson and Flachaire, 2008).
    Signs do not change y'Wy, which is scaled to 1.
    """

    rows: np.ndarray
    projections: np.ndarray
    residuals: np.ndarray

    @classmethod
    def of(cls, model: LinearModel, values: np.ndarray) -> "WildNull":
        """Prepare the columns of `values` (people, measures), none of which the covariates may determine."""
        return cls(model.rows, _projections(model), _null_residuals(model, values, model.variance_weights))

    def t(self, signs: np.ndarray) -> np.ndarray:
        """Return the robust t (draws, measures) for `signs` (draws, everyone), of which the model's `rows` count."""
        draws, (columns, people), measures = len(signs), self.projections.shape, self.residuals.shape[1]
        signs = signs.take(self.rows, axis=1)
        if measures >= draws:  # the signs are multiplied into whichever side is smaller
            return _refit(self.projections[:, None] * signs, self.residuals, lambda block: 1.0)
        products = signs @ (self.projections[:, None] * self.residuals.T).reshape(-1, people).T
        return _studentise(products.reshape(draws, columns, measures).transpose(1, 0, 2), 1.0)


@dataclass(frozen=True, eq=False)
class PermutedNull:
    """Permutation of the residuals under the null hypothesis (Freedman and Lane, 1983), allowing unequal variances.

    The `residuals` (people, measures) are divided by the SD that the design predicts for their owner, and multiplied by
    that of their receiver. Unlike random signs, this keeps their skew, which decides the largest of many tests.
    """

    projections: np.ndarray
    variance_weights: np.ndarray
    residuals: np.ndarray

    @classmethod
    def of(cls, model: LinearModel, values: np.ndarray) -> "PermutedNull":
        """Prepare the columns of `values` (people, measures), none of which the covariates may determine."""
        residuals = _null_residuals(model, values, np.full(len(values), 1 / len(values)))
        observed = np.einsum("pv,pv->p", residuals, residuals, dtype=float) / residuals.shape[1]
        variances = np.maximum(model.basis @ (model.basis.T @ observed), LEAST_PERSON_VARIANCE)
        sds = np.sqrt(variances).astype(np.float32)
        residuals /= sds[:, None]
        residuals -= residuals.mean(axis=0)
        weights = model.variance_weights * variances
        return cls(_projections(model) * sds, weights.astype(np.float32), residuals)

    def t(self, receivers: np.ndarray) -> np.ndarray:
        """Return the robust t (draws, measures) when people's residuals go to their `receivers` (draws, people)."""
        weights = self.variance_weights[receivers]
        return _refit(self.projections[:, receivers], self.residuals, lambda block: weights @ block**2)


def _projections(model: LinearModel) -> np.ndarray:
    basis, weighted = model.basis, model.variance_weights[:, None] * model.basis
    return np.ascontiguousarray(np.hstack([basis, 2 * weighted - basis @ (basis.T @ weighted)]).T, np.float32)


def _null_residuals(model: LinearModel, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the residuals in single precision, scaled so that each column's squares have a weighted sum of 1."""
    residuals, width = np.empty(values.shape, np.float32), max(BLOCK_VALUES // len(values), 1)
    for start in range(0, values.shape[1], width):
        block = model.null_residuals(values[:, start : start + width])
        residuals[:, start : start + width] = block / np.sqrt(weights @ block**2)
    return residuals


def _refit(
    projections: np.ndarray, residuals: np.ndarray, squares: Callable[[np.ndarray], np.ndarray | float]
) -> np.ndarray:
    """Return t for each draw's `projections` (columns, draws, people). `squares` gives y'Wy of a block of residuals."""
    columns, draws, people = projections.shape
    flat, t = projections.reshape(-1, people), np.empty((draws, residuals.shape[1]), np.float32)
    width = max(BLOCK_VALUES // len(flat), 2 * DRAWS_PER_BATCH)
    for start in range(0, t.shape[1], width):
        block = residuals[:, start : start + width]
        t[:, start : start + width] = _studentise((flat @ block).reshape(columns, draws, -1), squares(block))
    return t


def _studentise(products: np.ndarray, squares: np.ndarray | float) -> np.ndarray:
    half = len(products) // 2
    variance = squares - np.einsum("kdm,kdm->dm", products[:half], products[half:])
    return products[half - 1] / np.sqrt(np.maximum(variance, LEAST_VARIANCE))


def random_signs(random: np.random.Generator, draws: int, people: int) -> np.ndarray:
    return random.integers(2, size=(draws, people), dtype=np.int8) * np.float32(2) - 1


def random_orders(random: np.random.Generator, draws: int, people: int) -> np.ndarray:
    return random.permuted(np.tile(np.arange(people), (draws, 1)), axis=1)


def null_maxima(
    largest: Callable[[np.random.Generator, int], np.ndarray], draws: int, seed: int, threads: int = 1
) -> np.ndarray:
    """Return the `largest` statistic of each draw. It is asked for a number of draws at a time, on any thread."""

    def batch(start: int) -> np.ndarray:
        return largest(np.random.default_rng([seed, start]), min(DRAWS_PER_BATCH, draws - start))

    with threadpool_limits(1, "blas"):
        pool = ThreadPoolExecutor(threads)
        try:
            return np.concatenate([np.empty(0), *pool.map(batch, range(0, draws, DRAWS_PER_BATCH))])
        finally:
            pool.shutdown(cancel_futures=True)  # an interrupt does not wait for every batch


def family_wise_p(statistics: np.ndarray, maxima: np.ndarray) -> np.ndarray:
    """Return the share of draws, with the data as one of them, whose maximum reaches each statistic."""
    if not len(maxima):
        return np.full(statistics.shape, np.nan)
    return (len(maxima) + 1 - np.searchsorted(np.sort(maxima), statistics)) / (len(maxima) + 1)


def false_discovery_p(p: np.ndarray) -> np.ndarray:
    """Adjust p values by the method of Benjamini and Hochberg, 1995."""
    order, adjusted = np.argsort(-p), np.empty(len(p))
    adjusted[order] = np.minimum.accumulate(p[order] * len(p) / np.arange(len(p), 0, -1))
    return adjusted
