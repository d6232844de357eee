"""Several sources on one set of rows, joined by participant and session."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from bids_app.cohort.cohort import MeasureTable, Observation
from bids_app.cohort.people.identifiers import Key
from bids_app.cohort.people.register import Register
from bids_app.cohort.plausibility import duplicates
from bids_app.cohort.sources.source import Source, leave_out

NO_SESSION = "it names no session, and this person has several: add session_id"


def fill_sessions(sources: Mapping[str, Source], listed: Iterable[Key]) -> dict[str, Source]:
    """Give a row without a session the person's only one: in another source, or else in the `listed` ones.

    If other sources have several, the row cannot be joined to them.
    """
    scanned, known = defaultdict(set), defaultdict(set)
    for scan in (scan for source in sources.values() for scan in source.scans if scan.session):
        scanned[scan.participant].add(scan.session)
    for person, session in listed:
        if session:
            known[person].add(session)

    def filled(scan: Observation) -> Observation:
        sessions = scanned.get(scan.participant) or known.get(scan.participant) or set()
        return replace(scan, session=next(iter(sessions))) if not scan.session and len(sessions) == 1 else scan

    def judge(scan: Observation) -> str | None:
        return NO_SESSION if not scan.session and scan.participant in scanned else None

    return {name: leave_out(replace(s, scans=list(map(filled, s.scans))), judge) for name, s in sources.items()}


def join(sources: Mapping[str, Source], register: Register) -> tuple[tuple[Observation, ...], dict[str, MeasureTable]]:
    """Join the sources into rows, sorted by person and time, and a table of each. A session's nth runs share a row."""
    scans: dict[tuple[Key, int], Observation] = {}
    rows: dict[str, dict[tuple[Key, int], int]] = {}
    for name, source in sources.items():
        runs, rows[name] = Counter[Key](), {}
        for row, scan in enumerate(source.scans):
            place = (scan.key, runs[scan.key])
            runs[scan.key] += 1
            rows[name][place] = row
            scans.setdefault(place, scan)
    order = sorted(scans, key=lambda place: (place[0][0], register.rank(place[0]), place[1]))
    tables = {
        name: source.table.take(np.array([rows[name].get(place, -1) for place in order], int))
        for name, source in sources.items()
    }
    return tuple(replace(scans[place], months=register.months(place[0])) for place in order), tables


def find_duplicates(
    scans: tuple[Observation, ...], tables: Iterable[MeasureTable]
) -> list[tuple[Observation, Observation]]:
    """Find the pairs of an earlier and a later scan that some source gives the very same values."""
    return [(scans[a], scans[b]) for a, b in sorted({pair for table in tables for pair in duplicates(table)})]
