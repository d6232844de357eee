import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

from bids_app.api import fit_table, score_table
from bids_app.errors import DataError, UsageError
from tests.cohorts import healthy

MEASURES = ["hippocampus", "ventricles"]


@pytest.fixture(scope="module")
def large():
    return fit_table(healthy(3000, sites=6, site_sd=0.05))


@pytest.mark.parametrize(
    ("model", "response", "undo"),
    [("linear", "I(hippocampus / icv)", lambda v: v), ("lognormal", "np.log(hippocampus / icv)", np.exp)],
)
def test_intervals_equal_statsmodels(model, response, undo):
    controls, new = healthy(60), healthy(25, seed=1)
    scored = fit_table(controls, model=model).score(new)
    peer = smf.ols(f"{response} ~ age + sex", controls).fit().get_prediction(new)
    for centile, expected in zip((10, 90), peer.conf_int(obs=True, alpha=0.2).T, strict=True):
        np.testing.assert_allclose(scored.limits(centile).hippocampus, undo(expected) * new.icv, rtol=1e-8, atol=0)


def test_spline_equals_a_natural_cubic_regression_spline():
    controls = healthy(200)
    fitted = fit_table(controls, model="spline", covariates=["age"])
    low, *inner, high = fitted.norms.model.families[-1].design.numeric["age"].knots
    formula = f"I(hippocampus / icv) ~ cr(age, knots={inner}, lower_bound={low}, upper_bound={high}) - 1"
    expected = smf.ols(formula, controls).fit().fittedvalues * controls.icv
    np.testing.assert_allclose(fitted.limits(50).hippocampus, expected, rtol=1e-8)


def test_a_controls_centile_is_that_of_the_studentised_residual():
    controls = healthy(10)
    t = smf.ols("I(hippocampus / icv) ~ age", controls).fit().get_influence().resid_studentized_external
    np.testing.assert_allclose(fit_table(controls, model="linear").centiles.hippocampus, 100 * stats.t.cdf(t, 7))


@pytest.mark.parametrize("count", [10, 150])
def test_no_value_of_a_control_moves_the_norms_of_their_own_scans(count):
    first = healthy(count, sites=2, site_sd=0.05).assign(session_id="ses-1")
    later = first.iloc[[3]].assign(session_id="ses-2", age=lambda d: d.age + 2, icv=lambda d: d.icv + 1)
    table = pd.concat([first, later], ignore_index=True)
    changed = table.copy()
    changed.loc[3, MEASURES] *= 0.6
    before, after = (fit_table(t).norms.scores.expected for t in (table, changed))
    np.testing.assert_allclose(after[[3, 4]], before[[3, 4]], rtol=1e-9)
    assert not np.allclose(after[0], before[0], rtol=1e-4)


def test_patients_and_later_scans_are_scored_but_not_fitted():
    controls = healthy(50).assign(session_id="ses-1")
    patients = healthy(20, seed=1).assign(session_id="ses-1", group="AD", hippocampus=lambda d: d.hippocampus * 0.6)
    recovered = patients.assign(session_id="ses-2", group="CN", hippocampus=lambda d: d.hippocampus + 0.01)
    alone, together = fit_table(controls), fit_table(pd.concat([controls, patients, recovered]))
    pd.testing.assert_frame_equal(together.zscores.iloc[:50], alone.zscores)
    assert together.flagged.hippocampus.iloc[50:].all()


@pytest.mark.parametrize("part", ["age > 0", "age > 75", "age < 35", "icv < 1380", "icv > 1630"])
def test_default_is_calibrated_in_old_age_and_for_any_head(large, part):
    scored = large.score(healthy(8000, seed=2, sites=6, site_sd=0.05).query(part))
    assert scored.zscores[MEASURES].mean().abs().max() < 0.1
    assert scored.zscores[MEASURES].std().between(0.92, 1.08).all()
    assert scored.flagged[MEASURES].mean().between(0.07, 0.13).all()


def test_ten_controls_are_calibrated_too():
    z = np.concatenate([fit_table(healthy(10, seed)).zscores.hippocampus for seed in range(60)])
    assert abs(z.mean()) < 0.1
    assert 0.9 < z.std() < 1.1


def test_flags_are_one_sided(large):
    new = pd.concat(
        [healthy(1, seed).assign(icv=1500, hippocampus=h, ventricles=v) for seed, h, v in [(5, 4, 1), (6, 12, 200)]]
    )
    assert large.score(new).flagged[MEASURES].to_numpy().tolist() == [[True, False], [False, True]]


def test_unseen_site_widens_the_interval_and_is_flagged_as_is_an_unfitted_age(large):
    new = healthy(3, seed=3).assign(age=[60, 60, 99], sex="F", icv=1500, site=["s0", "elsewhere", "s0"])
    scored = large.score(new)
    width = np.log(scored.limits(90) / scored.limits(10)).hippocampus
    between = 0.05 * np.random.default_rng(1).normal(size=6).std(ddof=1)
    assert width.iloc[1] / width.iloc[0] == pytest.approx(np.hypot(1, between / 0.07 * np.sqrt(7 / 6)), rel=0.08)
    assert scored.cautions.tolist() == ["", "unseen site", "age outside the fitted range"]


def test_people_without_a_site_do_not_move_the_one_named_site():
    table = healthy(200)
    table.loc[::2, "site"] = ""
    table.loc[::2, "hippocampus"] *= 1.2
    scored = fit_table(table).score(healthy(300, seed=1))
    assert abs(scored.zscores.hippocampus.mean()) < 0.25


def test_a_small_sites_offset_is_shrunk_more():
    table = healthy(600, sites=10, site_sd=0.02)
    extra = pd.concat([healthy(3, 7).assign(site="small"), healthy(200, 8).assign(site="big")])
    typical = fit_table(table).score(extra.assign(site="new")).limits(50).hippocampus
    extra["hippocampus"] = 1.1 * typical.loc[extra.participant_id].to_numpy() * np.resize([0.95, 1, 1.05], 203)
    probe = healthy(3, 9).assign(age=50, icv=1500, sex="F", site=["s0", "small", "big"])
    usual, small, big = fit_table(pd.concat([table, extra])).score(probe).limits(50).hippocampus
    assert usual < small < big


def test_adapting_removes_a_site_offset_and_leaves_each_control_out(large):
    new = healthy(300, seed=4).assign(site="new", hippocampus=lambda d: d.hippocampus * 0.85)
    assert large.score(new).zscores.hippocampus.mean() < -1
    adapted = large.score(new, adapt_site=True)
    assert abs(adapted.zscores.hippocampus.mean()) < 0.1
    assert not adapted.cautions.str.contains("site").any()
    without = large.score(new.iloc[1:], adapt_site=True).score(new.iloc[:1])
    pd.testing.assert_frame_equal(adapted.zscores.iloc[:1], without.zscores)
    with pytest.raises(UsageError, match="3 or more controls"):
        large.score(new.iloc[:2], adapt_site=True)


def test_a_failed_measurement_does_not_widen_the_norms():
    table = healthy(200)
    failed = table.copy()
    failed.loc[0, "hippocampus"] *= 10
    clean, fitted = fit_table(table), fit_table(failed)
    assert fitted.zscores.hippocampus.iloc[0] > 8
    assert (fitted.zscores - clean.zscores).hippocampus.iloc[1:].abs().max() < 0.15
    assert any("sub-0x00000" in note and "hippocampus" in note for note in fitted.notes)


def test_constant_sparse_and_signed_columns():
    rng = np.random.default_rng(0)
    table = healthy(300).assign(zero=0.0, fixed=5.0, signed=rng.normal(size=300), rare=np.nan, some=np.nan)
    table.loc[:2, "rare"], table.loc[:9, "some"] = [1, 2, 3], rng.normal(5, 0.5, 10)
    fitted = fit_table(table, measure_columns="*")
    assert fitted.zscores[["zero", "fixed", "rare"]].isna().all().all()
    assert fitted.zscores.some.notna().sum() == 10
    assert np.corrcoef(fitted.zscores.signed, table.signed)[0, 1] > 0.97
    assert any("constant" in note and "zero, fixed" in note for note in fitted.notes)


def test_too_few_controls_or_no_ages_say_what_is_lacking():
    with pytest.raises(DataError, match=r"4 with an age and a result, and 5 are needed"):
        fit_table(healthy(4))
    with pytest.raises(DataError, match="need ages"):
        fit_table(healthy(20).drop(columns="age"))
    assert fit_table(healthy(5)).zscores.notna().all().all()


def test_curves_keep_each_centile(large):
    curves = large.norms.curves("ventricles")
    upper = np.interp(large.cohort.covariates["age"], curves.ages, curves.bands[2])
    assert (curves.adjusted > upper).mean() == pytest.approx(0.1, abs=0.015)
    assert curves.bands[1, -1] / curves.bands[1, 0] == pytest.approx(np.e, rel=0.1)


def test_saved_norms_score_alike_and_hold_nobodys_value(tmp_path):
    table = healthy(101, sites=3, site_sd=0.05)
    table.loc[0, "site"] = "lonely"
    fitted, new = fit_table(table), healthy(5, seed=1)
    fitted.save(tmp_path)
    pd.testing.assert_frame_equal(score_table(new, tmp_path).zscores, fitted.score(new).zscores)
    text = (tmp_path / "norms.json").read_text()
    values = [*table.icv, *(table.hippocampus / table.icv), *np.log(table.icv)]
    assert not any(secret in text for secret in ["sub-", "lonely", *(str(value)[:11] for value in values)])


def test_calibration_on_fcon1000(shared_data):
    table = pd.read_csv(shared_data / "tables" / "fcon1000.tsv", sep="\t")
    columns = ["Left-Hippocampus", "Right-Amygdala", "Left-Thalamus-Proper", "CortexVol", "Left-Lateral-Ventricle"]
    table = table[["participant_id", "age", "sex", "site", "eTIV", *columns]]
    halves = [table.sample(frac=1, random_state=seed) for seed in range(4)]
    scored = [fit_table(half[:539]).score(half[539:]) for half in halves]
    z, flagged = (pd.concat([getattr(s, name)[columns] for s in scored]) for name in ("zscores", "flagged"))
    assert z.mean().abs().max() < 0.1
    assert z.std().between(0.9, 1.1).all()
    assert flagged.mean().between(0.07, 0.13).all()
