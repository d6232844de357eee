"""One AUC, from people who are compared within their folds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from benchmarks.classification_bias import SCHEMES, measure, simulate
from bids_app.classification.folds import Fold
from bids_app.classification.metrics import performance, roc_curve
from bids_app.classification.scores import FoldScores


def in_folds(log_odds, truth, fold):
    order = np.argsort(fold, kind="stable")
    folds = [Fold(order[fold[order] == number], order[fold[order] == number]) for number in np.unique(fold)]
    return FoldScores.of(folds, expit(log_odds[order]), np.where(truth, 1, -1))


@given(st.lists(st.integers(-3, 3), min_size=4, max_size=40), st.sampled_from([2, 3, 7, 40]))
def test_the_auc_is_the_folds_mean_by_their_pairs_and_the_area_under_the_curve(log_odds, size):
    log_odds, truth, fold = (
        np.array(log_odds, float),
        np.arange(len(log_odds)) % 2 == 0,
        np.arange(len(log_odds)) // size,
    )
    mixed = [own for own in fold == np.unique(fold)[:, None] if 0 < truth[own].mean() < 1]
    areas = [roc_auc_score(truth[own], log_odds[own]) for own in mixed]
    expected = np.average(areas, weights=[truth[own].sum() * (~truth[own]).sum() for own in mixed])
    scores = in_folds(log_odds, truth, fold)
    false_alarms, sensitivity = roc_curve(scores)
    assert performance(scores, "site")["auc"] == pytest.approx(expected)
    assert np.trapezoid(sensitivity, false_alarms) == pytest.approx(expected, abs=1e-9)
    assert min(np.diff(false_alarms).min(), np.diff(sensitivity).min()) > -1e-9


def test_a_site_that_is_called_ill_as_a_whole_earns_nothing():
    fold = np.arange(100) // 50
    truth = (np.arange(100) % 5 > 0) ^ (fold == 1)
    found = performance(in_folds(np.where(fold == 0, 2.0, -2.0), truth, fold), "site")
    assert found["auc"] == found["balanced_accuracy"] == 0.5


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_weak_binary_feature_reads_as_on_fresh_people(scheme):
    cohorts = {"repeated": 60, "loo": 30}.get(scheme, 120)
    found = [
        measure(simulate((50, 20), "weak binary", seed), "weak binary", scheme, seed, 2) for seed in range(cohorts)
    ]
    for name in ("auc", "balanced_accuracy"):
        assert np.mean([own[name] - own[f"{name}_fresh"] for own in found]) == pytest.approx(0, abs=0.04)
