"""The ROC curve and its area, for single measures and classifiers alike. Scores are higher in the positives."""

import numpy as np


def auc(scores: np.ndarray, positive: np.ndarray) -> float:
    """Return the chance that a positive scores above a negative, with ties as half. It is NaN if a class is empty."""
    negatives, own = np.sort(scores[~positive]), scores[positive]
    twice = int((negatives.searchsorted(own, "left") + negatives.searchsorted(own, "right")).sum())
    return twice / (2 * len(own) * len(negatives)) if len(own) and len(negatives) else np.nan


def roc_points(scores: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the false positive rate and the sensitivity at each threshold, from 0 to 1. Ties give
    a slanted stretch.
    """
    thresholds = np.unique(scores)[::-1]
    false_alarms, sensitivity = (
        np.append(0, 1 - np.searchsorted(np.sort(part), thresholds) / len(part))
        for part in (scores[~positive], scores[positive])
    )
    return false_alarms, sensitivity
