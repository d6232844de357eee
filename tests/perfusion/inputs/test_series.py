import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_app.dataset.discovery import Selection
from bids_app.errors import DataError, MissingInputError
from bids_app.imaging.volume import Volume
from bids_app.modalities import find_scans
from bids_app.perfusion.inputs.series import open_asl, read_context
from tests.perfusion.phantom import GRID, PAIRS, PCASL, write_scan

SEPARATE = PCASL | {"M0Type": "Separate"}


def tiny(volumes, slices=4):
    return Volume(np.ones((4, 4, slices, volumes), np.float32), GRID.affine)


def opened(root):
    return open_asl(find_scans(Selection(root))[0])


@pytest.mark.parametrize(
    "text",
    [
        "volume_type\nm0scan\nn/a\ncontrol\nlabel\nnoRF\n",
        '\ufeff"Volume Type"\r\n"M0scan"\r\nN/A\r\n Control \r\nLABEL\r\nnorf\r\n\r\n\r\n',
        "Run 1\n\nindex;volume_type\n0;m0scan\n1;n/a\n2;control\n3;label\n4;noRF",
    ],
)
def test_a_context_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "context.tsv").write_bytes(text.encode())
    assert read_context(tmp_path / "context.tsv") == ["m0scan", "n/a", "control", "label", "noRF"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("volume_type\nm0scan\ncontrol\ntag\ncontrol\nlabel\n", "line 4.*'tag' is not one of control"),
        ("volume_type\ncontrol\nlabel\n", "lists 2 volumes.* has 5"),
        ("\n".join(PAIRS), "no header with a column 'volume_type'"),
        ("volume_type" + "\ncontrol" * 5, "no control and label pair"),
        pytest.param("volume_type" + "\ncontrol" * 200_000, "larger than the limit", id="huge"),
    ],
)
def test_a_faulty_context_is_named(tmp_path, text, message):
    write_scan(tmp_path, tiny(5)).with_name("sub-01_aslcontext.tsv").write_text(text)
    with pytest.raises(DataError, match=message):
        opened(tmp_path)


@given(st.binary(max_size=30) | st.text('contrlabe\n\t;," ', max_size=30).map(str.encode))
def test_any_context_gives_types_or_a_clear_error(tmp_path, content):
    (tmp_path / "context.tsv").write_bytes(b"volume_type\n" + content)
    with suppress(DataError):
        assert set(read_context(tmp_path / "context.tsv")) <= {"control", "label", "n/a"}


def test_a_missing_context_is_named(tmp_path):
    write_scan(tmp_path, tiny(5)).with_name("sub-01_aslcontext.tsv").unlink()
    with pytest.raises(MissingInputError, match=r"sub-01_aslcontext\.tsv"):
        opened(tmp_path)


def test_too_few_slices_are_refused(tmp_path):
    write_scan(tmp_path, tiny(5, slices=2))
    with pytest.raises(DataError, match="3 slices"):
        opened(tmp_path)


def test_one_difference_and_its_m0_may_be_3d_files_with_holes(tmp_path):
    difference = tiny(1)
    difference.data[0, 0, :2, 0] = np.nan, np.inf
    write_scan(tmp_path, difference, ["deltam"], SEPARATE)
    write_scan(tmp_path, tiny(1), metadata={"RepetitionTimePreparation": 3}, name="sub-01_m0scan")
    series, m0 = opened(tmp_path).read_images()
    assert series.data.shape == m0.data.shape == (4, 4, 4, 1)
    assert series.data.sum() == 62


@pytest.mark.parametrize(
    ("candidates", "chosen"),
    [
        ({"run-1": {}, "run-2": {"IntendedFor": "perf/sub-01_run-1_asl.nii.gz"}}, "run-2"),
        ({"run-2": {}, "run-3": {"IntendedFor": ["bids::sub-01/perf/sub-01_run-1_asl.nii"]}}, "run-3"),
        ({"run-1": {}, "run-2": {}}, "run-1"),
        ({"acq-x": {}}, "acq-x"),
        ({"run-2": {"IntendedFor": "perf/sub-01_run-2_asl.nii.gz"}}, None),
        ({"dir-AP": {"PhaseEncodingDirection": "j-"}, "dir-PA": {"PhaseEncodingDirection": "j"}}, "dir-PA"),
    ],
)
def test_the_m0_is_the_one_intended_for_the_scan(tmp_path, candidates, chosen):
    write_scan(tmp_path, tiny(1), ["deltam"], SEPARATE | {"PhaseEncodingDirection": "j"}, "sub-01_run-1_asl")
    for name, fields in candidates.items():
        write_scan(tmp_path, tiny(1), metadata=PCASL | fields, name=f"sub-01_{name}_m0scan")
    asl = opened(tmp_path)
    assert (asl.m0 and asl.m0.stem) == (chosen and f"sub-01_{chosen}")
    assert asl.acquisition.m0.source == ("separate" if chosen else "none")


def test_two_possible_m0_are_an_error(tmp_path):
    write_scan(tmp_path, tiny(1), ["deltam"], SEPARATE)
    for name in ("run-1", "run-2"):
        write_scan(tmp_path, tiny(1), name=f"sub-01_{name}_m0scan")
    with pytest.raises(DataError, match="IntendedFor"):
        opened(tmp_path)


def test_an_m0_among_the_field_maps_does_not_calibrate(tmp_path):
    folder = write_scan(tmp_path, tiny(1), name="sub-01_dir-pa_m0scan").parent.rename(tmp_path / "sub-01" / "fmap")
    (folder / "sub-01_dir-pa_m0scan.json").write_text(json.dumps(PCASL | {"IntendedFor": "perf/sub-01_asl.nii.gz"}))
    write_scan(tmp_path, tiny(1), ["deltam"], SEPARATE)
    assert opened(tmp_path).acquisition.m0.source == "none"
