"""Against a plain scikit-learn pipeline, and against leaks."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ttest_ind
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from bids_app.classification.classifier import decision_values, fit_classifiers
from bids_app.classification.features import BRON, SCHMITTER, VBM, Channel, FeatureSet, People, with_flow
from bids_app.classification.folds import make_folds
from bids_app.classification.scores import FoldScores
from bids_app.classification.validation import Problem, cross_validate

PEOPLE = 48
CLASSES = (np.arange(PEOPLE) % 3 == 0).astype(int)


def people_at(sites, classes=CLASSES, seed=0):
    site = np.asarray(sites).astype(str)
    return People(
        np.random.default_rng(seed).uniform(55, 85, len(site)), np.full(len(site), ""), site, site, classes == 0
    )


def values(features, seed=1, dtype=float):
    noise = np.random.default_rng(seed).normal(size=(PEOPLE, features))
    return (0.5 + 0.1 * (noise - 0.4 * CLASSES[:, None])).astype(dtype)


def channel(matrix, **options):
    blocks = np.array_split(matrix, 1 + matrix.shape[1] // 700, axis=1)
    return Channel([np.ascontiguousarray(block) for block in blocks], **options)


def problem(matrix, preprocessing, people=None, classes=CLASSES, **options):
    features = FeatureSet("test", "test", preprocessing, {"gm": channel(matrix, **options)}, matrix.shape[1])
    return Problem(features, people or people_at(np.zeros(PEOPLE)), 2 * classes - 1)


def assert_same_decisions(own, prepare, modality="gm"):
    """`prepare(training rows)` gives everyone's features as scikit-learn's SVC should see them."""
    folds = make_folds("repeated", CLASSES, own.people, seed=0, repeats=1)
    trainings = [own.training(fold.left_out) for fold in folds]
    for fold, training, fitted in zip(folds, trainings, fit_classifiers(own.features, trainings), strict=True):
        (ours,) = decision_values(own.features, own.people, [(fitted[modality], fold.test)])
        prepared = prepare(training.rows)
        peer = SVC(kernel="linear", C=fitted[modality].cost, class_weight="balanced", tol=1e-6)
        peer.fit(prepared[training.rows], training.positive)
        theirs = peer.decision_function(prepared[fold.test])
        np.testing.assert_allclose(ours - ours.mean(), theirs - theirs.mean(), atol=2e-3)  # calibration sets the origin


def scaled(matrix, rows):
    return make_pipeline(SimpleImputer(), StandardScaler()).fit(matrix[rows]).transform(matrix)


def detrended(matrix, people, rows):
    controls, age = rows[people.is_control[rows]], people.age[:, None]
    return matrix - LinearRegression().fit(age[controls], matrix[controls]).predict(age)


@pytest.mark.parametrize(("features", "dtype"), [(12, float), (76, float), (3000, np.float32)])
def test_bron_equals_an_imputer_a_scaler_and_svc(features, dtype):
    matrix = values(features, dtype=dtype)
    matrix[np.random.default_rng(0).random(matrix.shape) < 0.05] = np.nan
    assert_same_decisions(problem(matrix, BRON), lambda rows: scaled(matrix, rows))


def test_schmitter_is_detrended_on_the_training_controls():
    people = people_at(np.zeros(PEOPLE))
    matrix = values(10) - 0.01 * people.age[:, None]
    assert_same_decisions(
        problem(matrix, SCHMITTER, people), lambda rows: scaled(detrended(matrix, people, rows), rows)
    )


def test_vbm_masks_selects_and_detrends_within_the_fold():
    matrix = values(3000, dtype=np.float32) * np.linspace(0.2, 1, 3000, dtype=np.float32)
    own = problem(matrix, VBM, min_support=0.2)

    def prepare(rows):
        p = ttest_ind(matrix[rows][CLASSES[rows] == 1], matrix[rows][CLASSES[rows] == 0]).pvalue
        return detrended(matrix[:, (p < 0.05) & (matrix[rows].mean(axis=0) >= 0.2)].astype(float), own.people, rows)

    assert_same_decisions(own, prepare)
    assert fit_classifiers(own.features, [own.training()])[0]["gm"].cost == 1e3


@pytest.mark.parametrize("modality", ["cbf", "concatenation", "multiplication"])
def test_flow_keeps_to_the_training_peoples_majority_mask(modality):
    grey, flow = values(800), values(800, seed=2)
    votes = (np.random.default_rng(3).random(grey.shape) > 0.5).astype(float)
    channels = with_flow(channel(grey), channel(flow, support=channel(votes).values, min_support=0.5 + 1e-6))
    own = Problem(FeatureSet("test", "voxel", BRON, channels, 800), people_at(np.zeros(PEOPLE)), 2 * CLASSES - 1)

    def prepare(rows):
        mask = votes[rows].mean(axis=0) > 0.5
        parts = {
            "cbf": [flow[:, mask]],
            "concatenation": [grey, flow[:, mask]],
            "multiplication": [(grey * flow)[:, mask]],
        }
        return scaled(np.hstack(parts[modality]), rows)

    assert_same_decisions(own, prepare, modality)


def test_a_contrast_without_controls_is_detrended_on_the_cohorts():
    people = people_at(np.zeros(PEOPLE), np.arange(PEOPLE) // 16)
    signs = np.repeat([0, 1, -1], 16)
    matrix = np.random.default_rng(0).normal(size=(PEOPLE, 3)) + (1 + signs[:, None]) * people.age[:, None]
    own = replace(problem(matrix, SCHMITTER, people), signs=signs)
    part = fit_classifiers(own.features, [own.training()])[0]["gm"].parts["gm"]
    slopes = LinearRegression().fit(people.age[:16, None], matrix[:16]).coef_[:, 0]
    assert part.age_effect == pytest.approx(slopes @ (part.weights * part.scales))
    assert part.age_effect > 0


@pytest.mark.parametrize("preprocessing", [BRON, SCHMITTER, VBM])
@pytest.mark.parametrize("scheme", ["loo", "repeated", "holdout", "site"])
def test_a_prediction_ignores_test_labels_and_other_test_people(preprocessing, scheme):
    matrix, sites = values(200), np.arange(PEOPLE) // 8
    fold = make_folds(scheme, CLASSES, people_at(sites), seed=0, repeats=1)[0]
    before = cross_validate(problem(matrix, preprocessing, people_at(sites)), [fold])["gm"]
    classes, changed = CLASSES.copy(), matrix.copy()
    classes[fold.left_out] = 1 - classes[fold.left_out]
    changed[np.setdiff1d(fold.left_out, fold.test[:1])] += 5
    assert np.array_equal(
        cross_validate(problem(matrix, preprocessing, people_at(sites, classes), classes), [fold])["gm"], before
    )
    own = fold.left_out == fold.test[0]
    assert cross_validate(problem(changed, preprocessing, people_at(sites)), [fold])["gm"][own] == before[own]


@pytest.mark.parametrize("features", [1, 5])
def test_probabilities_are_those_of_equal_priors_whatever_the_group_sizes(features):
    classes = (np.arange(1000) % 5 == 0).astype(int)
    matrix = np.random.default_rng(0).normal(size=(1000, features))
    matrix[:, 0] += 1.5 * classes
    people = people_at(np.zeros(1000), classes)
    folds = make_folds("repeated", classes, people, seed=0, repeats=1)
    scores = FoldScores.of(folds, cross_validate(problem(matrix, BRON, people, classes), folds)["gm"], 2 * classes - 1)
    probability = scores.by_person(scores.probability)
    bayes = 1 / (1 + np.exp(-1.5 * (matrix[:, 0] - 0.75)))
    assert np.abs(probability - bayes).mean() < 0.04


def test_vbm_copes_with_blocks_in_which_nothing_is_selected():
    matrix = values(3000, dtype=np.float32)
    matrix[:, :2000] = 0
    own = problem(matrix, VBM, people_at(np.arange(PEOPLE) // 8), min_support=0.2)
    (fold,) = make_folds("holdout", CLASSES, own.people, seed=0)
    assert roc_auc_score(CLASSES[fold.test], cross_validate(own, [fold])["gm"]) > 0.9


def test_constant_features_give_even_odds():
    own = problem(np.ones((PEOPLE, 3)), SCHMITTER)
    assert np.all(cross_validate(own, make_folds("holdout", CLASSES, own.people, seed=0))["gm"] == 0.5)


@pytest.mark.parametrize("person", [0, 1])
def test_a_feature_in_which_one_person_alone_differs_is_not_used(person):
    matrix = np.column_stack([values(1), np.zeros((PEOPLE, 2))])
    matrix[person, 1:], matrix[person + 3, 2] = 7.3, 7.3
    own = problem(matrix, BRON)
    assert (fit_classifiers(own.features, [own.training()])[0]["gm"].parts["gm"].scales > 0).tolist() == [1, 0, 1]
