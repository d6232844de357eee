"""A table whose rows are people or sessions, with its JSON sidecar."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from bids_app.cohort.people.identifiers import Key, split_name, with_prefix
from bids_app.dataset.timeline import months_of_label
from bids_app.errors import DataError
from bids_app.io.files import read_json
from bids_app.io.numbers import readings
from bids_app.io.sheets import column_key
from bids_app.io.tables import Table, clean_text, read_table

ID_COLUMNS = (
    *("participant_id", "participant", "subject_id", "subject", "sub_id", "sub", "patient_id", "ptid", "id"),
    *("subj_id", "subj", "MRID", "names"),  # the last two are DLMUSE's and CAT12's
    "Measure:volume",  # this and the rest head the ids of FreeSurfer's asegstats2table and aparcstats2table
    *(
        f"{side}.{atlas}.{what}"
        for side in ("lh", "rh")
        for atlas in ("aparc", "aparc.a2009s", "aparc.DKTatlas", "aparc.DKTatlas40", "aparc.DKTatlas.mapped")
        for what in ("volume", "thickness", "area")
    ),
)
SESSION_COLUMNS = ("session_id", "session")
# These name the session only if their values bear that out. `SES` is more often the socioeconomic status.
VISIT_COLUMNS = ("viscode2", "viscode", "visit", "visit_id", "visit_code", "timepoint", "event_id", "ses")
NOT_PEOPLE = re.compile(r"(sub|ses)-(emptyroom|(grand )?totals?|sum|mean|average|median|std|stdev):?", re.IGNORECASE)

T = TypeVar("T")


@dataclass(frozen=True)
class PeopleTable:
    """A table whose rows are people or sessions, with its sidecar.

    `keys` says whose each row is. `skipped` names the rows that were no person, such as a row of totals.
    """

    table: Table
    sidecar: Mapping[str, Any]
    keys: list[Key]
    skipped: tuple[str, ...] = ()
    lists_everyone: bool = True  # false for one person's own table of sessions
    session_column: str | None = None

    @property
    def has_sessions(self) -> bool:
        return any(session for _, session in self.keys)

    def about(self, column: str) -> Mapping[str, Any]:
        """Return the sidecar's entry for a column, with its keys in lower case."""
        for name, entry in self.sidecar.items():
            if column_key(name) == column_key(column) and isinstance(entry, dict):
                return {column_key(key): value for key, value in entry.items()}
        return {}

    def levels(self, column: str) -> dict[str, str]:
        """Return the meaning of each code of a column."""
        levels = self.about(column).get("levels")
        if not isinstance(levels, dict):
            return {}
        meanings = (text.get("Description", "") if isinstance(text, dict) else text for text in levels.values())
        return {clean_text(code): clean_text(str(text)) for code, text in zip(levels, meanings, strict=True)}

    def find(self, *names: str) -> str | None:
        """Find a column as `Table.find` does, but also with a remark in brackets after its name, as
        in ``Age (years)``.
        """
        bare = {column_key(re.sub(r"\s*[(\[].*", "", column)): column for column in reversed(self.table.columns)}
        return self.table.find(*names) or next((bare[k] for k in map(column_key, names) if k in bare), None)

    def respelt(self, spelling: Mapping[str, str]) -> "PeopleTable":
        return replace(self, keys=[(spelling.get(p, p), spelling.get(s, s)) for p, s in self.keys])


def read_people(path: Path, *, of_scans: bool = False) -> PeopleTable:
    """Read a file with a participant, and perhaps a session, in each row. One `of_scans` holds their measures."""
    table = read_table(path, ID_COLUMNS, full_rows=of_scans)
    return people_table(table, _sidecar(path.with_suffix(".json")), of_scans)


def people_table(table: Table, sidecar: Mapping[str, Any], of_scans: bool = False) -> PeopleTable:
    """Find out whose each row of a table is, and drop the rows that are nobody's."""
    id_column = table.require(*ID_COLUMNS)
    keys = [split_name(name) for name in table.text(id_column)]
    if column := table.find(*SESSION_COLUMNS) or _visit_column(table, keys, of_scans):
        keys = [(p, with_prefix(name, "ses") or s) for (p, s), name in zip(keys, table.text(column), strict=True)]
    people = _named_rows(table, id_column, [person for person, _ in keys])
    if not people:
        raise DataError(f"{table.origin} has a header, but no row of a person. Add their rows.")
    skipped = tuple(person for person, _ in keys if NOT_PEOPLE.fullmatch(person))
    kept = table if len(people) == len(keys) else table.select(np.array(people))
    return PeopleTable(kept, sidecar, [keys[row] for row in people], skipped, session_column=column)


def _visit_column(table: Table, keys: Sequence[Key], of_scans: bool) -> str | None:
    """Find a column that names the sessions: it tells a person's rows apart, or its values are those of visits."""
    keys_differ = len(set(keys)) == len(keys)
    for column in filter(None, map(table.find, VISIT_COLUMNS)) if not all(session for _, session in keys) else ():
        cells = table.text(column)
        labels = set(filter(None, cells))
        if labels and all(label.lower().startswith("ses-") for label in labels):
            return column
        timed = [months_of_label(f"ses-{label}") for label in labels]
        rows = len(set(zip(keys, cells, strict=True)))
        if column_key(column) == "ses":
            if (not keys_differ and rows == len(keys)) or (of_scans and any(map(isfinite, timed))):
                return column
        elif rows > len(set(keys)) or (of_scans and (len(labels) > 1 or any(months > 0 for months in timed))):
            return column
    return None


def read_sessions(path: Path) -> PeopleTable:
    """Read one person's ``sub-X/sub-X_sessions.tsv``, whose sidecar may be inherited from the dataset's root."""
    table = read_table(path, (*SESSION_COLUMNS, *VISIT_COLUMNS))
    column = table.require(*SESSION_COLUMNS, *VISIT_COLUMNS)
    sessions = [with_prefix(name, "ses") for name in table.text(column)]
    named = _named_rows(table, column, sessions)
    sidecar = _sidecar(path.parents[1] / "sessions.json", path.with_suffix(".json"))
    return PeopleTable(
        table.select(np.array(named, int)),
        sidecar,
        [(path.parent.name, sessions[row]) for row in named],
        lists_everyone=False,
    )


def _named_rows(table: Table, column: str, ids: Sequence[str]) -> list[int]:
    """Return the rows of people or sessions. A row without an id may hold units or a remark, but no number."""
    for row, name in enumerate(ids):
        if not name and any(readings(clean_text(cell)) for cell in table.cells[row].tolist()):
            raise table.fault(row, column, "this row has values but no id. Add the id, or remove the row")
    return [row for row, name in enumerate(ids) if name and not NOT_PEOPLE.fullmatch(name)]


def gather(
    sheets: Iterable[PeopleTable], names: Sequence[str], read: Callable[[PeopleTable, str], Sequence[T]]
) -> dict[Key, T]:
    """Collect the known values of one column.

    A later table overrides an earlier one, and none may contradict itself.
    """
    gathered: dict[Key, T] = {}
    for sheet in sheets:
        if column := sheet.find(*names):
            found: dict[Key, T] = {}
            for row, (key, value) in enumerate(zip(sheet.keys, read(sheet, column), strict=True)):
                known = value != "" and value == value  # NaN differs from itself
                if known and found.setdefault(key, value) != value:
                    problem = f"{' '.join(filter(None, key))} also has a row with '{found[key]}'"
                    raise sheet.table.fault(row, column, f"{problem}. Keep one row, or tell them apart by session_id")
            gathered |= found
    return gathered


def _sidecar(*paths: Path) -> dict[str, Any]:
    return {
        key: value for path in paths if path.exists() or path.is_symlink() for key, value in read_json(path).items()
    }
