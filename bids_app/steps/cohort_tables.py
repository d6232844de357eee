"""Write the cohort's own tables, which need no fit, and tell the user what they hold."""

import logging
import shutil
import textwrap

from bids_app.cohort.cohort import Cohort
from bids_app.dataset.files import remove_leftovers
from bids_app.dataset.group_tables import clear_tables, write_findings, write_measures
from bids_app.dataset.model import start_model
from bids_app.dataset.saved_norms import NORMS_FILE
from bids_app.errors import DataError, UsageError
from bids_app.settings import Settings
from bids_app.steps.classification import clear_classification
from bids_app.steps.reference import Reference

LOGGED_NOTES = 30
LOG_WIDTH = 400  # characters of a note; notes.tsv has it whole

log = logging.getLogger(__name__)


def start_outputs(cohort: Cohort, reference: Reference | None, settings: Settings) -> None:
    """Replace an earlier run's results by this cohort's measures, then stop if nothing more can be made of them."""
    folder = settings.output_dir / "group"
    model = folder / "model" / NORMS_FILE
    if reference:
        if settings.adapt_site and model.resolve() == reference.path.resolve():
            raise UsageError(f"--adapt-site would overwrite {model}. Give another output folder.")
        for source in cohort.sources:
            reference.for_cohort(cohort, source)
    if settings.saves_model:
        start_model(model.parent)
        model.unlink(missing_ok=True)
    remove_leftovers(folder)
    clear_tables(folder)
    clear_classification(settings)
    for report in (settings.output_dir / "group.html", folder / "methods.json"):
        report.unlink(missing_ok=True)
    shutil.rmtree(folder / "figures", ignore_errors=True)
    write_measures(folder, cohort)
    if cohort.conflicts or not len(cohort):
        report_findings(cohort, settings)
    require_usable(cohort)
    log.info("%d scans of %d people: %s", len(cohort), len(set(cohort.people)), folder / "measures.tsv")


def report_findings(cohort: Cohort, settings: Settings) -> None:
    folder = settings.output_dir / "group"
    write_findings(folder, cohort)
    for note in cohort.notes[:LOGGED_NOTES]:
        log.warning("%s", textwrap.shorten(note, LOG_WIDTH, placeholder=" ... (see group/notes.tsv)"))
    if cohort.excluded:
        people = len({item.participant for item in cohort.excluded})
        log.warning("Scans or values are left out (people affected: %d): %s", people, folder / "excluded.tsv")


def require_usable(cohort: Cohort) -> None:
    if not len(cohort):
        examples = "; ".join(f"{item.participant}: {item.reason}" for item in cohort.excluded[:3])
        raise DataError(f"Every scan is left out, such as {examples}. Mend that, and run again.")
    if cohort.conflicts:
        raise UsageError(" ".join(cohort.conflicts))
