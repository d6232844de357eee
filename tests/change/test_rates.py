import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_app.change.rates import yearly_percent
from bids_app.change.run.group import run_rates
from bids_app.group import load_cohort
from tests.cohorts import PCASL, aseg, cohort_of, process, settings_for
from tests.datasets import make_dataset


def rates_of(folder, cohort, freesurfer_dir=None):
    rates = run_rates(cohort, folder / "out", folder / "group", freesurfer_dir)
    return pd.read_csv(folder / "group" / "rates.tsv", sep="\t", index_col="participant_id"), rates


@given(st.integers(0, 2**16), st.integers(3, 8))
def test_a_rate_is_the_slope_of_a_line_over_its_start(seed, count):
    random = np.random.default_rng(seed)
    years, values = np.cumsum(random.uniform(0.3, 2, count)), random.uniform(9, 11, (count, 2))
    values[0, 1] = np.nan
    for found, own, start in zip(yearly_percent(years, values), values.T, (0, 1), strict=True):
        line = np.polyfit(years[start:], own[start:], 1)
        assert found == pytest.approx(100 * line[0] / np.polyval(line, years[start]))


def test_rates_from_a_table_of_measures(tmp_path):
    rows = ["1 M00 70 4.0", "1 M12 71 3.9", "1 M24 72 3.8", "2 M00 60 5", "3 M00 65 4", "3 M01 65.1 4.1"]
    text = "\n".join(["participant_id session_id age hippocampus", *rows]).replace(" ", "\t")
    table, rates = rates_of(tmp_path, cohort_of(tmp_path, {"measures.tsv": text}))
    assert list(table.index) == ["sub-1", "sub-3"] and list(table.columns) == ["years", "visits", "hippocampus"]
    assert table.loc["sub-1"].tolist() == pytest.approx([2, 3, -2.5]) and np.isnan(table.hippocampus["sub-3"])
    assert rates.cohort.covariates["age"].tolist() == [70, 65]


def test_flows_of_two_protocols_are_in_no_one_rate(tmp_path):
    for session, flow, delay in (("M00", 80.0, 1.0), ("M12", 50.0, 1.8), ("M24", 45.0, 1.8)):
        process(tmp_path, f"sub-1_ses-{session}", {"icv": 1500, "hippocampus": 8 + flow / 100})
        acquisition = PCASL | {"PostLabelingDelay": [delay]}
        process(tmp_path, f"sub-1_ses-{session}", {"total_gm": flow}, asl=True, Acquisition=acquisition)
    make_dataset(tmp_path / "bids", {"participants.tsv": "participant_id\tage\nsub-1\t70\n"})
    table, rates = rates_of(tmp_path, load_cohort(settings_for(tmp_path)))
    assert table.total_gm_cbf["sub-1"] == pytest.approx(-10)
    assert "each visit's own volumes" in rates.notes[0]


@pytest.mark.parametrize(
    ("visits", "people"),
    [
        (("sub-1_ses-M00", "sub-1_ses-M24"), "participant_id\tage\nsub-1\t70\n"),
        (("aMR1", "aMR2"), "participant_id\tage\naMR1\t70\naMR2\t72\n"),
    ],
)
def test_freesurfers_longitudinal_folders_come_before_its_single_visits(tmp_path, visits, people):
    def stats(left):
        return aseg([17, 53]).replace(" 17000.0", f" {left}")

    volumes = {visits[0]: 4100, visits[1]: 4200, f"{visits[0]}.long.base": 4000, f"{visits[1]}.long.base": 3760}
    folder = make_dataset(tmp_path / "fs", {f"{name}/stats/aseg.stats": stats(mm3) for name, mm3 in volumes.items()})
    table, _ = rates_of(tmp_path, cohort_of(tmp_path, {"participants.tsv": people}, freesurfer_dir=folder), folder)
    assert table[["years", "visits", "left_hippocampus"]].values.tolist() == [pytest.approx([2, 2, -3])]
