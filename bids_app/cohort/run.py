"""Read the files that a run names into a cohort, and tell the user what was found."""

import logging
import textwrap
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from bids_app.cohort.assemble import CohortOptions, assemble, id_spelling
from bids_app.cohort.cohort import OWN, Cohort
from bids_app.cohort.outputs import write_findings
from bids_app.cohort.people.files import read_phenotypes
from bids_app.cohort.people.register import find_people_tables, standard_name
from bids_app.cohort.people.rejections import Rejections, read_rejections
from bids_app.cohort.people.table import read_people
from bids_app.cohort.sources.external import read_measures
from bids_app.cohort.sources.freesurfer import read_freesurfer
from bids_app.cohort.sources.own import key_of, read_results
from bids_app.dataset.discovery import Selection
from bids_app.dataset.layout import DESCRIPTION_FILE
from bids_app.derivatives.records import find_records
from bids_app.errors import DataError, MissingInputError, MorphoflowError
from bids_app.io.files import read_json
from bids_app.modalities import find_scans

SIMULATOR, SIMULATED_MAKER = "morphoflow-simulate", "Simulated"  # as a simulated dataset and its scans say
LOGGED_NOTES = 30
LOG_WIDTH = 400  # characters of a note; notes.tsv has it whole

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class CohortFiles(Selection):
    """The files and folders that a cohort's people and measures are read from."""

    output_dir: Path
    participants: Path | None = None
    measures: Path | None = None
    freesurfer_dir: Path | None = None
    exclude: Path | None = None


def read_cohort(files: CohortFiles, options: CohortOptions) -> Cohort:
    """Read the tables of people and each source of measures, and assemble them."""
    labels, sessions = files.participant_label, files.session_label
    people = find_people_tables(files.bids_dir, files.participants, labels)
    records = [record for label in labels or ["*"] for record in find_records(files.output_dir, label)]
    records = [record for record in records if not sessions or record.session in sessions]
    sources = {"freesurfer": read_freesurfer(files.freesurfer_dir)} if files.freesurfer_dir else {}
    if files.measures:
        sources["measures"] = read_measures(read_people(files.measures, of_scans=True), options.columns)
    if not records and not sources:
        raise MissingInputError(
            f"{files.output_dir} holds no result for these people. Run the participant level first, "
            "or give --measures or --freesurfer-dir."
        )
    described = [*people, *(source.people for source in sources.values() if source.people)]
    wanted = list(map(standard_name, (*(options.covariates or ("age", "sex", "site")), *options.test)))
    phenotypes, notes = read_phenotypes(
        files.bids_dir, described, wanted, options.group_column, options.needs_diagnoses
    )
    people = [*phenotypes, *people]
    if rejected := read_rejections(files.exclude) if files.exclude else []:
        spelling = id_spelling(people, sources, options, Rejections(rejected).keys, list(map(key_of, records)))
        rejected = [rejection.respelt(spelling) for rejection in rejected]
    rejections = Rejections(rejected)
    if records:
        own = read_results(records, find_scans(files), files.bids_dir, rejections, options.skull_stripped)
        sources = {OWN: own} | sources
    cohort = assemble(people, sources, options, rejections).adding(notes)
    if not labels and not sessions:
        _check_rejections(files.exclude, rejections, cohort, has_flow=OWN in sources)
    return replace(cohort, rejected=rejections.matched, simulated=_is_simulated(files.bids_dir, cohort))


def _is_simulated(bids_dir: Path, cohort: Cohort) -> bool:
    """Tell whether our simulator made the dataset, or any scan in it."""
    with suppress(MorphoflowError, LookupError, TypeError):
        if read_json(bids_dir / DESCRIPTION_FILE)["GeneratedBy"][0]["Name"] == SIMULATOR:
            return True
    return any(scan.acquisition.get("Manufacturer") == SIMULATED_MAKER for scan in cohort.scans)


def _check_rejections(path: Path | None, rejections: Rejections, cohort: Cohort, has_flow: bool) -> None:
    """Refuse a row of `--exclude` that matches nothing, since a misspelt id would leave a bad scan in the cohort."""
    absent = {item.participant for item in cohort.excluded} - set(cohort.people.tolist())
    unmatched = sorted(
        "_".join([r.participant, *filter(None, [r.session]), *sorted(r.entities)])
        for r in rejections.unmatched
        if r.participant not in absent and (has_flow or r.datatype != "perf")
    )
    if unmatched:
        raise DataError(f"{path} names no scan of this cohort with: {', '.join(unmatched)}. Correct or remove that.")


def report_findings(cohort: Cohort, folder: Path) -> None:
    """Write how the columns were read, who was left out and the notes, and log the first of them."""
    write_findings(folder, cohort)
    read_as: dict[str, list[str]] = {}
    for one in cohort.columns:
        how = [one.read_as, one.units and f"in {one.units}", one.abnormal and f"abnormal: {one.abnormal}"]
        read_as.setdefault(", ".join(filter(None, how)), []).append(one.column)
    for words, names in read_as.items():
        listed = textwrap.shorten(", ".join(names), LOG_WIDTH, placeholder=" ... (see group/columns.tsv)")
        log.info("Columns read as %s: %s", f"[{words}]", listed)
    for note in cohort.notes[:LOGGED_NOTES]:
        log.warning("%s", textwrap.shorten(note, LOG_WIDTH, placeholder=" ... (see group/notes.tsv)"))
    if cohort.excluded:
        people = len({item.participant for item in cohort.excluded})
        log.warning("Scans or values are left out (people affected: %d): group/excluded.tsv", people)
