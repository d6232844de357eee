import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import pandas as pd
import pytest

from bids_app.simulate.cli import main

OPTIONS = "--controls 1 --patients 1 --ftd 1 --follow_up 1 --sites 2 --voxel-mm 4 --nprocs 1".split()  # noqa: SIM905


@pytest.fixture(scope="module", autouse=True)
def _keep_thread_limits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bids_app.simulate.cli.limit_threads", lambda count: None)
        yield


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    assert main([str(root), *OPTIONS]) == 0
    return root


def contents(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_the_dataset_is_valid_bids(study):
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    if not (validator := shutil.which("bids-validator-deno", path=search)):
        pytest.skip("bids-validator-deno is not installed")
    done = subprocess.run([validator, study, "--json"], capture_output=True, text=True)
    assert [issue for issue in json.loads(done.stdout)["issues"]["issues"] if issue["severity"] == "error"] == []


def test_people_scans_and_truth_belong_together(study):
    people = pd.read_table(study / "participants.tsv")
    assert list(people.columns) == ["participant_id", "age", "sex", "group", "site"]
    assert list(people.group) == ["CN", "AD", "FTD"]
    truth = pd.read_table(study / "derivatives/truth/volumes.tsv")
    assert list(truth.session_id) == ["ses-01", "ses-01", "ses-02", "ses-01"]
    for row in truth.itertuples():
        stem = f"{row.participant_id}/{row.session_id}/anat/{row.participant_id}_{row.session_id}"
        labels = nib.load(study / f"derivatives/truth/{stem}_dseg.nii.gz")
        assert (labels.affine == nib.load(study / f"{stem}_T1w.nii.gz").affine).all()
        assert (labels.get_fdata() > 0).sum() * 0.064 == pytest.approx(row.icv, rel=0.01)
    assert truth.icv[2] == pytest.approx(truth.icv[1], rel=0.002)
    assert truth.hippocampus[2] < truth.hippocampus[1]


def test_a_seed_decides_every_byte(study, tmp_path):
    before = contents(study)
    next(study.rglob("*T1w.nii.gz")).unlink()
    assert main([str(study), *OPTIONS]) == 0
    assert contents(study) == before
    assert main([str(tmp_path), "--controls", "1", "--patients", "0", "--seed", "1", "--anat-only", *OPTIONS[-4:]]) == 0
    first, other = (pd.read_table(root / "derivatives/truth/volumes.tsv").icv[0] for root in (study, tmp_path))
    assert first != other
    assert not list(tmp_path.rglob("*asl*"))


def test_another_dataset_is_never_overwritten(study, tmp_path, capsys):
    (tmp_path / "participants.tsv").write_text("participant_id\nsub-real\n")
    for root in (tmp_path, study):
        before = contents(root)
        assert main([str(root), *OPTIONS, "--seed", "5"]) == 73
        assert "Name a new or empty folder" in capsys.readouterr().err
        assert contents(root) == before


@pytest.mark.parametrize(
    "wrong",
    [
        *("--controls -1", "--controls 0", "--voxel-mm 0.01", "--voxel-mm nan", "--effect -1", "--follow-up 3"),
        *("--visits 3", "--visits 1 --follow-up 1", "--visits 11 --follow-up 1"),
    ],
)
def test_a_wrong_option_is_named(tmp_path, capsys, wrong):
    assert main([str(tmp_path / "new"), "--controls", "1", "--patients", "0", *wrong.split()]) == 64
    assert wrong.split()[0] in capsys.readouterr().err
    assert not (tmp_path / "new").exists()
