import re

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_app.anatomy.inputs.atlas_files import find_atlases, read_labels, read_regions
from bids_app.errors import DataError, MissingInputError
from tests.datasets import make_dataset


def regions(tmp_path, text, used):
    (tmp_path / "dseg.tsv").write_text(text, encoding="utf-8")
    return read_regions(tmp_path / "dseg.tsv", used)


def test_rows_are_snake_case_side_first_with_lobes(tmp_path):
    rows = ["index;name;lobe", "0;Background;", "1;Hippocampus_L;Temporal lobe", "2;Right Hippocampus;temporal"]
    rows += ["3;lh-STG;temporal", "4;3rd Ventricle;n/a", "5;Unused;frontal", "6;Twin;", "7;twin;"]
    assert regions(tmp_path, "\n".join(rows), [0, 1, 2, 3, 4, 6, 7, 9]) == {
        "left_hippocampus": (1,),
        "right_hippocampus": (2,),
        "left_stg": (3,),
        "3rd_ventricle": (4,),
        "twin_6": (6,),
        "twin_7": (7,),
        "label_9": (9,),
        "left_temporal_lobe": (1, 3),
        "right_temporal_lobe": (2,),
    }


def test_a_hemisphere_column_gives_the_side(tmp_path):
    found = regions(tmp_path, "label\tname\themi\n99\tHippocampus\tL\n48\tHippocampus\tR\n", [48, 99])
    assert found == {"right_hippocampus": (48,), "left_hippocampus": (99,)}


def test_a_table_that_is_off_by_one_does_not_misname_the_labels(tmp_path):
    found = regions(tmp_path, "index\tname\n0\tLeft Pole\n1\tRight Pole\n", [0, 1, 2])
    assert found == {"label_1": (1,), "label_2": (2,)}


@given(
    st.lists(st.sampled_from(["a", "a 1", "a_2", "label 1", "../x", "=1+1", "L", ""]) | st.text("aL /=1"), min_size=1)
)
def test_every_label_gets_a_row_that_is_no_path_or_formula(tmp_path, names):
    labels = range(1, len(names) + 1)
    found = regions(tmp_path, "index\tname\n" + "".join(f"{i}\t{n}\n" for i, n in enumerate(names, 1)), labels)
    assert list(found.values()) == [(label,) for label in labels]
    assert all(re.fullmatch(r"\w+", name) for name in found)


@pytest.mark.parametrize("index", ["1", "1.5", "n/a"])
def test_a_bad_index_is_refused_with_its_line(tmp_path, index):
    with pytest.raises(DataError, match="line 3"):
        regions(tmp_path, f"index\tname\n1\ta\n{index}\tb\n", [1])


def test_atlases_come_in_pairs_on_one_grid(tmp_path):
    make_dataset(tmp_path, {"a_T1w.nii": None, "a_dseg.nii.gz": None, "._a_T1w.nii": b"", "b_T1w.nii.gz": None})
    with pytest.raises(MissingInputError, match="b_dseg"):
        find_atlases(tmp_path)
    nib.Nifti1Image(np.ones((4, 5, 6), np.int16), np.diag([-4, 4, 4, 1])).to_filename(tmp_path / "b_dseg.nii")
    with pytest.raises(DataError, match=r"b_dseg\.nii does not lie on the grid"):
        find_atlases(tmp_path)
    make_dataset(tmp_path, {"b_dseg.nii": None})
    assert [atlas.name for atlas in find_atlases(tmp_path)] == ["a", "b"]


@pytest.mark.parametrize("value", [0, 1.5, -1, 1e6, np.nan])
def test_an_image_that_holds_no_labels_is_refused(tmp_path, value):
    nib.Nifti1Image(np.full((4, 4, 4), value, np.float32), np.diag([4, 4, 4, 1])).to_filename(tmp_path / "a.nii")
    with pytest.raises(DataError, match="must hold labels"):
        read_labels(tmp_path / "a.nii")
