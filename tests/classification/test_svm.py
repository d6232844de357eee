import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.svm import SVC

from bids_app.classification import machine
from bids_app.classification.gram import add_lower_product, mirror
from bids_app.classification.machine import UnconvergedError, fit_machine
from bids_app.classification.sites import balanced_weights
from bids_app.classification.svm import solve

seeds = st.integers(0, 2**31)


def two_classes(seed, people, features, shift=0.5):
    random = np.random.default_rng(seed)
    positive = np.arange(people) % 3 == 0
    values = random.normal(size=(people, features)) + shift * positive[:, None]
    values -= values.mean(axis=0)
    return values @ values.T, positive, np.zeros(people, int)


def solved(gram, signs, total, sites, tolerance):
    bounds = total * balanced_weights(signs, sites)[None]
    coefficients = bounds.copy()
    assert solve(gram, bounds, sites, coefficients, tolerance)[1]
    return coefficients[0]


@given(seeds, st.integers(6, 60), st.integers(1, 80), st.sampled_from([1e-3, 0.1, 1.0, 10.0]))
def test_scores_equal_libsvm_up_to_the_intercept(seed, people, features, cost):
    gram, positive, sites = two_classes(seed, people, features)
    ours = gram @ solved(gram, 2.0 * positive - 1, cost * people, sites, 1e-6)
    theirs = SVC(kernel="precomputed", C=cost, class_weight="balanced", tol=1e-6).fit(gram, positive)
    expected = theirs.decision_function(gram) - theirs.intercept_
    np.testing.assert_allclose(ours, expected, atol=3e-3)


@given(seeds)
def test_a_zero_bound_is_the_same_as_removing_the_person(seed):
    gram, positive, sites = two_classes(seed, 30, 10)
    signs, kept = np.where(positive, 1.0, -1.0), np.arange(30) >= 6
    whole = solved(gram, signs * kept, 24.0, sites, 1e-8)
    part = solved(gram[6:, 6:].copy(), signs[kept], 24.0, sites[kept], 1e-8)
    np.testing.assert_allclose(gram @ whole, gram[:, 6:] @ part, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_with_sites_it_solves_the_dual_with_an_intercept_for_each(seed):
    gram, positive, _ = two_classes(seed, 30, 6)
    signs, sites = 2.0 * positive - 1, np.random.default_rng(seed).integers(4, size=30)
    bounds, members = 9 * balanced_weights(signs, sites), (sites == np.arange(4)[:, None]).astype(float)
    theirs = minimize(
        lambda c: (c @ gram @ c / 2 - signs @ c, gram @ c - signs),
        bounds / 2,
        jac=True,
        method="SLSQP",
        bounds=np.sort([0 * bounds, bounds], axis=0).T,
        constraints={"type": "eq", "fun": lambda c: members @ c, "jac": lambda _: members},
        options={"ftol": 1e-12, "maxiter": 500},
    )
    np.testing.assert_allclose(gram @ solved(gram, signs, 9, sites, 1e-8), gram @ theirs.x, atol=1e-4)


def test_an_unconverged_fit_is_an_error(monkeypatch):
    monkeypatch.setattr(machine, "COSTS", (1e6,))
    with pytest.raises(UnconvergedError):
        fit_machine(*two_classes(0, 200, 20, shift=0.0))


def test_a_hard_margin_on_overlapping_classes_ends_at_a_converged_fit():
    gram, positive, sites = two_classes(0, 200, 20, shift=0.0)
    fitted = fit_machine(gram, positive, sites, hard_margin=True)
    signs, scores = np.where(positive, 1, -1), gram @ fitted.coefficients
    share = np.abs(fitted.coefficients / balanced_weights(signs, sites)) / (200 * fitted.cost)
    margins = signs * (scores + np.mean((signs - scores)[(share > 0) & (share < 0.999)]))
    assert 1 <= fitted.cost < machine.COSTS[-1]
    assert margins[fitted.coefficients == 0].min() > 1 - 1e-3
    assert margins[fitted.coefficients != 0].max() < 1 + 1e-3


def test_c_rises_when_the_effect_hides_under_a_shared_factor():
    random = np.random.default_rng(0)
    positive = np.arange(120) % 2 == 0
    values = random.normal(size=(120, 1)) + 0.1 * random.normal(size=(120, 4))
    values[:, 0] += 0.4 * positive
    values -= values.mean(axis=0)
    assert fit_machine(values @ values.T, positive, np.zeros(120, int)).cost >= 1


@given(seeds, st.integers(1, 260), st.integers(0, 70))
def test_the_gram_kernel_equals_the_matrix_product(seed, rows, columns):
    matrix, gram = np.random.default_rng(seed).normal(size=(rows, columns)), np.ones((rows, rows))
    add_lower_product(gram, matrix)
    mirror(gram)
    np.testing.assert_allclose(gram, 1 + matrix @ matrix.T, atol=1e-10)
