"""The shape of each measure's distribution: its skew, how its spread changes, and how much sites differ."""

from dataclasses import dataclass, replace

import numpy as np

from bids_app.norms.regression import RATIO_PRIOR_MEAN, Equations

# The power transform goes on as a straight line outside these multiples of the typical value, so zero has a score.
CURVED_RANGE = (0.02, 20.0)
POWER_RANGE = (-0.5, 1.5)
POWER_WITH_ZEROS = 0.5
POWER_PRIOR_SD = 0.5  # around the logarithm
SPREAD_PRIOR_SD = 0.3  # of the change in log variance for one SD of a covariate
SPREAD_STEPS = 3
WINSOR_SD = 3.5  # no control weighs more than this on the skew or the spread
MIN_REMAINDER = 0.002  # of a proportion, so that 1 has odds: 15 mm^3 of temporal horn beside two hippocampi
UNIT_STEP = 0.2  # of the natural logarithm
MAX_SHAPE_ROWS = 4000  # a handful of parameters needs no more


@dataclass(frozen=True)
class Sample:
    """Rows to fit, sorted by site: values (measures, rows; NaN if missing), and the columns of mean and spread."""

    values: np.ndarray
    x: np.ndarray
    spread_x: np.ndarray
    sites: np.ndarray
    site_count: int
    proportions: bool = False

    @property
    def site_counts(self) -> np.ndarray:
        """The number of known values (measures, sites)."""
        return np.isfinite(self.values) @ (self.sites[:, None] == np.arange(self.site_count)).astype(float)

    def take(self, rows: np.ndarray) -> "Sample":
        parts = {name: getattr(self, name)[rows] for name in ("x", "spread_x", "sites")}
        return replace(self, values=self.values[:, rows], **parts)


@dataclass(frozen=True)
class Shape:
    """For each measure, the Box-Cox `power` of value / `unit` that is normal, and the slopes of its log variance.

    `site_ratio` is the variance between sites over that between people. With `odds`, the values are proportions, and
    their odds are transformed.
    """

    unit: np.ndarray
    power: np.ndarray
    spread: np.ndarray
    site_ratio: np.ndarray
    odds: bool = False

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Transform values (measures, rows) to the scale on which they are normal."""
        return _box_cox((_odds(values) if self.odds else values) / self.unit[:, None], self.power[:, None])

    def restore(self, normal: np.ndarray) -> np.ndarray:
        """Undo `transform`."""
        power = _nonzero(self.power[:, None])
        curved = np.clip(normal, *(_box_cox(np.full_like(power, end), power) for end in CURVED_RANGE))
        relative = np.exp(np.log1p(power * curved) / power)
        values = self.unit[:, None] * (relative + (normal - curved) * relative ** (1 - power))
        return np.maximum(values, 0) / (1 + np.abs(values)) if self.odds else values

    def weights(self, spread_x: np.ndarray) -> np.ndarray:
        """Return one over the relative variance, (measures, rows)."""
        return np.exp(-self.spread @ spread_x.T)

    def prepare(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """Return the transformed values and their weights, both zero where a value is missing."""
        normal = self.transform(sample.values)
        inside = np.isfinite(normal)
        normal[~inside] = 0
        return normal, self.weights(sample.spread_x) * inside if self.spread.size else inside.astype(float)

    def equations(self, sample: Sample) -> Equations:
        normal, weights = self.prepare(sample)
        return Equations(normal, sample.x, weights, sample.sites, sample.site_count)


def _odds(proportions: np.ndarray) -> np.ndarray:
    return proportions / np.maximum(1 - proportions, MIN_REMAINDER)


def _nonzero(power: np.ndarray) -> np.ndarray:
    return np.where(power == 0, 1e-30, power)  # expm1(p log u) / p is then log u to the last digit


def _box_cox(relative: np.ndarray, power: np.ndarray) -> np.ndarray:
    if (power == 1).all():
        return relative - 1
    power = _nonzero(power)
    curved = np.clip(relative, *CURVED_RANGE)
    raised = np.expm1(power * np.log(curved))
    return raised / power + (relative - curved) * (raised + 1) / curved


def quartiles(values: np.ndarray) -> np.ndarray:
    """Return the lower and upper quartile of each measure's known values, (measures, 2); `np.nanquantile` is far
    slower.
    """
    last = np.maximum(np.isfinite(values).sum(axis=1, keepdims=True) - 1, 0)
    return np.take_along_axis(np.sort(values, axis=1), np.hstack([last // 4, last - last // 4]), axis=1)


def first_shape(sample: Sample, power: float) -> Shape:
    """Return each measure's shape at this `power`, or the nearest that its values allow, with a constant spread."""
    middle = np.nan_to_num(quartiles(sample.values), nan=1.0)
    signed = (middle[:, 0] <= 0) | (sample.values < 0).any(axis=1)
    positive = ~signed & ~(sample.values == 0).any(axis=1)  # only these have a logarithm
    odds = sample.proportions and power == 0
    unit = _coarse(np.abs(_odds(middle) if odds else middle).mean(axis=1))
    return Shape(
        unit=unit,
        power=np.select([positive, signed], [power, 1.0], max(power, POWER_WITH_ZEROS)),
        spread=np.zeros((len(middle), sample.spread_x.shape[1])),
        site_ratio=np.full(len(middle), np.exp(RATIO_PRIOR_MEAN)),
        odds=odds,
    )


def _coarse(sizes: np.ndarray) -> np.ndarray:
    """Round sizes to a grid of logarithms, since a quartile is one person's own value."""
    return np.exp((np.floor(np.log(np.where(sizes > 0, sizes, 1.0)) / UNIT_STEP) + 0.5) * UNIT_STEP)


def estimate_shape(sample: Sample, power: float, *, flexible: bool) -> Shape:
    """Estimate each measure's distribution at this `power`. If `flexible`, the power and spread are fitted too."""
    rows = len(sample.x)
    if rows > MAX_SHAPE_ROWS:
        sample = sample.take(np.linspace(0, rows - 1, MAX_SHAPE_ROWS).astype(int))
    shape = first_shape(sample, power)
    if flexible:
        shape = _follow_spread(_unskew(_follow_spread(shape, sample), sample, shape.power == 0), sample)
    return replace(shape, site_ratio=shape.equations(sample).site_ratio()) if sample.site_count > 1 else shape


def _residuals(shape: Shape, sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the residuals in SDs (zero where unused), which of them are used, and that SD on the transformed scale."""
    normal, weights = shape.prepare(sample)
    fit, offsets = Equations(normal, sample.x, weights, sample.sites, sample.site_count).solve(shape.site_ratio)
    residuals = (normal - fit.coefficients @ sample.x.T - offsets.offset[:, sample.sites]) * np.sqrt(weights)
    used = weights > 0
    sd = np.sqrt((residuals**2).sum(axis=1) / np.maximum(used.sum(axis=1), 1)) + np.finfo(float).eps
    return residuals / sd[:, None], used, sd


def _unskew(shape: Shape, sample: Sample, positive: np.ndarray) -> Shape:
    """Move each Box-Cox power towards zero skewness.

    Raising the power by d adds 3 d SD to the skewness, whose sampling variance is 6 / n.
    """
    residuals, used, sd = _residuals(shape, sample)
    bounded = np.clip(residuals, -WINSOR_SD, WINSOR_SD)
    count = np.maximum(used.sum(axis=1), 1)
    skewness = (bounded * bounded * bounded - 3 * bounded).sum(axis=1) / count
    slope = 3 * sd
    step = -skewness * slope / (slope**2 + 6 / count / POWER_PRIOR_SD**2)
    return replace(shape, power=np.where(positive, np.clip(shape.power + step, *POWER_RANGE), shape.power))


def _follow_spread(shape: Shape, sample: Sample) -> Shape:
    """Fit a log-linear model of the squared residuals by Fisher scoring, with a normal prior on its slopes."""
    residuals, used, _ = _residuals(shape, sample)
    x = sample.spread_x
    count = np.maximum(used.sum(axis=1, keepdims=True), 1)
    centred = (x - (used @ x / count)[:, None]) * used[..., None]
    information = centred.transpose(0, 2, 1) @ centred / 2 + np.eye(x.shape[1]) / SPREAD_PRIOR_SD**2
    slopes = shape.spread
    for _ in range(SPREAD_STEPS):
        squares = residuals**2 * np.exp((shape.spread - slopes) @ x.T)
        squares /= squares.sum(axis=1, keepdims=True) / count + np.finfo(float).eps
        gradient = (np.minimum(squares, WINSOR_SD**2)[:, None] @ centred)[:, 0] / 2 - slopes / SPREAD_PRIOR_SD**2
        slopes = slopes + np.linalg.solve(information, gradient[..., None])[..., 0]
    return replace(shape, spread=slopes)
