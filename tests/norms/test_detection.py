import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bids_app.api import fit_table
from bids_app.cohort import roc
from bids_app.norms.detection import detection_rate
from tests.cohorts import healthy

SCORES = st.lists(st.integers(-5, 5), min_size=1, max_size=30).map(np.array)


def roc_summary(patients, controls):
    scores, ill = np.concatenate([patients, controls]), np.arange(len(patients) + len(controls)) < len(patients)
    return roc.auc(scores, ill), detection_rate(scores, ill)


@given(SCORES, SCORES)
def test_auc_counts_pairs_and_swapping_the_groups_mirrors_the_rate(patients, controls):
    auc, rate = roc_summary(patients, controls)
    assert auc == pytest.approx(np.mean(np.sign(patients[:, None] - controls) + 1) / 2)
    assert roc_summary(controls, patients)[1] == pytest.approx(1 - rate)


def test_rate_of_two_normal_groups():
    controls = stats.norm.ppf(np.arange(0.5, 2000) / 2000)
    assert roc_summary(controls + 2, controls) == pytest.approx(stats.norm.cdf([np.sqrt(2), 1]), abs=1e-3)


def test_each_measure_is_judged_on_its_abnormal_side():
    ill = healthy(30, 1).assign(
        group="AD", hippocampus=lambda d: d.hippocampus / 2, ventricles=lambda d: d.ventricles * 9
    )
    found = fit_table(pd.concat([healthy(60), ill])).detection.set_index("measure")
    assert (found.loc[["hippocampus", "ventricles"], "auc"] > 0.98).all()
    assert found.loc["icv", ["patients", "controls"]].tolist() == [30, 60]
