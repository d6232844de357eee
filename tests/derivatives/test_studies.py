import shutil

import pytest

from bids_app.dataset.discovery import Selection
from bids_app.derivatives.folders import prepare_output_folder
from bids_app.derivatives.records import Job
from bids_app.derivatives.results import produce
from bids_app.errors import OutputError
from bids_app.modalities import find_scans
from tests.datasets import make_dataset, t1w_name

STUDY = {t1w_name("01"): b"one", t1w_name("02"): b"two"}
OTHERS = {t1w_name("01"): b"uno", t1w_name("02"): b"another"}


@pytest.fixture
def out(tmp_path):
    bids, out = make_dataset(tmp_path / "étude 1", STUDY), tmp_path / "out"
    prepare_output_folder(out, bids)
    for scan in find_scans(Selection(bids)):
        produce(Job(scan, scan.prefix(out), scan.files, {}, {}), lambda w: w.qc.update(Status="pass", Reasons=[]), 1)
    shutil.rmtree(bids)
    return out


@pytest.mark.parametrize(
    ("folder", "files"),
    [
        ("other", OTHERS),
        ("other", {"sub-01/ses-a/anat/sub-01_ses-a_UNIT1.nii": b"uno", t1w_name("03"): b"tres"}),
        ("étude 1", OTHERS | {"dataset_description.json": {"Name": "Another, at a container's one path"}}),
    ],
)
def test_another_study_is_refused_until_it_is_forced(tmp_path, out, folder, files):
    bids, before = make_dataset(tmp_path / folder, files), (out / "dataset_description.json").read_text()
    with pytest.raises(OutputError, match=r"another study.*sub-01.*--force"):
        prepare_output_folder(out, bids)
    assert (out / "dataset_description.json").read_text() == before
    prepare_output_folder(out, bids, force=True)
    prepare_output_folder(out, bids)


@pytest.mark.parametrize(
    ("folder", "files"),
    [
        ("moved", STUDY),
        ("grown", STUDY | {t1w_name("03"): b"three"}),
        ("corrected", STUDY | {t1w_name("01"): b"better"}),
        ("renamed", {"sub-01/ses-a/anat/sub-01_ses-a_T1w.nii.gz": b"one", t1w_name("02"): b"better"}),
        ("newcomers", {t1w_name("03"): b"three"}),
        ("étude 1", OTHERS),  # every scan corrected in place
    ],
)
def test_the_same_study_goes_on(tmp_path, out, folder, files):
    bids = make_dataset(tmp_path / folder, files)
    prepare_output_folder(out, bids)
    assert bids.as_uri() in (out / "dataset_description.json").read_text()


def test_a_clone_whose_scans_are_not_fetched_goes_on(tmp_path, out):
    bids = make_dataset(tmp_path / "clone", {"sub-01/anat/sub-01_T1w.json": {}})
    (bids / t1w_name("01")).symlink_to("annexed")
    prepare_output_folder(out, bids)
    assert bids.as_uri() in (out / "dataset_description.json").read_text()
