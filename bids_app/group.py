"""The group level: one cohort, from its measures to norms, classifiers and a report."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from bids_app.classification.options import ClassifierOptions
from bids_app.classification.results import Classification
from bids_app.classification.run.step import clear_classification, run_classification
from bids_app.classification.section.words import classifier_methods
from bids_app.cohort.assemble import CohortOptions, require_usable
from bids_app.cohort.cohort import Cohort
from bids_app.cohort.outputs import COHORT_TABLES, write_measures
from bids_app.cohort.run import CohortFiles, read_cohort, report_findings
from bids_app.derivatives.model import finish_model, start_model
from bids_app.errors import UsageError
from bids_app.io.files import exclusive, remove_folder, remove_leftovers
from bids_app.io.tables import remove_tables
from bids_app.norms.outputs import NORM_TABLES
from bids_app.norms.run.reference import Reference
from bids_app.norms.run.step import run_norms, with_findings
from bids_app.norms.scored import SourceNorms
from bids_app.norms.section.methods import norm_methods
from bids_app.norms.store import NORMS_FILE
from bids_app.report.citation import write_citation
from bids_app.running.logs import describe
from bids_app.settings import Settings

log = logging.getLogger(__name__)


def run_group(settings: Settings) -> None:
    """Run each step. A step writes its own results, so a fault in one costs none of the others' and is raised last."""
    reference = Reference.read(settings.reference) if settings.reference else None
    cohort, folder = load_cohort(settings, reference), settings.output_dir / "group"
    faults: list[Exception] = []
    norms: dict[str, SourceNorms] = {}
    classification = None
    with exclusive(folder):
        _start_outputs(cohort, reference, settings)
        with _collecting(faults):
            norms = run_norms(cohort, reference, folder, settings.norm_model, settings.adapt_site)
            cohort = with_findings(cohort, norms)
        report_findings(cohort, folder)
        with _collecting(faults):
            classification = classify(cohort, settings)
        if settings.saves_model and not faults:
            finish_model(folder / "model")
        with _collecting(faults):
            write_reports(cohort, norms, classification, settings, [describe(fault) for fault in faults])
    for fault in faults[1:]:
        log.error("%s", describe(fault))
    if faults:
        raise faults[0]
    log.info("Done. The results are in %s", folder if settings.no_report else f"{folder}.html and {folder}")


def load_cohort(settings: Settings, reference: Reference | None = None) -> Cohort:
    options = settings.subset(CohortOptions)
    options = reference.cohort_options(options, settings.adapt_site) if reference else options
    return read_cohort(settings.subset(CohortFiles), options)


def classify(cohort: Cohort, settings: Settings) -> Classification | None:
    options = settings.subset(ClassifierOptions)
    return run_classification(cohort, options, settings.output_dir, settings.reference, settings.saves_model)


def write_reports(
    cohort: Cohort,
    norms: Mapping[str, SourceNorms],
    found: Classification | None,
    settings: Settings,
    problems: Sequence[str] = (),
) -> None:
    """Write the methods text and, unless `--no-report`, the page. `problems` tell of the steps that failed."""
    found, from_reference = found or Classification(), bool(settings.reference)
    paragraphs = {
        "Norms": norm_methods({name: one.model for name, one in norms.items()}, from_reference, settings.adapt_site),
        "Classification": found.results
        and classifier_methods(found, settings.subset(ClassifierOptions), from_reference),
    }
    methods = {heading: text for heading, text in paragraphs.items() if text}
    write_citation(settings.output_dir, cohort, methods)
    if not settings.no_report:
        from bids_app.report.group import write_group_report  # what draws is slow to import

        write_group_report(
            settings.output_dir,
            cohort,
            norms,
            found,
            group_methods=methods,
            sessions=settings.session_label,
            problems=problems,
        )


def _start_outputs(cohort: Cohort, reference: Reference | None, settings: Settings) -> None:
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
    remove_tables(folder, (*COHORT_TABLES, *NORM_TABLES, "methods"))
    clear_classification(folder, settings.saves_model)
    (settings.output_dir / "group.html").unlink(missing_ok=True)
    remove_folder(folder / "figures")
    write_measures(folder, cohort)
    if cohort.conflicts or not len(cohort):
        report_findings(cohort, folder)
    require_usable(cohort)
    log.info("%d scans of %d people: %s", len(cohort), len(set(cohort.people)), folder / "measures.tsv")


@contextmanager
def _collecting(faults: list[Exception]) -> Iterator[None]:
    try:
        yield
    except Exception as fault:
        faults.append(fault)
