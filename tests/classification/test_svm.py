import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC

from bids_app.classification import machine
from bids_app.classification.gram import add_lower_product, mirror
from bids_app.classification.machine import UnconvergedError, fit_machine
from bids_app.classification.svm import balanced_bounds, solve

seeds = st.integers(0, 2**31)


def two_classes(seed, people, features, shift=0.5):
    random = np.random.default_rng(seed)
    positive = np.arange(people) % 3 == 0
    values = random.normal(size=(people, features)) + shift * positive[:, None]
    return values @ values.T, positive


@given(seeds, st.integers(6, 60), st.integers(1, 80), st.sampled_from([1e-3, 0.1, 1.0, 10.0]))
def test_scores_equal_libsvm_up_to_the_intercept(seed, people, features, cost):
    gram, positive = two_classes(seed, people, features)
    bounds = balanced_bounds(2.0 * positive - 1, cost * people)
    ours, _, _ = solve(gram, bounds, bounds.copy(), 1e-6)
    theirs = SVC(kernel="precomputed", C=cost, class_weight="balanced", tol=1e-6).fit(gram, positive)
    expected = theirs.decision_function(gram) - theirs.intercept_
    np.testing.assert_allclose(ours, expected, atol=3e-3)


@given(seeds)
def test_a_zero_bound_is_the_same_as_removing_the_person(seed):
    gram, positive = two_classes(seed, 30, 10)
    signs, kept = np.where(positive, 1.0, -1.0), np.arange(30) >= 6
    whole, part = np.zeros(30), np.zeros(24)
    solve(gram, balanced_bounds(signs * kept, 24.0), whole, 1e-8)
    solve(gram[6:, 6:].copy(), balanced_bounds(signs[kept], 24.0), part, 1e-8)
    np.testing.assert_allclose(gram @ whole, gram[:, 6:] @ part, atol=1e-5)


def test_an_unconverged_fit_is_an_error(monkeypatch):
    monkeypatch.setattr(machine, "COSTS", (1e6,))
    with pytest.raises(UnconvergedError):
        fit_machine(*two_classes(0, 200, 20, shift=0.0))


def test_a_hard_margin_on_overlapping_classes_ends_at_a_converged_fit():
    gram, positive = two_classes(0, 200, 20, shift=0.0)
    fitted = fit_machine(gram, positive, hard_margin=True)
    margins = np.where(positive, 1, -1) * (gram @ fitted.coefficients + fitted.intercept)
    assert 1 <= fitted.cost < machine.COSTS[-1]
    assert margins[fitted.coefficients == 0].min() > 1 - 1e-3
    assert margins[fitted.coefficients != 0].max() < 1 + 1e-3


def test_c_rises_when_the_effect_hides_under_a_shared_factor():
    random = np.random.default_rng(0)
    positive = np.arange(120) % 2 == 0
    values = random.normal(size=(120, 1)) + 0.1 * random.normal(size=(120, 4))
    values[:, 0] += 0.4 * positive
    assert fit_machine(values @ values.T, positive).cost >= 1


@given(seeds, st.integers(1, 260), st.integers(0, 70))
def test_the_gram_kernel_equals_the_matrix_product(seed, rows, columns):
    matrix, gram = np.random.default_rng(seed).normal(size=(rows, columns)), np.ones((rows, rows))
    add_lower_product(gram, matrix)
    mirror(gram)
    np.testing.assert_allclose(gram, 1 + matrix @ matrix.T, atol=1e-10)
