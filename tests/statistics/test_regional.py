"""Tests by region, through the API, against statsmodels' fit of the same table."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from bids_app.api.statistics import analyse_table
from bids_app.cohort.cohort import OWN
from bids_app.errors import DataError, UsageError
from bids_app.running.resources import Limits
from bids_app.statistics.options import StatisticsOptions
from bids_app.statistics.regional import LEVEL, Outcome, regional_test
from bids_app.statistics.terms import Term
from tests.classification.cohorts import make_cohort


def study(people=90, ages=(60, 85), seed=0):
    """AD takes 1 mL of hippocampus, and each point of MMSE goes with 0.1 mL more."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"participant_id": range(people), "diagnosis": np.resize(["CN", "CN", "AD"], people)})
    ill = table.diagnosis == "AD"
    table["age"], table["icv"] = random.uniform(*ages, people), random.normal(1500, 120, people)
    table["sex"], table["site"] = random.choice(["F", "M"], people), random.choice(["a", "b", "c"], people)
    memory = random.normal(0, 2, people)
    table["MMSE"] = 27 - 6 * ill + memory
    table["hippocampus"] = table.icv / 200 - ill + 0.1 * memory + random.normal(0, 0.2 + 0.2 * ill)
    table["thalamus_volume"] = table.icv / 100 + random.normal(size=people)
    table["entorhinal_thickness"] = random.normal(3, 0.3, people)
    return table


def analysed(table, **options):
    found = analyse_table(table, **{"permutations": 199, "units": {"entorhinal_thickness": "mm"}, **options})
    return found.statistics.set_index(["term", "measure"])


def assert_fit(row, formula, table, term):
    fit = smf.ols(formula, table.assign(ill=1.0 * (table.diagnosis == "AD"))).fit(cov_type="HC3", use_t=True)
    expected = fit.nobs, fit.params[term], *fit.conf_int().loc[term], fit.tvalues[term], fit.pvalues[term]
    assert row[["n", "estimate", "low", "high", "t", "p"]].tolist() == pytest.approx(expected, rel=1e-6)
    return fit


def test_a_contrast_is_adjusted_for_covariates_site_and_for_volumes_head_size():
    table = study().drop(columns="MMSE")
    found = analysed(table).loc["AD:CN"]
    fit = assert_fit(found.loc["hippocampus"], "hippocampus ~ ill + age + sex + site + icv", table, "ill")
    assert found.effect_size["hippocampus"] == pytest.approx(fit.params["ill"] / np.sqrt(fit.scale))
    assert_fit(found.loc["entorhinal_thickness"], "entorhinal_thickness ~ ill + age + sex + site", table, "ill")
    assert_fit(found.loc["icv"], "icv ~ ill + age + sex + site", table, "ill")
    assert found.index[found.p_fwe < 0.05].tolist() == ["hippocampus"]
    assert (found.p <= found.p_fwe).all() and (found.p <= found.p_fdr).all()
    only_age = analysed(table, covariates=["age"]).loc["AD:CN", "hippocampus"]
    assert_fit(only_age, "hippocampus ~ ill + age + site + icv", table, "ill")


def test_a_score_is_adjusted_for_diagnosis_and_what_is_missing_costs_one_test_alone():
    table = study()
    table.loc[:9, "MMSE"], table.loc[20:24, "thalamus_volume"] = np.nan, np.nan
    found = analysed(table, test=["diagnosis", "MMSE"])
    assert found.n.xs("hippocampus", level=1).to_dict() == {"AD:CN": 90, "MMSE": 80}
    covariates = "diagnosis + age + sex + site + icv"
    assert_fit(found.loc["MMSE", "thalamus_volume"], f"thalamus_volume ~ MMSE + {covariates}", table, "MMSE")
    row = found.loc["MMSE", "hippocampus"]
    left = [smf.ols(f"{name} ~ {covariates}", table[10:]).fit().resid for name in ("hippocampus", "MMSE")]
    assert row.effect_size == pytest.approx(np.corrcoef(left)[0, 1])
    assert row.low < 0.1 < row.high and row.effect_low < row.effect_size < row.effect_high


def test_age_and_a_category_can_be_tested():
    table = study()
    found = analysed(table, test=["age", "sex"])
    formula = "hippocampus ~ ill + age + sex + site + icv"
    assert set(found.index.get_level_values(0)) == {"age", "sex=M:F"}
    assert_fit(found.loc["age", "hippocampus"], formula, table, "age")
    assert_fit(found.loc["sex=M:F", "hippocampus"], formula, table, "sex[T.M]")


def test_the_bend_of_a_long_life_is_not_credited_to_the_oldest_group():
    table = study(150, ages=(20, 90))
    table["diagnosis"] = np.where(table.age > 70, "AD", "CN")
    table["thalamus_volume"] -= 8 * ((table.age - 20) / 70) ** 2
    row = analysed(table).loc["AD:CN", "thalamus_volume"]
    assert_fit(row, "thalamus_volume ~ ill + age + I(age**2) + sex + site + icv", table, "ill")
    assert row.p > 0.05


def test_a_person_counts_once():
    table = study().assign(session_id="ses-1")
    again = table.assign(session_id="ses-2", age=table.age + 2, hippocampus=table.hippocampus * 0.9)
    levels = analysed(pd.concat([again, table])).query("outcome == 'level'")
    pd.testing.assert_frame_equal(levels.drop(columns="p_fwe"), analysed(table).drop(columns="p_fwe"))


def test_rates_are_weighted_by_the_length_of_follow_up():
    first, random = study().assign(session_id="ses-1"), np.random.default_rng(1)
    years = random.uniform(0.5, 5, 70)
    followed = first[:70].assign(rate=-1 - 3 * (first.diagnosis[:70] == "AD") + random.normal(size=70) / years)
    later = followed.assign(session_id="ses-2", age=followed.age + years)
    later["hippocampus"] *= 1 + followed.rate * years / 100
    later["thalamus_volume"] *= random.normal(1, 0.01, 70)
    found = analysed(pd.concat([first, later.drop(columns="rate")])).query("outcome == 'rate'").loc["AD:CN"]
    followed["ill"] = 1.0 * (followed.diagnosis == "AD")
    model = smf.wls("rate ~ ill + age + sex + site", followed, weights=years**2 / (years**2 + 2))
    fit, row = model.fit(cov_type="HC3", use_t=True), found.loc["hippocampus"]
    assert (row.n, row.units) == (70, "%/year")
    assert (row.estimate, row.t) == pytest.approx((fit.params["ill"], fit.tvalues["ill"]), rel=1e-4)
    assert found.index[found.p_fwe < 0.05].tolist() == ["hippocampus"]


def test_what_cannot_be_estimated_is_noted_by_default_and_refused_if_asked_for():
    table = study()
    table.loc[:1, "diagnosis"] = "FTD"
    found = analyse_table(table, permutations=0)
    assert set(found.statistics.term) == {"AD:CN"} and found.statistics.p_fwe.isna().all()
    assert any("FTD:CN is not tested" in note and "FTD has 2" in note for note in found.notes)
    with pytest.raises(UsageError, match="FTD has 2"):
        analyse_table(table, test="diagnosis")
    with pytest.raises(DataError, match="follows entirely from the covariates"):
        analyse_table(study().assign(site=lambda own: own.diagnosis))
    for column, cause in (
        (28.0, "same value"),
        (np.nan, "0 people|0 different"),
        ([f"x{i}" for i in range(90)], "90 diff"),
    ):
        with pytest.raises(UsageError, match=cause):
            analyse_table(study().assign(MMSE=column), test="MMSE")


def test_skewed_measures_in_a_small_varied_group_are_seldom_found():
    ill, found = np.arange(131) < 31, []
    cohort = make_cohort({"CN": 131}, flow=False)
    table, term = cohort.sources[OWN], Term("A:B", 1.0 * ill, np.ones(131, bool), sides=("A", "B"))
    for seed in range(200):
        values = (np.random.default_rng([seed, 1]).gamma(4, size=table.values.shape) - 4) * (1 + 0.5 * ill[:, None])
        drawn = Outcome(LEVEL, replace(cohort, sources={OWN: replace(table, values=values)}))
        options = StatisticsOptions(permutations=39, seed=seed, smoothing_mm=0, limits=Limits(1, 0))
        found.append(min(effect.p_fwe for effect in regional_test(drawn, OWN, term, options).effects) <= 0.05)
    assert 0.02 <= np.mean(found) <= 0.08


def null_p(ill, draw):
    """The p values of many measures that have nothing to do with the first `ill` of 108 people."""
    cohort = make_cohort({"CN": 108}, flow=False)
    table, term = cohort.sources[OWN], Term("A:B", 1.0 * (np.arange(108) < ill), np.ones(108, bool), sides=("A", "B"))
    options, found = StatisticsOptions(permutations=0, seed=0, smoothing_mm=0, limits=Limits(1, 0)), []
    for seed in range(40):
        drawn = replace(table, values=draw(np.random.default_rng([seed, 2]), table.values.shape), head_size=None)
        test = regional_test(Outcome(LEVEL, replace(cohort, sources={OWN: drawn})), OWN, term, options)
        found += [effect.p for effect in test.effects]
    return np.array(found)


def test_a_measure_that_is_mostly_zero_gives_no_more_false_findings_than_it_should():
    p = null_p(15, lambda random, shape: (random.random(shape) < 0.1) * random.lognormal(0, 0.5, shape))
    assert (p < 0.05).mean() < 0.05


def test_a_true_effect_in_a_measure_that_is_mostly_zero_is_found():
    table = study()
    table["thalamus_volume"] = np.where(table.diagnosis == "AD", table.thalamus_volume, 0) * (table.index % 4 > 0)
    assert analysed(table, units={"thalamus_volume": "a.u."}).p_fwe["AD:CN", "thalamus_volume"] < 0.05


def test_a_very_small_group_gives_no_more_false_findings_than_it_should():
    p = null_p(5, lambda random, shape: random.normal(size=shape))
    assert 0.02 < (p < 0.05).mean() < 0.055 and (p < 0.001).mean() < 0.003


def test_a_slope_that_rests_on_few_people_is_remarked_on():
    table = study().assign(MMSE=[10, 12, 9, 11] + [28, 29] * 43)
    assert any("Rely on p_fwe" in note for note in analyse_table(table, test="MMSE", permutations=0).notes)
    assert not any("Rely on p_fwe" in note for note in analyse_table(study(), permutations=0).notes)
