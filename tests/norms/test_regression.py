import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

from bids_app.norms.regression import Equations, FittedRows
from bids_app.norms.shape import Shape, quartiles


def problem(seed, rows=24, sites=4):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(rows), rng.normal(size=(rows, 2))])
    site = np.arange(rows) * sites // rows
    y = rng.normal(size=(1, rows)) + rng.normal(size=sites)[site] + x[:, 1]
    return y, x, rng.uniform(0.3, 3, (1, rows)), site


@given(st.integers(0, 10**6), st.floats(0.01, 10))
def test_prediction_is_that_of_the_full_covariance_matrix(seed, ratio):
    y, x, weights, site = problem(seed)
    fit, offsets = Equations(y, x, weights, site, 4).solve(np.array([ratio]))
    precision = np.linalg.inv(np.diag(1 / weights[0]) + ratio * (site[:, None] == site))
    covariance = np.linalg.inv(x.T @ precision @ x)
    beta = covariance @ x.T @ precision @ y[0]
    residual = y[0] - x @ beta
    new = np.array([[1, 0.5, -1.0]])
    for new_site in (2, -1):  # universal kriging, at a seen and an unseen site
        link = ratio * (site == new_site)
        gap = new[0] - x.T @ precision @ link
        variance = 1 + ratio - link @ precision @ link + gap @ covariance @ gap
        found = fit.predict(new, np.ones((1, 1)), offsets.with_unseen(np.array([ratio])).take(np.array([new_site])))
        assert found.mean.item() == pytest.approx(new[0] @ beta + link @ precision @ residual)
        assert found.scale.item() ** 2 == pytest.approx(variance * (residual @ precision @ residual) / 21)


@given(st.integers(0, 10**6), st.integers(0, 23), st.integers(0, 3))
def test_downdate_equals_a_refit_without_the_row(seed, row, new_site):
    y, x, weights, site = problem(seed)
    ratio, at, own, new = np.array([0.5]), np.array([new_site]), np.array([row]), np.array([[1, 2, -1.0]])
    fit, offsets = Equations(y, x, weights, site, 4).solve(ratio)
    seen = FittedRows(y[:, own], x[own], weights[:, own], offsets.take(site[own]), site[own] == at)
    found = fit.predict_without(new, np.ones((1, 1)), offsets.take(at), seen)
    keep = np.arange(24) != row
    refit, reoffsets = Equations(y[:, keep], x[keep], weights[:, keep], site[keep], 4).solve(ratio)
    expected = refit.predict(new, np.ones((1, 1)), reoffsets.take(at))
    for part in ("mean", "scale", "dof"):
        assert getattr(found, part) == pytest.approx(getattr(expected, part))


def test_site_ratio_is_near_statsmodels_reml():
    y, x, _, site = problem(0, rows=1200, sites=60)
    frame = pd.DataFrame({"y": y[0], "a": x[:, 1], "b": x[:, 2]})
    peer = smf.mixedlm("y ~ a + b", frame, groups=site).fit()
    ratio = Equations(y, x, np.ones_like(y), site, 60).site_ratio()
    assert ratio.item() == pytest.approx(peer.cov_re.iloc[0, 0] / peer.scale, rel=0.15)


@given(st.sampled_from([-0.5, 0.0, 1e-9, 0.3, 1.0, 1.5]), st.lists(st.integers(-500, 50_000), min_size=2, unique=True))
def test_transform_rises_everywhere_and_is_undone_by_restore(power, values):
    shape = Shape(np.array([700.0]), np.array([power]), np.zeros((1, 0)), np.ones(1))
    values = np.sort(np.array([values], float))
    assert (np.diff(shape.transform(values)) > 0).all()
    assert shape.restore(shape.transform(values)) == pytest.approx(values, abs=1e-6)


def test_quartiles_skip_missing_values():
    assert quartiles(np.array([[5, np.nan, 1, 4, 2, 3]])).tolist() == [[2, 4]]
