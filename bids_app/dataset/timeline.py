"""The order of a person's sessions, the months between them, and which scans are nearest in time."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from math import inf, isfinite, nan
from pathlib import Path

from bids_app.dataset.scan import Scan
from bids_app.errors import DataError
from bids_app.io.numbers import natural_order
from bids_app.io.tables import Table, read_table

DATE_COLUMNS = ("acq_time", "examination_date", "exam_date", "scan_date", "date")
DATE_FORMATS = ("%Y/%m/%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y")
UNCLEAR_DATE = inf
DAYS_PER_MONTH = 365.25 / 12
FIRST_VISITS = ("sc", "screen", "screening", "bl", "base", "baseline", "pre", "initial", "test")


def read_dates(table: Table, column: str) -> list[float]:
    """Read dates as months. A cell that is no date, or could be two, as 03/04/2021 could, gives `UNCLEAR_DATE`."""
    texts = table.text(column)
    months = {text: _months_of_date(text) if text else nan for text in set(texts)}
    return [months[text] for text in texts]


def order_sessions(
    person: str, sessions: Collection[str], dates: Mapping[str, float], ages: Mapping[str, float]
) -> dict[str, float]:
    """Order a person's sessions, and give each its months since the first that is timed (NaN if it is not).

    The clock is the first that times the most sessions: dates, labels such as ``M012``, or ages that differ. A session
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
    clocks = [{s: clock[s] for s in ordered if isfinite(clock.get(s, nan))} for clock in (dates, labels, years)]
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


def nearest_in_time(scan: Scan, others: Sequence[Scan]) -> Scan | None:
    """Return the one of a person's `others` that is in the session of `scan`, or else nearest to it in time.

    Where nothing tells the time, the order of the sessions counts. A tie goes to the earlier session.
    """
    same_session = [other for other in others if other.session == scan.session]
    if same_session or len(others) < 2:
        return next(iter(same_session or others), None)
    person = scan.root / f"sub-{scan.participant}"
    sessions = [f"ses-{one.session or ''}" for one in (scan, *others)]
    months = order_sessions(
        person.name, set(sessions), dict(zip(sessions, map(_acquired, (scan, *others)), strict=True)), {}
    )
    if not all(map(isfinite, months.values())):
        order = order_sessions(person.name, {*sessions, *(path.name for path in person.glob("ses-*"))}, {}, {})
        months = {session: float(rank) for rank, session in enumerate(order)}
    own, *times = (months[session] for session in sessions)
    return others[min(range(len(others)), key=lambda index: (abs(times[index] - own), times[index]))]


def _acquired(scan: Scan) -> float:
    """Return the date in months, from the session's scans.tsv or else the person's sessions.tsv;
    NaN if neither has it.
    """
    person, session = f"sub-{scan.participant}", scan.path.parents[1]
    scans_file = session / f"{'_'.join(session.relative_to(scan.root).parts)}_scans.tsv"
    months = _date_in(scans_file, "filename", {scan.path.relative_to(session).as_posix()})
    if isfinite(months):
        return months
    return _date_in(scan.root / person / f"{person}_sessions.tsv", "session_id", {session.name, scan.session})


def _date_in(path: Path, key: str, names: set[str | None]) -> float:
    if not path.exists():
        return nan
    table = read_table(path, key=(key,))
    row = next((row for row, name in enumerate(table.text(table.require(key))) if name in names), None)
    column = table.find("acq_time")
    return nan if row is None or column is None else read_dates(table, column)[row]
