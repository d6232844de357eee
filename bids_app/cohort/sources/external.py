"""The table of `--measures`. A column is a measure only if something says so; the others describe the people."""

import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import numpy as np

from bids_app.cohort.cohort import ColumnReading, Exclusion, MeasureTable, Observation
from bids_app.cohort.people.columns import ELAPSED, NAMES
from bids_app.cohort.people.diagnoses import BASELINE_COLUMNS, COLUMNS
from bids_app.cohort.people.identifiers import entities
from bids_app.cohort.people.table import ID_COLUMNS, SESSION_COLUMNS, PeopleTable
from bids_app.cohort.sources.reading import is_declared, is_unclear, read_columns, settle_parcels
from bids_app.cohort.sources.source import Source
from bids_app.cohort.sources.units import in_other_units
from bids_app.cohort.sources.vocabulary import Meaning, meanings
from bids_app.dataset.timeline import DATE_COLUMNS
from bids_app.errors import DataError, UsageError
from bids_app.io.numbers import readings
from bids_app.io.tables import Table
from bids_app.quantities import THICKNESS, Measure

RUN_COLUMNS = ("scan", "run", "run_id")  # tell several rows of one session apart
HEAD_SIZE_COLUMNS = ("icv", "eTIV", "EstimatedTotalIntraCranialVol", "IntraCranialVol", "tiv")  # which of several
NOT_MEASURES = {
    "id": ID_COLUMNS,
    "session": SESSION_COLUMNS,
    "run": RUN_COLUMNS,
    "time": (*DATE_COLUMNS, *ELAPSED),
    "diagnosis": (*COLUMNS, *BASELINE_COLUMNS),
    **NAMES,
}
SAMPLE_ROWS = 1000  # that tell whether a column holds numbers or text
MAX_LISTED = 40


@dataclass(frozen=True)
class ColumnChoice:
    """What the user and a saved model say of a table's columns.

    `patterns`, if any, match all the measures. Otherwise a model's `saved` measures are all of them, and without a
    model the `declared` columns are measures too. The columns of `people` never are.
    """

    people: Collection[str] = ()
    patterns: Sequence[str] = ()
    saved: Sequence[Measure] = ()
    declared: Collection[str] = ()


def read_measures(sheet: PeopleTable, choice: ColumnChoice) -> Source:
    """Read the columns that are measures, without values in the wrong units, and say how each column was read."""
    table, saved = sheet.table, {measure.name: measure for measure in choice.saved}
    _refuse_repeats(sheet)
    roles = {sheet.find(name): "describes the people" for name in choice.people}
    roles |= {sheet.find(name): role for role, names in NOT_MEASURES.items() for name in names}
    roles[sheet.session_column] = "session"
    sample = table.select(np.arange(min(len(table), SAMPLE_ROWS)))
    numeric = [name for name in dict.fromkeys(table.columns) if name not in roles and _holds_numbers(sample, name)]
    if not numeric:
        raise DataError(f"{table.origin} has no column of numbers. Its columns are: {_listed(table.columns)}.")
    numbers = cache(table.numbers)
    known = meanings(table.columns, Path(table.origin).stem)
    heads = [name for name in numeric if _is_head_size(known.get(name)) and (numbers(name) > 0).any()]
    preferred = [*(name for name in heads if name in saved), *map(sheet.find, HEAD_SIZE_COLUMNS), *heads]
    head_size = next((name for name in preferred if name in heads), None)
    known = settle_parcels(known, {name: numbers(name) for name in numeric if _is_bare(known.get(name))})
    chosen = _choose(sheet, numeric, known, choice, numbers)
    columns = {
        name: numbers(name)
        for name in numeric
        if name == head_size or (name in chosen and (name not in heads or choice.patterns or name in saved))
    }
    if not columns or (list(columns) == [head_size] and not choice.patterns and set(numeric) - set(heads)):
        raise _none_known(table, [name for name in numeric if name not in heads], saved)
    measures = read_columns(sheet, columns, known, head_size, saved)
    structures = {_our_name(one, known[one.name]): one.name for one in reversed(measures) if one.name in known}
    structures.pop("", None)
    found = MeasureTable(measures, np.array(list(columns.values())).T, head_size, structures=structures)
    unused = [name for name in numeric if name not in columns and name not in heads]
    source = Source(
        [Observation(*key) for key in sheet.keys],
        found,
        notes=[_unused_note(table, unused, choice)] if unused else [],
        people=replace(sheet, table=table.without(columns)),
        columns=tuple(_readings(table, found, roles, numeric)),
    )
    return _without_other_units(source, Path(table.origin).name)


def _our_name(measure: Measure, meaning: Meaning) -> str:
    """Return what we call a column that is the volume or the thickness of one of our structures, or else ``""``."""
    is_thickness = meaning.content == "thickness" or (_is_bare(meaning) and measure.units == THICKNESS.columns[0].units)
    if measure.kind == "volume" or not meaning.structure:
        return meaning.structure
    return THICKNESS.measure(meaning.structure).name if is_thickness else ""


def _is_head_size(meaning: Meaning | None) -> bool:
    return meaning is not None and meaning.tissue == "head" and meaning.content in (None, "volume")


def _is_bare(meaning: Meaning | None) -> bool:
    return meaning is not None and meaning.content is None and meaning.tissue in ("cortex", "")


def _choose(
    sheet: PeopleTable,
    numeric: Sequence[str],
    known: Mapping[str, Meaning],
    choice: ColumnChoice,
    numbers: Callable[[str], np.ndarray],
) -> set[str]:
    """Return the numeric columns that are measures."""
    if choice.patterns:
        return {name for pattern in choice.patterns for name in _matching(sheet, pattern, numeric)}
    if choice.saved:
        return {measure.name for measure in choice.saved}
    parcels = sum(_is_bare(known.get(name)) for name in numeric)
    return {
        name
        for name in numeric
        if name in choice.declared
        or is_declared(sheet, name)
        or (name in known and (known[name].content or not is_unclear(known[name], numbers(name), parcels)))
    }


def _matching(sheet: PeopleTable, pattern: str, numeric: Sequence[str]) -> list[str]:
    matches = [pattern] if pattern in numeric else [n for n in numeric if fnmatchcase(n.casefold(), pattern.casefold())]
    if not matches:
        raise UsageError(
            f"--measure-columns {shlex.quote(pattern)} matches no column of {sheet.table.origin} that could be a "
            f"measure. Those are: {_listed(numeric)}."
        )
    return matches


def _none_known(table: Table, numeric: Sequence[str], saved: Collection[str]) -> DataError:
    if saved:
        return DataError(
            f"The saved model has none of these measures of {table.origin}, and was made from another tool's. "
            f"It has: {_listed(list(saved))}."
        )
    return DataError(
        f"No column of {table.origin} is known to be a measure of the brain. Name those that are, by giving this "
        f"without the others: --measure-columns {shlex.join(numeric)}"
    )


def _unused_note(table: Table, unused: Sequence[str], choice: ColumnChoice) -> str:
    start = f"These numeric columns of {Path(table.origin).name} are not used as measures"
    if choice.patterns or choice.saved:
        chooser = "--measure-columns" if choice.patterns else "the saved model"
        return f"{start}, as {chooser} lacks them: {_listed(unused)}."
    return f"{start}: {_listed(unused)}. If any is one, name all the measures with --measure-columns."


def _readings(
    table: Table, found: MeasureTable, roles: Mapping[str | None, str], numeric: Collection[str]
) -> Iterator[ColumnReading]:
    measures = {measure.name: measure for measure in found.measures}
    structures = {column: structure for structure, column in found.structures.items()}
    for name in dict.fromkeys(table.columns):
        if measure := measures.get(name):
            kind = "head size" if name == found.head_size else "volume" if measure.kind == "volume" else "other measure"
            yield ColumnReading(name, kind, measure.units, measure.abnormal, structures.get(name, ""))
        else:
            yield ColumnReading(name, roles.get(name, f"{'numbers' if name in numeric else 'text'}, not a measure"))


def _without_other_units(source: Source, file_name: str) -> Source:
    table = source.table
    wrong = in_other_units(table.measures, table.values, table.head_size)
    excluded: list[Exclusion] = []
    for row in np.flatnonzero(wrong.any(axis=1)).tolist():
        first, *others = np.flatnonzero(wrong[row]).tolist()
        reason = f"in other units than the rest of the column: {table.names[first]} is {table.values[row, first]:g}"
        excluded.append(source.scans[row].left_out(reason + f", and {len(others)} more values" * bool(others)))
    if not excluded:
        return source
    note = (
        f"In {len(excluded)} rows of {file_name}, values are far too large or small for their columns' units, and are "
        "left out: see excluded.tsv. Convert them, as from mL to mm^3."
    )
    table = replace(table, values=np.where(wrong.T, np.nan, table.values.T).T)
    return replace(source, table=table, excluded=excluded, notes=[*source.notes, note])


def _refuse_repeats(sheet: PeopleTable) -> None:
    table, id_column = sheet.table, sheet.table.require(*ID_COLUMNS)
    run_column = table.find(*RUN_COLUMNS)
    runs = table.text(run_column) if run_column else list(map(entities, table.text(id_column)))
    first: dict[object, int] = {}
    for row, key in enumerate(zip(sheet.keys, runs, strict=True)):
        if (earlier := first.setdefault(key, row)) != row:
            problem = f"{' '.join(filter(None, key[0]))} is also on {table.line_word} {table.lines[earlier]}"
            raise table.fault(
                row, id_column, f"{problem}. Keep one row, or tell them apart by a column session_id or run"
            )


def _holds_numbers(sample: Table, column: str) -> bool:
    """Tell whether a column is mostly numbers. If it is a measure, it must then be all numbers."""
    try:
        return sample.numbers(column) is not None
    except DataError:
        texts = [text for text in sample.text(column) if text]
        return 2 * sum(bool(readings(text.split()[0])) for text in texts) >= len(texts)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:MAX_LISTED]) + f" and {len(names) - MAX_LISTED} more" * (len(names) > MAX_LISTED)
