"""From scores to probabilities, and from several probabilities to one."""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit, logit, softmax

from bids_app.imaging.jit import kernel

# The least slope, in standard errors. Below it, a fitted slope mostly tells whether the person left out fits the trend
# of the rest, and it could turn a classifier round.
MIN_SLOPE_ERRORS = 1.5
MAX_LOG_ODDS = 30.0  # keeps probabilities apart from 0 and 1 in float64
NO_SPREAD = 1e-9  # in units of the margin
NEWTON_STEPS = 100
RULES = ("product_rule", "mean_rule")  # the modalities that combine two others' probabilities


def fit_logistic(scores: np.ndarray, balanced: np.ndarray) -> tuple[float, float]:
    """Fit Platt's slope and offset, from held-out `scores` to log odds, for classes that are equally likely.

    `balanced` holds signed weights, which sum to one half for the positives and to minus one half for the negatives.
    Both classes also get the same softened target, so that neither is favoured by being larger.
    """
    signs, weights = np.sign(balanced), np.abs(balanced)
    middle = weights @ scores
    spread = np.sqrt(weights @ (scores - middle) ** 2)
    if spread < NO_SPREAD:
        return 0.0, 0.0
    class_size = 0.5 / (weights @ weights)  # at one site, the harmonic mean of both
    targets = 0.5 + signs * (0.5 - 1 / (class_size + 2))
    slope, offset = _newton((scores - middle) / spread, targets, weights)
    least = MIN_SLOPE_ERRORS * np.sqrt(2 / class_size)
    if slope < least:
        slope, offset = least, 0.0
    return slope / spread, offset - slope * middle / spread


@kernel
def _newton(scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    slope = offset = 0.0
    for _ in range(NEWTON_STEPS):
        by_slope = by_offset = xx = x1 = ones = 0.0
        for k, score in enumerate(scores):
            p = 1 / (1 + np.exp(-(slope * score + offset)))
            error, curvature = weights[k] * (targets[k] - p), weights[k] * (p * (1 - p) + 1e-12)
            by_slope, by_offset = by_slope + error * score, by_offset + error
            xx, x1, ones = xx + curvature * score * score, x1 + curvature * score, ones + curvature
        determinant = xx * ones - x1 * x1
        steps = (ones * by_slope - x1 * by_offset) / determinant, (xx * by_offset - x1 * by_slope) / determinant
        length = max(abs(steps[0]), abs(steps[1]))
        damping = 1 / max(length, 1.0)
        slope, offset = slope + damping * steps[0], offset + damping * steps[1]
        if length < 1e-9:
            break
    return slope, offset


def from_log_odds(log_odds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return each modality's probabilities, and those of the product and mean rules if there are `gm` and `cbf`."""
    odds = dict(log_odds)
    if "gm" in odds and "cbf" in odds:
        odds["product_rule"] = odds["gm"] + odds["cbf"]  # p q / (p q + (1 - p)(1 - q))
    probabilities = {name: expit(np.clip(values, -MAX_LOG_ODDS, MAX_LOG_ODDS)) for name, values in odds.items()}
    if "product_rule" in odds:
        probabilities["mean_rule"] = (probabilities["gm"] + probabilities["cbf"]) / 2
    return probabilities


def at_prevalence(probability: np.ndarray, prevalence: float | None) -> np.ndarray:
    """Move probabilities from equal priors to this share of positives, by Bayes' rule."""
    return probability if prevalence is None else expit(logit(probability) + logit(prevalence))


def couple(pairs: Mapping[tuple[int, int], np.ndarray], classes: int) -> np.ndarray:
    """Combine the probability of the first class of every pair into probabilities of all classes (people, classes).

    These are the log odds that fit those of the pairs best, by least squares.
    """
    strengths = np.zeros((len(next(iter(pairs.values()))), classes))
    for (first, second), probability in pairs.items():
        strengths[:, first] += logit(probability) / classes
        strengths[:, second] -= logit(probability) / classes
    return softmax(strengths, axis=1)
