import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_app.errors import DataError
from bids_app.io import sheets, tables
from bids_app.io.numbers import LARGEST, SMALLEST, parse_number
from bids_app.io.tables import clean_text, read_table, write_table

CLEAN = "id\tvolume\n007\t1234.5\n008\t12\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / "t.csv", ["id"], **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").strip(),
        CLEAN.replace("\n", "\r"),
        'ID,Volume \n"007","1,234.5"\n008, 12\n,\n',
        "sep=;\nid;volume;\n007;1.234,5;\n\n008;12;\n",
        "id\tvolume\n007\t1\xa0234,5\n008\t1.2E+1\n",
        "My study, by id\nid: 5\n\n" + CLEAN,
        "```\n" + CLEAN + "```\n",
        ",id,volume\n0,007,1234.5\n1,008,12\n",
    ],
)
def test_spellings_of_one_table(read, text):
    table = read(text)
    assert table.text(table.require("id")) == ["007", "008"]
    assert table.numbers(table.require("volume")).tolist() == [1234.5, 12]


@pytest.mark.parametrize(
    ("cells", "value"), [("1,234;2,5", 1.234), ("1,234;2.5", 1234), ("1.234;2,5", 1234), ("1.234;2", 1.234)]
)
def test_the_rest_of_the_table_settles_a_decimal_mark(read, cells, value):
    assert read(f"id;a;b\nx;{cells}\n").numbers("a").tolist() == [value]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id;a\nx;1,234\n", r"line 2, column 'a': '1,234' could be 1.234 or 1234"),
        ("id;a\nx;1\ny;about 3\n", "line 3.*not a number"),
        ("id;a\nx;1_0\n", "not a number"),
        ("id,a\nx,39,5\n", "line 2: 3 cells under a header of 2"),
        ('id,a\n"x,1\ny,2\n', "stray quote"),
        ("id,a,a\nx,1,2\n", "two columns"),
        ("id,a\né,1\n".encode("cp1252"), "not UTF-8"),
        ("", "no header"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content).numbers("a")


def test_missing_values_and_short_rows(read):
    assert np.isnan(read("id;a\nv;n/a\nw;NA\nx;#DIV/0!\ny;\nz\n").numbers("a")).all()
    with pytest.raises(DataError, match="line 2"):
        read("id;a\nz\n", full_rows=True)


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in (["Title"], [], ["id", "age"], ["007", 71.125], [8, None]):
        sheet.append(row)
    book.save(tmp_path / "t.XLSX")
    table = read_table(tmp_path / "t.XLSX", ["id"])
    assert (table.text("id"), table.text("age"), table.lines.tolist()) == (["007", "8"], ["71.125", ""], [4, 5])
    (tmp_path / "t.XLSX").write_text(CLEAN)
    with pytest.raises(DataError, match="not a readable workbook"):
        read_table(tmp_path / "t.XLSX", ["id"])


def test_limits(read, tmp_path, monkeypatch):
    with (tmp_path / "huge.tsv").open("wb") as file:
        file.truncate(sheets.MAX_BYTES + 1)
    with pytest.raises(DataError, match="limit is 400 MB"):
        read_table(tmp_path / "huge.tsv", ["id"])
    with pytest.raises(DataError, match="limit is 20,000"):
        read("id" + ",a" * tables.MAX_COLUMNS)
    monkeypatch.setattr(tables, "MAX_CELLS", 3)
    with pytest.raises(DataError, match="over 3 cells"):
        read(CLEAN)


def test_written_text_is_no_formula_and_numbers_stay_numbers(tmp_path):
    write_table(tmp_path / "t.tsv", {"=id": ["=1+1", " @x", None], "z": np.array([-1.5, np.nan, 2]), "n": [-1, 2, 3]})
    assert (tmp_path / "t.tsv").read_text() == "'=id\tz\tn\n'=1+1\t-1.5\t-1\n'@x\tn/a\t2\nn/a\t2\t3\n"


READABLE = st.floats(SMALLEST, LARGEST) | st.floats(-LARGEST, -SMALLEST) | st.sampled_from([0.0, np.nan])


@given(st.lists(st.tuples(st.text(), READABLE), min_size=1))
def test_round_trip(tmp_path, rows):
    texts, numbers = [f"={text}" for text, _ in rows], np.array([number for _, number in rows])
    write_table(tmp_path / "t.tsv", {"id": texts, "x": numbers}, digits=17)
    table = read_table(tmp_path / "t.tsv", ["id"])
    assert table.text("id") == list(map(clean_text, texts))
    np.testing.assert_array_equal(table.numbers("x"), numbers)


@given(st.floats(-1e9, 1e9), st.sampled_from([",.", ".,", " ,", "'."]))
def test_grouped_numbers(value, marks):
    assert parse_number(f"{value:,.2f}".translate(str.maketrans(",.", marks)), marks[1]) == round(value, 2)


@pytest.mark.parametrize("other", ["2", "2,5"])  # the quick and the careful way of reading
def test_numbers_that_no_arithmetic_survives_are_refused_or_zero(read, other):
    with pytest.raises(DataError, match=r"line 3, column 'v': -1e\+308 is too large.*write n/a"):
        read(f"id\tv\n1\t{other}\n2\t-1e308\n").numbers("v")
    assert read(f"id\tv\n1\t{other}\n2\t5e-324\n3\t1e-9\n").numbers("v")[1:].tolist() == [0, 1e-9]
