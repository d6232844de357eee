"""The further tables of people that a BIDS dataset may hold: `phenotype/`, and the dates in `scans.tsv`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bids_app.cohort.people.columns import NAMES
from bids_app.cohort.people.diagnoses import BASELINE_COLUMNS, COLUMNS, NO_COLUMN, suggests_diagnoses
from bids_app.cohort.people.table import PeopleTable, read_people
from bids_app.dataset.timeline import session_date
from bids_app.errors import DataError, MorphoflowError
from bids_app.io.tables import Table

log = logging.getLogger(__name__)


def scanned_sessions(folders: Sequence[Path]) -> list[PeopleTable]:
    """Return a table, if anyone has several sessions, of those in the people's `folders` and their scans' dates."""
    sessions = [sorted(path for path in folder.glob("ses-*") if path.is_dir()) for folder in folders]
    paths = [path for own in sessions if len(own) > 1 for path in own]
    cells = np.array([[_date(path)] for path in paths], np.dtypes.StringDType())
    table = Table("scans.tsv", ("acq_time",), cells, np.arange(len(paths)))
    return [PeopleTable(table, {}, [(path.parent.name, path.name) for path in paths], lists_everyone=False)] * bool(
        paths
    )


def _date(session: Path) -> str:
    try:
        return session_date(session)
    except MorphoflowError as error:  # the session is then timed by another clock, or carries a caution
        log.warning("The date of a session is not known: %s", error)
        return ""


def read_phenotypes(
    bids_dir: Path, others: Sequence[PeopleTable], wanted: Sequence[str], group_column: str | None, diagnoses: bool
) -> tuple[list[PeopleTable], list[str]]:
    """Read from `phenotype/` the `wanted` columns that the `others` lack and, if asked, any that may be `diagnoses`.

    Returns the tables that have such columns, without the rest; and notes.
    """
    lacking = [NAMES.get(name, (name,)) for name in wanted]
    lacking = [names for names in lacking if not any(other.find(*names) for other in others)]
    diagnoses = diagnoses and group_column != NO_COLUMN
    named = [group_column] if group_column else [*COLUMNS, *BASELINE_COLUMNS]
    settled = any(other.find(*named) for other in others)
    tables, notes = [], []
    for path in sorted(bids_dir.glob("phenotype/[!.]*.tsv")) if lacking or diagnoses else ():
        try:
            sheet = read_people(path)
        except MorphoflowError as error:
            if diagnoses and not settled:
                remedy = f"It may hold the diagnoses; if there are none, give --group-column {NO_COLUMN}."
                raise DataError(f"{error} {remedy}") from error
            notes.append(f"A table of phenotypes is not used: {error}")
            continue
        kept = {sheet.find(*names) for names in lacking} | {sheet.find(name) for name in named if diagnoses}
        if diagnoses and not settled and not group_column:
            kept |= {column for column in sheet.table.columns if suggests_diagnoses(sheet, column, None)}
        if kept := kept - {None}:
            table = sheet.table.without(set(sheet.table.columns) - kept)
            tables.append(replace(sheet, table=table, skipped=(), lists_everyone=False))
    return tables, notes
