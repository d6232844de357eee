"""`morphoflow-patient`, from DICOM files to the report."""

import subprocess

import pandas as pd
import pytest

from bids_app.io.images import read_volume
from tests.datasets import BIN
from tests.patient.dicoms import PRIVATE, write_series


def run_on_exam(folder, volume, **tags):
    """Write an exam that also has a FLAIR series, run the command, and return the patient's scores."""
    write_series(folder / "Quimby/t1", volume, **tags)
    write_series(folder / "Quimby/flair", volume, number=7, SeriesDescription="t2_flair_3d", EchoTime=390, **tags)
    run = subprocess.run([BIN / "morphoflow-patient", folder / "Quimby", folder / "out"], capture_output=True)
    assert run.returncode == 0, run.stderr
    assert b"series 5" in run.stderr and run.stderr.rstrip().endswith(bytes(folder / "out/sub-patient.html"))
    written = [run.stderr, *(path.read_bytes() for path in folder.glob("out/**/*.*") if path.is_file())]
    assert not [secret for secret in ("Quimby", *PRIVATE.values()) for content in written if secret.encode() in content]
    return pd.read_table(next(folder.glob("out/sub-patient/*/anat/*_zscores.tsv")), index_col="name")


def test_an_exam_gives_the_volumes_of_its_voxels_with_centiles(tmp_path, head, anatomy):
    scores = run_on_exam(tmp_path, head.scan)
    for name in ("left_hippocampus", "right_hippocampus", "icv"):
        assert scores.value[name] == pytest.approx(anatomy.volumes_ml[name], rel=0.01)
    assert 0 <= scores.centile.hippocampus <= 100
    assert "Female, 72 years, scanned 2024-02-29" in (tmp_path / "out/sub-patient.html").read_text(encoding="utf-8")


def test_a_healthy_real_head_is_within_the_norms(tmp_path, shared_data):
    scan = read_volume(shared_data / "ds000011/sub-02/anat/sub-02_T1w.nii.gz")
    scores = run_on_exam(tmp_path, scan, PatientBirthDate="19900101")  # she was 34
    assert scores.z[["brain", "hippocampus", "left_lateral_ventricle"]].abs().max() < 2
