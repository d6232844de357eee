"""From DICOM folders and NIfTI files to a BIDS dataset that names nobody."""

import gzip
import json
import logging
from datetime import date

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_app.errors import DataError, OutputError, UsageError
from bids_app.imaging.volume import Volume
from bids_app.io.images import read_volume
from bids_app.patient.filing import Request, dataset_in, file_scans
from tests.heads import affine
from tests.patient.dicoms import PRIVATE, write_series


def ramp(seed=0):
    data = np.random.default_rng(seed).integers(0, 4000, (6, 8, 60)).astype(np.float32)
    data[0, 0, 0] = 4000
    return Volume(data, affine((10, -5, 20), (5, 6, -70), (2, 3, 2.5)))


def file(folder, *scans, label="patient", age=None, dates=(), series=(), same_person=False):
    file_scans(scans, folder / "out", Request(label, age, None, dates, series, same_person))
    return pd.read_table(dataset_in(folder / "out") / f"sub-{label}/sub-{label}_sessions.tsv", index_col="session_id")


def nifti(path, seed):
    image = nib.Nifti1Image(ramp(seed).data, ramp(seed).affine)
    image.header["descrip"] = image.header["db_name"] = "Quimby"
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"H4471902"))
    image.to_filename(path)
    return path


def everything_in(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    contents = (gzip.decompress(p.read_bytes()) if p.suffix == ".gz" else p.read_bytes() for p in paths)
    return " ".join(
        [*(str(path.relative_to(folder)) for path in paths), *(c.decode("latin-1") for c in contents)]
    ).lower()


def test_the_t1w_of_a_whole_exam_keeps_its_voxels_and_their_place(tmp_path, caplog):
    exam = tmp_path / "Quimby_Rosalind"
    write_series(exam / "a", ramp(1), 1, SeriesDescription="AAHead_Scout")
    write_series(exam / "b", ramp(), 5, SeriesDescription="T1 Quimby")
    write_series(exam / "b", ramp(2), 9, ContrastBolusAgent="Dotarem")
    (exam / "viewer.exe").write_bytes(b"MZ" * 200)
    (exam / "README").write_text("not an image")
    with caplog.at_level(logging.INFO):
        sessions = file(tmp_path, exam)
    assert sessions.loc["ses-1", ["acq_time", "age", "sex"]].tolist() == ["2024-02-29", 72, "F"]
    stem = dataset_in(tmp_path / "out") / "sub-patient/ses-1/anat/sub-patient_ses-1_T1w"
    filed = read_volume(stem.with_suffix(".nii.gz")).reoriented(ramp().affine)
    np.testing.assert_array_equal(filed.data, ramp().data)
    np.testing.assert_allclose(filed.affine, ramp().affine, atol=0.01)
    assert json.loads(stem.with_suffix(".json").read_text())["InversionTime"] == 0.9
    assert "series 5" in caplog.text
    written = everything_in(tmp_path / "out") + caplog.text.lower()
    assert not [word for word in ("quimby", "rosalind", "4471902", "19510314", "1951-03-14") if word in written]


def test_a_niftis_header_and_sidecar_name_nobody_afterwards(tmp_path):
    scan = nifti(tmp_path / "Quimby.nii.gz", 0)
    described = {
        "PatientSex": "F",
        "PatientAge": 72.96,
        "AcquisitionDateTime": "2024-02-29T10:00:00",
        "EchoTime": 0.003,
    }
    (tmp_path / "Quimby.json").write_text(json.dumps(PRIVATE | described))
    assert file(tmp_path, scan).loc["ses-1", ["acq_time", "age", "sex"]].tolist() == ["2024-02-29", 72, "F"]
    assert not [word for word in ("quimby", "4471902", "19510314") if word in everything_in(tmp_path / "out")]


def test_sessions_follow_the_dates_and_age_counts_on_from_the_first_scan_given(tmp_path):
    later, earlier = nifti(tmp_path / "a.nii", 0), nifti(tmp_path / "b.nii", 1)
    sessions = file(tmp_path, later, earlier, age=70, dates=[date(2024, 1, 1), date(2022, 7, 2)])
    assert sessions.age.to_dict() == {"ses-2": 70, "ses-1": 68.5}


def test_a_second_patient_never_takes_the_label_but_a_new_visit_does(tmp_path):
    first, second = nifti(tmp_path / "a.nii", 0), nifti(tmp_path / "b.nii", 1)
    file(tmp_path, first, age=70)
    before = everything_in(tmp_path / "out")
    with pytest.raises(OutputError, match="another --label"):
        file(tmp_path, second, age=55)
    assert everything_in(tmp_path / "out") == before
    assert file(tmp_path, second, label="other", age=55).age.tolist() == [55]
    assert file(tmp_path, second, first).age.dropna().to_dict() == {"ses-1": 70}


@pytest.mark.parametrize(
    ("change", "same"),
    [
        ({"PatientName": "Other^Olga", "PatientID": "77"}, False),
        ({"PatientBirthDate": "19520101"}, False),
        ({"PatientName": "", "PatientBirthDate": "", "PatientID": "77"}, False),
        ({"PatientName": "QUIMBY^ROSALIND^M", "PatientID": "another hospital's"}, True),
    ],
)
def test_folders_of_two_patients_are_refused(tmp_path, change, same):
    first, second = (
        write_series(tmp_path / "a", ramp()),
        write_series(tmp_path / "b", ramp(1), StudyDate="20250301", **change),
    )
    if not same:
        with pytest.raises(DataError, match="different patients"):
            file(tmp_path, first, second)
        assert not (tmp_path / "out").exists()
    assert file(tmp_path, first, second, same_person=not same).age.tolist() == [72, 73]


def test_faults_are_named_by_the_scans_place(tmp_path):
    mixed = write_series(write_series(tmp_path / "mixed", ramp()), ramp(1), 6, PatientName="Other^Olga")
    holed = write_series(tmp_path / "holed", Volume(np.tile(ramp().data, 2), ramp().affine))
    (holed / "5-0030").unlink()
    (tmp_path / "Quimby.nii").write_text("no image")
    good = nifti(tmp_path / "good.nii", 0)
    for scans, message in [
        ([mixed], "Scan 1 holds scans of more than one patient"),
        ([holed], "files are missing"),
        ([good, tmp_path / "Quimby.nii"], "^Scan 2 is not a NIfTI"),
        ([good, good], "same image"),
    ]:
        with pytest.raises((DataError, UsageError), match=message):
            file(tmp_path, *scans)
    with pytest.raises(OutputError, match="last argument"):
        file_scans([good], mixed, Request("patient", None, None, (), (), False))


@pytest.mark.parametrize(("given", "ages"), [(None, [72.49, 74]), (72, [72, 73.51])])
def test_nobody_is_younger_at_a_later_visit_than_its_header_says_unless_an_age_is_given(tmp_path, given, ages):
    days = ("20240229", "20250901")  # 1.51 years apart, at 72 and 74 for someone born in March 1951
    exams = [write_series(tmp_path / day, ramp(seed), StudyDate=day) for seed, day in enumerate(days)]
    assert file(tmp_path, *exams, age=given).age.tolist() == ages
