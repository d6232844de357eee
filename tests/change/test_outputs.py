from dataclasses import fields

import pytest

from bids_app.change.outputs import ChangeFiles
from bids_app.change.series import ChangeRow


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [("sidecar", "-0.25", "0.25"), ("sidecar", '"Scans": []', '"Scans": [1]'), ("table", "1.5", "7.5")],
)
def test_damaged_files_of_change_do_not_count(tmp_path, name, before, after):
    files = ChangeFiles(tmp_path, "1")
    row = ChangeRow(*("text" if column.type is str else 1.5 for column in fields(ChangeRow)))
    files.write([row], {"Scans": [], "Map": None, "Pairs": {"key": {"LogRatios": {"brain": -0.25}}}})
    assert files.read_current() and files.read_rows() == [row]
    path = getattr(files, name)
    path.write_text(path.read_text().replace(before, after))
    assert not files.read_current()
    assert set(path.parent.iterdir()) == {files.table, files.sidecar}
