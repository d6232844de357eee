"""The rows of a delimited text file or a workbook, from the header on."""

import csv
import re
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

from bids_app.errors import DataError
from bids_app.io.files import require_file

MAX_BYTES = 400_000_000  # of a text file, or of a workbook once unpacked
HEADER_SEARCH_ROWS = 50
SEPARATORS = "\t;,"

Row = tuple[int, list[str]]  # line number, cells


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Reduce a column's name to a key without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def words_of(name: str) -> list[str]:
    """Split a column's name into words in lower case, also where a capital starts one, as in ``lhCSFVol``."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W_]+", spaced.casefold())


def sheet_rows(path: Path, key: Sequence[str]) -> Iterator[Row]:
    """Yield the header, which is the fullest of the first rows that hold a name in `key`, and then
    each row below it.
    """
    try:
        _check_size(path, require_file(path).st_size)
        yield from _workbook_rows(path, key) if path.suffix.lower() == ".xlsx" else _text_rows(path, key)
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from error
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror or error}. Check its path and permissions.") from error


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise DataError(
            f"{path} holds {size / 1e6:,.0f} MB; the limit is {MAX_BYTES / 1e6:.0f} MB. Keep the columns that you need."
        )


def _header_score(cells: Iterable[str], key: Sequence[str]) -> int:
    names = [column_key(cell) for cell in cells]
    return 0 if set(map(column_key, key)).isdisjoint(names) else sum(map(bool, names))


def _no_header(path: Path, key: Sequence[str]) -> DataError:
    return DataError(f"{path} has no header with a column '{key[0]}'. Add one, with tabs, commas or semicolons.")


def _text_rows(path: Path, key: Sequence[str]) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        top = list(islice(file, HEADER_SEARCH_ROWS))
        scores = {
            (index, separator): _header_score(line.split(separator), key)
            for index, line in enumerate(top)
            for separator in SEPARATORS
        }
        if not any(scores.values()):
            raise _no_header(path, key)
        start, separator = max(scores, key=scores.__getitem__)
        # Strict, because an unclosed quote would otherwise swallow the rows below it.
        reader = csv.reader(chain(top[start:], file), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                yield start + reader.line_num, cells
        except csv.Error as error:
            line = start + reader.line_num
            raise DataError(f"{path}, line {line}: {error}. Look for a stray quote on or above that line.") from error


def _workbook_rows(path: Path, key: Sequence[str]) -> Iterator[Row]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
            for sheet in sorted(workbook.worksheets, key=lambda sheet: sheet.sheet_state != "visible"):
                sheet.reset_dimensions()  # some programs record a wrong extent
                rows = (["" if cell is None else str(cell) for cell in row] for row in sheet.values)
                top = list(islice(rows, HEADER_SEARCH_ROWS))
                scores = [_header_score(row, key) for row in top]
                if any(scores):
                    start = scores.index(max(scores))
                    for line, cells in enumerate(chain(top[start:], rows), start + 1):
                        yield line, cells + [""] * (len(top[start]) - len(cells))
                    return
    except DataError:
        raise
    except Exception as error:  # openpyxl passes on whatever the zip and XML layers raise
        raise DataError(f"{path} is not a readable workbook ({error}). Save it again, as .xlsx or CSV.") from error
    raise _no_header(path, key)
