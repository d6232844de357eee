"""`quality.tsv`: the verdict and the metrics of every scan."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.cohort.cohort import Cohort
from bids_app.cohort.section.outliers import QualityTable
from bids_app.cohort.sources.own import key_of
from bids_app.derivatives.records import Record, find_records
from bids_app.io.tables import write_described
from bids_app.modalities import MODALITIES

QUALITY_TABLE = "quality"
MEANINGS = {
    "suffix": "The kind of scan.",
    "status": "pass, warn or fail. A scan that fails is left out.",
    "reasons": "For a warning or a failure.",
    "distance": "The largest of the report's metrics, in robust SDs from the median of the scans of this kind.",
    "used": "1 if the scan is in measures.tsv, and 0 if excluded.tsv says why it is not.",
    "scan": "Its name, as --exclude takes it.",
}


def cohort_records(output_dir: Path, cohort: Cohort, sessions: Collection[str] = ()) -> list[Record]:
    """Return the records of everyone who is in the cohort or left out of it, in the selected `sessions`."""
    people = {*cohort.people.tolist(), *(item.participant for item in cohort.excluded)}
    return [
        record
        for record in find_records(output_dir)
        if f"sub-{record.participant}" in people and (not sessions or record.session in sessions)
    ]


def used_records(records: Sequence[Record], cohort: Cohort) -> list[Record]:
    stems = {"/".join(stem.split("/")[-2:]) for scan in cohort.scans for stem in scan.stems.values()}
    return [record for record in records if f"{record.datatype}/{record.stem}" in stems]


def quality_tables(records: Sequence[Record]) -> dict[str, QualityTable]:
    """Return a table for each kind of scan that there is, by its title."""
    scans = {one.title: [record for record in records if record.suffix == one.suffix] for one in MODALITIES}
    return {title: QualityTable.of(own) for title, own in scans.items() if own}


def write_quality(folder: Path, records: Sequence[Record], cohort: Cohort) -> None:
    """Write a row for each scan, and a column for each number that any QC file holds."""
    distances = {row.record: row.distance for table in quality_tables(records).values() for row in table.rows}
    metrics = [name for record in records for name, value in record.qc.items() if type(value) in (int, float)]
    used = set(used_records(records, cohort))
    columns: dict[str, Any] = {
        "participant_id": [key_of(record)[0] for record in records],
        "session_id": [key_of(record)[1] for record in records],
        "suffix": [record.suffix for record in records],
        "status": [record.status for record in records],
        "reasons": [" ".join(record.reasons) for record in records],
        **{name: np.array([record.qc.get(name) for record in records], float) for name in dict.fromkeys(metrics)},
        "distance": [distances[record] if record.complete else None for record in records],
        "used": [int(record in used) for record in records],
        "scan": [f"{record.stem}_{record.suffix}" for record in records],
    }
    sidecar = {name: {"Description": meaning} for name, meaning in MEANINGS.items()}
    description = (
        "The quality of each scan. Its metrics are those of the scan's qc.json, and n/a in other kinds of scan."
    )
    write_described(folder / f"{QUALITY_TABLE}.tsv", columns, {"Description": description, **sidecar}, digits=6)
