"""Ages, sexes, field strengths and other categories, from the text of a table of people."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from bids_app.cohort.people.table import PeopleTable
from bids_app.dataset.timeline import MONTHS_PER
from bids_app.derivatives.protocols import nominal_field
from bids_app.io.sheets import column_key

AGES = (
    *("age", "age_years", "age_in_years", "age_yrs", "age_at_scan", "age_at_mri", "age_at_visit", "scan_age"),
    *("age_months", "age_in_months", "age_weeks", "age_days", "age_in_days"),
)
BASELINE_AGES = ("age_bl", "age_baseline", "baseline_age", "age_at_baseline", "age_at_entry")
# Columns of the time since baseline, by the first letter of their unit. `MR Delay` is OASIS's, `Years_bl` ADNI's.
ELAPSED = {
    **{"mr_delay": "d", "month_bl": "m"},
    **{
        pattern.format(unit): unit[0]
        for unit in ("days", "weeks", "months", "years")
        for pattern in ("{}_bl", "{}_from_baseline", "{}_since_baseline", "follow_up_{}", "time_{}", "{}_to_visit")
    },
}
NAMES = {
    "age": (*AGES, *BASELINE_AGES),
    "sex": ("sex", "gender", "ptgender", "m/f"),
    "site": ("site", "site_id", "site_name", "centre", "center", "scan_site"),
    "field_strength": ("field_strength", "magnetic_field_strength", "fldstreng"),
}
SEXES = {
    **dict.fromkeys(("f", "female", "females", "woman", "women", "w"), "F"),
    **dict.fromkeys(("m", "male", "males", "man", "men"), "M"),
}
UNKNOWN = ("unknown", "missing", "not available", "not reported", "not recorded")
YEARS_PER = {"month": 1 / 12, "week": 7 / 365.25, "day": 1 / 365.25}
_NUMBER = r"[0-9]+(?:[.,][0-9]+)?"
_AGE = re.compile(
    rf"(?P<over>[>≥]=?)? ?(?P<low>{_NUMBER})(?: ?(?:-|\N{{EN DASH}}|to) ?(?P<high>{_NUMBER}))? ?(?P<plus>\+)?"
    r" ?(?:y|yrs?|years?)?",
    re.IGNORECASE,
)


def read_ages(sheet: PeopleTable, column: str, notes: list[str]) -> list[float]:
    """Read ages in years. A bin (``20-25``) gives its midpoint and a capped age (``89+``) its cap, each with a note."""
    texts = sheet.table.text(column)
    found = [_AGE.fullmatch(text) for text in texts]
    low = sheet.table.parse(column, [m["low"] if m else text for m, text in zip(found, texts, strict=True)])
    high = sheet.table.parse(column, [m["high"] or "" if m else "" for m in found])
    if np.isfinite(high).any():
        notes.append("Ages that are given as a range, such as 20-25, are taken at its midpoint.")
    for (person, _), match in zip(sheet.keys, found, strict=True):
        if match and (match["over"] or match["plus"]):
            notes.append(f"The age of {person} is capped ({match[0]}), and is taken as {match['low']}.")
    units = str(sheet.about(column).get("units") or _units_of_header(column)).lower()
    years = 1.0 if "year" in units else next((years for unit, years in YEARS_PER.items() if unit in units), 1.0)
    return (np.where(np.isnan(high), low, (low + high) / 2) * years).tolist()


def _units_of_header(column: str) -> str:
    """Return the unit in ``age_months`` or ``Age (in days, at scan)``. ``Age (on day of scan)`` names none."""
    name, *remark = re.split(r"[(\[]", column.lower(), maxsplit=1)
    stated = re.match(r" ?(?:in )?((?:year|month|week|day)(?:s\b|(?= ?[)\]])))", "".join(remark))
    return stated[1] if stated else name


def read_elapsed(sheet: PeopleTable, column: str) -> list[float]:
    """Read a column of the time since baseline, in months."""
    unit = next(unit for name, unit in ELAPSED.items() if sheet.find(name) == column)
    return (sheet.table.numbers(column) * MONTHS_PER[unit]).tolist()


def has_levels(sheet: PeopleTable, column: str) -> bool:
    """Tell whether the sidecar's `Levels` are the column's codes, rather than remarks on a few values of a scale."""
    cells, meanings = set(filter(None, sheet.table.text(column))), _meanings(sheet, column)
    return 2 * sum(category_key(cell) in meanings for cell in cells) > len(cells)


def category_key(text: str) -> str:
    """Return a key that is the same for all spellings of a level, such as ``CN`` and ``cn.``, or ``02`` and ``2.0``."""
    return re.sub(r"^0*([0-9]+?)([.,]0+)?$", r"\1", text.casefold().rstrip("."))


def read_codes(sheet: PeopleTable, column: str) -> list[str]:
    """Read a category's cells as they are written, with ``""`` for one that is unknown, or means so by the sidecar."""
    texts, meanings = sheet.table.text(column), _meanings(sheet, column)
    codes = {text: re.sub(r"^([0-9]+)[.,]0+$", r"\1", text) for text in set(texts)}
    known = {text: meanings.get(category_key(text), text).lower() not in (*UNKNOWN, "n/a") for text in codes}
    return [codes[text] if known[text] else "" for text in texts]


def one_spelling(values: Iterable[str]) -> dict[str, str]:
    """Map each value to the commonest spelling of its level."""
    counts, first = Counter(values), dict[str, str]()
    ranked = sorted(counts, key=lambda value: (-counts[value], value))
    return {value: first.setdefault(category_key(value), value) for value in ranked}


def read_sexes(sheet: PeopleTable, column: str) -> list[str]:
    """Read sex as ``F`` or ``M`` where the cell or the sidecar says which.

    Any other value, such as 1 or 2, stays a code.
    """
    codes, meanings = read_codes(sheet, column), _meanings(sheet, column)
    sexes = {
        code: SEXES.get(column_key(meanings.get(category_key(code), ""))) or SEXES.get(column_key(code), code)
        for code in set(codes)
    }
    return [sexes[code] for code in codes]


def read_field_strengths(sheet: PeopleTable, column: str) -> list[str]:
    """Read nominal field strengths, from cells such as ``3``, ``3T`` or ``1.5 Tesla MRI``."""
    texts = [re.sub(r" ?t(esla.*)?$", "", text, flags=re.IGNORECASE) for text in sheet.table.text(column)]
    return [nominal_field(tesla) for tesla in sheet.table.parse(column, texts).tolist()]


def _meanings(sheet: PeopleTable, column: str) -> dict[str, str]:
    return {category_key(code): meaning for code, meaning in sheet.levels(column).items()}
