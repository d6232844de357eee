"""From covariates to the columns of a regression. The fewer the controls, the fewer the columns."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from bids_app.cohort.summary import MIN_PER_LEVEL, age_range, covering_range

AGE = "age"
SITE = "site"
LOG_HEAD_SIZE = "log head size"  # the covariate that a volume's norms add; saved models hold it under this key
CONTROLS_PER_MAIN_COLUMN = 3  # for age and head size, which explain the most
CONTROLS_PER_COLUMN = 8
CONTROLS_PER_CURVE = (40, 120, 400)  # controls needed for each further degree of freedom in age
KNOT_QUANTILES = (0.02, 0.98)  # the curve is straight beyond these

Covariates = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Numeric:
    """A covariate's mean, SD and range among the controls, and the knots of its natural cubic spline, if any."""

    mean: float
    sd: float
    low: float
    high: float
    knots: tuple[float, ...] = ()

    def standardise(self, values: np.ndarray) -> np.ndarray:
        """Express values in SDs from the mean. A missing value is taken as the mean."""
        return np.nan_to_num((values - self.mean) / self.sd)

    def columns(self, values: np.ndarray) -> np.ndarray:
        """Return the basis (rows, 1 + inner knots) of truncated powers: Hastie, Tibshirani and Friedman, eq. 5.4 and
        5.5.
        """
        x = self.standardise(values)[:, None]
        if not self.knots:
            return x
        knots = self.standardise(np.array(self.knots))
        cubes = np.maximum(x - knots, 0) ** 3
        differences = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
        return np.hstack([x, (differences[:, :-1] - differences[:, -1:]) / (knots[-1] - knots[0]) ** 2])


@dataclass(frozen=True)
class Category:
    """A covariate's levels among the controls, and the share of each."""

    levels: tuple[str, ...]
    shares: tuple[float, ...]

    def columns(self, values: np.ndarray) -> np.ndarray:
        """Return centred indicators (rows, levels - 1), so that a missing or unknown level is taken as the average
        control.
        """
        indicators = values[:, None] == np.array(self.levels, str)
        return ((indicators - np.array(self.shares)) * indicators.any(axis=1, keepdims=True))[:, 1:]


@dataclass(frozen=True)
class Design:
    """The design matrix of the norms, as the controls' covariates define it.

    `terms` names those regressed on, in order.
    """

    numeric: Mapping[str, Numeric]
    categories: Mapping[str, Category]
    terms: tuple[str, ...]
    spread_terms: tuple[str, ...] = ()

    def mean_columns(self, covariates: Covariates, rows: int) -> np.ndarray:
        """Return the design matrix (rows, columns) of the mean, with the intercept first."""
        known: dict[str, Numeric | Category] = {**self.numeric, **self.categories}
        return np.hstack([np.ones((rows, 1)), *(known[name].columns(covariates[name]) for name in self.terms)])

    def spread_columns(self, covariates: Covariates, rows: int) -> np.ndarray:
        """Return the design matrix (rows, terms) of the spread, which stays constant beyond the controls' range."""
        columns = np.empty((rows, len(self.spread_terms)))
        for index, name in enumerate(self.spread_terms):
            term = self.numeric[name]
            columns[:, index] = term.standardise(np.clip(covariates[name], term.low, term.high))
        return columns

    @property
    def left_out(self) -> list[str]:
        """The covariates that vary among the controls, but that they are too few to fit, or that others imply."""
        varying = [name for name, category in self.categories.items() if len(category.levels) > 1]
        return [name for name in [*self.numeric, *varying] if name not in (*self.terms, LOG_HEAD_SIZE)]


def choose_design(
    covariates: Covariates, rows: int, unfitted: Collection[str], *, curved: bool, varying_spread: bool
) -> Design:
    """Choose the richest design that `rows` controls with these covariates support; the `unfitted`
    are only described.
    """
    numeric = {
        name: _describe(values[np.isfinite(values)], name == AGE, _inner_knots(name, rows) if curved else 0)
        for name, values in covariates.items()
        if values.dtype.kind == "f" and np.isfinite(values).any()
    }
    categories = {name: _tally(v) for name, v in covariates.items() if v.dtype.kind != "f" and name != SITE}
    described: dict[str, Numeric | Category] = {**numeric, **categories}
    terms = tuple(_affordable_terms({n: t for n, t in described.items() if n not in unfitted}, covariates, rows))
    spread_terms = tuple(name for name in (AGE, LOG_HEAD_SIZE) if varying_spread and name in terms)
    return Design(numeric, categories, terms, spread_terms)


def _inner_knots(name: str, rows: int) -> int:
    """Return a spline's number of inner knots. Head size has one too, as its extreme estimates are most often wrong."""
    if name == AGE:
        return max(1, sum(rows >= needed for needed in CONTROLS_PER_CURVE))
    return int(name == LOG_HEAD_SIZE and rows >= CONTROLS_PER_CURVE[1])


def _describe(values: np.ndarray, is_age: bool, inner_knots: int) -> Numeric:
    mean, sd = float(values.mean()), float(values.std()) if np.ptp(values) else 1.0
    step = 1.0 if is_age else sd / 2  # the range and the knots are rounded, so that they are nobody's own values
    low, high = age_range(values) if is_age else covering_range(values, step, step / 2)
    if not inner_knots or len(np.unique(values)) < 2 * (inner_knots + 2):
        return Numeric(mean, sd, low, high)
    # Quantiles alone would spend every knot on the commonest decade, and even steps on decades with nobody in them.
    quantiles = np.quantile(values, np.linspace(*KNOT_QUANTILES, inner_knots + 2))
    places = (quantiles + np.linspace(quantiles[0], quantiles[-1], len(quantiles))) / 2
    knots = (np.unique(np.floor(places / step)) + 0.5) * step
    return Numeric(mean, sd, low, high, tuple(knots.tolist()) if len(knots) > 2 else ())


def _tally(values: np.ndarray) -> Category:
    levels, counts = np.unique(values, return_counts=True)
    kept = (levels != "") & (counts >= MIN_PER_LEVEL)
    return Category(tuple(levels[kept].tolist()), tuple((counts[kept] / max(counts[kept].sum(), 1)).tolist()))


def _affordable_terms(candidates: Mapping[str, Numeric | Category], covariates: Covariates, rows: int) -> Iterator[str]:
    columns = np.ones((rows, 1))
    for name in sorted(candidates, key=lambda name: (name != AGE, name != LOG_HEAD_SIZE, name != "sex")):
        wider = np.hstack([columns, candidates[name].columns(covariates[name])])
        cost = CONTROLS_PER_MAIN_COLUMN if name in (AGE, LOG_HEAD_SIZE) else CONTROLS_PER_COLUMN
        width = wider.shape[1]
        affordable = rows >= cost * width or (name == AGE and width == 2)
        if width > columns.shape[1] and affordable and np.linalg.matrix_rank(wider.T @ wider, hermitian=True) == width:
            columns = wider
            yield name
