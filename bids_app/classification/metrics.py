"""How well one prediction a person separates two classes (Schmitter, section 4.3)."""

import numpy as np
from scipy.special import ndtri

from bids_app.cohort.roc import auc, roc_points

CONFIDENCE = 0.95
# Cross-validation uses each pair of people twice, once with either in training, and so at most doubles the variance
# that independent scores would have. On null cohorts it does double.
CROSS_VALIDATED_VARIANCE = 2.0
INTERVAL_GRID = np.linspace(0, 1, 10_001)


def auc_interval(area: float, positives: int, negatives: int, variance_factor: float) -> tuple[float, float]:
    """Return the 95% score interval of an AUC (Newcombe, Statistics in Medicine 2006). It has a width even at 1."""
    true, others = INTERVAL_GRID, (positives + negatives) / 2 - 1
    shared = 1 + others * ((1 - true) / (2 - true) + true / (1 + true))
    variance = variance_factor * true * (1 - true) * shared / (positives * negatives)
    plausible = np.append(true[(area - true) ** 2 <= ndtri((1 + CONFIDENCE) / 2) ** 2 * variance], area)
    return float(plausible.min()), float(plausible.max())


def best_sum(scores: np.ndarray, positive: np.ndarray) -> float:
    """Return the largest sum of sensitivity and specificity at any threshold. It is chosen on the test people."""
    false_alarms, sensitivity = roc_points(scores, positive)
    return float(np.max(sensitivity + 1 - false_alarms))


def performance(
    probability: np.ndarray, truth: np.ndarray, cross_validated: bool, prevalence: float | None = None
) -> dict[str, float]:
    """Return the metrics of one probability for each person, cut at one half. A ratio with a zero denominator is NaN.

    Predictive values are for the tested people, or for a `prevalence` if one is given.
    """
    predicted, positives, negatives = probability > 0.5, int(truth.sum()), int((~truth).sum())
    area = auc(probability, truth)
    low, high = auc_interval(area, positives, negatives, CROSS_VALIDATED_VARIANCE if cross_validated else 1.0)
    sensitivity, specificity = predicted[truth].mean(), 1 - predicted[~truth].mean()
    prior = truth.mean() if prevalence is None else prevalence
    return {
        "n": len(truth),
        "auc": area,
        "auc_low": low,
        "auc_high": high,
        "sensitivity": sensitivity,
        "specificity": specificity,
        "balanced_accuracy": (sensitivity + specificity) / 2,
        "ppv": _ratio(prior * sensitivity, prior * sensitivity + (1 - prior) * (1 - specificity)),
        "npv": _ratio((1 - prior) * specificity, (1 - prior) * specificity + prior * (1 - sensitivity)),
        "lr_positive": _ratio(sensitivity, 1 - specificity),
        "lr_negative": _ratio(1 - sensitivity, specificity),
        "n_positive": positives,
        "n_negative": negatives,
        "best_sum": best_sum(probability, truth),
    }


def spread_over_repeats(probabilities: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Return the mean and SD of the metrics over repeats (repeats, people). They show stability, and are no error."""
    areas = [auc(np.ascontiguousarray(repeat), truth) for repeat in probabilities]
    predicted = probabilities > 0.5
    balanced = (predicted[:, truth].mean(axis=1) + 1 - predicted[:, ~truth].mean(axis=1)) / 2
    return {
        "auc_repeat_mean": float(np.mean(areas)),
        "auc_repeat_sd": float(np.std(areas, ddof=1)),
        "balanced_accuracy_repeat_mean": float(balanced.mean()),
        "balanced_accuracy_repeat_sd": float(balanced.std(ddof=1)),
    }


def _ratio(above: float, below: float) -> float:
    return float(above / below) if below > 0 else np.nan
