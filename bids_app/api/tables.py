"""From a user's DataFrames or files to a cohort, and from our tables to DataFrames."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd

from bids_app.api import checks
from bids_app.cohort.assemble import CohortOptions, assemble, require_usable
from bids_app.cohort.cohort import Cohort
from bids_app.cohort.people.table import PeopleTable, people_table, read_people
from bids_app.cohort.sources.external import read_measures
from bids_app.errors import UsageError
from bids_app.io.tables import Table, clean_text
from bids_app.quantities import Direction

SOURCE = "measures"
TableLike = pd.DataFrame | Path | str


def cohort_options(
    group_column: str | None = None,
    control: object = None,
    covariates: str | Sequence[str] = (),
    test: str | Sequence[str] = (),
    measure_columns: str | Sequence[str] = (),
) -> CohortOptions:
    column = None if group_column is None else checks.names("group_column", [group_column])[0]
    healthy = None if control is None else str(control)
    return CohortOptions(
        group_column=column,
        control=healthy,
        covariates=checks.names("covariates", covariates),
        test=checks.names("test", test),
        measure_columns=checks.names("measure_columns", measure_columns),
    )


def table_cohort(
    table: TableLike,
    participants: TableLike | None,
    options: CohortOptions,
    units: Mapping[str, str] | None = None,
    abnormal: Mapping[str, str] | None = None,
) -> Cohort:
    """Assemble a cohort as the command does from `--measures` and `--participants`."""
    measures = _people(table, "table", of_scans=True)
    measures = _declaring(_declaring(measures, "Units", units), "Abnormal", abnormal, get_args(Direction))
    people = [] if participants is None else [_people(participants, "participants", of_scans=False)]
    choice = replace(options.columns, declared=tuple(units or ()))
    cohort = assemble(people, {SOURCE: read_measures(measures, choice)}, options)
    require_usable(cohort)
    return cohort


def as_frame(rows: Iterable[object], kind: type) -> pd.DataFrame:
    """Return instances of a dataclass as rows. There are columns even if there is no row."""
    return pd.DataFrame(map(vars, rows), columns=[column.name for column in fields(kind)])


def _people(table: TableLike, name: str, of_scans: bool) -> PeopleTable:
    if isinstance(table, Path | str):
        return read_people(Path(table), of_scans=of_scans)
    if not isinstance(table, pd.DataFrame):
        raise UsageError(f"{name} must be a DataFrame or the path of a table, not {type(table).__name__}.")
    named = [level for level in table.index.names if level is not None and level not in table.columns]
    frame = table.reset_index(named) if named else table
    cells = np.empty(frame.shape, np.dtypes.StringDType())
    for index, (_, column) in enumerate(frame.items()):
        cells[:, index] = column.to_numpy(
            None if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf" else object
        )
    cells[frame.isna().to_numpy(bool)] = ""
    columns = tuple(clean_text(str(column)) for column in frame.columns)
    return people_table(Table(name, columns, cells, np.arange(len(frame)), line_word="row"), {}, of_scans)


def _declaring(
    table: PeopleTable, key: str, values: Mapping[str, str] | None, choices: Collection[str] = ()
) -> PeopleTable:
    """Add what a parameter says of some columns to the table's sidecar, as the entry `key` of each."""
    parameter, sidecar = key.lower(), dict(table.sidecar)
    if not isinstance(values, Mapping | None):
        raise UsageError(f"{parameter} must map the names of columns to text, not be {values!r}.")
    for column, value in (values or {}).items():
        checks.one_of(f"Each key of {parameter}", column, table.table.columns)
        entry = {**table.about(column), parameter: checks.names(f"{parameter}[{column!r}]", [value], choices)[0]}
        sidecar = {column: entry} | {name: other for name, other in sidecar.items() if name != column}
    return replace(table, sidecar=sidecar)
