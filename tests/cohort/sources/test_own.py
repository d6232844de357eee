import shutil

import numpy as np
import pytest

from bids_app.errors import DataError, MissingInputError
from tests.cohorts import T1W, cohort_of, process, reasons, volumes_of

VOLUMES, FLOWS = {"icv": 1500, "hippocampus": 8}, {"total_gm": 60, "hippocampus": 50}
AGES = {"participants.tsv": "participant_id\tage\n" + "".join(f"sub-{i}\t7{i}\n" for i in range(1, 6))}


def test_everyone_who_is_left_out_is_listed(tmp_path):
    for person in "1234":
        process(tmp_path, f"sub-{person}", VOLUMES, fail=person == "2")
    shutil.rmtree(tmp_path / "bids" / "sub-3")
    (tmp_path / "bids/sub-4/anat/sub-4_T1w.nii.gz").write_bytes(b"another scan")
    cohort = cohort_of(tmp_path, {**AGES, "sub-5/anat/sub-5_T1w.nii.gz": None})
    assert cohort.people.tolist() == ["sub-1"]
    for person, words in {
        "2": "failed QC: it is noise",
        "3": "was removed",
        "4": "was changed",
        "5": "no result",
    }.items():
        assert words in reasons(cohort)[f"sub-{person}"]


def test_fits_get_the_earliest_scan_that_passed(tmp_path):
    for stem in ("ses-1", "ses-2_run-10", "ses-2_run-2", "ses-3"):
        process(tmp_path, f"sub-1_{stem}", VOLUMES, fail=stem == "ses-1")
    process(tmp_path, "sub-1_ses-3", FLOWS, asl=True, coverage=[1, 0.3])
    cohort = cohort_of(tmp_path, AGES)
    table = cohort.sources["morphoflow"]
    assert [scan.label for scan in cohort.scans] == ["sub-1_ses-2_run-2", "sub-1_ses-2_run-10", "sub-1_ses-3"]
    assert cohort.scans[2].stems["asl"] == "sub-1/ses-3/perf/sub-1_ses-3"
    assert cohort.first_scans(table.measured("volume")).tolist() == [True, False, False]
    assert cohort.first_scans(table.measured("flow")).tolist() == [False, False, True]
    assert table.column("total_gm_cbf")[2] == 60
    assert np.isnan(table.column("hippocampus_cbf")).all()


def test_rejecting_asl_keeps_the_t1w_but_not_the_reverse(tmp_path):
    for person in "123":
        process(tmp_path, f"sub-{person}", VOLUMES)
        process(tmp_path, f"sub-{person}", FLOWS, asl=True)
    exclude = tmp_path / "exclude.csv"
    exclude.write_text("participant_id,modality,reason\n01,ASL,ghosting\nsub-2_T1w.nii.gz,,ringing\n")
    cohort = cohort_of(tmp_path, AGES, exclude=exclude)
    assert [(bool(scan.t1w), bool(scan.stems.get("asl"))) for scan in cohort.scans] == [(True, False), (True, True)]
    assert "ghosting" in reasons(cohort)["sub-1"] and "ringing" in reasons(cohort)["sub-2"]
    exclude.write_text("participant_id,reason\nsub-33,typo\n")
    with pytest.raises(DataError, match="sub-33"):
        cohort_of(tmp_path, AGES, exclude=exclude)


def test_skull_stripped_heads_are_not_pooled_and_odd_acquisitions_are_named(tmp_path):
    process(tmp_path, "sub-1", VOLUMES, SkullStripped=True)
    process(tmp_path, "sub-2", VOLUMES)
    process(tmp_path, "sub-3", VOLUMES)
    process(tmp_path, "sub-4", VOLUMES, Acquisition=T1W | {"MagneticFieldStrength": 2.89})
    process(tmp_path, "sub-5", VOLUMES, Acquisition=T1W | {"MagneticFieldStrength": 1.5, "VoxelSize": [1, 2, 1]})
    cohort = cohort_of(tmp_path, AGES)
    assert "skull-stripped" in reasons(cohort)["sub-1"]
    assert cohort.covariates["field_strength"].tolist() == ["3T", "3T", "3T", "1.5T"]
    assert [note for note in cohort.notes if note.startswith("T1w")] == [
        "T1w MagneticFieldStrength is 1.5, where most scans have 3, in: sub-5.",
        "T1w VoxelSize is 1/1/2, where most scans have 1/1/1, in: sub-5.",
    ]


def test_mixed_settings_and_no_results_are_refused(tmp_path):
    with pytest.raises(MissingInputError, match="participant level first"):
        cohort_of(tmp_path, AGES)
    process(tmp_path, "sub-1", VOLUMES)
    process(tmp_path, "sub-2", VOLUMES, parameters={"bias": "n4"})
    with pytest.raises(DataError, match=r"different settings.*n4.*sub-2"):
        cohort_of(tmp_path, AGES)
    assert len(cohort_of(tmp_path, AGES, participant_label=("2",))) == 1


def test_another_source_joins_by_id_and_session(tmp_path):
    for stem in ("sub-1_ses-a", "sub-2_ses-a", "sub-2_ses-b"):
        process(tmp_path, stem, VOLUMES)
    cohort = cohort_of(tmp_path, {**AGES, "measures.tsv": volumes_of(["3", "2", "001"])})
    np.testing.assert_array_equal(cohort.sources["measures"].icv, [1402, np.nan, np.nan, 1400])
    np.testing.assert_array_equal(cohort.sources["morphoflow"].icv, [1500, 1500, 1500, np.nan])
    assert "add session_id [measures]" in reasons(cohort)["sub-2"]
