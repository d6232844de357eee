"""Weighted least squares with a random offset for each site, for many measures at once.

For each measure, ``y = x . b + offset[site] + noise``, where the noise has variance ``s2 / weight`` and the offsets
``s2 * ratio``. The offsets are eliminated from Henderson's mixed model equations, so the cost is linear in the
number of sites. With one site, every result is that of ordinary weighted least squares.

Arrays have the measures first. A weight of zero marks a missing value.
"""

from dataclasses import dataclass

import numpy as np

JITTER = 1e-11  # keeps the equations solvable when missing values empty a column
MAX_LEVERAGE = 1e6  # above this, only the jitter determined the prediction
MIN_VARIANCE = 1e-14  # of values near 1: below it the fit is exact, and there is no spread to score against
# Prior on log(ratio): offsets of about half the spread between people, give or take a factor of two.
RATIO_PRIOR_MEAN, RATIO_PRIOR_SD = float(np.log(0.2)), 1.5
LOG_RATIOS = RATIO_PRIOR_MEAN + np.linspace(-6, 6, 21)


@dataclass(frozen=True)
class Prediction:
    """A Student distribution for each (measure, row): ``(y - mean) / scale`` has `dof` degrees of freedom."""

    mean: np.ndarray
    scale: np.ndarray
    dof: np.ndarray


@dataclass(frozen=True)
class Offsets:
    """Each site's or row's `offset`, its `variance` over s2, and the shrunk mean of x that it was estimated at."""

    offset: np.ndarray  # (measures, sites)
    variance: np.ndarray  # (measures, sites)
    centre: np.ndarray  # (measures, sites, columns)

    def take(self, sites: np.ndarray) -> "Offsets":
        return Offsets(self.offset[:, sites], self.variance[:, sites], self.centre[:, sites])

    def join(self, other: "Offsets") -> "Offsets":
        return Offsets(*(np.hstack([part, getattr(other, name)]) for name, part in vars(self).items()))

    def where(self, known: np.ndarray, ratio: np.ndarray) -> "Offsets":
        """Return these offsets where they are `known` (measures, sites), and those of an unseen site elsewhere."""
        variance = np.where(known, self.variance, ratio[:, None])
        return Offsets(np.where(known, self.offset, 0.0), variance, np.where(known[..., None], self.centre, 0.0))

    def with_unseen(self, ratio: np.ndarray) -> "Offsets":
        """Add one more site, at index -1, of which only the spread between sites is known."""
        measures, _, columns = self.centre.shape
        return self.join(Offsets(np.zeros((measures, 1)), ratio[:, None], np.zeros((measures, 1, columns))))


@dataclass(frozen=True)
class SiteSums:
    """Weighted sums of 1, y and x over each site's rows."""

    weight: np.ndarray  # (measures, sites)
    y: np.ndarray  # (measures, sites)
    x: np.ndarray  # (measures, sites, columns)

    def offsets(self, coefficients: np.ndarray, ratio: np.ndarray) -> Offsets:
        """Return each site's mean residual, shrunk towards zero more strongly if it has few controls."""
        variance = 1 / (self.weight + 1 / ratio[:, None])
        residual = self.y - (self.x @ coefficients[:, :, None])[..., 0]
        return Offsets(variance * residual, variance, variance[..., None] * self.x)


@dataclass(frozen=True)
class Regression:
    """Fitted coefficients (measures, columns), their covariance over s2, and the sum of squares that gives s2."""

    coefficients: np.ndarray
    covariance: np.ndarray
    squares: np.ndarray
    dof: np.ndarray

    def predict(self, x: np.ndarray, weights: np.ndarray, offsets: Offsets) -> Prediction:
        """Return the distribution of new values at `x` (rows, columns); `weights` and `offsets` are
        those of each row.
        """
        leverage = self.leverage(x, offsets)
        return _student(self.mean(x, offsets), leverage, weights, self.squares[:, None], self.dof[:, None])

    def predict_without(self, x: np.ndarray, weights: np.ndarray, offsets: Offsets, own: "FittedRows") -> Prediction:
        """Predict each row from the fit that lacks its row in `own`, by a Sherman-Morrison downdate."""
        residual = own.y - self.mean(own.x, own.offsets)
        own_leverage = self.leverage(own.x, own.offsets)
        gain = own.weights / np.maximum(1 - own.weights * own_leverage, JITTER)
        shared = self._covariance(x, offsets, own.x, own.offsets) + own.same_site * offsets.variance
        leverage = self.leverage(x, offsets) + gain * shared**2
        mean = self.mean(x, offsets) - gain * shared * residual
        squares = self.squares[:, None] - gain * residual**2
        return _student(mean, leverage, weights, squares, self.dof[:, None] - (own.weights > 0))

    def mean(self, x: np.ndarray, offsets: Offsets) -> np.ndarray:
        return self.coefficients @ x.T + offsets.offset

    def leverage(self, x: np.ndarray, offsets: Offsets) -> np.ndarray:
        """Return the variance of each row's fitted mean, over s2."""
        return self._covariance(x, offsets, x, offsets) + offsets.variance

    def _covariance(self, x: np.ndarray, offsets: Offsets, other_x: np.ndarray, others: Offsets) -> np.ndarray:
        return np.einsum("mnp,mnp->mn", (x - offsets.centre) @ self.covariance, other_x - others.centre)


@dataclass(frozen=True)
class FittedRows:
    """For each row to predict, the row of the same person that the fit saw, and whether their sites are the same."""

    y: np.ndarray
    x: np.ndarray
    weights: np.ndarray
    offsets: Offsets
    same_site: np.ndarray


def _student(
    mean: np.ndarray, leverage: np.ndarray, weights: np.ndarray, squares: np.ndarray, dof: np.ndarray
) -> Prediction:
    dof = np.where(dof >= 1, dof, np.nan)
    variance = squares / dof
    determined = (variance > MIN_VARIANCE) & (leverage < MAX_LEVERAGE)
    return Prediction(mean, np.sqrt(np.where(determined, variance * (1 / weights + leverage), np.nan)), dof)


def site_sums(y: np.ndarray, x: np.ndarray, weights: np.ndarray, sites: np.ndarray, count: int) -> SiteSums:
    """Sum `y` (measures, rows) and `x` (rows, columns; ones first) by `sites`, sorted indices below `count`."""
    weighted = weights * y
    edges = np.searchsorted(sites, np.arange(count + 1))
    sum_x, sum_y = np.empty((len(y), count, x.shape[1])), np.empty((len(y), count))
    for site in range(count):
        rows = slice(edges[site], edges[site + 1])
        sum_x[:, site] = weights[:, rows] @ x[rows]
        sum_y[:, site] = weighted[:, rows] @ x[rows, 0]
    return SiteSums(sum_x[..., 0], sum_y, sum_x)


class Equations:
    """The sums that a fit needs: one pass over the rows serves every ratio."""

    def __init__(self, y: np.ndarray, x: np.ndarray, weights: np.ndarray, sites: np.ndarray, count: int) -> None:
        rows, columns = x.shape
        weighted = weights * y
        self.sites = site_sums(y, x, weights, sites, count)
        self.dof = np.count_nonzero(weights, axis=1) - columns
        products = (x[:, :, None] * x[:, None, :]).reshape(rows, columns**2)
        self._gram = np.empty((len(y), columns + 1, columns + 1))  # of x, bordered by y
        self._gram[:, :-1, :-1] = (weights @ products).reshape(-1, columns, columns)
        self._gram[:, -1, :-1] = self._gram[:, :-1, -1] = weighted @ x
        self._gram[:, -1, -1] = np.einsum("mn,mn->m", weighted, y)
        self._gram += JITTER * np.eye(columns + 1)
        self._site_rows = np.concatenate([self.sites.x, self.sites.y[..., None]], axis=2)

    def solve(self, ratio: np.ndarray) -> tuple[Regression, Offsets]:
        """Solve the mixed model, given each measure's ratio of the variance between sites to that between people."""
        gram = self._without_sites(ratio[:, None])
        covariance = np.linalg.inv(gram[:, :-1, :-1])
        coefficients = (covariance @ gram[:, :-1, -1:])[..., 0]
        squares = gram[:, -1, -1] - np.einsum("mp,mp->m", coefficients, gram[:, :-1, -1]) - JITTER
        return Regression(coefficients, covariance, squares, self.dof), self.sites.offsets(coefficients, ratio)

    def site_ratio(self) -> np.ndarray:
        """Estimate the variance ratio as its posterior mean in logs, by restricted likelihood.

        One site leaves the prior.
        """
        if self.sites.weight.shape[1] == 1:
            return np.full(len(self.dof), np.exp(RATIO_PRIOR_MEAN))
        deviance = np.array([self._deviance(ratio) for ratio in np.exp(LOG_RATIOS)]).T
        deviance += ((LOG_RATIOS - RATIO_PRIOR_MEAN) / RATIO_PRIOR_SD) ** 2
        posterior = np.exp((deviance.min(axis=1, keepdims=True) - deviance) / 2)
        return np.exp(posterior @ LOG_RATIOS / posterior.sum(axis=1))

    def _without_sites(self, ratio: np.ndarray | float) -> np.ndarray:
        variance = 1 / (self.sites.weight + 1 / ratio)
        return self._gram - (self._site_rows * variance[..., None]).transpose(0, 2, 1) @ self._site_rows

    def _deviance(self, ratio: float) -> np.ndarray:
        gram = self._without_sites(ratio)
        log_determinant = np.linalg.slogdet(gram[:, :-1, :-1])[1]
        log_squares = np.linalg.slogdet(gram)[1] - log_determinant
        return np.log1p(ratio * self.sites.weight).sum(axis=1) + log_determinant + self.dof * log_squares
