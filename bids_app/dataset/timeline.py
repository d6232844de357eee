"""The order of a person's sessions, the months between them, and which scans are nearest in time."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from math import inf, isfinite, nan
from pathlib import Path

from bids_app.dataset.scan import Scan
from bids_app.errors import DataError
from bids_app.io.numbers import natural_order
from bids_app.io.tables import Table, read_table

DATE_COLUMNS = (
    *("acq_time", "scan_date", "mri_date", "acq_date", "acquisition_date", "examination_date", "exam_date"),
    *("study_date", "session_date", "visit_date", "date"),
)
DAY_FIRST, MONTH_FIRST = ("%d/%m/%Y", "%d-%m-%Y"), ("%m/%d/%Y", "%m-%d-%Y")
DATE_FORMATS = ("%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y")
SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_SERIAL_DATE = re.compile(r"[2-5][0-9]{4}(\.[0-9]+)?")  # days since then: 1954 to 2064
UNCLEAR_DATE = inf
DAYS_PER_MONTH = 365.25 / 12
FIRST_VISITS = ("sc", "screen", "screening", "bl", "base", "baseline", "pre", "initial", "test")
MONTHS_PER = {"d": 1 / DAYS_PER_MONTH, "w": 7 / DAYS_PER_MONTH, "m": 1.0, "y": 12.0}
# `m1`, `w2` and `d1` may as well count measurements or waves, so a bare letter needs two or more digits.
_TIMED_LABEL = re.compile(
    r"(?:fu)?(?:(?P<word>(?:day|week|month|year)s?|wk|mo|yr|y|m(?=\d\d|0)|[dw](?=\d{3}))(?P<after>\d{1,5})"
    r"|(?P<before>\d{1,4})(?P<unit>(?:day|week|month|year|wk|yr)s?|mo|[dwmy]))(?:fu)?",
    re.ASCII,
)


def read_dates(table: Table, column: str) -> list[float]:
    """Read dates as months. A cell that is no date, or could be two, gives `UNCLEAR_DATE`.

    03/04/2021 could be two, unless another cell shows whether the day or the month comes first.
    """
    texts = table.text(column)
    either = (DATE_FORMATS + DAY_FIRST, DATE_FORMATS + MONTH_FIRST)
    readings = [{text: _months_of_date(text, formats) for text in set(texts) if text} for formats in either]
    fitting = [months for months in readings if UNCLEAR_DATE not in months.values()] or readings
    found = {text: {months[text] for months in fitting} - {UNCLEAR_DATE} for text in readings[0]}
    months = {text: own.pop() if len(own) == 1 else UNCLEAR_DATE for text, own in found.items()}
    return [months.get(text, nan) for text in texts]


def order_sessions(
    person: str,
    sessions: Collection[str],
    dates: Mapping[str, float],
    ages: Mapping[str, float],
    elapsed: Mapping[str, float] | None = None,
) -> dict[str, float]:
    """Order a person's sessions, and give each its months since the first that is timed (NaN if it is not).

    The clocks are, from the best: dates, `elapsed` months, labels such as ``M012``, and ages that differ. A lesser
    clock times only what the better ones do not. A session that none times keeps the place that its label gives it.
    """
    ordered = sorted(sessions, key=lambda session: (session[4:].lower() not in FIRST_VISITS, natural_order(session)))
    if len(ordered) == 1:
        return {ordered[0]: 0.0}
    labels = {session: months_of_label(session) for session in ordered}
    if UNCLEAR_DATE in dates.values() and not all(map(isfinite, labels.values())):
        raise DataError(
            f"The order of the sessions of {person} rests on dates that are unclear, as 03/04/2021 is. "
            "Write them as 2021-04-03 in the table of sessions."
        )
    dated = {one: _months_of_date(one[4:]) for one in ordered if re.fullmatch(r"(19|20)\d{6}(T\d+)?", one[4:])}
    years = {session: 12 * age for session, age in ages.items()}
    months: dict[str, float] = {}
    for given in (dates, dated, elapsed or {}, labels, years):
        clock = {session: given[session] for session in ordered if isfinite(given.get(session, nan))}
        if len(set(clock.values())) > 1:
            shift = next((months[one] - clock[one] for one in clock if one in months), nan if months else 0.0)
            months = {session: time + shift for session, time in clock.items() if isfinite(shift)} | months
    timed = iter(sorted((session for session in ordered if session in months), key=months.__getitem__))
    ordered = [next(timed) if session in months else session for session in ordered]
    return {session: months.get(session, nan) - min(months.values(), default=nan) for session in ordered}


def months_of_label(session: str) -> float:
    """Return the months since baseline that a session such as ``ses-M012`` or ``ses-2y`` is named for, or NaN."""
    label = re.sub(r"[\s_-]", "", session[4:].lower())
    if found := _TIMED_LABEL.fullmatch(label):
        return float(found["after"] or found["before"]) * MONTHS_PER[(found["word"] or found["unit"])[0]]
    return 0.0 if label in FIRST_VISITS else nan


def session_date(session: Path) -> str:
    """Return the time of a session's first anatomical scan, or else of any, as its scans.tsv has it; or ``""``."""
    path = session / f"{session.parent.name}_{session.name}_scans.tsv"
    if not path.exists():
        return ""
    table = read_table(path, key=("filename",))
    if not (column := table.find("acq_time")):
        return ""
    rows = zip(table.text(table.require("filename")), read_dates(table, column), table.text(column), strict=True)
    dated = [(not name.startswith("anat"), months, text) for name, months, text in rows if isfinite(months)]
    return min(dated)[2] if dated else ""


def _months_of_date(text: str, formats: Sequence[str] = ()) -> float:
    moment = SPREADSHEET_EPOCH + timedelta(float(text)) if formats and _SERIAL_DATE.fullmatch(text) else None
    with suppress(ValueError):
        moment = datetime.fromisoformat(text).replace(tzinfo=None)
    for pattern in () if moment else formats:
        with suppress(ValueError):
            moment = datetime.strptime(re.sub(r" \d\d?:\d\d.*", "", text), pattern)
    return (moment - datetime.min).total_seconds() / 86400 / DAYS_PER_MONTH if moment else UNCLEAR_DATE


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
