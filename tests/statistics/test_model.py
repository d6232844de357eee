"""The robust linear model and its bootstrap, against statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.multitest import multipletests

from bids_app.statistics.model import LinearModel, Obstacle
from bids_app.statistics.resampling import (
    PermutedNull,
    WildNull,
    false_discovery_p,
    family_wise_p,
    null_maxima,
    random_orders,
    random_signs,
)


def robust_fit(y, term, covariates, weights=1.0):
    design = np.column_stack([term, np.ones(len(y)), covariates])
    return sm.WLS(y, design, weights).fit(cov_type="HC3", use_t=True)


@given(st.integers(0, 999), st.integers(12, 60), st.integers(0, 3), st.booleans())
def test_estimates_intervals_and_p_equal_statsmodels(seed, people, columns, weighted):
    random = np.random.default_rng(seed)
    term, covariates = random.normal(size=people), random.normal(1500, 100, (people, columns))
    values = term[:, None] + random.normal(size=(people, 2)) * np.exp(term[:, None])
    weights = random.uniform(0.1, 1, people) if weighted else None
    found = LinearModel.of(np.arange(people), term, covariates, weights).fit(values)
    for column, y in enumerate(values.T):
        fit = robust_fit(y, term, covariates, weights if weighted else 1.0)
        ours = found.estimate, found.t, found.p, found.estimate - found.margin
        expected = fit.params[0], fit.tvalues[0], fit.pvalues[0], fit.conf_int()[0, 0]
        assert [own[column] for own in ours] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("measures", [2, 700])
def test_a_draw_is_the_robust_fit_of_residuals_with_new_signs(measures):
    random = np.random.default_rng(0)
    term, covariates, values = (random.normal(size=shape) for shape in (30, (30, 2), (30, measures)))
    rows, signs = np.arange(5, 35), random.choice(np.float32([-1, 1]), (100, 40))
    t = WildNull.of(LinearModel.of(rows, term, covariates), values).t(signs)
    null = sm.OLS(values[:, -1], sm.add_constant(covariates)).fit()
    residuals = null.resid / np.sqrt(1 - null.get_influence().hat_matrix_diag)
    for draw in (0, 99):
        assert t[draw, -1] == pytest.approx(
            robust_fit(residuals * signs[draw, rows], term, covariates).tvalues[0], 1e-4
        )


def test_a_permutation_is_the_robust_fit_of_rescaled_residuals():
    random, small = np.random.default_rng(0), 1.0 * (np.arange(30) < 10)
    values, none = random.normal(size=(30, 700)) * (1 + small[:, None]), np.empty((30, 0))
    receivers = random_orders(random, 3, 30)
    t = PermutedNull.of(LinearModel.of(np.arange(30), small, none), values).t(receivers)
    scores = (values - values.mean(axis=0)) / values.std(axis=0)
    sds = np.where(small, scores[:10].std(mean=0), scores[10:].std(mean=0))
    given = (scores[:, -1] / sds - np.mean(scores[:, -1] / sds))[np.argsort(receivers[2])]
    assert t[2, -1] == pytest.approx(robust_fit(sds * given, small, none).tvalues[0], 1e-4)


def test_the_only_person_at_a_site_and_a_repeated_covariate_change_nothing():
    term, age, y = np.random.default_rng(0).normal(size=(3, 20))
    model = LinearModel.of(np.arange(20), term, np.column_stack([age, 12 * age, np.arange(20) == 0]))
    assert model.rows.tolist() == list(range(1, 20))
    assert model.fit(y[1:, None]).p[0] == pytest.approx(robust_fit(y[1:], term[1:], age[1:]).pvalues[0])


def test_what_cannot_be_estimated():
    rows, none = np.arange(10), np.empty((10, 0))
    assert LinearModel.of(rows, np.ones(10), none) is Obstacle.CONSTANT
    assert LinearModel.of(rows, 1.0 * rows, 3.0 * rows[:, None] + 1) is Obstacle.CONFOUNDED
    assert LinearModel.of(rows, 1.0 * (rows == 0), none) is Obstacle.ONE_PERSON
    assert LinearModel.of(rows, 1.0 * rows, np.random.default_rng(0).normal(size=(10, 6))) is Obstacle.FEW_PEOPLE
    constant_and_copy = np.column_stack([np.full(10, 0.1), 1.0 * rows, np.zeros(10)])
    assert np.isnan(LinearModel.of(rows, 1.0 * rows, none).fit(constant_and_copy).t).all()


@pytest.mark.parametrize(("kind", "draw", "skew"), [(WildNull, random_signs, 0), (PermutedNull, random_orders, 0.3)])
def test_a_small_and_varied_group_gives_one_false_finding_in_twenty(kind, draw, skew):
    """Permuting the plain t gives about 40% here."""
    random, small, found = np.random.default_rng(0), np.arange(131) < 31, []
    for _ in range(300):
        age = random.normal(size=(131, 1)) + small[:, None]
        noise = random.normal(size=(131, 60))
        values = age + (noise + skew * (noise**2 - 1)) * np.where(small, 1.5, 1)[:, None]
        model = LinearModel.of(np.arange(131), 1.0 * small, age)
        null = kind.of(model, values)
        maxima = np.abs(null.t(draw(random, 99, 131))).max(axis=1)
        found.append(family_wise_p(np.abs(model.fit(values).t), maxima).min() <= 0.05)
    assert 0.02 <= np.mean(found) <= 0.08


def test_draws_depend_on_the_seed_and_not_on_the_threads():
    one, two, other = (null_maxima(lambda random, n: random.random(n), 300, *own) for own in ((0, 1), (0, 2), (1, 1)))
    assert len(one) == 300 and (one == two).all() and (one != other).any() and (one[:128] != one[128:256]).any()


def test_family_wise_p_counts_the_data_and_ties():
    assert family_wise_p(np.array([9.0, 2.0, 0.0]), np.array([3.0, 1.0, 2.0])).tolist() == [0.25, 0.75, 1]


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_false_discovery_p_equals_statsmodels(p):
    assert false_discovery_p(np.array(p)) == pytest.approx(multipletests(p, method="fdr_bh")[1])
