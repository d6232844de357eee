"""The table of `--measures`: any numbers, under their own names."""

from collections.abc import Collection
from typing import cast, get_args

import numpy as np

from bids_app.cohort.cohort import Direction, Measure, MeasureTable, Scan
from bids_app.cohort.plausibility import ML_PER_UNIT
from bids_app.dataset.measures.source import Source, abnormal_direction
from bids_app.dataset.numbers import readings
from bids_app.dataset.people.columns import NAMES
from bids_app.dataset.people.diagnoses import BASELINE_COLUMNS, COLUMNS
from bids_app.dataset.people.identifiers import Key
from bids_app.dataset.people.sheet import ID_COLUMNS, SESSION_COLUMNS, Sheet
from bids_app.dataset.people.timeline import DATE_COLUMNS
from bids_app.dataset.sheets import column_key
from bids_app.dataset.tables import Table
from bids_app.errors import DataError

HEAD_SIZE_COLUMNS = ("icv", "eTIV", "EstimatedTotalIntraCranialVol", "IntraCranialVol", "tiv", "icv_ml", "icv_mm3")
RUN_COLUMNS = ("scan", "run", "run_id")  # tell several rows of one session apart
DIRECTION_KEYS = ("abnormal", "abnormaldirection", "direction")
VOLUME_UNITS = {"mm3": "mm^3", "ul": "mm^3", "ml": "mL", "cm3": "mL", "cc": "mL", "l": "L"}
NOT_MEASURES = (
    *(*ID_COLUMNS, *SESSION_COLUMNS, *RUN_COLUMNS, *DATE_COLUMNS, *COLUMNS, *BASELINE_COLUMNS),
    *(name for names in NAMES.values() for name in names),
)


def read_measures(sheet: Sheet, people_columns: Collection[str]) -> Source:
    """Every numeric column but those that describe the people, of which `people_columns` names any unusual ones."""
    table = sheet.table
    _refuse_repeats(sheet)
    described = {sheet.find(name) for name in (*NOT_MEASURES, *people_columns)}
    candidates = {name: _numbers(table, name) for name in table.columns if name not in described}
    columns = {name: values for name, values in candidates.items() if values is not None}
    if not columns:
        raise DataError(f"{table.path} has no column of numbers. Its columns are: {', '.join(table.columns[:40])}.")
    head_size = sheet.find(*HEAD_SIZE_COLUMNS)
    head_size = head_size if head_size in columns and np.isfinite(columns[head_size]).any() else None
    units = _head_size_units(sheet, head_size, columns[head_size]) if head_size else ""
    measures = tuple(_measure(sheet, name, values, head_size, units) for name, values in columns.items())
    notes = []
    if text := [name for name in candidates if name not in columns]:
        notes.append(f"These columns of {table.path.name} hold text, and are not measures: {', '.join(text)}.")
    values = np.array(list(columns.values())).T
    return Source([Scan(*key) for key in sheet.keys], MeasureTable(measures, values, head_size), notes=notes)


def _refuse_repeats(sheet: Sheet) -> None:
    table, run_column = sheet.table, sheet.table.find(*RUN_COLUMNS)
    first: dict[tuple[Key, str], int] = {}
    for row, key in enumerate(
        zip(sheet.keys, table.text(run_column) if run_column else [""] * len(table), strict=True)
    ):
        if (earlier := first.setdefault(key, row)) != row:
            problem = f"{' '.join(filter(None, key[0]))} is also on line {table.lines[earlier]}"
            remedy = "Keep one row, or tell them apart by a column session_id or run"
            raise table.fault(row, table.require(*ID_COLUMNS), f"{problem}. {remedy}")


def _numbers(table: Table, column: str) -> np.ndarray | None:
    """None for a column of text. One that is mostly numbers must be all numbers."""
    try:
        return table.numbers(column)
    except DataError:
        texts = [text for text in table.text(column) if text][:1000]
        if 2 * sum(bool(readings(text.split()[0])) for text in texts) >= len(texts):
            raise
        return None


def _head_size_units(sheet: Sheet, column: str, values: np.ndarray) -> str:
    """The units are a thousand times apart, so a head's size tells which was used."""
    if stated := VOLUME_UNITS.get(column_key(str(sheet.about(column).get("units", "")))):
        return stated
    median = np.median(values[np.isfinite(values)])
    return next((units for units, ml in ML_PER_UNIT.items() if median * ml > 50), "L")


def _measure(sheet: Sheet, name: str, values: np.ndarray, head_size: str | None, head_units: str) -> Measure:
    about = sheet.about(name)
    default = "both" if name == head_size else abnormal_direction(name)
    direction = next((str(about[key]).strip().lower() for key in DIRECTION_KEYS if key in about), default)
    if direction not in get_args(Direction):
        sidecar = sheet.table.path.with_suffix(".json")
        raise DataError(f'{sidecar}: "Abnormal" of "{name}" is "{direction}". Write "low", "high" or "both".')
    stated = str(about.get("units") or "")
    units = VOLUME_UNITS.get(column_key(stated), stated) or head_units
    signed = not stated and 4 * (values < 0).sum() > np.isfinite(values).sum()  # an asymmetry or a z-score
    if name == head_size or (units in ML_PER_UNIT and not signed):
        return Measure(name, "volume", head_units if name == head_size else units, cast(Direction, direction))
    return Measure(name, "other", stated, cast(Direction, direction))
