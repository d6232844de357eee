"""Site correction neither invents a disease nor removes one."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.classification_sites import RECIPES, cross_validated_auc, found_under_each_name, simulate
from bids_app.classification.classifier import decision_values, fit_classifiers
from bids_app.classification.features import BRON, Channel
from bids_app.classification.sites import balanced_weights


@given(st.lists(st.tuples(st.sampled_from([-1.0, 0.0, 1.0]), st.integers(0, 3)), max_size=30))
def test_under_the_weights_a_site_says_nothing_of_the_diagnosis(people):
    signs, sites = map(np.array, zip((1.0, 0), (-1.0, 0), *people, strict=True))
    weights = balanced_weights(signs, sites)
    assert np.bincount(sites, weights) == pytest.approx(0)
    assert weights @ signs == pytest.approx(1) == np.abs(weights).sum()


@pytest.mark.parametrize("name", ["10", "3,000", "vbm"])
def test_a_site_that_recruits_mostly_patients_is_not_read_as_disease(name):
    areas = [cross_validated_auc(simulate(100, *RECIPES[name], seed), seed) for seed in range(25)]
    assert np.mean(areas) == pytest.approx(0.5, abs=0.05)  # three standard errors; the site alone gives 0.8


@pytest.mark.parametrize("name", ["10", "3,000", "vbm"])
def test_patients_are_found_as_often_under_either_sites_name(name):
    first, second = np.mean([found_under_each_name(100, *RECIPES[name], seed) for seed in range(15)], axis=0)
    assert first == pytest.approx(second, abs=0.08)
    assert min(first, second) > 0.7


def decisions_of(problem):
    classifier = fit_classifiers(problem.features, [problem.training()])[0]["gm"]
    return classifier, decision_values(problem.features, problem.people, [(classifier, np.arange(len(problem.signs)))])[
        0
    ]


def shifted(problem, rows):
    (values,) = problem.features.channels["gm"].blocks()
    moved = values + np.outer(rows, np.linspace(-2, 3, values.shape[1])).astype(values.dtype)
    return replace(problem, features=replace(problem.features, channels={"gm": Channel([moved])}))


def test_moving_all_of_a_sites_values_changes_no_score():
    problem = simulate(60, 8, BRON, seed=0, disease=2)
    assert decisions_of(shifted(problem, problem.people.site == "0"))[1] == pytest.approx(
        decisions_of(problem)[1], abs=0.01
    )


def test_a_site_with_one_group_gets_no_offset_and_teaches_nothing():
    problem = simulate(100, 8, BRON, seed=0, disease=3, site_sd=0)
    clinic = np.arange(100) < 20
    problem = replace(problem, people=replace(problem.people, scanner=np.where(clinic, "clinic", problem.people.site)))
    classifier, decisions = decisions_of(problem)
    assert set(classifier.site_effects) == {"0", "1"}
    assert np.mean(classifier.log_odds(decisions[clinic]) > 0) > 0.8
    assert decisions_of(shifted(problem, clinic))[1][~clinic] == pytest.approx(decisions[~clinic], abs=1e-4)
