import json

import numpy as np
import pandas as pd
import pytest

from bids_app.api import fit_table
from bids_app.cohort.plausibility import wild_covariate
from tests.cohorts import healthy

MEASURES = ["hippocampus", "ventricles"]


def elderly(count, seed=0):
    return healthy(count, seed).assign(age=lambda table: (60 + (table.age - 20) / 2.8).round())


def limits(fitted):
    return fitted.score(elderly(20, seed=9)).limits(10)


@pytest.mark.parametrize(("count", "wild"), [(6, 1), (10, 1), (30, 1), (30, 3), (200, 12)])
@pytest.mark.parametrize("model", ["auto", "linear"])
def test_wild_values_are_named_and_give_the_norms_of_the_others(count, wild, model):
    table = elderly(count)
    slipped, missing = (
        fit_table(table.assign(hippocampus=table.hippocampus * np.where(table.index < wild, factor, 1)), model=model)
        for factor in (0.1, np.nan)
    )
    pd.testing.assert_frame_equal(limits(slipped), limits(missing))
    assert slipped.flagged.hippocampus.iloc[:wild].all()
    assert any("not fitted" in note and note.count("(hippocampus)") == wild for note in slipped.notes)


@pytest.mark.parametrize("count", [6, 12, 30, 300])
@pytest.mark.parametrize(("column", "value"), [("age", 7.4), ("education", 999)])
def test_a_wild_covariate_is_named_and_gives_the_norms_of_the_others(count, column, value):
    table, covariates = elderly(count).assign(education=lambda d: 8.0 + d.index % 9), ["age", "education"]
    slipped = table.copy()
    slipped.loc[0, column] = value
    fitted, others = fit_table(slipped, covariates=covariates), fit_table(table[1:], covariates=covariates)
    pd.testing.assert_frame_equal(fitted.zscores.iloc[1:], others.zscores)
    assert f"{column} far from" in fitted.cautions.iloc[0]
    assert any(f"sub-0x00000 ({value:g})" in note for note in fitted.notes)


def test_a_wild_head_size_takes_its_shares_with_it():
    table = elderly(60).assign(icv=lambda d: 1500 * (d.icv / 1500) ** 0.5)
    slipped = table.assign(icv=table.icv.where(table.index != 0, 850))
    pd.testing.assert_frame_equal(limits(fit_table(slipped)), limits(fit_table(table[1:])))


@pytest.mark.parametrize("count", [5, 8, 40])
def test_sound_cohorts_seldom_lose_a_value(count):
    fits = [fit_table(healthy(count, seed)) for seed in range(40)]
    assert sum(any("not fitted" in note for note in fitted.notes) for fitted in fits) <= 3


def test_an_older_site_and_a_rare_genotype_are_not_wild():
    ages, carriers = np.r_[np.linspace(18, 30, 500), np.linspace(60, 80, 10)], np.r_[np.zeros(509), 1]
    assert not wild_covariate(ages, np.ones(510, bool), is_age=True).any()
    assert not wild_covariate(carriers, np.ones(510, bool), is_age=False).any()


def numbers_in(content):
    if isinstance(content, dict | list):
        return [n for part in (content.values() if isinstance(content, dict) else content) for n in numbers_in(part)]
    return [content] if isinstance(content, float) else []


@pytest.mark.parametrize("count", [9, 41, 130])
def test_no_saved_number_is_one_persons_or_halfway_between_two(tmp_path, count):
    table = elderly(count)
    fit_table(table).save(tmp_path)
    saved = np.array(numbers_in(json.loads((tmp_path / "norms.json").read_text())))
    for own in (table.icv, np.log(table.icv), *(table[name] / table.icv for name in MEASURES)):
        pairs = np.add.outer(own.to_numpy(), own.to_numpy()).ravel() / 2
        assert not np.isclose(saved[:, None], pairs, rtol=1e-11, atol=0).any()
    assert not np.isin(saved, table.age).any()
    assert "fences" not in (tmp_path / "norms.json").read_text()


@pytest.mark.parametrize("seed", range(5))
def test_five_sound_controls_keep_the_norms_of_every_measure(seed):
    table, random = elderly(5, seed), np.random.default_rng(0)
    volumes = pd.DataFrame({f"volume{index}": random.lognormal(1, 0.03, 5) for index in range(200)})
    assert not any("not fitted" in note for note in fit_table(pd.concat([table, volumes], axis=1)).notes)
