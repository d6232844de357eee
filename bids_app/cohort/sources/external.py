"""The table of `--measures`: any numbers, under their own names."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import cast, get_args

import numpy as np

from bids_app.cohort.cohort import MeasureTable, Observation
from bids_app.cohort.people.columns import NAMES
from bids_app.cohort.people.diagnoses import BASELINE_COLUMNS, COLUMNS
from bids_app.cohort.people.identifiers import Key
from bids_app.cohort.people.table import ID_COLUMNS, SESSION_COLUMNS, PeopleTable
from bids_app.cohort.plausibility import ML_PER_UNIT
from bids_app.cohort.sources.source import Source
from bids_app.dataset.timeline import DATE_COLUMNS
from bids_app.errors import DataError
from bids_app.io.numbers import readings
from bids_app.io.sheets import column_key
from bids_app.io.tables import Table
from bids_app.quantities import OTHER, Direction, Measure, abnormal_direction

HEAD_SIZE_COLUMNS = ("icv", "eTIV", "EstimatedTotalIntraCranialVol", "IntraCranialVol", "tiv", "icv_ml", "icv_mm3")
RUN_COLUMNS = ("scan", "run", "run_id")  # tell several rows of one session apart
DIRECTION_KEYS = ("abnormal", "abnormaldirection", "direction")
VOLUME_UNITS = {"mm3": "mm^3", "ul": "mm^3", "ml": "mL", "cm3": "mL", "cc": "mL", "l": "L"}
NOT_MEASURES = (
    *(*ID_COLUMNS, *SESSION_COLUMNS, *RUN_COLUMNS, *DATE_COLUMNS, *COLUMNS, *BASELINE_COLUMNS),
    *(name for names in NAMES.values() for name in names),
)


def read_measures(sheet: PeopleTable, people_columns: Collection[str]) -> Source:
    """Take as measures all numeric columns but those that describe people, of which `people_columns` names unusual
    ones.
    """
    table = sheet.table
    _refuse_repeats(sheet)
    described = {sheet.find(name) for name in (*NOT_MEASURES, *people_columns)}
    candidates = {name: _numbers(table, name) for name in table.columns if name not in described}
    columns = {name: values for name, values in candidates.items() if values is not None}
    if not columns:
        raise DataError(f"{table.origin} has no column of numbers. Its columns are: {', '.join(table.columns[:40])}.")
    head_size = sheet.find(*HEAD_SIZE_COLUMNS)
    head_size = head_size if head_size in columns and np.isfinite(columns[head_size]).any() else None
    units = _head_size_units(sheet, head_size, columns[head_size]) if head_size else ""
    measures = tuple(_measure(sheet, name, values, head_size, units) for name, values in columns.items())
    notes = []
    if text := [name for name in candidates if name not in columns]:
        notes.append(f"These columns of {Path(table.origin).name} hold text, and are not measures: {', '.join(text)}.")
    values = np.array(list(columns.values())).T
    scans, people = [Observation(*key) for key in sheet.keys], replace(sheet, table=table.without(columns))
    return Source(scans, MeasureTable(measures, values, head_size), notes=notes, people=people)


def _refuse_repeats(sheet: PeopleTable) -> None:
    table, run_column = sheet.table, sheet.table.find(*RUN_COLUMNS)
    first: dict[tuple[Key, str], int] = {}
    for row, key in enumerate(
        zip(sheet.keys, table.text(run_column) if run_column else [""] * len(table), strict=True)
    ):
        if (earlier := first.setdefault(key, row)) != row:
            problem = f"{' '.join(filter(None, key[0]))} is also on {table.line_word} {table.lines[earlier]}"
            remedy = "Keep one row, or tell them apart by a column session_id or run"
            raise table.fault(row, table.require(*ID_COLUMNS), f"{problem}. {remedy}")


def _numbers(table: Table, column: str) -> np.ndarray | None:
    """Read a column's numbers, or return None if it is text. One that is mostly numbers must be all numbers."""
    try:
        return table.numbers(column)
    except DataError:
        texts = [text for text in table.text(column) if text][:1000]
        if 2 * sum(bool(readings(text.split()[0])) for text in texts) >= len(texts):
            raise
        return None


def _head_size_units(sheet: PeopleTable, column: str, values: np.ndarray) -> str:
    """Return the units of the head size. They are a thousand times apart, so its values tell which was used."""
    if stated := VOLUME_UNITS.get(column_key(str(sheet.about(column).get("units", "")))):
        return stated
    median = np.median(values[np.isfinite(values)])
    return next((units for units, ml in ML_PER_UNIT.items() if median * ml > 50), "L")


def _measure(sheet: PeopleTable, name: str, values: np.ndarray, head_size: str | None, head_units: str) -> Measure:
    about = sheet.about(name)
    default = "both" if name == head_size else abnormal_direction(name)
    direction = next((str(about[key]).strip().lower() for key in DIRECTION_KEYS if key in about), default)
    if direction not in get_args(Direction):
        sidecar = Path(sheet.table.origin).with_suffix(".json")
        raise DataError(f'{sidecar}: "Abnormal" of "{name}" is "{direction}". Write "low", "high" or "both".')
    stated = str(about.get("units") or "")
    units = VOLUME_UNITS.get(column_key(stated), stated) or head_units
    signed = not stated and 4 * (values < 0).sum() > np.isfinite(values).sum()  # an asymmetry or a z-score
    if name == head_size or (units in ML_PER_UNIT and not signed):
        return Measure(name, "volume", head_units if name == head_size else units, cast(Direction, direction))
    return Measure(name, OTHER, stated, cast(Direction, direction))
