"""What the tables say of each person at each session."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from math import nan
from pathlib import Path

import numpy as np

from bids_app.cohort.cohort import Visit
from bids_app.cohort.people.ages import Ages
from bids_app.cohort.people.columns import (
    AGES,
    BASELINE_AGES,
    ELAPSED,
    NAMES,
    has_levels,
    one_spelling,
    read_ages,
    read_codes,
    read_elapsed,
    read_field_strengths,
    read_sexes,
)
from bids_app.cohort.people.diagnoses import Diagnoses
from bids_app.cohort.people.files import scanned_sessions
from bids_app.cohort.people.identifiers import Key
from bids_app.cohort.people.table import PeopleTable, gather, read_people, read_sessions
from bids_app.dataset.timeline import DATE_COLUMNS, order_sessions, read_dates
from bids_app.errors import UsageError
from bids_app.io.numbers import readings
from bids_app.io.sheets import column_key

CATEGORIES: dict[str, Callable[[PeopleTable, str], list[str]]] = {
    "sex": read_sexes,
    "site": read_codes,
    "field_strength": read_field_strengths,
}


def find_people_tables(bids_dir: Path, participants: Path | None, labels: Sequence[str]) -> list[PeopleTable]:
    """Read the table of people, if there is one, then the tables of sessions of those with these
    `labels`, or of all.
    """
    usual = [
        path
        for path in (bids_dir / "participants.tsv", bids_dir / "sessions.tsv")
        if path.is_symlink() or path.exists()
    ]
    tables = [participants, *(path for path in usual if path.stem == "sessions")] if participants else usual
    folders = [bids_dir / f"sub-{label}" for label in labels] or sorted(bids_dir.glob("sub-*"))
    sessions = (folder / f"{folder.name}_sessions.tsv" for folder in folders)
    return [
        *map(read_people, tables),
        *(read_sessions(path) for path in sessions if path.is_symlink() or path.exists()),
        *scanned_sessions(folders),
    ]


def standard_name(covariate: str) -> str:
    """Return our name for a covariate that has one, such as ``sex`` for ``Gender``."""
    key = column_key(covariate)
    return next((name for name, others in NAMES.items() if key in map(column_key, others)), covariate)


class Register:
    """What the tables say of each person at each session.

    A session's own value comes before the person's. `scanned` adds the sessions that no table lists.
    """

    def __init__(self, sheets: Sequence[PeopleTable], scanned: Iterable[Key]) -> None:
        self.notes: list[str] = []
        self._sheets = sheets
        stated, baseline = (
            gather(sheets, names, lambda sheet, column: read_ages(sheet, column, self.notes))
            for names in (AGES, BASELINE_AGES)
        )
        by_session = [sheet for sheet in sheets if sheet.has_sessions]
        elapsed = gather(by_session, list(ELAPSED), read_elapsed)
        dates = gather(by_session, DATE_COLUMNS, lambda sheet, column: read_dates(sheet.table, column))
        sessions: dict[str, set[str]] = {}
        for person, session in (*scanned, *(key for sheet in sheets for key in sheet.keys)):
            if session:
                sessions.setdefault(person, set()).add(session)
        self.timelines = {
            person: order_sessions(
                person, names, *(_of_sessions(values, person, names) for values in (dates, stated, elapsed))
            )
            for person, names in sessions.items()
        }
        self._ages = Ages(stated, {person: age for (person, _), age in baseline.items()}, self.timelines, elapsed)

    @property
    def columns(self) -> str:
        """The first of the tables' columns, listed for a message."""
        return ", ".join(list(dict.fromkeys(name for sheet in self._sheets for name in sheet.table.columns))[:40])

    def has(self, name: str) -> bool:
        return any(sheet.find(*NAMES.get(name, (name,))) for sheet in self._sheets)

    def months(self, key: Key) -> float:
        return self.timelines[key[0]][key[1]] if key[1] else 0.0

    def rank(self, key: Key) -> int:
        """Count the person's sessions before this one."""
        return list(self.timelines[key[0]]).index(key[1]) if key[1] else 0

    def covariate(self, name: str, keys: Sequence[Key]) -> np.ndarray:
        """Return a covariate for each key: as strings if it is a standard category, has levels or is text, else as
        floats.
        """
        if name == "age":
            return np.array([self._ages.at(key)[0] for key in keys], float)
        if name not in NAMES and not self.has(name):
            raise UsageError(f"The covariate '{name}' is in no table of people. Choose from: {self.columns}.")
        if name not in CATEGORIES and self._is_numeric(name):
            numbers = gather(self._sheets, [name], lambda sheet, column: sheet.table.numbers(column).tolist())
            values = np.array([numbers.get(key, numbers.get((key[0], ""), nan)) for key in keys], float)
            return np.where(np.isinf(values), nan, values)
        levels = gather(self._sheets, NAMES.get(name, (name,)), CATEGORIES.get(name, read_codes))
        spelling = one_spelling(levels.values()) | {"": ""}
        if name == "sex":  # often given at the first session only
            levels = {(person, ""): sex for (person, _), sex in levels.items()} | levels
        return np.array([spelling[levels.get(key) or levels.get((key[0], ""), "")] for key in keys], str)

    def group(self, diagnoses: Diagnoses, key: Key) -> str:
        """Return the diagnosis at a session.

        The person's own holds for their first session, and for all if none has one.
        """
        person, session = key
        if key in diagnoses.values:
            return diagnoses.values[key]
        timeline = list(self.timelines.get(person, ()))
        followed = any((person, other) in diagnoses.values for other in timeline)
        return diagnoses.values.get((person, ""), "") if not followed or session == timeline[0] else ""

    def visits(self, diagnoses: Diagnoses, person: str) -> tuple[Visit, ...]:
        """Return the first session, and each later one at which a diagnosis was recorded."""
        timeline = self.timelines.get(person) or {"": 0.0}
        visits = (
            Visit(session, months, self.group(diagnoses, (person, session)))
            for index, (session, months) in enumerate(timeline.items())
            if index == 0 or (person, session) in diagnoses.values
        )
        return tuple(visit for visit in visits if visit.group)

    def disagreements(self, diagnoses: Diagnoses) -> Iterator[str]:
        """Yield a note if a person's diagnosis differs from that of their first session, as after a
        partial correction.
        """
        firsts = {
            person: self.group(diagnoses, (person, next(iter(order)))) for person, order in self.timelines.items()
        }
        if people := [person for person, group in firsts.items() if diagnoses.values.get((person, ""), group) != group]:
            yield f"The first session's diagnosis, which is used, differs from the person's for: {', '.join(people)}."

    def untimed(self, keys: Sequence[Key]) -> np.ndarray:
        """Mark the follow-ups that have an earlier session's age, since nothing tells how much later they were."""
        return np.array([self._ages.at(key)[1] for key in keys], bool)

    def _is_numeric(self, name: str) -> bool:
        columns = [(sheet, column) for sheet in self._sheets if (column := sheet.find(name))]
        texts = [text for sheet, column in columns for text in set(sheet.table.text(column)) if text]
        coded = any(has_levels(sheet, column) for sheet, column in columns)
        return not coded and 2 * sum(bool(readings(text)) for text in texts) > len(texts)


def _of_sessions(values: Mapping[Key, float], person: str, sessions: Iterable[str]) -> dict[str, float]:
    return {session: values[person, session] for session in sessions if (person, session) in values}
