"""The classifiers of the group level, and their use through `--reference`.

Most cohorts of norms have one group, so nothing heavy is imported until there is something to classify.
"""

import logging
from pathlib import Path

from bids_app.cohort.classification.contrasts import choose_contrasts
from bids_app.cohort.classification.results import Classification
from bids_app.cohort.cohort import Cohort
from bids_app.dataset.classification.tables import (
    CLASSIFIERS_FILE,
    clear_model,
    clear_results,
    copy_model,
    write_scan_predictions,
)
from bids_app.dataset.model import model_folder
from bids_app.settings import Settings

log = logging.getLogger(__name__)


def clear_classification(settings: Settings) -> None:
    """Remove an earlier run's results and, unless they may be the reference, its saved classifiers."""
    clear_results(settings.output_dir / "group")
    if settings.saves_model:
        clear_model(settings.output_dir / "group" / "model")


def run_classification(cohort: Cohort, settings: Settings) -> Classification | None:
    """Fit and cross-validate, or apply the saved classifiers, and write the results. None if there is nothing to do."""
    folder = settings.output_dir / "group"
    clear_classification(settings)
    if settings.reference:
        if not (model := _saved_classifiers(settings)):
            return None
        from bids_app.steps.classifiers.applying import validate_externally

        classification = validate_externally(model, cohort, settings)
        if settings.saves_model:
            copy_model(model, folder / "model")
    else:
        if not (contrasts := choose_contrasts(cohort, settings.contrast, settings.conversion)):
            return None
        from bids_app.steps.classifiers.fitting import classify_cohort

        classification = classify_cohort(contrasts, cohort, settings)
    for note in classification.notes:
        log.warning("%s", note)
    if classification.results:
        log.info("Evaluated %d classifiers: %s", len(classification.results), folder / "performance.tsv")
    return classification


def predict_scans(cohort: Cohort, settings: Settings) -> None:
    """Write each T1w scan's probabilities from the classifiers of `--reference`, if it has any."""
    if not (model := _saved_classifiers(settings)):
        return
    from bids_app.steps.classifiers.applying import predict_cohort

    predictions, notes = predict_cohort(model, cohort, settings)
    for note in notes:
        log.warning("%s", note)
    for row, scan in enumerate(cohort.scans):
        if scan.t1w:
            write_scan_predictions(settings.output_dir / scan.t1w, row, predictions)


def _saved_classifiers(settings: Settings) -> Path | None:
    assert settings.reference is not None
    folder = model_folder(settings.reference)
    return folder if (folder / CLASSIFIERS_FILE).exists() else None
