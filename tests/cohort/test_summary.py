import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bids_app.cohort.summary import age_range
from bids_app.errors import UsageError
from bids_app.group import run_group
from bids_app.participant.scoring import score_participant
from tests.cohorts import T1W, cohort_of, healthy, process, read, settings_for, volumes_of
from tests.datasets import make_dataset


def temporal_lobes(hippocampus, horns):
    sides = {"left_inferior_lateral_ventricle": 0.4 * horns, "right_inferior_lateral_ventricle": 0.6 * horns}
    return {"hippocampus": hippocampus, **sides}


def fitted(folder, count, **qc):
    people = healthy(count)
    for row in people.itertuples():
        values = {"icv": row.icv, **temporal_lobes(row.hippocampus, row.ventricles / 30)}
        process(folder, row.participant_id, values, **qc)
    people.iloc[:, :5].to_csv(folder / "bids/participants.tsv", sep="\t", index=False)
    run_group(settings_for(folder))
    return folder / "out/group/model"


def scored(folder, model, **qc):
    process(folder, "sub-1", {"icv": 1500, **temporal_lobes(6.0, 4.0)}, **qc)
    make_dataset(folder / "bids", {"participants.tsv": "id\tage\tsex\tsite\n1\t60\tF\ts0\n"})
    score_participant(settings_for(folder, "participant", reference=model), "1")
    run_group(settings_for(folder, reference=model))
    return pd.read_table(folder / "out/sub-1/anat/sub-1_zscores.tsv", index_col="name")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("controls"), 30)


def test_a_model_describes_its_controls(model):
    saved, people = json.loads((model / "norms.json").read_text())["Model"]["morphoflow"]["cohort"], healthy(30)
    low, high = saved.pop("ages")
    assert 0 < people.age.min() - low <= 2 and 0 < high - people.age.max() <= 2
    sexes = people.sex.value_counts().to_dict()
    assert saved == {"people": 30, "sexes": sexes, "sites": {"s0": 30}, "protocols": [T1W], "simulated": False}


@pytest.mark.parametrize(
    ("qc", "caution"),
    [
        ({"Acquisition": T1W | {"RepetitionTime": 2.32, "EchoTime": 0.003}}, ""),
        ({"Acquisition": T1W | {"VoxelSize": [1, 2, 1]}}, "T1w protocol unlike the model's (VoxelSize)"),
        ({"Status": "warn"}, "QC warning on the T1w scan"),
    ],
)
def test_another_protocol_or_a_warning_is_a_caution(tmp_path, model, qc, caution):
    assert set(scored(tmp_path, model, **qc).caution.astype(object).fillna("")) == {caution}
    assert read(tmp_path, "flags").caution.astype(object).fillna("").tolist() == [caution]
    assert any(caution in note for note in read(tmp_path, "notes").note) == bool(caution)


def test_few_and_simulated_controls_are_cautions(tmp_path):
    few = fitted(tmp_path / "a", 8, Acquisition=T1W | {"Manufacturer": "Simulated"})
    assert set(scored(tmp_path, few).caution) == {"few controls: 8; the model's scans were simulated"}


def test_occupancy_is_a_ratio_that_is_abnormal_when_low(tmp_path, model):
    row = scored(tmp_path, model).loc["hippocampal_occupancy"]
    assert (row.value, row.units, row.flag) == (0.6, "ratio", "low")
    assert row.expected == pytest.approx(7.5 / (7.5 + 14 * np.exp(0.33) / 30), abs=0.02)
    assert read(tmp_path, "measures").hippocampal_occupancy.tolist() == [0.6]


@settings(max_examples=50, derandomize=True)
@given(st.lists(st.integers(2, 240).map(lambda half_years: half_years / 2), min_size=1))
def test_the_range_of_ages_covers_them_and_is_nobodys(ages):
    low, high = age_range(np.array(ages))
    assert min(ages) - 2 <= low < min(ages) and max(ages) < high <= max(ages) + 2


def test_tested_columns_are_neither_covariates_nor_measures(tmp_path):
    files = {
        "participants.tsv": "id,age,dx,MMSE,apoe\n1,60,CN,30,e3\n2,70,AD,21,e4\n",
        "measures.tsv": volumes_of("12"),
    }
    cohort = cohort_of(tmp_path, files, test=("MMSE", "apoe"))
    assert {name: values.tolist() for name, values in cohort.tested.items()} == {"MMSE": [30, 21], "apoe": ["e3", "e4"]}
    assert (list(cohort.covariates), cohort.tests_groups) == (["age"], False)
    assert all(cohort_of(tmp_path, files, test=asked).tests_groups for asked in [(), ("DX",), ("diagnosis", "age")])
    with pytest.raises(UsageError, match=r"--test MSE.*MMSE"):
        cohort_of(tmp_path, files, test=("MSE",))
