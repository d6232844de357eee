"""The tables of the cohort and its norms under `group/`, each with a JSON sidecar."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.cohort.cohort import Cohort
from bids_app.cohort.detection import Detection
from bids_app.cohort.norms.scoring import AGE_OUTSIDE, FLAG_CENTILE, UNSEEN_SITE, Scores
from bids_app.dataset.files import write_json
from bids_app.dataset.tables import write_table

TABLES = ("measures", "excluded", "notes", "zscores", "centiles", "flags", "detection")
MEASURE_DIGITS, SCORE_DIGITS = 10, 6
DOUBT_COLUMNS = {"unseen_site": UNSEEN_SITE, "age_outside_range": AGE_OUTSIDE}
SCORES_NOTE = "A control's own scores come from a fit without that person."


def clear_tables(folder: Path) -> None:
    """Remove an earlier run's tables, which would pass for this one's if it stopped before writing its own."""
    for name in TABLES:
        for extension in (".tsv", ".json"):
            (folder / f"{name}{extension}").unlink(missing_ok=True)


def column_names(cohort: Cohort) -> dict[str, list[str]]:
    """Each source's columns. A source that shares a name with an earlier one gets its own name as a prefix on all."""
    taken = {"participant_id", "session_id", "scan", "group", "caution", *DOUBT_COLUMNS, *cohort.covariates}
    names = {}
    for source, table in cohort.sources.items():
        prefix = ""
        while not taken.isdisjoint(prefix + name for name in table.names):
            prefix += f"{source}_"
        names[source] = [prefix + name for name in table.names]
        taken.update(names[source])
    return names


def write_measures(folder: Path, cohort: Cohort) -> None:
    columns = {**_ids(cohort), "group": cohort.groups, **cohort.covariates}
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
    _write(folder, "measures", columns, sidecar, MEASURE_DIGITS)


def write_findings(folder: Path, cohort: Cohort) -> None:
    """Who was left out, and the notes."""
    excluded = sorted(cohort.excluded, key=lambda item: item.key)
    columns = {
        "participant_id": [item.participant for item in excluded],
        "session_id": [item.session for item in excluded],
        "reason": [item.reason for item in excluded],
    }
    _write(folder, "excluded", columns, {"Description": "Each person, scan or value that was left out, and why."})
    _write(folder, "notes", {"note": cohort.notes}, {"Description": "Findings about the cohort and its norms."})


def write_scores(folder: Path, cohort: Cohort, scores: Mapping[str, Scores]) -> None:
    """`zscores`, `centiles` and `flags`, with a row for each scan that has a score."""
    scored = np.any([np.isfinite(found.z).any(axis=1) for found in scores.values()], axis=0)
    ids = {name: values[scored] for name, values in _ids(cohort).items()}
    names = column_names(cohort)
    nobody = np.zeros(len(cohort), bool)
    doubts = {
        column: np.any([found.doubts.get(doubt, nobody) for found in scores.values()], axis=0)[scored].astype(float)
        for column, doubt in DOUBT_COLUMNS.items()
    }
    for file, field, meaning in (("zscores", "z", "Normal deviates"), ("centiles", "centile", "Centiles, 0 to 100,")):
        values = {
            name: column
            for source, found in scores.items()
            for name, column in zip(names[source], getattr(found, field)[scored].T, strict=True)
        }
        sidecar: dict[str, Any] = {
            "Description": f"{meaning} among healthy people of the same age and covariates. {SCORES_NOTE}"
        }
        sidecar |= {column: {"Description": f"1: {doubt}"} for column, doubt in DOUBT_COLUMNS.items()}
        _write(folder, file, {**ids, **values, **doubts}, sidecar, SCORE_DIGITS)
    all_names = np.array([name for source in scores for name in names[source]], object)
    flagged = np.hstack([found.flagged[scored] for found in scores.values()])
    cautions = zip(*(np.array(found.cautions, object)[scored] for found in scores.values()), strict=True)
    columns = {
        **ids,
        "flagged": [", ".join(all_names[row]) for row in flagged],
        "caution": ["; ".join(dict.fromkeys(filter(None, "; ".join(row).split("; ")))) for row in cautions],
    }
    description = f"The measures in the abnormal {FLAG_CENTILE:g}% of the norms, and reasons to doubt the scores."
    _write(folder, "flags", columns, {"Description": description})


def write_detection(folder: Path, detections: Mapping[str, Sequence[Detection]]) -> None:
    rows = [{"source": source, **vars(found)} for source, listed in detections.items() for found in listed]
    columns = {name: [row[name] for row in rows] for name in ("source", *Detection.__dataclass_fields__)}
    description = (
        "Each measure's z-score, patients against controls: the AUC, and sensitivity where it equals specificity."
    )
    _write(folder, "detection", columns, {"Description": description}, SCORE_DIGITS)


def _ids(cohort: Cohort) -> dict[str, np.ndarray]:
    """The column `scan` is there only if a session has several rows."""
    ids = {"participant_id": cohort.people, "session_id": np.array([scan.session for scan in cohort.scans], str)}
    if len({scan.key for scan in cohort.scans}) < len(cohort):
        ids["scan"] = np.array([scan.label for scan in cohort.scans], str)
    return ids


def _write(folder: Path, name: str, columns: Mapping[str, Any], sidecar: Mapping[str, Any], digits: int = 8) -> None:
    write_json(folder / f"{name}.json", sidecar)
    write_table(folder / f"{name}.tsv", columns, digits=digits)
