"""How well a classifier separates two classes (Schmitter, section 4.3).

People are compared only within a fold, and a fold counts by its pairs of a positive and a negative. Each fold's
classifier leans away from the people that it did not see, so ranking the scores of different folds together is biased.
"""

import numpy as np

from bids_app.classification.scores import FoldScores
from bids_app.cohort.roc import Curve, auc, auc_variance, mean_curve, roc_points, score_interval

# The variance of a metric over that of independent scores. Cross-validation uses each pair of people twice, once with
# either in training, which can double it; repeats average some of that away. See benchmarks/classification_bias.py.
VARIANCE_FACTORS = {"loo": 2.0, "repeated": 1.5, "site": 1.5}
BISECTIONS = 40


def performance(scores: FoldScores, scheme: str, prevalence: float | None = None) -> dict[str, float]:
    """Return the metrics of scores that are cut at even odds. A ratio with a zero denominator is NaN.

    Predictive values are for the tested people, or for a `prevalence` if one is given.
    """
    truth = scores.by_person(scores.truth) > 0
    area, (sensitivity, specificity) = auc(scores.log_odds, scores.truth, scores.fold), _rates(scores)
    balanced, prior = (sensitivity + specificity) / 2, truth.mean() if prevalence is None else prevalence
    # Other schemes mix their people, but two people of different sites never meet.
    everyone = truth.sum(keepdims=True), (~truth).sum(keepdims=True)
    positives, negatives = scores.class_sizes if scheme == "site" else everyone
    factor = VARIANCE_FACTORS.get(scheme, 1.0)
    auc_low, auc_high = score_interval(area, auc_variance, positives, negatives, factor)
    balanced_low, balanced_high = score_interval(balanced, balanced_accuracy_variance, positives, negatives, factor)
    return {
        "n": len(truth),
        "auc": area,
        "auc_low": auc_low,
        "auc_high": auc_high,
        "sensitivity": sensitivity,
        "specificity": specificity,
        "balanced_accuracy": balanced,
        "balanced_accuracy_low": balanced_low,
        "balanced_accuracy_high": balanced_high,
        "ppv": _ratio(prior * sensitivity, prior * sensitivity + (1 - prior) * (1 - specificity)),
        "npv": _ratio((1 - prior) * specificity, (1 - prior) * specificity + prior * (1 - sensitivity)),
        "lr_positive": _ratio(sensitivity, 1 - specificity),
        "lr_negative": _ratio(1 - sensitivity, specificity),
        "n_positive": int(truth.sum()),
        "n_negative": int((~truth).sum()),
        "best_sum": best_sum(scores),
        **(_spread_over_repeats(scores) if scores.repeat.any() else {}),
    }


def balanced_accuracy_variance(true: np.ndarray, positives: float, negatives: float) -> np.ndarray:
    """Return the binomial variance of a balanced accuracy, if sensitivity and specificity are equal."""
    return true * (1 - true) * (1 / positives + 1 / negatives) / 4


def best_sum(scores: FoldScores) -> float:
    """Return the largest sum of sensitivity and specificity at any threshold. It is chosen on the test people."""
    places = np.unique(-scores.log_odds, return_inverse=True)[1]
    gains = np.bincount(places, np.where(scores.truth, scores.pairs, -scores.pairs))
    return float(1 + np.cumsum(gains).max() / scores.pairs[scores.truth].sum())


def roc_curve(scores: FoldScores) -> Curve:
    """Return a ROC curve whose area is the AUC: the mean of the folds' curves.

    Folds of a single pair have no curves to average. Their scores are pooled, and the lean between the folds is taken
    out by shifting the positives until the area is the AUC.
    """
    pairs = np.multiply(*scores.class_sizes)
    if pairs.max() > 1:
        folds = [scores.fold == fold for fold in np.flatnonzero(pairs)]
        return mean_curve([roc_points(scores.log_odds[own], scores.truth[own]) for own in folds], pairs[pairs > 0])
    area, reach = auc(scores.log_odds, scores.truth, scores.fold), np.ptp(scores.log_odds) + 1
    ends = [-reach, reach]
    for _ in range(BISECTIONS):
        middle = sum(ends) / 2
        pooled = auc(scores.log_odds + middle * scores.truth, scores.truth)
        ends = [middle, middle] if pooled == area else [middle, ends[1]] if pooled < area else [ends[0], middle]
    shifted = [scores.log_odds + end * scores.truth for end in ends]
    low, high = (auc(own, scores.truth) for own in shifted)
    share = (area - low) / (high - low) if high > low else 0.0
    return mean_curve([roc_points(own, scores.truth) for own in shifted], np.array([1 - share, share]))


def _rates(scores: FoldScores) -> tuple[float, float]:
    """Return the sensitivity and the specificity."""
    right, total = scores.right * scores.pairs, scores.pairs[scores.truth].sum()
    return float(right[scores.truth].sum() / total), float(right[~scores.truth].sum() / total)


def _spread_over_repeats(scores: FoldScores) -> dict[str, float]:
    """Return the mean and SD of the metrics over repeats. The SD shows stability, and is no error."""
    repeats = [scores.take(scores.repeat == repeat) for repeat in np.unique(scores.repeat)]
    areas = [auc(own.log_odds, own.truth, own.fold) for own in repeats]
    balanced = [np.mean(_rates(own)) for own in repeats]
    return {
        "auc_repeat_mean": float(np.mean(areas)),
        "auc_repeat_sd": float(np.std(areas, ddof=1)),
        "balanced_accuracy_repeat_mean": float(np.mean(balanced)),
        "balanced_accuracy_repeat_sd": float(np.std(balanced, ddof=1)),
    }


def _ratio(above: float, below: float) -> float:
    return float(above / below) if below > 0 else np.nan
