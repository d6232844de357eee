"""The group level: one cohort, from its measures to norms, classifiers and a report."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from bids_app.dataset.files import exclusive
from bids_app.dataset.model import finish_model
from bids_app.running.logs import describe
from bids_app.settings import Settings
from bids_app.steps.classification import run_classification
from bids_app.steps.cohort import load_cohort
from bids_app.steps.cohort_tables import report_findings, start_outputs
from bids_app.steps.norms import run_norms, with_findings
from bids_app.steps.reference import Reference
from bids_app.steps.reports import write_citation, write_group_report

log = logging.getLogger(__name__)


def run_group(settings: Settings) -> None:
    """Each step writes its own results, so a fault in one costs none of the others'. It is raised at the end."""
    reference = Reference.read(settings.reference) if settings.reference else None
    cohort = reference.load_cohort(settings) if reference else load_cohort(settings)
    folder = settings.output_dir / "group"

    faults: list[Exception] = []
    norms = classification = None
    with exclusive(folder):
        start_outputs(cohort, reference, settings)
        with _collecting(faults):
            norms = run_norms(cohort, reference, settings)
            cohort = with_findings(cohort, norms)
        report_findings(cohort, settings)
        with _collecting(faults):
            classification = run_classification(cohort, settings)
        if settings.saves_model and not faults:
            finish_model(folder / "model")
        with _collecting(faults):
            write_citation(settings, cohort, norms, classification)
            if not settings.no_report:
                write_group_report(cohort, norms, classification, settings, [describe(fault) for fault in faults])

    for fault in faults[1:]:
        log.error("%s", describe(fault))
    if faults:
        raise faults[0]
    log.info("Done. The results are in %s", folder if settings.no_report else f"{folder}.html and {folder}")


@contextmanager
def _collecting(faults: list[Exception]) -> Iterator[None]:
    try:
        yield
    except Exception as fault:
        faults.append(fault)
