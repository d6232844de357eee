"""The one reader of tables as users keep them, and the one writer of our TSV files."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.errors import DataError
from bids_app.io.files import MAKE_AGAIN, atomic_path, write_json
from bids_app.io.numbers import LARGEST, SMALLEST, proven_marks, readings
from bids_app.io.sheets import Row, column_key, sheet_rows

MAX_CELLS = 30_000_000  # three times 50,000 people by 200 measures
MAX_COLUMNS = 20_000
BLOCK_CELLS = 200_000  # cells held as Python objects at a time
SAMPLE_CELLS = 20_000  # cells looked at for the table's decimal mark
MISSING = frozenset({"", "n/a", "na", "n.a.", "nan", "<na>", "null", "-", ".", "?"})
SPREADSHEET_ERRORS = frozenset({"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"})
FORMULA_STARTS = ("=", "+", "-", "@")  # what makes a spreadsheet run a cell
_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\u200b\ufeff]")
_TEXT = np.dtypes.StringDType()


def clean_text(cell: str) -> str:
    """Return a cell's text on one line, in one Unicode form, without padding or invisible characters."""
    text = " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFKC", cell)).split())
    return text[1:] if text[:1] == "'" and text[1:].startswith(FORMULA_STARTS) else text


def _value(cell: str) -> str:
    text = clean_text(cell)
    return "" if text.lower() in MISSING or text.lower() in SPREADSHEET_ERRORS else text


@dataclass(frozen=True)
class Table:
    """Named columns of text. `cells` is (rows, columns); `lines` holds each row's line in the file, for messages."""

    origin: str
    columns: tuple[str, ...]
    cells: np.ndarray
    lines: np.ndarray
    line_word: str = "line"

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, *names: str) -> str | None:
        """Return the column called by the first of `names` that there is, whatever its letter case, spaces or
        punctuation.
        """
        for name in names:
            matches = [column for column in self.columns if column_key(column) == column_key(name)]
            if matches:
                return name if name in matches else matches[0]
        return None

    def require(self, *names: str) -> str:
        """Return the column that `find` does, or raise if there is none."""
        column = self.find(*names)
        if column is None:
            raise DataError(
                f"{self.origin} has no column '{names[0]}'. Add or rename one. "
                f"Its columns are: {', '.join(self.columns[:40])}."
            )
        return column

    def require_own(self, *names: str) -> None:
        """Raise unless a table that we wrote still has these columns, spelt as they were."""
        if absent := [name for name in names if name not in self.columns]:
            raise DataError(f"{self.origin} has lost its column '{absent[0]}'. {MAKE_AGAIN}")

    def select(self, rows: np.ndarray) -> "Table":
        """Return the rows picked by a mask or by indices."""
        return replace(self, cells=self.cells[rows], lines=self.lines[rows])

    def without(self, columns: Collection[str]) -> "Table":
        kept = [index for index, column in enumerate(self.columns) if column not in columns]
        return replace(self, columns=tuple(self.columns[index] for index in kept), cells=self.cells[:, kept])

    def text(self, column: str) -> list[str]:
        """Return a column's cleaned cells; a missing value (empty, ``n/a``, ``NA``, ``#N/A``...) is ``""``."""
        cells = self._cells(column).tolist()
        cleaned = {cell: _value(cell) for cell in set(cells)}
        return [cleaned[cell] for cell in cells]

    def numbers(self, column: str) -> np.ndarray:
        """Read a column as float64, with NaN where missing. A cell that is no number, or could be two, is an error."""
        cells = self._cells(column)
        if "," not in self._marks and not (np.strings.find(cells, "_") >= 0).any():  # Python reads 1_0 as 10
            with suppress(ValueError):
                return self._bounded(column, np.where((cells == "n/a") | (cells == ""), "nan", cells).astype(float))
        return self.parse(column, self.text(column))

    def parse(self, column: str, texts: Sequence[str]) -> np.ndarray:
        """Read `texts`, one for each row of `column`, as numbers.

        The column, then the table, settles what ``1,234`` is.
        """
        options = {text: readings(text) for text in set(texts)}
        proven = {mark for found in options.values() if len(found) == 1 for mark in found} or self._marks
        values = np.full(len(texts), np.nan)
        for row, text in enumerate(texts):
            found = options[text]
            if len(set(found.values())) == 1:
                values[row] = next(iter(found.values()))
            elif found and (len(proven) == 1 or "," not in text):
                values[row] = found["," if proven == {","} else "."]
            elif found:
                raise self.fault(row, column, f"'{text}' could be {found[',']:g} or {found['.']:g}. Write one of those")
            elif text:
                raise self.fault(row, column, f"'{text[:60]}' is not a number. Correct it, or write n/a")
        return self._bounded(column, values)

    def fault(self, row: int, column: str, problem: str) -> DataError:
        """Return an error that points at one cell."""
        return DataError(f"{self.origin}, {self.line_word} {self.lines[row]}, column '{column}': {problem}.")

    def _bounded(self, column: str, values: np.ndarray) -> np.ndarray:
        sizes = np.abs(values)
        if (huge := (sizes > LARGEST) & (sizes < np.inf)).any():
            row = int(huge.argmax())
            raise self.fault(row, column, f"{values[row]:g} is too large to be true. Correct it, or write n/a")
        return np.where(sizes < SMALLEST, 0.0, values)

    def _cells(self, column: str) -> np.ndarray:
        cells = self.cells[:, self.columns.index(column)]
        if self.columns.count(column) > 1 and (cells != self.cells[:, np.array(self.columns) == column].T).any():
            raise DataError(f"{self.origin} has two columns called '{column}'. Rename or remove one.")
        return cells  # FreeSurfer's tables, pasted side by side, each have the same eTIV

    @cached_property
    def _marks(self) -> set[str]:
        sample = self.cells[: 1 + SAMPLE_CELLS // len(self.columns)].ravel()
        if not ((np.strings.find(sample, ",") >= 0) | (np.strings.count(sample, ".") > 1)).any():
            return {"."} if (np.strings.find(sample, ".") >= 0).any() else set()
        return proven_marks(map(clean_text, sample.tolist()))


def read_table(path: Path, key: Sequence[str], *, full_rows: bool = False) -> Table:
    """Read a UTF-8 table with tabs, commas or semicolons, or an ``.xlsx`` workbook.

    The header is the row that holds a column named by one of `key`; titles above it, empty rows and unnamed columns
    are skipped. A row may stop early, as editors that trim lines leave it, unless `full_rows`.
    """
    rows = sheet_rows(path, key)
    header = [clean_text(cell) for cell in next(rows)[1]]
    named = [index for index, name in enumerate(header) if name]
    width = named[-1] + 1
    if width > MAX_COLUMNS:
        raise DataError(f"{path} has {width:,} columns; the limit is {MAX_COLUMNS:,}. Keep those that you need.")
    body = _even_rows(path, rows, width, full_rows)
    blocks: list[np.ndarray] = [np.empty((0, len(named)), _TEXT)]
    lines: list[int] = []
    while block := list(islice(body, 1 + BLOCK_CELLS // width)):
        lines += [line for line, _ in block]
        if len(lines) * width > MAX_CELLS:
            raise DataError(f"{path} has over {MAX_CELLS:,} cells, which is the limit. Keep the columns that you need.")
        blocks.append(np.array([cells for _, cells in block], _TEXT)[:, named])
    return Table(str(path), tuple(header[index] for index in named), np.concatenate(blocks), np.array(lines, int))


def read_rows(path: Path, key: str, numbers: Collection[str], required: Collection[str] = ()) -> list[dict[str, Any]]:
    """Read one of our own tables as a dictionary for each row. A table that was not written has no rows."""
    if not path.exists():
        return []
    table = read_table(path, key=(key,))
    table.require_own(key, *required)
    columns = {name: table.numbers(name) if name in numbers else table.text(name) for name in table.columns}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _even_rows(path: Path, rows: Iterable[Row], width: int, full_rows: bool) -> Iterator[Row]:
    for line, cells in rows:
        if not any(map(str.strip, cells)) or cells[0].startswith("```"):
            continue
        if any(map(str.strip, cells[width:])) or (full_rows and len(cells) < width):
            raise DataError(
                f"{path}, line {line}: {len(cells)} cells under a header of {width}. "
                "Look for a stray or missing separator, and write n/a for a missing value."
            )
        yield line, cells[:width] + [""] * (width - len(cells))


def write_table(path: Path, columns: Mapping[str, Any], *, digits: int = 8) -> None:
    """Write columns of equal length (sequences or arrays) as a BIDS TSV file, atomically.

    None, NaN and ``""`` become ``n/a``, and floats keep `digits` significant digits. Text that a spreadsheet would
    run as a formula gets a leading apostrophe, which `read_table` takes off again.
    """
    runs = [
        _float_rows(list(run), digits) if floats else _text_rows(list(run), digits)
        for floats, run in groupby(columns.values(), key=lambda c: isinstance(c, np.ndarray) and c.dtype.kind == "f")
    ]
    with atomic_path(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        file.write("\t".join(_format(name, digits) for name in columns) + "\n")
        file.writelines("\t".join(parts) + "\n" for parts in zip(*runs, strict=True))


def write_described(path: Path, columns: Mapping[str, Any], sidecar: Mapping[str, Any], digits: int = 8) -> None:
    """Write a table and its JSON sidecar."""
    write_json(path.with_suffix(".json"), sidecar)
    write_table(path, columns, digits=digits)


def _float_rows(columns: list[np.ndarray], digits: int) -> Iterator[str]:
    pattern = "\t".join([f"%.{digits}g"] * len(columns))
    for row in np.column_stack(columns):
        yield (pattern % tuple(row.tolist())).replace("nan", "n/a")


def _text_rows(columns: list[Sequence[object]], digits: int) -> Iterator[str]:
    for row, same in groupby(zip(*columns, strict=True)):  # a long table repeats its text, which is slow to format
        text = "\t".join(_format(value, digits) for value in row)
        yield from (text for _ in same)


def _format(value: object, digits: int) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.{digits}g}".replace("nan", "n/a")
    if isinstance(value, int | np.integer):
        return str(value)
    text = "" if value is None else " ".join(_INVISIBLE.sub("", str(value)).split())
    if text.startswith(FORMULA_STARTS):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if '"' in text else text or "n/a"
