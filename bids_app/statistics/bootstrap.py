"""Family-wise and false discovery p values. The first come from a wild bootstrap of the largest statistic.

Each draw gives every person's residuals under the null hypothesis a random sign, and fits the model again (Davidson and
Flachaire, 2008). A person keeps their own variance, their covariates, and the correlations between their measures.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from bids_app.statistics.model import LinearModel

DRAWS_PER_BATCH = 128
BLOCK_VALUES = 2**18  # of a product, which then stays in a core's own cache
LEAST_VARIANCE = 1e-6  # of the expected one: below it, single precision has only rounding left


@dataclass(frozen=True, eq=False)
class NullModel:
    """A model's `residuals` (people, measures) under the null hypothesis, ready to be fitted again with new signs.

    With the basis Q and the variance weights W, new data y have the coefficients Q'y, and the variance
    y'Wy - (Q'y)·(G'y) where G = 2WQ - QQ'WQ. Signs do not change y'Wy, which is scaled to 1. So all that a draw needs
    is one product with the `projections` [Q, G], and many draws make one large product.
    """

    rows: np.ndarray
    projections: np.ndarray
    residuals: np.ndarray

    @classmethod
    def of(cls, model: LinearModel, values: np.ndarray) -> "NullModel":
        """Prepare the columns of `values` (people, measures), none of which the covariates may determine."""
        residuals, width = np.empty(values.shape, np.float32), max(BLOCK_VALUES // len(values), 1)
        for start in range(0, values.shape[1], width):
            block = model.null_residuals(values[:, start : start + width])
            residuals[:, start : start + width] = block / np.sqrt(model.variance_weights @ block**2)
        basis, weighted = model.basis, model.variance_weights[:, None] * model.basis
        projections = np.hstack([basis, 2 * weighted - basis @ (basis.T @ weighted)])
        return cls(model.rows, np.ascontiguousarray(projections.T, np.float32), residuals)

    def t(self, signs: np.ndarray) -> np.ndarray:
        """Return the robust t (draws, measures) for `signs` (draws, everyone), of which the model's `rows` count."""
        draws, (columns, people), measures = len(signs), self.projections.shape, self.residuals.shape[1]
        signs, t = signs.take(self.rows, axis=1), np.empty((draws, measures), np.float32)
        if measures < draws:  # the signs are multiplied into whichever side is smaller
            products = signs @ (self.projections[:, None] * self.residuals.T).reshape(-1, people).T
            _studentise(products.reshape(draws, columns, measures).transpose(1, 0, 2), t)
            return t
        signed = (self.projections[:, None] * signs).reshape(-1, people)
        width = max(BLOCK_VALUES // len(signed), DRAWS_PER_BATCH * 2)
        for start in range(0, measures, width):
            products = signed @ self.residuals[:, start : start + width]
            _studentise(products.reshape(columns, draws, -1), t[:, start : start + width])
        return t


def _studentise(products: np.ndarray, out: np.ndarray) -> None:
    half = len(products) // 2
    variance = 1 - np.einsum("kdm,kdm->dm", products[:half], products[half:])
    np.divide(products[half - 1], np.sqrt(np.maximum(variance, LEAST_VARIANCE, out=variance), out=variance), out=out)


def null_maxima(
    largest: Callable[[np.ndarray], np.ndarray], people: int, draws: int, seed: int, threads: int = 1
) -> np.ndarray:
    """Return the `largest` statistic of each draw. It is given batches of signs (draws, people), on any thread."""

    def batch(start: int) -> np.ndarray:
        shape = min(DRAWS_PER_BATCH, draws - start), people
        return largest(np.random.default_rng([seed, start]).integers(2, size=shape, dtype=np.int8) * np.float32(2) - 1)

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
