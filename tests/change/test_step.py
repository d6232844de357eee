"""The step of a run, on results on disk."""

import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.known_change import rescanned, warped
from bids_app.change import pipeline
from bids_app.change.run.group import run_rates
from bids_app.change.run.person import ChangeOptions, update_change
from bids_app.change.section.person import change_section
from bids_app.group import load_cohort, run_group
from bids_app.imaging.transform import Transform
from bids_app.io.images import read_header, write_image
from bids_app.participant.run import run_participant
from tests.cohorts import PCASL, healthy, process, processed_cohort, settings_for
from tests.datasets import COMMAND, make_dataset
from tests.heads import affine

TABLE = "out/sub-1/anat/sub-1_change.tsv"
SESSIONS = "session_id\tacq_time\nses-b\t2020-01-01\nses-a\t2021-01-01\nses-c\t2022-01-01\n"


@pytest.fixture(scope="module")
def measured(tmp_path_factory, head):
    """Three visits of an unchanged head, with made-up flows. The last is on another scanner."""
    root, random = tmp_path_factory.mktemp("visits"), np.random.default_rng(0)
    files = {"participants.tsv": "participant_id\tage\nsub-1\t70\n", "sub-1/sub-1_sessions.tsv": SESSIONS}
    for turn, (session, maker) in enumerate((("b", "Siemens"), ("a", "SIEMENS"), ("c", "GE"))):
        stem = f"sub-1/ses-{session}/anat/sub-1_ses-{session}_T1w"
        image = warped(head.scan, Transform(affine((turn + 1, 1, -turn), (0.5, turn, 0))))
        write_image(root / "bids" / f"{stem}.nii.gz", rescanned(image, np.percentile(image.data, 90) / 2, random))
        files[f"{stem}.json"] = json.dumps({"Manufacturer": maker})
    make_dataset(root / "bids", files)
    run_participant(settings_for(root, "participant", no_change=True))
    assert not (root / TABLE).exists()
    for session, flow, delay in (("b", 50.0, 1.8), ("a", 45.0, 1.8), ("c", 70.0, 1.0)):
        acquisition = PCASL | {"PostLabelingDelay": [delay]}
        process(root, f"sub-1_ses-{session}", {"total_gm": flow}, asl=True, Acquisition=acquisition)
    update_change("1", ChangeOptions(bids_dir=root / "bids", output_dir=root / "out"))
    return root


@pytest.fixture
def study(measured, tmp_path):
    return shutil.copytree(measured, tmp_path / "study")


def update(study, **options):
    update_change("1", ChangeOptions(bids_dir=study / "bids", output_dir=study / "out", **options))


def table_of(study, name):
    table = pd.read_csv(study / TABLE, sep="\t")
    return table[table.name == name].set_index(["from_session", "to_session"])


def test_the_table_follows_the_dates_and_names_what_differed(measured):
    brain = table_of(measured, "brain")
    assert list(brain.index) == [("ses-b", "ses-a"), ("ses-a", "ses-c"), ("ses-b", "ses-c")]
    assert brain.years.tolist() == pytest.approx([1, 1, 2], abs=0.01)
    assert (brain.percent.abs() < 0.2).all() and set(brain.flag) == {"normal"}
    assert brain.caution.fillna("").str.contains("Manufacturer").tolist() == [False, True, True]
    assert brain.noise_percent.iloc[1] > 2 * brain.noise_percent.iloc[0]
    flow = table_of(measured, "total_gm_cbf")
    assert flow.percent.tolist() == pytest.approx([-10, np.nan, np.nan], nan_ok=True)
    assert "PostLabelingDelay" in flow.caution.iloc[1]
    mapped, scan = (measured / TABLE).with_suffix(".nii.gz"), next(measured.glob("bids/sub-1/ses-b/anat/*.nii.gz"))
    assert read_header(mapped).grid.affine == pytest.approx(read_header(scan).grid.affine)


def test_new_dates_change_the_rates_without_comparing_the_scans_again(study, monkeypatch):
    monkeypatch.setattr(pipeline, "measure_pair", None)
    written, before = (study / TABLE).stat().st_mtime_ns, table_of(study, "brain")
    update(study)
    assert (study / TABLE).stat().st_mtime_ns == written
    (study / "bids/sub-1/sub-1_sessions.tsv").write_text(SESSIONS.replace("2022", "2024"))
    update(study)
    assert table_of(study, "brain").percent_per_year.iloc[2] == pytest.approx(before.percent.iloc[2] / 4, rel=0.01)


def test_a_table_never_outlives_its_scans(study):
    shutil.rmtree(study / "out/sub-1/ses-c")
    assert change_section(study / "out", "1", 600) is None
    update(study, no_change=True)
    assert list((study / TABLE).parent.glob("sub-1_change*")) == []


def test_a_stranger_is_withheld_from_every_measure_and_rate_until_overruled(study, monkeypatch, caplog):
    real = pipeline.measure_pair

    def as_strangers(first, second, same_person):
        pair = replace(real(first, second), likeness=0.3)
        return pair if same_person else replace(pair, log_ratios={}, percent_map=None)

    shutil.rmtree(study / "out/sub-1/ses-c")
    monkeypatch.setattr(pipeline, "measure_pair", as_strangers)
    update(study)
    assert "--same-person" in caplog.text and not (study / TABLE).with_suffix(".nii.gz").exists()
    assert pd.read_csv(study / TABLE, sep="\t").percent.isna().all()
    assert change_section(study / "out", "1", 600).withheld
    rates = run_rates(load_cohort(settings_for(study)), study / "out", study / "group")
    assert np.isnan(rates.cohort.sources["morphoflow"].values).all()
    update(study, same_person=True)
    assert (
        abs(table_of(study, "brain").percent.iloc[0]) < 0.2 and "overruled" in table_of(study, "brain").caution.iloc[0]
    )


def test_the_groups_rates_are_the_direct_change_of_the_visits_that_it_keeps(study):
    (study / "exclude.tsv").write_text("participant_id\tsession_id\nsub-1\tses-c\n")
    cohort = load_cohort(settings_for(study, exclude=study / "exclude.tsv"))
    run_rates(cohort, study / "out", study / "group")
    (rates,) = pd.read_csv(study / "group/rates.tsv", sep="\t").itertuples()
    assert (rates.visits, rates.years) == (2, pytest.approx(1, abs=0.01))
    assert rates.left_amygdala == pytest.approx(table_of(study, "left_amygdala").percent_per_year.iloc[0], abs=1e-4)


def test_array_jobs_for_different_sessions_leave_one_whole_table(measured, tmp_path):
    command = [*COMMAND, measured / "bids", tmp_path / "out", "participant", "--anat-only", "--no-report"]
    jobs = [
        subprocess.Popen(list(map(str, [*command, "--nprocs", 1, "--session-label", session]))) for session in "abc"
    ]
    assert [job.wait() for job in jobs] == [0, 0, 0]
    columns = ["years", "percent", "noise_percent", "caution"]
    pd.testing.assert_frame_equal(table_of(tmp_path, "brain")[columns], table_of(measured, "brain")[columns])


def test_of_several_runs_the_one_with_fewest_warnings_is_used_and_named(tmp_path):
    make_dataset(tmp_path / "bids", {"sub-1/sub-1_sessions.tsv": SESSIONS})
    process(tmp_path, "sub-1_ses-b", {"total_gm": 50.0}, asl=True, T1w=None)
    process(tmp_path, "sub-1_ses-a_run-1", {"total_gm": 30.0}, asl=True, T1w=None, warnings=("It moved.",))
    for run, flow in ((2, 45.0), (10, 20.0)):
        process(tmp_path, f"sub-1_ses-a_run-{run}", {"total_gm": flow}, asl=True, T1w=None)
    update(tmp_path)
    (row,) = table_of(tmp_path, "total_gm_cbf").itertuples()
    assert row.percent == pytest.approx(-10) and "of 3 runs, sub-1_ses-a_run-2 is used" in row.caution


def test_a_group_run_gives_its_members_the_ageing_of_its_own_norms(study, monkeypatch):
    monkeypatch.setattr(pipeline, "measure_pair", None)
    people, before = healthy(12), table_of(study, "hippocampus")
    people["hippocampus"] = people.icv / 200 * np.exp(-0.02 * people.age + np.random.default_rng(0).normal(0, 1e-3, 12))
    processed_cohort(study, people)
    with (study / "bids/participants.tsv").open("a") as table:
        table.write("sub-1\t70\tF\ts0\tAD\n")
    run_group(settings_for(study, permutations=0))
    after = table_of(study, "hippocampus")
    assert after.expected_percent_per_year.tolist() == pytest.approx([-2] * 3, abs=0.05)
    assert after.percent.equals(before.percent)
