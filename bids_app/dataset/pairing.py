"""Which T1w gives an ASL scan its anatomy."""

from collections.abc import Sequence
from math import isfinite, nan
from pathlib import Path

from bids_app.dataset.people.sheet import Sheet
from bids_app.dataset.people.timeline import UNCLEAR_DATE, order_sessions, read_dates
from bids_app.dataset.scan import Scan
from bids_app.dataset.tables import read_table


def nearest_t1w(asl: Scan, t1ws: Sequence[Scan]) -> Scan | None:
    """Of one person's T1w scans: that of the same session, else the nearest by `acq_time`, else by session order.

    A tie goes to the earlier session, then to the first name.
    """
    same_session = [t1w for t1w in t1ws if t1w.session == asl.session]
    if same_session or len(t1ws) < 2:
        return next(iter(same_session or t1ws), None)
    scans, person = (asl, *t1ws), asl.root / f"sub-{asl.participant}"
    sessions = [f"ses-{scan.session or ''}" for scan in scans]
    by_label = order_sessions(person.name, {*sessions, *(path.name for path in person.glob("ses-*"))}, {}, {})
    clocks: list[list[float]] = [
        [_acquired(scan) for scan in scans],
        [by_label[session] for session in sessions],  # months, from labels such as M024
        [list(by_label).index(session) for session in sessions],
    ]
    own, *others = next(clock for clock in clocks if all(map(isfinite, clock)))
    return t1ws[min(range(len(t1ws)), key=lambda index: (abs(others[index] - own), others[index]))]


def _acquired(scan: Scan) -> float:
    """The date in months, from the session's scans.tsv or else the person's sessions.tsv; NaN if neither has it."""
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
    if row is None or column is None:
        return nan
    months = read_dates(Sheet(table, {}, []), column)[row]
    if months == UNCLEAR_DATE:
        raise table.fault(row, column, "this is no date, or could be two. Write it as 2021-03-31T14:05:00")
    return months
