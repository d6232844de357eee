"""The tables of scores: the cohort's under `group/`, and each scan's own `<src>_zscores.tsv`."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

import numpy as np

from bids_app.cohort.cohort import Cohort
from bids_app.cohort.derived import FROM_VOLUMES
from bids_app.cohort.outputs import column_names, id_columns
from bids_app.dataset.scan import derivative
from bids_app.errors import DataError, MissingInputError
from bids_app.io.tables import read_rows, write_described
from bids_app.io.typed import read_typed
from bids_app.norms.cautions import AGE_OUTSIDE, FLAG_CENTILE, UNSEEN_SITE, in_words
from bids_app.norms.detection import Detection
from bids_app.norms.sentences import UNSCORED_BY_BUILT_IN, caution_sentences, describe_norms
from bids_app.quantities import VOLUME, quantities_of

if TYPE_CHECKING:  # a person's report reads scores without importing SciPy
    from bids_app.norms.scored import SourceNorms
    from bids_app.norms.scoring import Scores

NORM_TABLES = ("zscores", "centiles", "flags", "detection")
SCORE_DIGITS = 6
OWN_MODEL = "group/model/norms.json"  # as the scores of its own cohort name it
CAUTION_COLUMNS = {"unseen_site": UNSEEN_SITE, "age_outside_range": AGE_OUTSIDE}

SCORES_NOTE = "A control's own scores come from a fit without that person."
FLAGS = ("low", "high", "normal")

log = logging.getLogger(__name__)


class _Model(TypedDict):
    Path: str
    SHA256: str
    Description: NotRequired[str]


class _Curve(TypedDict):
    Ages: np.ndarray
    Bands: np.ndarray
    Adjusted: float | None


class _Covariates(TypedDict, total=False):
    age: float | None
    sex: str


class _ScanSidecar(TypedDict):
    """What is read back from `<src>_zscores.json`."""

    Reference: _Model
    Covariates: _Covariates
    Curves: NotRequired[dict[str, _Curve]]
    Cautions: NotRequired[list[str]]
    Unscored: NotRequired[str | None]


def write_scores(folder: Path, cohort: Cohort, scores: Mapping[str, "Scores"]) -> None:
    """Write `zscores`, `centiles` and `flags`, with a row for each scan that has a score."""
    scored = np.any([np.isfinite(found.z).any(axis=1) for found in scores.values()], axis=0)
    ids = {name: values[scored] for name, values in id_columns(cohort).items()}
    names = column_names(cohort)
    nobody = np.zeros(len(cohort), bool)
    marks = {
        column: np.any([found.cautioned.get(caution, nobody) for found in scores.values()], axis=0)[scored].astype(
            float
        )
        for column, caution in CAUTION_COLUMNS.items()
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
        sidecar |= {column: {"Description": f"1: {caution}"} for column, caution in CAUTION_COLUMNS.items()}
        write_described(folder / f"{file}.tsv", {**ids, **values, **marks}, sidecar, SCORE_DIGITS)
    all_names = np.array([name for source in scores for name in names[source]], object)
    flagged = np.hstack([found.flagged[scored] for found in scores.values()])
    cautions = ([one for found in scores.values() for one in found.cautions_of(row)] for row in np.flatnonzero(scored))
    columns = {
        **ids,
        "flagged": [", ".join(all_names[row]) for row in flagged],
        "caution": list(map(in_words, cautions)),
    }
    description = f"The measures in the abnormal {FLAG_CENTILE:g}% of the norms, and reasons to doubt the scores."
    write_described(folder / "flags.tsv", columns, {"Description": description})


def write_detection(folder: Path, detections: Mapping[str, Sequence[Detection]]) -> None:
    rows = [{"source": source, **vars(found)} for source, listed in detections.items() for found in listed]
    columns = {name: [row[name] for row in rows] for name in ("source", *Detection.__dataclass_fields__)}
    description = (
        "Each measure's z-score, patients against controls: the AUC, and sensitivity where it equals specificity."
    )
    write_described(folder / "detection.tsv", columns, {"Description": description}, SCORE_DIGITS)


def write_scan_scores(prefix: Path, norms: "SourceNorms", row: int, suffix: str, reference: Mapping[str, Any]) -> None:
    """Write the scores of the measures that one scan gave. `reference` says which model made them."""
    quantities = {quantity.kind: quantity for quantity in quantities_of(suffix)}
    kinds = [VOLUME.kind if measure in FROM_VOLUMES else measure.kind for measure in norms.table.measures]
    at = [index for index, kind in enumerate(kinds) if kind in quantities]
    measures, scores = [norms.table.measures[index] for index in at], norms.scores
    flags = np.where(scores.flagged[row, at], np.where(scores.z[row, at] < 0, "low", "high"), "normal")
    cautions = dict.fromkeys(one for measure in measures for one in scores.cautions_of(row, measure.kind))
    columns: dict[str, Any] = {
        "name": [measure.name for measure in measures],
        "value": norms.table.values[row, at],
        "units": [measure.units for measure in measures],
        "expected": scores.expected[row, at],
        "z": scores.z[row, at],
        "centile": scores.centile[row, at],
        "flag": np.where(np.isnan(scores.z[row, at]), "", flags),
        "caution": [in_words(scores.cautions_of(row, measure.kind)) for measure in measures],
    }
    sidecar = {
        "Description": "Each measure among healthy people of the same age and covariates; expected is their median.",
        "Reference": {**reference, "Description": describe_norms(norms.model, reference.get("Path") == OWN_MODEL)},
        "Cautions": list(caution_sentences(cautions, norms.model, norms.cohort, norms.table, row)),
        "Unscored": UNSCORED_BY_BUILT_IN if norms.model.built_in else None,
        "Controls": asdict(norms.model.cohort) if norms.model.cohort else None,
        "Covariates": {name: values[row] for name, values in norms.cohort.covariates.items()},
        "Curves": {
            name: {"Ages": curves.ages.round(2), "Bands": curves.bands, "Adjusted": curves.adjusted[row]}
            for name, curves in norms.main_curves.items()
            if name in columns["name"]
        },
    }
    write_described(derivative(prefix, "zscores.tsv"), columns, sidecar, SCORE_DIGITS)


def read_scan_scores(prefix: Path) -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
    """Read a scan's rows of scores, by measure, and their sidecar. Both are empty without sound scores."""
    path, numbers = derivative(prefix, "zscores.tsv"), ("value", "z", "centile")
    with suppress(DataError, MissingInputError):
        rows = {row["name"]: row for row in read_rows(path, "name", numbers, (*numbers, "units", "flag", "caution"))}
        if not rows:
            return {}, {}
        sidecar = read_typed(path.with_suffix(".json"), _ScanSidecar)
        if all(map(_is_score, rows.values())) and all(
            name in rows and _is_curve(curve) for name, curve in sidecar.get("Curves", {}).items()
        ):
            return rows, sidecar
    _warn_of_damage(path)
    return {}, {}


def _is_score(row: Mapping[str, Any]) -> bool:
    return not row["flag"] or (row["flag"] in FLAGS and 0 <= row["centile"] <= 100 and isfinite(row["z"]))


def _is_curve(curve: _Curve) -> bool:
    return curve["Bands"].shape == (3, curve["Ages"].size) == (3, *curve["Ages"].shape)


@cache  # a run reads each table many times
def _warn_of_damage(path: Path) -> None:
    log.warning("%s or its sidecar is damaged, so those scores are not used. Run the level that made it again.", path)
