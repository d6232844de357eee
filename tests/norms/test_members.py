"""A cohort's members have the same scores in their own results as in `group/zscores.tsv`."""

import pandas as pd
import pytest

from bids_app.dataset.discovery import Selection
from bids_app.group import run_group
from bids_app.io.files import read_json
from bids_app.modalities import find_scans
from bids_app.participant.people import score_and_report
from bids_app.running.failures import Failures
from bids_app.running.tasks import Workers
from tests.cohorts import healthy, process, processed_cohort, read, settings_for

PEOPLE = healthy(8)
FIRST = PEOPLE.participant_id[0]


@pytest.fixture
def study(tmp_path):
    processed_cohort(tmp_path, PEOPLE)
    run_group(settings_for(tmp_path))
    return tmp_path


def run_participant_level(folder, **options):
    settings, failures = settings_for(folder, "participant", **options), Failures()
    score_and_report(find_scans(Selection(settings.bids_dir))[:1], settings, Workers(settings.limits), failures)
    failures.raise_if_any()


def own_scores(folder, ending="tsv"):
    return folder / f"out/{FIRST}/anat/{FIRST}_zscores.{ending}"


def model_used(folder):
    return read_json(own_scores(folder, "json"))["Reference"]["Path"]


def test_members_keep_the_groups_scores(study):
    expected = read(study, "zscores").hippocampus[0]
    for options in (None, {}, {"reference": study / "out"}, {"built_in_norms": False}):
        if options is not None:
            run_participant_level(study, **options)
        assert pd.read_table(own_scores(study), index_col="name").z.hippocampus == expected


def test_a_corrected_age_or_scan_ends_that(study):
    PEOPLE.assign(age=PEOPLE.age + 3).iloc[:, :5].to_csv(study / "bids/participants.tsv", sep="\t", index=False)
    run_participant_level(study)
    assert model_used(study) == "built-in"
    run_group(settings_for(study))
    assert model_used(study) == "group/model/norms.json"
    process(study, FIRST, {"icv": 1500, "hippocampus": 6})
    run_participant_level(study)
    assert model_used(study) == "built-in"


def test_someone_who_leaves_the_cohort_loses_its_scores(study):
    (study / "out.tsv").write_text(f"participant_id\n{FIRST}\n")
    run_group(settings_for(study, exclude=study / "out.tsv"))
    assert not own_scores(study).exists()


def test_a_second_run_rewrites_nothing_unless_a_file_is_lost(study):
    run_participant_level(study)
    written = own_scores(study).stat().st_mtime_ns
    run_participant_level(study)
    assert own_scores(study).stat().st_mtime_ns == written
    own_scores(study).unlink()
    run_participant_level(study)
    assert own_scores(study).exists()


def test_without_patients_the_table_of_detection_has_its_header_alone(study):
    (header,) = (study / "out/group/detection.tsv").read_text().splitlines()
    assert header.startswith("source\tgroup\tmeasure")
