"""The classifiers of the group level, and their use through `--reference`.

Most cohorts of norms have one group, so nothing heavy is imported until there is something to classify.
"""

import logging
from dataclasses import replace
from pathlib import Path

from bids_app.classification.contrasts import choose_contrasts
from bids_app.classification.options import ClassifierOptions
from bids_app.classification.outputs.tables import (
    CLASSIFIERS_FILE,
    copy_model,
    write_evaluation,
    write_scan_predictions,
)
from bids_app.classification.results import Classification
from bids_app.cohort.cohort import Cohort
from bids_app.derivatives.model import model_folder
from bids_app.running.resources import Limits

log = logging.getLogger(__name__)


def check_classification(cohort: Cohort, options: ClassifierOptions, output_dir: Path, reference: Path | None) -> None:
    """Refuse any option that this cohort, or the saved classifiers, do not allow. Nothing is written."""
    if reference:
        if model := _saved_classifiers(reference):
            from bids_app.classification.run.applying import choose_saved
            from bids_app.classification.store import SavedModel

            choose_saved(SavedModel.read(model), cohort, options)
    elif choose_contrasts(cohort, options.contrast, options.conversion):
        from bids_app.classification.run.fitting import check_options

        check_options(cohort, options, output_dir)


def run_classification(
    cohort: Cohort,
    options: ClassifierOptions,
    output_dir: Path,
    reference: Path | None,
    saves_model: bool,
    folder: Path | None = None,
) -> Classification | None:
    """Fit and cross-validate, or apply saved classifiers, and write the results. Returns None if there are none.

    Participant results are read from `output_dir`. Everything is written to `folder`, by default its `group`.
    The caller removes what an earlier run left there.
    """
    folder = folder or output_dir / "group"
    if reference:
        if not (model := _saved_classifiers(reference)):
            return None
        from bids_app.classification.run.applying import validate_externally

        found = validate_externally(model, cohort, options, output_dir, folder)
        if saves_model:
            copy_model(model, folder / "model")
    else:
        if not (contrasts := choose_contrasts(cohort, options.contrast, options.conversion)):
            return None
        from bids_app.classification.run.fitting import classify_cohort

        found = classify_cohort(contrasts, cohort, options, output_dir, folder)
        write_evaluation(folder, found, cohort.scans, [result.predictions for result in found.results])
    for note in (*found.alerts, *found.notes):
        log.warning("%s", note)
    if found.results:
        log.info("Evaluated %d classifiers: %s", len(found.results), output_dir / "group" / "performance.tsv")
    return found


def predict_scans(cohort: Cohort, options: ClassifierOptions, output_dir: Path, reference: Path) -> None:
    """Write each T1w scan's probabilities from the classifiers of `--reference`, if it has any."""
    if not (model := _saved_classifiers(reference)):
        return
    from bids_app.classification.run.applying import predict_cohort

    alone = replace(options, limits=Limits(1, options.limits.mem_mb))  # this is already one person's task on a worker
    predictions, notes = predict_cohort(model, cohort, alone, output_dir)
    for note in notes:
        log.warning("%s", note)
    for row, scan in enumerate(cohort.scans):
        if scan.t1w:
            write_scan_predictions(output_dir / scan.t1w, row, predictions)


def _saved_classifiers(reference: Path) -> Path | None:
    folder = model_folder(reference)
    return folder if (folder / CLASSIFIERS_FILE).exists() else None
