import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, ndtr
from scipy.stats import mannwhitneyu
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve
from statsmodels.stats.contingency_tables import mcnemar as their_mcnemar
from statsmodels.stats.multitest import multipletests

from bids_app.classification.comparison import compare, holm, mcnemar
from bids_app.classification.metrics import best_sum, performance
from bids_app.classification.permutation import fixed_prediction_p
from bids_app.classification.probability import at_prevalence, couple, fit_logistic, from_log_odds
from bids_app.classification.results import ClassifierKey, Result
from bids_app.classification.scores import FoldScores
from bids_app.classification.sites import balanced_weights
from bids_app.cohort.roc import auc, auc_interval


@given(st.lists(st.integers(0, 6), min_size=4, max_size=40))
def test_auc_and_best_sum_equal_scikit_learns_with_ties(scores):
    scores, truth = np.array(scores, float), np.arange(len(scores)) % 3 == 0
    false_alarms, sensitivity, _ = roc_curve(truth, scores)
    assert auc(scores, truth) == pytest.approx(roc_auc_score(truth, scores))
    assert best_sum(FoldScores.of_one_classifier(expit(scores), truth)) == pytest.approx(
        np.max(sensitivity + 1 - false_alarms)
    )


def test_performance_of_a_known_table():
    truth = np.repeat([True, False], [10, 20])
    probability = np.repeat([0.9, 0.1, 0.9, 0.1], [8, 2, 5, 15])
    expected = {"sensitivity": 0.8, "specificity": 0.75, "balanced_accuracy": 0.775, "ppv": 8 / 13, "npv": 15 / 17}
    expected |= {"lr_positive": 3.2, "lr_negative": 0.2 / 0.75, "n": 30}
    found = performance(FoldScores.of_one_classifier(probability, truth), "holdout")
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert performance(FoldScores.of_one_classifier(probability, truth), "holdout", prevalence=0.1)[
        "ppv"
    ] == pytest.approx(0.08 / (0.08 + 0.9 * 0.25))


def test_a_perfect_result_on_few_people_has_a_wide_interval_and_no_ratio():
    found = performance(FoldScores.of_one_classifier(np.repeat([0.9, 0.1], 5), np.repeat([True, False], 5)), "loo")
    assert found["auc_low"] < 0.7 < found["auc"] == found["auc_high"] == 1
    assert np.isnan(found["lr_positive"])


def test_the_interval_covers_a_known_auc():
    random, truth, true = np.random.default_rng(0), np.arange(50) < 20, ndtr(1.2 / np.sqrt(2))
    intervals = [auc_interval(random.normal(size=50) + 1.2 * truth, truth) for _ in range(500)]
    assert 0.93 < np.mean([low <= true <= high for low, high in intervals]) < 0.98


@given(st.integers(0, 60), st.integers(1, 60))
def test_mcnemar_equals_statsmodels(first, more):
    table = [[0, first], [first + more, 0]]
    expected = their_mcnemar(table, exact=True).pvalue, their_mcnemar(table, exact=False, correction=True).pvalue
    assert mcnemar(first, first + more) == pytest.approx(expected)
    assert mcnemar(first, first) == pytest.approx((1, 1))


@given(st.lists(st.floats(0, 1), min_size=1, max_size=20))
def test_holm_equals_a_step_down_by_hand(p):
    ranked = sorted(p)
    expected = [min(1, max(q * (len(p) - n) for n, q in enumerate(ranked) if q <= own)) for own in p]
    assert holm(np.array(p)) == pytest.approx(expected)


def test_holm_equals_statsmodels():
    p = np.random.default_rng(0).random(12) ** 4
    assert holm(p) == pytest.approx(multipletests(p, method="holm")[1])


def result_of(features, modality, probability, truth):
    scores = FoldScores.of_one_classifier(probability, truth)
    return Result(
        ClassifierKey("s", "AD:CN", features, modality, "loo"), "AD", "CN", scores, performance(scores, "loo")
    )


def test_comparisons_pair_the_same_people_and_do_not_reward_the_majority():
    truth = np.arange(40) < 8
    right, always_negative = np.where(truth, 0.9, 0.1), np.full(40, 0.1)
    cases = {"gm": (right, truth), "cbf": (always_negative, truth), "mean_rule": (right[1:], truth[1:])}
    tests = compare([result_of("lobe", modality, *case) for modality, case in cases.items()])
    found = {(test.first.modality, test.second and test.second.modality): test for test in tests}
    assert set(found) == {("gm", None), ("cbf", None), ("mean_rule", None), ("gm", "cbf")}
    assert (found["gm", "cbf"].only_first, found["gm", "cbf"].only_second) == (8, 0)
    assert found["gm", None].p_exact < 0.001
    assert found["cbf", None].p_exact == 1


def test_a_baseline_below_chance_counts_as_chance():
    truth = np.arange(40) < 20
    guessing = np.where(np.arange(40) % 2, 0.9, 0.1)
    baseline = result_of("covariates", "table", np.where(truth, 0.4, 0.6), truth)
    (test,) = [one for one in compare([baseline, result_of("lobe", "gm", guessing, truth)]) if one.second]
    assert baseline.performance["auc"] == 0
    assert (test.second, test.counted_as_chance, test.only_first, test.only_second) == (baseline.key, True, 10, 10)


def equal_weights(truth):
    return balanced_weights(2.0 * truth - 1, np.zeros(len(truth), int))


def test_calibration_equals_a_balanced_logistic_regression_on_many_people():
    truth = np.arange(20_000) % 4 == 0
    scores = 3 + 0.1 * (np.random.default_rng(0).normal(size=len(truth)) + truth)
    peer = LogisticRegression(C=1e9, class_weight="balanced", tol=1e-10).fit(scores[:, None], truth)
    assert fit_logistic(scores, equal_weights(truth)) == pytest.approx((peer.coef_[0, 0], peer.intercept_[0]), rel=0.01)


def test_calibration_never_turns_a_classifier_round():
    truth = np.arange(2000) < 1000
    slope, offset = fit_logistic(-truth.astype(float), equal_weights(truth))
    assert slope > 0
    assert expit(slope * np.array([-1, 0]) + offset) == pytest.approx(0.5, abs=0.02)


def test_rules_and_priors_follow_their_formulas():
    combined = from_log_odds({"gm": np.log([0.8 / 0.2]), "cbf": np.log([0.4 / 0.6])})
    assert combined["product_rule"] == pytest.approx(0.32 / (0.32 + 0.12))
    assert combined["mean_rule"] == pytest.approx(0.6)
    assert at_prevalence(np.array([0.8]), 0.1) == pytest.approx(0.08 / (0.08 + 0.18))


@given(st.lists(st.floats(0.01, 1), min_size=3, max_size=5))
def test_coupling_recovers_consistent_probabilities(odds):
    pairs = {(a, b): np.array([odds[a] / (odds[a] + odds[b])]) for a in range(len(odds)) for b in range(a)}
    assert couple(pairs, len(odds))[0] == pytest.approx(np.array(odds) / sum(odds))


def test_the_test_of_fixed_predictions_agrees_with_mann_whitney():
    truth = np.arange(60) < 25
    scores = np.random.default_rng(1).normal(size=60) + 0.3 * truth
    expected = mannwhitneyu(scores[truth], scores[~truth], alternative="greater").pvalue
    assert fixed_prediction_p(scores, truth, 5000, seed=0) == pytest.approx(expected, rel=0.5)
