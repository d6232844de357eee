"""Results and models of the released format 1 open, whole, and give what the release that wrote them gave.

These tests stay for good. They use the command and the API alone, and the archive is never made again.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bids_app.api import score_table
from tests.datasets import morphoflow

CLASSIFIER = ["contrast", "features", "modality"]


@pytest.fixture
def released(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def succeed(*arguments):
    run = morphoflow(*arguments)
    assert run.returncode == 0, run.stderr
    return run.stderr


def scores_of_person(released):
    paths = released.glob("out/sub-009/*/sub-009_zscores.tsv")
    return pd.concat(pd.read_table(path, index_col="name") for path in paths)


def predictions_of_person(released):
    return pd.read_table(released / "out/sub-009/anat/sub-009_predictions.tsv", index_col=CLASSIFIER).probability


def test_the_table_model_scores_and_classifies_new_people(released):
    options = ["--measures", released / "new.tsv", "--reference", released / "table-model"]
    succeed(released / "table-model", released / "scored", "group", *options)
    z = pd.read_table(released / "new-zscores.tsv", index_col="participant_id")[
        ["icv", "hippocampus", "lateral_ventricle"]
    ]
    now = pd.read_table(released / "scored/group/zscores.tsv", index_col="participant_id")
    pd.testing.assert_frame_equal(now[z.columns], z, atol=1e-4)
    np.testing.assert_allclose(score_table(released / "new.tsv", released / "table-model").zscores, z, atol=1e-4)
    then, now = (
        pd.read_table(path, index_col=["participant_id", *CLASSIFIER]).probability
        for path in (released / "new-predictions.tsv", released / "scored/group/predictions.tsv")
    )
    pd.testing.assert_series_equal(now, then, atol=1e-6)


def test_the_group_level_scores_the_results_with_the_image_model(released):
    succeed(released / "bids", released / "out", "group", "--reference", released / "image-model")
    then = scores_of_person(released)
    for table, column in (("measures", "value"), ("zscores", "z")):
        now = pd.read_table(released / f"out/group/{table}.tsv").iloc[0]
        np.testing.assert_allclose(now[then.index].astype(float), then[column], rtol=1e-5, atol=1e-4)
    now = pd.read_table(released / "out/group/predictions.tsv", index_col=CLASSIFIER).probability
    assert {"voxel", "vbm", "lobe"} <= set(now.index.get_level_values("features"))
    pd.testing.assert_series_equal(now, predictions_of_person(released), atol=1e-5)


def test_the_participant_level_scores_and_draws_the_results_without_their_scans(released):
    z, probability = scores_of_person(released).z, predictions_of_person(released)
    log = succeed(released / "bids", released / "out", "participant", "--reference", released / "image-model")
    assert log.count("0 to process, 1 up to date") == 2
    pd.testing.assert_series_equal(scores_of_person(released).z[z.index], z, atol=1e-4)
    pd.testing.assert_series_equal(predictions_of_person(released), probability, atol=1e-5)
    page = (released / "out/sub-009.html").read_text(encoding="utf-8")
    assert all(f'alt="{picture}"' in page for picture in ("Hippocampi", "Fit to the template", "Blood flow"))


def test_results_of_another_method_are_not_scored_with_the_model(released):
    for path in released.glob("out/sub-009/*/*_qc.json"):
        qc = json.loads(path.read_text())
        qc["Provenance"]["Version"] = "0.1.0"
        path.write_text(json.dumps(qc))
    before = shutil.copytree(released / "out", released / "before")
    for level in ("group", "participant"):
        run = morphoflow(released / "bids", released / "out", level, "--reference", released / "image-model")
        assert run.returncode != 0
        assert level == "participant" or ("0.1.0" in run.stderr and "0.2.0" in run.stderr)
    assert all((released / "out" / path.relative_to(before)).exists() for path in before.rglob("*.nii.gz"))
