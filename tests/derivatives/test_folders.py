import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from bids_app.derivatives.folders import prepare_output_folder
from bids_app.errors import OutputError
from tests.datasets import make_dataset, t1w_name


@pytest.fixture
def bids(tmp_path):
    return make_dataset(tmp_path / "bids", {t1w_name("01"): None})


def listing(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("output", ["bids", "link", "bids/sub-01/out", "fmriprep", "raw", "freesurfer", "file/out"])
def test_a_folder_that_is_not_ours_is_refused_untouched(tmp_path, bids, output):
    (tmp_path / "link").symlink_to(bids)
    (tmp_path / "file").touch()
    (tmp_path / "freesurfer/sub-01/mri").mkdir(parents=True)
    make_dataset(tmp_path / "raw", {})
    make_dataset(tmp_path / "fmriprep", {"dataset_description.json": {"GeneratedBy": [{"Name": "fMRIPrep"}]}})
    before = listing(tmp_path)
    with pytest.raises(OutputError, match=output):
        prepare_output_folder(tmp_path / output, bids)
    assert listing(tmp_path) == before


def test_a_folder_that_cannot_be_written_is_refused(bids):
    with pytest.raises(OutputError, match="Cannot write"):
        prepare_output_folder(bids.parent / ("x" * 200) / ("y" * 300), bids)


def test_many_jobs_share_a_folder_and_keep_the_users_additions(bids):
    output = bids / "derivatives" / "morphoflow"
    with ThreadPoolExecutor(13) as pool:
        list(pool.map(lambda _: prepare_output_folder(output, bids), range(13)))
    assert sorted(path.name for path in output.iterdir()) == [".bidsignore", "dataset_description.json"]
    path = output / "dataset_description.json"
    description = json.loads(path.read_text()) | {"Authors": ["A"]}
    path.write_text(json.dumps(description))
    prepare_output_folder(output, bids)
    assert json.loads(path.read_text()) == description


def test_an_older_bidsignore_gains_the_new_names_and_keeps_the_users(bids, tmp_path):
    path = make_dataset(tmp_path / "out", {".bidsignore": "*.html\nnotes.txt"}) / ".bidsignore"
    path.with_name("dataset_description.json").unlink()
    prepare_output_folder(path.parent, bids)
    lines = path.read_text().splitlines()
    assert lines[:2] == ["*.html", "notes.txt"] and "*_thickness.*" in lines and len(set(lines)) == len(lines)
