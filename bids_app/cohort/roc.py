"""The ROC curve and its area, for single measures and classifiers alike. Scores are higher in the positives."""

from collections.abc import Callable, Sequence

import numpy as np

Z_95 = 1.959964  # half of the central 95% of a normal distribution, in SDs
INTERVAL_GRID = np.linspace(0, 1, 10_001)
Curve = tuple[np.ndarray, np.ndarray]  # false positive rates and sensitivities, from 0 to 1


def auc(scores: np.ndarray, positive: np.ndarray, strata: np.ndarray | None = None) -> float:
    """Return the chance that a positive scores above a negative, with ties as half. It is NaN if there is no pair.

    With `strata`, which are whole numbers from 0, only two people of one stratum make a pair.
    """
    strata = np.zeros(len(scores), int) if strata is None else strata
    keys = strata + 1j * np.clip(scores, -np.finfo(float).max, np.finfo(float).max)  # sorts by stratum, then by score
    negatives, own = np.sort(keys[~positive]), keys[positive]
    counts = np.bincount(strata[~positive], minlength=strata.max(initial=0) + 1)
    earlier, pairs = (np.cumsum(counts) - counts)[strata[positive]], int(counts[strata[positive]].sum())
    twice = int((negatives.searchsorted(own, "left") + negatives.searchsorted(own, "right") - 2 * earlier).sum())
    return twice / (2 * pairs) if pairs else np.nan


def auc_interval(scores: np.ndarray, positive: np.ndarray) -> tuple[float, float]:
    """Return the 95% interval of the AUC of independent scores. Both classes need people."""
    sizes = positive.sum(keepdims=True), (~positive).sum(keepdims=True)
    return score_interval(auc(scores, positive), auc_variance, *sizes, factor=1.0)


def auc_variance(true: np.ndarray, positives: float, negatives: float) -> np.ndarray:
    """Return the variance of an AUC of independent scores (Newcombe, Statistics in Medicine 2006)."""
    shared = 1 + ((positives + negatives) / 2 - 1) * ((1 - true) / (2 - true) + true / (1 + true))
    return true * (1 - true) * shared / (positives * negatives)


def score_interval(
    estimate: float,
    variance: Callable[[np.ndarray, float, float], np.ndarray],
    positives: np.ndarray,
    negatives: np.ndarray,
    factor: float,
) -> tuple[float, float]:
    """Return the 95% score interval of a metric that is averaged over strata of these sizes, by their pairs.

    It holds each true value from which the estimate is a plausible draw, so it has a width even at 1. The variance of
    independent scores is multiplied by `factor`.
    """
    strata = [(ones, others) for ones, others in zip(positives, negatives, strict=True) if ones * others]
    total = sum((ones * others) ** 2 * variance(INTERVAL_GRID, ones, others) for ones, others in strata)
    limit = Z_95**2 * factor * total / float(positives @ negatives) ** 2
    plausible = np.append(INTERVAL_GRID[(estimate - INTERVAL_GRID) ** 2 <= limit], estimate)
    return float(plausible.min()), float(plausible.max())


def roc_points(scores: np.ndarray, positive: np.ndarray) -> Curve:
    """Return the false positive rate and the sensitivity at each threshold. Ties give a slanted stretch."""
    thresholds = np.unique(scores)[::-1]
    false_alarms, sensitivity = (
        np.append(0, 1 - np.searchsorted(np.sort(part), thresholds) / len(part))
        for part in (scores[~positive], scores[positive])
    )
    return false_alarms, sensitivity


def mean_curve(curves: Sequence[Curve], weights: np.ndarray) -> Curve:
    """Return the weighted mean of ROC curves, whose area is the weighted mean of their areas.

    Points are averaged where they call the same share of people positive, if both classes count alike.
    """
    called = np.unique(np.concatenate([false_alarms + sensitivity for false_alarms, sensitivity in curves]).round(12))
    each = [np.interp(called, false_alarms + sensitivity, sensitivity) for false_alarms, sensitivity in curves]
    sensitivity = np.average(each, axis=0, weights=weights)
    return called - sensitivity, sensitivity
