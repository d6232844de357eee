import errno
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_app.errors import DataError
from bids_app.io.files import atomic_path, exclusive, read_json, write_json, write_text


def test_a_full_disk_keeps_the_old_file_and_names_it(tmp_path):
    path = tmp_path / "table.tsv"
    path.write_text("old")
    with pytest.raises(OSError, match=r"table\.tsv") as raised, atomic_path(path) as partial:
        partial.symlink_to("/dev/full")
        partial.write_text("new")
    assert raised.value.errno == errno.ENOSPC
    assert [(other.name, other.read_text()) for other in tmp_path.iterdir()] == [("table.tsv", "old")]


def test_an_annexed_output_is_replaced_not_written_through(tmp_path):
    (tmp_path / "annexed").write_text("old")
    (tmp_path / "output").symlink_to("annexed")
    write_text(tmp_path / "output", "new")
    assert ((tmp_path / "annexed").read_text(), (tmp_path / "output").read_text()) == ("old", "new")


def test_no_update_is_lost_under_the_lock(tmp_path):
    path = tmp_path / "count"
    path.write_text("0")

    def increment(_):
        with exclusive(path):
            write_text(path, str(int(path.read_text()) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(20)))
    assert path.read_text() == "20"


def test_json_is_strict(tmp_path):
    write_json(tmp_path / "a.json", {"x": np.array([1.5, np.nan]), "y": np.float32("inf"), "z": (np.True_,)})
    assert json.loads((tmp_path / "a.json").read_text()) == {"x": [1.5, None], "y": None, "z": [True]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_reads_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "a.json").write_text('{\r\n"Site": "Genève"}', encoding=encoding)
    assert read_json(tmp_path / "a.json") == {"Site": "Genève"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b'{"a": 1,}', "line 1"), (b"[1]", "object"), (b'{"a": 1, "a": 2}', "twice"), (b"[" * 99_999, "not valid")],
)
def test_bad_json_is_named(tmp_path, content, cause):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(DataError, match=f"a.json.*{cause}"):
        read_json(tmp_path / "a.json")


@given(st.binary() | st.text('{}[]":,1a\\').map(str.encode))
def test_any_bytes_read_or_are_refused(tmp_path, content):
    (tmp_path / "a.json").write_bytes(content)
    try:
        assert isinstance(read_json(tmp_path / "a.json"), dict)
    except DataError as error:
        assert "a.json" in str(error)
