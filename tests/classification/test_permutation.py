from dataclasses import replace

import numpy as np
import pytest

from benchmarks.classification_sites import simulate
from bids_app.classification.features import BRON, VBM, Channel, FeatureSet, People
from bids_app.classification.folds import make_folds
from bids_app.classification.permutation import chance_p, weight_significance
from bids_app.classification.validation import Problem
from tests.classification.cohorts import analyse_null


def changed_voxels(preprocessing):
    """The first 100 of 3,000 voxels differ by 2 SD, and the last is constant."""
    classes, blank = np.arange(40) % 2, np.full(40, "")
    values = np.random.default_rng(0).standard_normal((40, 3000), np.float32)
    values[:, :100] -= 2 * classes[:, None]
    values[:, -1] = 1
    features = FeatureSet(
        "test", "voxel", preprocessing, {"gm": Channel([b.copy() for b in np.hsplit(values, 3)])}, 3000
    )
    return Problem(features, People(np.linspace(50, 80, 40), blank, blank, blank, classes == 0), 2 * classes - 1)


@pytest.mark.parametrize("preprocessing", [BRON, VBM])
def test_the_p_map_finds_the_changed_voxels_and_few_others(preprocessing):
    tests = weight_significance(changed_voxels(preprocessing), "gm", 999, seed=0)
    assert np.all(tests.p[:100] < 0.05)
    assert 0.03 < np.mean(tests.p[100:-1] < 0.05) < 0.07
    assert np.mean(tests.p_fwe[:100] < 0.05) > 0.5
    assert np.sum(tests.p_fwe[100:-1] < 0.05) <= 1
    assert np.all(tests.p_fwe[:-1] >= tests.p[:-1])
    assert np.nanmin(tests.p) == 1 / 1000
    assert np.isnan([tests.p[-1], tests.p_fwe[-1]]).all()


def test_a_clear_effect_gets_the_smallest_p_that_the_permutations_allow():
    problem = changed_voxels(BRON)
    folds = make_folds("repeated", (problem.signs > 0).astype(int), problem.people, seed=0, repeats=1)
    assert chance_p(problem, folds, 199, seed=0) == {"gm": 1 / 200}


@pytest.mark.parametrize("people", [200, 600])
def test_a_table_is_tested_within_sites_whatever_its_size(people):
    """Sites differ in every feature and in their share of patients. The disease changes the first feature alone."""
    problem = simulate(people, 100, BRON, seed=0)
    problem = replace(problem, features=replace(problem.features, columns=tuple(map(str, range(100)))))
    folds = make_folds("repeated", (problem.signs > 0).astype(int), problem.people, seed=0, repeats=1)
    assert chance_p(problem, folds, 99, seed=0)["gm"] > 0.02
    next(problem.features.channels["gm"].blocks())[problem.signs > 0, 0] += 2
    tests = weight_significance(problem, "gm", 199, seed=0)
    assert chance_p(problem, folds, 99, seed=0)["gm"] == 1 / 100
    assert np.flatnonzero(tests.p_fwe < 0.01).tolist() == [0]
    assert 0 < np.mean(tests.p[1:] < 0.05) < 0.12


def test_no_permutations_give_no_p():
    problem = changed_voxels(BRON)
    folds = make_folds("holdout", (problem.signs > 0).astype(int), problem.people, seed=0)
    assert np.isnan(chance_p(problem, folds, 0, seed=0)["gm"])
    assert np.isnan(weight_significance(problem, "gm", 0, seed=0).p).all()


@pytest.mark.parametrize(("sizes", "scans"), [({"CN": 14, "AD": 14}, 2), ({"CN": 20, "AD": 8}, 1)])
def test_null_cohorts_score_at_chance(sizes, scans):
    schemes = ["loo", "repeated", "holdout", "site"]
    cohorts = [analyse_null(sizes, seed, scans, schemes, repeats=2) for seed in range(6)]
    results = [result for own, _ in cohorts for result in own]
    for scheme in schemes:
        assert np.mean([r.performance["auc"] for r in results if r.key.cv == scheme]) == pytest.approx(0.5, abs=0.08)
    assert np.mean([result.performance["p_chance"] <= 0.05 for result in results]) < 0.12
    assert np.mean([tests.p <= 0.05 for _, tests in cohorts]) == pytest.approx(0.05, abs=0.015)
    assert max(result.performance["n"] for result in results) == 28
