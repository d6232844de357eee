"""The tables of the classifiers, each with a sidecar that explains its columns."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bids_app.classification.results import (
    VALIDATION,
    Classification,
    ClassifierKey,
    Comparison,
    Multiclass,
    Predictions,
    Result,
    Unclassified,
)
from bids_app.cohort.cohort import Observation
from bids_app.dataset.scan import derivative
from bids_app.io.files import write_bytes
from bids_app.io.tables import read_rows, write_described

TABLES = ("performance", "predictions", "scores", "comparisons", "multiclass", "confusion", "unclassified")
MAPS = "maps"
CLASSIFIERS_FILE = "classifiers.json"
ARRAYS = "classifiers"
PERFORMANCE = {
    "n": "People tested.",
    "auc": "Share of positive-negative pairs within the folds of scores.tsv that are in order; a tie is half.",
    "auc_low": "Lower end of its 95% interval.",
    "auc_high": "Upper end of its 95% interval.",
    "sensitivity": "Share of positives predicted positive in each fold, averaged by the folds' numbers of pairs.",
    "specificity": "Share of negatives predicted negative, likewise.",
    "balanced_accuracy": "Mean of sensitivity and specificity.",
    "balanced_accuracy_low": "Lower end of its 95% interval.",
    "balanced_accuracy_high": "Upper end of its 95% interval.",
    "ppv": "Positive predictive value, among the people tested or at --prevalence.",
    "npv": "Negative predictive value, likewise.",
    "lr_positive": "Sensitivity / (1 - specificity); n/a with no false positive.",
    "lr_negative": "(1 - sensitivity) / specificity; n/a with no true negative.",
    "p_chance": "Permutation p of the AUC.",
    "n_positive": "Positives tested.",
    "n_negative": "Negatives tested.",
    "best_sum": "Largest sensitivity + specificity at any threshold. Optimistic: it is chosen on the people tested.",
    "auc_repeat_mean": "Mean of each repeat's AUC, which is auc.",
    "auc_repeat_sd": "Their SD: the effect of the split, not a standard error.",
    "balanced_accuracy_repeat_mean": "Mean of each repeat's balanced accuracy, which is balanced_accuracy.",
    "balanced_accuracy_repeat_sd": "Their SD.",
}
COMPARISON = {
    "n": "People tested by both.",
    "only_first": "People whom the first alone got right. Over repeats, each counts by how much more often it did.",
    "only_second": "People whom the other alone got right.",
    "p_exact": "McNemar's exact test, two-sided.",
    "p_yates": "McNemar's chi-square test with Yates' correction.",
    "p_exact_holm": "p_exact with Holm's adjustment, within the contrast, the scheme and the kind of rival.",
    "p_yates_holm": "p_yates likewise.",
    "counted_as_chance": "1 if the other is the covariates and did no better than chance, which then took its place.",
}
MEANINGS = {
    "source": "Whose measures: morphoflow, freesurfer or measures.",
    "contrast": "POSITIVE:NEGATIVE, FROM:TO:MONTHS for a conversion, or the groups of a multiclass result.",
    "features": "The feature set; covariates sees no image.",
    "modality": "gm, cbf, one of their four combinations, or table.",
    "cv": "loo, repeated, holdout or site; external with --reference.",
    "other_source": "The source of the second classifier.",
    "other_features": "Its feature set, or chance.",
    "other_modality": "Its modality.",
    "truth": "The person's own group.",
    "predicted": "The more probable group.",
    "probability": "Of the contrast's positive side, at equal priors or at --prevalence.",
    "repeat": "The repeat of the cross-validation, from 1.",
    "fold": "The fold, numbered from 1 through all the repeats. One fitted classifier gave all its scores.",
    "score": "Log odds of the positive side, at equal priors or at --prevalence. Above zero, it is predicted.",
    "caution": "Why this probability deserves less trust.",
    "accuracy": "Share of people put in their own group.",
    "count": "People with this truth and this prediction; the mean over any repeats.",
    "reason": "Why the person is in none of these classifiers.",
    **PERFORMANCE,
}


class DescribedTable(NamedTuple):
    """The columns of a table, and what its sidecar says of the whole and of columns that `MEANINGS` does not cover."""

    columns: Mapping[str, Any]
    description: str
    meanings: Mapping[str, str] = {}
    digits: int = 8

    def write(self, path: Path) -> None:
        known = {**MEANINGS, **self.meanings}
        sidecar = {name: {"Description": known[name]} for name in self.columns if name in known}
        write_described(path, self.columns, {"Description": self.description, **sidecar}, self.digits)


def evaluation_tables(
    found: Classification, scans: Sequence[Observation], predictions: Sequence[Predictions]
) -> dict[str, DescribedTable]:
    """Return each table that has any row, by name. `performance` comes last, so its file marks a finished run."""
    tables = {"unclassified": _unclassified(found.unclassified)} if found.unclassified else {}
    tables |= {"predictions": _predictions(scans, predictions)} if predictions else {}
    tables |= _multiclass(found.multiclass) if found.multiclass else {}
    if found.results:
        tables["scores"] = _scores(scans, found.results)
        tables |= {"comparisons": _comparisons(found.comparisons), "performance": _performance(found.results)}
    return tables


def write_evaluation(
    folder: Path, found: Classification, scans: Sequence[Observation], predictions: Sequence[Predictions]
) -> None:
    for name, table in evaluation_tables(found, scans, predictions).items():
        table.write(folder / f"{name}.tsv")


def _performance(results: Sequence[Result]) -> DescribedTable:
    numbers = {name: np.array([result.performance.get(name, np.nan) for result in results]) for name in PERFORMANCE}
    columns = {**key_columns(result.key for result in results), **numbers}
    return DescribedTable(columns, "How well each classifier tells its contrast apart.")


def _predictions(scans: Sequence[Observation], predictions: Sequence[Predictions]) -> DescribedTable:
    people = [scans[row] for own in predictions for row in own.rows]
    columns = {
        "participant_id": [scan.participant for scan in people],
        "session_id": [scan.session for scan in people],
        **key_columns(own.key for own in predictions for _ in own.rows),
        "truth": np.concatenate([own.truth for own in predictions]),
        "predicted": np.concatenate([own.predicted for own in predictions]),
        "probability": np.concatenate([own.probability for own in predictions]),
    }
    if any(own.cautions for own in predictions):
        columns["caution"] = [caution for own in predictions for caution in own.cautions]
    description = (
        "Predictions by classifiers that never saw the person; the mean over any repeats. An AUC of these would be "
        "biased under cross-validation: use scores.tsv."
    )
    return DescribedTable(columns, description, digits=12)


def _scores(scans: Sequence[Observation], results: Sequence[Result]) -> DescribedTable:
    ordered = [result.scores.take(np.argsort(result.scores.row, kind="stable")) for result in results]
    rows, counts = np.concatenate([own.row for own in ordered]), [len(own.row) for own in ordered]
    sides = [np.array([result.negative, result.positive], object) for result in results]
    keys = key_columns(result.key for result in results)
    columns = {
        "participant_id": np.array([scan.participant for scan in scans], object)[rows],
        "session_id": np.array([scan.session for scan in scans], object)[rows],
        **{name: np.array(values, object).repeat(counts) for name, values in keys.items()},
        "truth": np.concatenate([names[own.truth.astype(int)] for names, own in zip(sides, ordered, strict=True)]),
        "repeat": np.concatenate([own.repeat for own in ordered]) + 1.0,  # floats are the quickest to write
        "fold": np.concatenate([own.fold for own in ordered]) + 1.0,
        "score": np.concatenate([own.log_odds for own in ordered]),
    }
    return DescribedTable(columns, "What each fold's classifier said of everyone who stayed out of it.", digits=10)


def write_scan_predictions(prefix: Path, row: int, predictions: Sequence[Predictions]) -> None:
    """Write the predictions for one row of the cohort, beside that scan's other results."""
    found = [(own, at) for own in predictions for at in np.flatnonzero(own.rows == row)]
    columns = {
        **{name: values for name, values in key_columns(own.key for own, _ in found).items() if name != "cv"},
        "predicted": [own.predicted[at] for own, at in found],
        "probability": np.array([own.probability[at] for own, at in found]),
        "caution": [own.cautions[at] for own, at in found],
        **{name: [own.validation.get(name) for own, _ in found] for name in ("cv", *VALIDATION)},
    }
    if found:
        description = "Predictions by the saved classifiers, each with its performance in the cohort that it came from."
        DescribedTable(columns, description, digits=6).write(derivative(prefix, "predictions.tsv"))


def _comparisons(comparisons: Sequence[Comparison]) -> DescribedTable:
    others = key_columns(test.second or ClassifierKey("", "", "chance", "", "") for test in comparisons)
    columns = {
        **key_columns(test.first for test in comparisons),
        **{f"other_{name}": others[name] for name in ("source", "features", "modality")},
        **{name: np.array([getattr(test, name) for test in comparisons]) * 1 for name in COMPARISON},
    }
    return DescribedTable(columns, "McNemar's tests, in which a person counts once.", COMPARISON)


def _multiclass(results: Sequence[Multiclass]) -> dict[str, DescribedTable]:
    summary = {
        **key_columns(result.key for result in results),
        "n": [round(result.confusion.sum()) for result in results],
        "accuracy": np.array([result.accuracy for result in results]),
        "balanced_accuracy": np.array([result.balanced_accuracy for result in results]),
    }
    meanings = {"balanced_accuracy": "Mean over the groups of the share put in their own group."}
    cells = [
        (result, truth, predicted) for result in results for truth, predicted in np.ndindex(result.confusion.shape)
    ]
    confusion = {
        **key_columns(result.key for result, _, _ in cells),
        "truth": [result.groups[truth] for result, truth, _ in cells],
        "predicted": [result.groups[predicted] for result, _, predicted in cells],
        "count": np.array([result.confusion[truth, predicted] for result, truth, predicted in cells]),
    }
    return {
        "multiclass": DescribedTable(summary, "Three or more groups told apart at once.", meanings),
        "confusion": DescribedTable(confusion, "The confusion matrices of multiclass.tsv, a cell a row."),
    }


def _unclassified(people: Sequence[Unclassified]) -> DescribedTable:
    columns = {
        "participant_id": [person.scan.participant for person in people],
        "session_id": [person.scan.session for person in people],
        **{name: [getattr(person, name) for person in people] for name in ("contrast", "features", "reason")},
    }
    meanings = {"contrast": "The contrast concerned, or all.", "features": "The feature sets concerned, or all."}
    return DescribedTable(columns, "Who is left out of which classifiers, and why.", meanings)


def key_columns(keys: Iterable[ClassifierKey]) -> dict[str, list[str]]:
    listed = list(keys)
    return {name: [key[place] for key in listed] for place, name in enumerate(ClassifierKey._fields)}


def read_scan_predictions(prefix: Path) -> list[dict[str, Any]]:
    required = ("features", "modality", "predicted", "probability", "caution")
    rows = read_rows(derivative(prefix, "predictions.tsv"), "contrast", ("probability", *VALIDATION), required)
    return [dict.fromkeys(VALIDATION, np.nan) | row for row in rows]


def copy_model(source: Path, folder: Path) -> None:
    for path in (*(source / ARRAYS).glob("*.npz"), source / CLASSIFIERS_FILE):
        write_bytes(folder / path.relative_to(source), path.read_bytes())
