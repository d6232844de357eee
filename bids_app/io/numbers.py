"""Numbers as people and spreadsheets write them: ``39,5``, ``1,234.5``, ``1.234,5``, ``1 234``, ``4e3``."""

import re
from collections.abc import Iterable

# Nothing that we read is measured beyond these. Squares of such numbers overflow or vanish, and SPSS and Stata can
# export a missing value as 1e308.
LARGEST, SMALLEST = 1e15, 1e-30

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?inf(inity)?", re.IGNORECASE | re.ASCII)
_SPELLING = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)([{mark}]\d*)?(e[+-]?\d+)?|[+-]?inf(inity)?",
        re.IGNORECASE | re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_LOOKALIKES = str.maketrans({"\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})


def parse_number(text: str, decimal_mark: str) -> float | None:
    """Return the value of `text` if its decimal mark is `decimal_mark` (point or comma), or None if it is then no
    number.
    """
    text = text.translate(_LOOKALIKES)
    if not _SPELLING[decimal_mark].fullmatch(text):
        return None
    plain = re.sub(r"[ ',]", "", text) if decimal_mark == "." else re.sub(r"[ '.]", "", text).replace(",", ".")
    return float(plain) if _PLAIN.fullmatch(plain) else None


def readings(text: str) -> dict[str, float]:
    """Return the value of `text` under each decimal mark that makes it a number: ``1,234`` has two, ``39,5`` one."""
    return {mark: value for mark in ".," if (value := parse_number(text, mark)) is not None}


def proven_marks(texts: Iterable[str]) -> set[str]:
    """Return the decimal marks that are the only way to read at least one of `texts`."""
    return {mark for text in set(texts) if len(found := readings(text)) == 1 for mark in found}


def natural_order(text: str) -> list[str | int]:
    """Return a sort key that puts 2 before 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,18})", text.casefold()))]
