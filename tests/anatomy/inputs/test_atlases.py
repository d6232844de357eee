import shutil

import nibabel as nib
import pandas as pd
import pytest

from tests.datasets import morphoflow, t1w_name
from tests.heads import dice


def test_atlases_label_a_scan_in_their_own_numbers_and_are_prepared_once(processed_study, tmp_path):
    def truth(person):
        return nib.load(processed_study / f"bids/derivatives/truth/sub-{person}/anat/sub-{person}_dseg.nii.gz")

    atlases, cache, anat = tmp_path / "atlases", tmp_path / "cache", tmp_path / "out/sub-001/anat"
    atlases.mkdir()
    shutil.copy(processed_study / "bids" / t1w_name("002"), atlases / "other_T1w.nii.gz")
    labels = truth("002").get_fdata()
    nib.Nifti1Image(labels + 5000 * (labels > 0), truth("002").affine).to_filename(atlases / "other_dseg.nii")
    (atlases / "dseg.tsv").write_text("index,name,lobe\n5010,Thalamus L,central\n5012,=../Putamen L,central\n")
    arguments = [processed_study / "bids", tmp_path / "out", "participant", "--participant-label", "001"]
    arguments += ["--atlas-dir", atlases, "--cache-dir", cache, "--no-report"]
    run = morphoflow(*arguments)
    assert run.returncode == 0, run.stderr

    ours = nib.load(anat / "sub-001_seg-multiatlas_dseg.nii.gz").get_fdata() == 5010
    true = truth("001").get_fdata() == 10
    assert dice(ours, true) > 0.8
    volumes = pd.read_csv(anat / "sub-001_seg-multiatlas_volumes.tsv", sep="\t", index_col="name").volume_ml
    assert volumes.left_thalamus == pytest.approx(ours.sum() * 2.4**3 / 1000, rel=1e-4)
    assert volumes.left_central_lobe == pytest.approx(volumes.left_thalamus + volumes.left_putamen)
    assert "left_central_lobe" in (anat.parent / "perf/sub-001_seg-multiatlas_cbf.tsv").read_text()

    (entry,) = cache.glob("*.npz")
    prepared = entry.stat().st_mtime_ns
    assert "T1w scans: 0 to process" in morphoflow(*arguments).stderr
    assert entry.stat().st_mtime_ns == prepared
