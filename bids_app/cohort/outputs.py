"""The tables of the cohort and its norms under `group/`, each with a JSON sidecar."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.cohort.cohort import Cohort, ColumnReading
from bids_app.io.tables import write_described

COHORT_TABLES = ("measures", "excluded", "notes", "columns")
MEASURE_DIGITS = 10


def column_names(cohort: Cohort) -> dict[str, list[str]]:
    """Name each source's columns. A source that shares a name with an earlier one has its own name put before all."""
    taken = {
        "participant_id",
        "session_id",
        "scan",
        "group",
        "caution",
        "unseen_site",
        "age_outside_range",
        *cohort.covariates,
        *cohort.tested,
    }
    names = {}
    for source, table in cohort.sources.items():
        prefix = ""
        while not taken.isdisjoint(prefix + name for name in table.names):
            prefix += f"{source}_"
        names[source] = [prefix + name for name in table.names]
        taken.update(names[source])
    return names


def write_measures(folder: Path, cohort: Cohort) -> None:
    columns = {**id_columns(cohort), "group": cohort.groups, **cohort.covariates}
    for name, values in cohort.tested.items():
        columns[f"tested_{name}" if name in columns and name not in cohort.covariates else name] = values
    sidecar: dict[str, Any] = {
        "Description": "What was measured on each scan that is not left out.",
        "age": {"Units": "years"},
    }
    for source, names in column_names(cohort).items():
        table = cohort.sources[source]
        for name, measure, values in zip(names, table.measures, table.values.T, strict=True):
            columns[name] = values
            sidecar[name] = {"Source": source, "Units": measure.units, "Abnormal": measure.abnormal}
    sidecar["Parameters"] = {source: table.provenance for source, table in cohort.sources.items()}
    write_described(folder / "measures.tsv", columns, sidecar, MEASURE_DIGITS)


def write_findings(folder: Path, cohort: Cohort) -> None:
    """Write `excluded.tsv`, `notes.tsv` and, for a table of `--measures`, `columns.tsv`."""
    if cohort.columns:
        read = {one.name: [getattr(column, one.name) for column in cohort.columns] for one in fields(ColumnReading)}
        write_described(folder / "columns.tsv", read, {"Description": "How each column of --measures was read."})
    excluded = sorted(cohort.excluded, key=lambda item: item.key)
    columns = {
        "participant_id": [item.participant for item in excluded],
        "session_id": [item.session for item in excluded],
        "reason": [item.reason for item in excluded],
    }
    write_described(
        folder / "excluded.tsv", columns, {"Description": "Each person, scan or value that was left out, and why."}
    )
    write_described(
        folder / "notes.tsv", {"note": cohort.notes}, {"Description": "Findings about the cohort and its norms."}
    )


def id_columns(cohort: Cohort) -> dict[str, np.ndarray]:
    """Return the columns that identify each row. `scan` is among them only if a session has several rows."""
    ids = {"participant_id": cohort.people, "session_id": np.array([scan.session for scan in cohort.scans], str)}
    if len({scan.key for scan in cohort.scans}) < len(cohort):
        ids["scan"] = np.array([scan.label for scan in cohort.scans], str)
    return ids
