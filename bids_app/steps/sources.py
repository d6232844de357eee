"""Read the tables of people and each source of measures that a run names, under one spelling of each id."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from bids_app.cohort.cohort import Scan
from bids_app.dataset.discovery import find_scans
from bids_app.dataset.measures.external import read_measures
from bids_app.dataset.measures.freesurfer import read_freesurfer
from bids_app.dataset.measures.joining import fill_sessions
from bids_app.dataset.measures.own import key_of, read_results
from bids_app.dataset.measures.screening import leave_out
from bids_app.dataset.measures.source import Source
from bids_app.dataset.people.diagnoses import BASELINE_COLUMNS, COLUMNS
from bids_app.dataset.people.identifiers import Key, common_spelling
from bids_app.dataset.people.register import find_sheets
from bids_app.dataset.people.rejections import Rejections, read_rejections
from bids_app.dataset.people.sheet import Sheet, read_sheet
from bids_app.dataset.records import Record, find_records
from bids_app.errors import DataError, MissingInputError
from bids_app.settings import Settings

OWN = "morphoflow"


@dataclass(frozen=True)
class Inputs:
    """`sheets` describe the people, the last with most weight. `listed` is whom the tables of people name, if any."""

    sheets: Sequence[Sheet]
    sources: dict[str, Source]
    listed: set[str] | None
    selected: set[str] | None


def read_inputs(settings: Settings, head_extent: str | None) -> Inputs:
    """`head_extent` is the kind of head size that a saved model was fitted to, if one is used."""
    labels = settings.participant_label
    sheets = find_sheets(settings.bids_dir, settings.participants, labels)
    records = [record for label in labels or ["*"] for record in find_records(settings.output_dir, label)]
    records = [record for record in records if not settings.session_label or record.session in settings.session_label]
    sources, measured_sheets = _read_external(settings, sheets)
    if not records and not sources:
        raise MissingInputError(
            f"{settings.output_dir} holds no result for these people. Run the participant level first, "
            "or give --measures or --freesurfer-dir."
        )
    rejected = read_rejections(settings.exclude) if settings.exclude else []
    files = [sheet.keys for sheet in (*sheets, *measured_sheets)] + [[(r.participant, r.session) for r in rejected]]
    files += [source.mentioned for source in sources.values()]
    files += [[(f"sub-{label}", "") for label in labels], [("", f"ses-{label}") for label in settings.session_label]]
    spelling = _spelling(records, files)
    sheets, measured_sheets = ([sheet.respelt(spelling) for sheet in group] for group in (sheets, measured_sheets))
    rejections = Rejections(rejection.respelt(spelling) for rejection in rejected)
    people = {spelling.get(f"sub-{label}", f"sub-{label}") for label in labels}
    sessions = {spelling.get(f"ses-{label}", f"ses-{label}") for label in settings.session_label}

    sources = {name: source.respelt(spelling) for name, source in sources.items()}
    if records:
        sources = {
            OWN: read_results(records, find_scans(settings), settings.bids_dir, rejections, head_extent)
        } | sources
    sources = fill_sessions(sources, (key for sheet in sheets for key in sheet.keys))
    for name in set(sources) - {OWN}:
        source = leave_out(sources[name], partial(_judge, people, sessions, rejections))
        sources[name] = replace(source, excluded=[e for e in source.excluded if not people or e.participant in people])
    _check_rejections(settings, rejections, sources)
    describing = [*sheets, *(sheet for sheet in measured_sheets if sheet.find("age"))]
    has_table = any(not sheet.table.path.name.endswith("_sessions.tsv") for sheet in sheets)
    listed = {person for sheet in describing for person, _ in sheet.keys} if has_table else None
    return Inputs([*measured_sheets, *sheets], sources, listed, people or None)


def _read_external(settings: Settings, sheets: Sequence[Sheet]) -> tuple[dict[str, Source], list[Sheet]]:
    """Also the columns of `--measures` that describe people; a diagnosis there counts if no other table has one."""
    sources = {"freesurfer": read_freesurfer(settings.freesurfer_dir)} if settings.freesurfer_dir else {}
    if settings.measures is None:
        return sources, []
    sheet = read_sheet(settings.measures, full_rows=True)
    sources["measures"] = read_measures(sheet, [*settings.covariates, *filter(None, [settings.group_column])])
    unwanted = set(sources["measures"].table.names)
    names = [settings.group_column] if settings.group_column else [*COLUMNS, *BASELINE_COLUMNS]
    if any(other.find(*names) for other in sheets):
        unwanted |= {column for name in names if (column := sheet.find(name))}
    return sources, [replace(sheet, table=sheet.table.without(unwanted))]


def _spelling(records: Sequence[Record], files: Sequence[Sequence[Key]]) -> dict[str, str]:
    on_disk = list(map(key_of, records))
    return {
        name: spelt
        for part in (0, 1)
        for name, spelt in common_spelling({k[part] for k in on_disk}, ({k[part] for k in f} for f in files)).items()
    }


def _judge(people: set[str], sessions: set[str], rejections: Rejections, scan: Scan) -> str | None:
    if (people and scan.participant not in people) or (sessions and scan.session not in sessions):
        return ""
    return rejections.reason(scan.key, "anat")


def _check_rejections(settings: Settings, rejections: Rejections, sources: dict[str, Source]) -> None:
    """A misspelt id would leave a bad scan in the cohort."""
    if settings.participant_label or settings.session_label:
        return
    absent = {item.participant for source in sources.values() for item in source.excluded}
    absent -= {scan.participant for source in sources.values() for scan in source.scans}
    unmatched = sorted(
        "_".join([r.participant, *filter(None, [r.session]), *sorted(r.entities)])
        for r in rejections.unmatched
        if r.participant not in absent and (OWN in sources or r.datatype != "perf")
    )
    if unmatched:
        raise DataError(
            f"{settings.exclude} names no scan of this cohort with: {', '.join(unmatched)}. Correct or remove that."
        )
