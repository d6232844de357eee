"""Which T1w gives an ASL scan its anatomy."""

import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from bids_app.dataset.scan import Scan
from bids_app.dataset.tables import Table, read_table


def nearest_t1w(asl: Scan, t1ws: Sequence[Scan]) -> Scan | None:
    """Of one person's T1w scans: that of the same session, else the nearest by `acq_time`, else by session order.

    A tie goes to the earlier session, then to the first name.
    """
    same_session = [t1w for t1w in t1ws if t1w.session == asl.session]
    if same_session or len(t1ws) < 2:
        return next(iter(same_session or t1ws), None)
    folders = {path.name.removeprefix("ses-") for path in (asl.root / f"sub-{asl.participant}").glob("ses-*")}
    order = sorted(folders | {""}, key=_natural)
    positions: list[float] = [order.index(scan.session or "") for scan in (asl, *t1ws)]
    times = [time for scan in (asl, *t1ws) if (time := _acquired(scan)) is not None]
    own, *others = times if len(times) == len(positions) else positions
    return t1ws[min(range(len(t1ws)), key=lambda index: (abs(others[index] - own), others[index]))]


def _natural(label: str) -> list[int | str]:
    """Sorts ses-2 before ses-10."""
    return [int(part) if part.isdecimal() else part.lower() for part in re.split(r"(\d+)", label)]


def _acquired(scan: Scan) -> float | None:
    """Seconds, from the session's scans.tsv or else the person's sessions.tsv."""
    person, session = f"sub-{scan.participant}", scan.path.parents[1]
    scans_file = session / f"{'_'.join(session.relative_to(scan.root).parts)}_scans.tsv"
    sessions_file = scan.root / person / f"{person}_sessions.tsv"
    return _time_in(scans_file, "filename", {scan.path.relative_to(session).as_posix()}) or _time_in(
        sessions_file, "session_id", {session.name, scan.session}
    )


def _time_in(path: Path, key: str, names: set[str | None]) -> float | None:
    if not path.exists():
        return None
    table = read_table(path, key=(key,))
    rows = [row for row, name in enumerate(table.text(table.require(key))) if name in names]
    column = table.find("acq_time")
    return _seconds(table, rows[0], column) if rows and column else None


def _seconds(table: Table, row: int, column: str) -> float | None:
    text = table.text(column)[row]
    try:
        return (datetime.fromisoformat(text).replace(tzinfo=None) - datetime.min).total_seconds() if text else None
    except ValueError:
        raise table.fault(row, column, f"'{text}' is not a BIDS date. Write it as 2021-03-31T14:05:00") from None
