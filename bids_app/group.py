"""The group level: one cohort, from its measures to norms, rates, classifiers, statistics and a report."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bids_app.change.outputs import RATES_TABLE
from bids_app.change.run.group import run_rates
from bids_app.classification.options import ClassifierOptions
from bids_app.classification.outputs.tables import MAPS
from bids_app.classification.outputs.tables import TABLES as CLASSIFIER_TABLES
from bids_app.classification.results import Classification
from bids_app.classification.run.step import check_classification, run_classification
from bids_app.classification.section.words import classifier_methods
from bids_app.cohort.assemble import CohortOptions, require_usable
from bids_app.cohort.cohort import Cohort
from bids_app.cohort.outputs import COHORT_TABLES, write_findings, write_measures
from bids_app.cohort.run import CohortFiles, read_cohort, report_findings
from bids_app.cohort.section.demographics import DEMOGRAPHICS_TABLE, write_demographics
from bids_app.cohort.section.methods import cohort_methods
from bids_app.cohort.section.quality import QUALITY_TABLE, cohort_records, write_quality
from bids_app.derivatives.model import MODEL
from bids_app.derivatives.staging import GROUP, staged
from bids_app.errors import UsageError
from bids_app.norms.outputs import NORM_TABLES
from bids_app.norms.run.members import MEMBERS
from bids_app.norms.run.reference import Reference
from bids_app.norms.run.step import require_built_in, run_norms, with_findings
from bids_app.norms.section.methods import norm_methods
from bids_app.report.citation import PARTICIPANTS, save_group_methods, write_citation
from bids_app.report.members import update_members
from bids_app.report.results import QUALITY_PAGE, GroupResults
from bids_app.running.logs import describe
from bids_app.running.tasks import Workers
from bids_app.settings import Settings
from bids_app.statistics.options import StatisticsOptions
from bids_app.statistics.outputs import STATISTICS_TABLE
from bids_app.statistics.run.step import check_statistics, run_statistics
from bids_app.statistics.section.words import statistics_methods

# All that a run can write under `group/`, besides the model. What an earlier run left under these names goes.
TABLES = (
    *COHORT_TABLES,
    *NORM_TABLES,
    *CLASSIFIER_TABLES,
    RATES_TABLE,
    STATISTICS_TABLE,
    QUALITY_TABLE,
    DEMOGRAPHICS_TABLE,
    "methods",
)
FOLDERS = (MAPS, MEMBERS, "figures")

log = logging.getLogger(__name__)


def run_group(settings: Settings) -> None:
    """Check every option and input, build the results aside, and put them in place if they are whole."""
    _check_options(settings)
    reference = Reference.read(settings.reference) if settings.reference else None
    cohort, folder = load_cohort(settings, reference), settings.output_dir / GROUP
    _check_against_cohort(cohort, reference, settings)
    files = [f"{name}.{extension}" for name in TABLES for extension in ("tsv", "json")]
    faults: list[Exception] = []
    with staged(settings.output_dir, [*files, QUALITY_PAGE, *FOLDERS, *[MODEL] * settings.saves_model]) as stage:
        with _collecting(faults):
            _run_steps(cohort, reference, settings, stage.folder, faults)
        if not faults:
            stage.finish()
            write_citation(settings.output_dir, cohort)
        else:
            with suppress(OSError):  # the fault may be the disk itself
                if stage.abandon():
                    write_citation(settings.output_dir, cohort)
    for fault in faults[1:]:
        log.error("%s", describe(fault))
    if faults:
        raise faults[0]
    with Workers(settings.limits) as workers:
        update_members(settings.subset(CohortFiles), workers)
    log.info("Done. The results are in %s", folder if settings.no_report else f"{folder}.html and {folder}")


def _check_options(settings: Settings) -> None:
    if settings.adapt_site and not settings.reference and not settings.built_in_norms:
        raise UsageError("--adapt-site adapts the built-in norms or a saved model. Leave out --reference none.")
    if settings.measure_columns and not settings.measures:
        raise UsageError("--measure-columns names columns of a table. Give that table with --measures.")


def _check_against_cohort(cohort: Cohort, reference: Reference | None, settings: Settings) -> None:
    """Refuse options that do not fit the cohort, before anything is written."""
    if reference:
        model = settings.output_dir / GROUP / MODEL
        if settings.adapt_site and model.resolve() == reference.path.parent.resolve():
            raise UsageError(f"--adapt-site would overwrite {model}. Give another output folder.")
        for source in cohort.sources:
            reference.for_cohort(cohort, source)
    elif settings.adapt_site and len(cohort):
        require_built_in(cohort)
    if len(cohort) and not cohort.conflicts:
        check_classification(cohort, settings.subset(ClassifierOptions), settings.output_dir, settings.reference)
        check_statistics(cohort, settings.subset(StatisticsOptions))


def _run_steps(
    cohort: Cohort, reference: Reference | None, settings: Settings, folder: Path, faults: list[Exception]
) -> None:
    """Run each step, which writes into `folder` as if it were `group/`. A fault in one does not stop the others."""
    found = GroupResults(cohort, cohort_records(settings.output_dir, cohort, settings.session_label))
    write_measures(folder, cohort)
    if found.records:
        write_quality(folder, found.records, cohort)
    if cohort.conflicts or not len(cohort):
        report_findings(cohort, folder)
    require_usable(cohort)
    log.info("%d scans of %d people: group/measures.tsv", len(cohort), len(set(cohort.people)))
    write_demographics(folder, found.demographics)
    with _collecting(faults):
        model, adapt = settings.norm_model, settings.adapt_site
        found.norms = run_norms(cohort, reference, folder, model, adapt, built_in=settings.built_in_norms)
        found.cohort = with_findings(cohort, found.norms)
    with _collecting(faults):
        found.rates = run_rates(cohort, settings.output_dir, folder, settings.freesurfer_dir)
        found.cohort = found.cohort.adding(found.rates.notes if found.rates else ())
    report_findings(found.cohort, folder)
    with _collecting(faults):
        found.classification = classify(found.cohort, settings, folder) or Classification()
    with _collecting(faults):
        options = settings.subset(StatisticsOptions)
        terms = check_statistics(cohort, options)
        found.statistics = run_statistics(cohort, found.rates, terms, options, settings.output_dir, folder)
        for note in found.statistics.notes:
            log.warning("%s", note)
        found.cohort = found.cohort.adding(found.statistics.notes)
        write_findings(folder, found.cohort)
    found.problems = [describe(fault) for fault in faults]
    write_reports(found, settings, folder)


def load_cohort(settings: Settings, reference: Reference | None = None) -> Cohort:
    options = settings.subset(CohortOptions)
    reference = reference or (Reference.built_in() if settings.adapt_site else None)
    options = reference.cohort_options(options, settings.adapt_site) if reference else options
    return read_cohort(settings.subset(CohortFiles), options)


def classify(cohort: Cohort, settings: Settings, folder: Path | None = None) -> Classification | None:
    options = settings.subset(ClassifierOptions)
    return run_classification(cohort, options, settings.output_dir, settings.reference, settings.saves_model, folder)


def write_reports(found: GroupResults, settings: Settings, folder: Path | None = None) -> None:
    """Write the methods text and, unless `--no-report`, the pages."""
    folder, from_reference = folder or settings.output_dir / GROUP, bool(settings.reference)
    paragraphs = {
        PARTICIPANTS: cohort_methods(found.cohort, found.demographics, found.records),
        "Statistics": statistics_methods(found.statistics, settings.subset(StatisticsOptions)),
        "Norms": norm_methods(found.norms, from_reference, settings.adapt_site),
        "Classification": found.classification.results
        and classifier_methods(found.classification, settings.subset(ClassifierOptions), from_reference),
    }
    methods = {heading: text for heading, text in paragraphs.items() if text}
    save_group_methods(folder, methods)
    if not settings.no_report:
        from bids_app.report.group import write_group_report  # what draws is slow to import

        write_group_report(settings.output_dir, folder, found, methods, settings.limits)


@contextmanager
def _collecting(faults: list[Exception]) -> Iterator[None]:
    try:
        yield
    except Exception as fault:
        faults.append(fault)
