"""The two reports and `logs/CITATION.md`. What draws is imported only when a report is written."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from bids_app.cohort.classification.results import Classification
from bids_app.cohort.cohort import Cohort
from bids_app.dataset.files import exclusive, read_json, write_bytes, write_json, write_text
from bids_app.dataset.records import Record, find_records
from bids_app.errors import MorphoflowError
from bids_app.report import methods
from bids_app.settings import Settings

if TYPE_CHECKING:
    from bids_app.report.scan_result import ScanResult
    from bids_app.steps.norms import SourceNorms

GROUP_METHODS = Path("group/methods.json")  # so that a later participant run keeps the group's paragraphs
CITATION = Path("logs/CITATION.md")


def write_participant_report(settings: Settings, participant: str) -> None:
    """`participant` has no `sub-`. Results are read under the lock, so the last job to finish shows every session."""
    from bids_app.report.participant import participant_page
    from bids_app.report.scan_result import ScanResult

    path = settings.output_dir / f"sub-{participant}.html"
    with exclusive(path):
        records = find_records(settings.output_dir, participant)
        scans = [ScanResult(record, record.outdated(settings.bids_dir)) for record in records]
        sex, notes = "", []
        try:
            scans, sex = _in_time(scans, settings, participant)
        except MorphoflowError as error:  # no measure depends on the table of people
            notes.append(f"Age, sex and the times of sessions are not shown. {error}")
        write_text(path, participant_page(participant, scans, sex, notes))


def _in_time(scans: Sequence["ScanResult"], settings: Settings, participant: str) -> tuple[list["ScanResult"], str]:
    """The scans in order of time, with their ages, and the person's sex."""
    from bids_app.dataset.people.register import Register, find_sheets

    keys = [(f"sub-{participant}", f"ses-{scan.record.session}" if scan.record.session else "") for scan in scans]
    register = Register(find_sheets(settings.bids_dir, settings.participants, [participant]), keys)
    timed = [
        (register.rank(key), replace(scan, age=age, years=register.months(key) / 12))
        for scan, key, age in zip(scans, keys, register.covariate("age", keys), strict=True)
    ]
    sex = next(filter(None, register.covariate("sex", keys).tolist()), "")
    return [scan for _, scan in sorted(timed, key=lambda pair: pair[0])], sex


def write_group_report(
    cohort: Cohort,
    norms: Mapping[str, "SourceNorms"] | None,
    classification: Classification | None,
    settings: Settings,
    problems: Sequence[str] = (),
) -> None:
    """`problems` are the messages of the steps that failed."""
    from bids_app.report.group import group_page

    records, figures = _cohort_records(cohort, settings), settings.output_dir / "group" / "figures"
    page, files = group_page(
        cohort,
        norms or {},
        classification or Classification(),
        records=records,
        linked={path.stem for path in settings.output_dir.glob("sub-*.html")},
        methods=methods.imaging_methods(_used(records, cohort)) | _group_methods(norms, classification, settings),
        problems=problems,
    )
    shutil.rmtree(figures, ignore_errors=True)
    for name, content in files.items():
        write_bytes(figures / name, content)
    write_text(settings.output_dir / "group.html", page)


def write_citation(
    settings: Settings,
    cohort: Cohort | None = None,
    norms: Mapping[str, "SourceNorms"] | None = None,
    classification: Classification | None = None,
) -> None:
    """Describe all that is in the output folder or, given a `cohort`, what the group level has just used."""
    saved, path = settings.output_dir / GROUP_METHODS, settings.output_dir / CITATION
    with exclusive(path):
        records = find_records(settings.output_dir)
        if cohort is not None:
            records = _used(records, cohort)
            write_json(saved, _group_methods(norms, classification, settings))
        paragraphs = methods.imaging_methods(records) | (read_json(saved) if saved.exists() else {})
        write_text(path, methods.as_markdown(paragraphs))


def _cohort_records(cohort: Cohort, settings: Settings) -> list[Record]:
    """Those of the selected sessions of everyone who is in the cohort or was left out of it."""
    people = {*cohort.people.tolist(), *(item.participant for item in cohort.excluded)}
    return [
        record
        for record in find_records(settings.output_dir)
        if f"sub-{record.participant}" in people
        and (not settings.session_label or record.session in settings.session_label)
    ]


def _used(records: Sequence[Record], cohort: Cohort) -> list[Record]:
    stems = {"/".join(stem.split("/")[-2:]) for scan in cohort.scans for stem in (scan.t1w, scan.asl)}
    return [record for record in records if f"{record.datatype}/{record.stem}" in stems]


def _group_methods(
    norms: Mapping[str, "SourceNorms"] | None, classification: Classification | None, settings: Settings
) -> dict[str, str]:
    paragraphs = {"Norms": methods.norm_methods({name: one.model for name, one in (norms or {}).items()}, settings)}
    if classification and classification.results:
        paragraphs["Classification"] = methods.classifier_methods(classification, settings)
    return {heading: text for heading, text in paragraphs.items() if text}
