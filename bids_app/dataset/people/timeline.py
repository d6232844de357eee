"""The order of a person's sessions, and the months between them."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from math import inf, isfinite, nan

from bids_app.dataset.people.identifiers import natural_order
from bids_app.dataset.people.sheet import Sheet
from bids_app.errors import DataError

DATE_COLUMNS = ("acq_time", "examination_date", "exam_date", "scan_date", "date")
DATE_FORMATS = ("%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y")
UNCLEAR_DATE = inf
DAYS_PER_MONTH = 365.25 / 12
FIRST_VISITS = ("sc", "screen", "screening", "bl", "base", "baseline", "pre", "initial", "test")


def read_dates(sheet: Sheet, column: str) -> list[float]:
    """Dates in months; `UNCLEAR_DATE` for a cell that is no date, or could be two, such as 03/04/2021."""
    texts = sheet.table.text(column)
    months = {text: _months_of_date(text) if text else nan for text in set(texts)}
    return [months[text] for text in texts]


def order_sessions(
    person: str, sessions: Collection[str], dates: Mapping[str, float], ages: Mapping[str, float]
) -> dict[str, float]:
    """Sessions, earliest first, each with its months since the first that is timed (NaN if it is not).

    The clock is the first that times the most sessions: labels such as ``M012``, dates, or ages that differ. A session
    that it does not time keeps the place that its label gives it.
    """
    ordered = sorted(sessions, key=lambda session: (session[4:].lower() not in FIRST_VISITS, natural_order(session)))
    if len(ordered) == 1:
        return {ordered[0]: 0.0}
    labels = {session: _months_of_label(session[4:].lower()) for session in ordered}
    if UNCLEAR_DATE in dates.values() and not all(map(isfinite, labels.values())):
        raise DataError(
            f"The order of the sessions of {person} rests on dates that are unclear, as 03/04/2021 is. "
            "Write them as 2021-04-03 in the table of sessions."
        )
    years = {session: 12 * age for session, age in ages.items()}
    clocks = [{s: clock[s] for s in ordered if isfinite(clock.get(s, nan))} for clock in (labels, dates, years)]
    months = max((clock for clock in clocks if len(set(clock.values())) > 1), key=len, default={})
    timed = iter(sorted(months, key=months.__getitem__))
    ordered = [next(timed) if session in months else session for session in ordered]
    return {session: months.get(session, nan) - min(months.values(), default=nan) for session in ordered}


def _months_of_label(label: str) -> float:
    if found := re.fullmatch(r"m([0-9]{2,3}|0)|(?:month|mo)([0-9]{1,3})|([0-9]{1,3})(?:m|mo|months?)", label):
        return float(found[1] or found[2] or found[3])
    return 0.0 if label in FIRST_VISITS else nan


def _months_of_date(text: str) -> float:
    moments = set()
    with suppress(ValueError):
        moments.add(datetime.fromisoformat(text).replace(tzinfo=None))
    for pattern in () if moments else DATE_FORMATS:
        with suppress(ValueError):
            moments.add(datetime.strptime(text, pattern))
    if len(moments) != 1:
        return UNCLEAR_DATE
    return (moments.pop() - datetime.min).total_seconds() / 86400 / DAYS_PER_MONTH
