"""The order of a person's sessions, and the months between them."""

import re
from collections.abc import Collection, Mapping
from datetime import datetime
from math import isnan, nan

from bids_app.dataset.people.identifiers import natural_order
from bids_app.dataset.people.sheet import Sheet

DATE_COLUMNS = ("acq_time", "examination_date", "exam_date", "scan_date", "date")
DAYS_PER_MONTH = 365.25 / 12
FIRST_VISITS = ("sc", "screen", "screening", "bl", "base", "baseline", "pre", "initial", "test")


def read_dates(sheet: Sheet, column: str) -> list[float]:
    """ISO 8601 dates, in months. Any other spelling could be day first or month first, and counts as unknown."""
    return [_months_of_date(text) for text in sheet.table.text(column)]


def order_sessions(
    sessions: Collection[str], dates: Mapping[str, float], ages: Mapping[str, float]
) -> dict[str, float]:
    """Sessions, earliest first, each with its months since the first (NaN if unknown).

    The clock is the first that times them all: labels such as ``M012``, dates, or ages that differ.
    """
    ordered = sorted(sessions, key=lambda session: (session[4:].lower() not in FIRST_VISITS, natural_order(session)))
    if len(ordered) == 1:
        return {ordered[0]: 0.0}
    clocks = (
        [_months_of_label(session[4:].lower()) for session in ordered],
        [dates.get(session, _months_of_date(session[4:])) for session in ordered],
        [12 * ages.get(session, nan) for session in ordered],
    )
    for months in clocks:
        if not any(map(isnan, months)) and len(set(months)) > 1:
            return {s: m - min(months) for m, s in sorted(zip(months, ordered, strict=True), key=lambda pair: pair[0])}
    return dict.fromkeys(ordered, nan)


def _months_of_label(label: str) -> float:
    if found := re.fullmatch(r"m([0-9]{2,3}|0)|(?:month|mo)([0-9]{1,3})|([0-9]{1,3})(?:m|mo|months?)", label):
        return float(found[1] or found[2] or found[3])
    return 0.0 if label in FIRST_VISITS else nan


def _months_of_date(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text).replace(tzinfo=None)
    except ValueError:
        return nan
    return (moment - datetime.min).total_seconds() / 86400 / DAYS_PER_MONTH
