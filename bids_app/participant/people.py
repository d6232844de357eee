"""What follows a person's scans: scores against `--reference`, and the report."""

from collections.abc import Sequence
from functools import partial

from bids_app.dataset.scan import Scan
from bids_app.derivatives.records import QC_FILE, find_records, remove_scores
from bids_app.running.failures import Failures
from bids_app.running.tasks import Workers
from bids_app.settings import Settings


def score_and_report(scans: Sequence[Scan], settings: Settings, workers: Workers, failures: Failures) -> None:
    people = sorted({scan.participant for scan in scans})
    for person in people:  # scores rest on an age and a model, either of which may have changed since
        records = find_records(settings.output_dir, person)
        removed = [remove_scores(r.prefix) for r in records if r.session in (settings.session_label or [r.session])]
        if any(removed) or settings.reference:
            (settings.output_dir / f"sub-{person}.html").unlink(missing_ok=True)
    pending = [person for person in people if settings.reference or _needs_report(settings, person)]
    for person, future in workers.attempt(partial(_finish, settings), pending, "Reports"):
        if error := future.exception():
            failures.add(f"sub-{person}", error)


def _needs_report(settings: Settings, person: str) -> bool:
    name = f"sub-{person}"
    report = settings.output_dir / f"{name}.html"
    if settings.no_report or settings.participants or not report.exists():
        return not settings.no_report
    shown = [
        *settings.output_dir.glob(f"{name}/**/sub-*_{QC_FILE}"),
        *(settings.bids_dir / table for table in ("participants.tsv", f"{name}/{name}_sessions.tsv")),
    ]
    return any(path.exists() and path.stat().st_mtime_ns >= report.stat().st_mtime_ns for path in shown)


def _finish(settings: Settings, person: str) -> None:
    try:
        if settings.reference:
            from bids_app.participant.scoring import score_participant

            score_participant(settings, person)
    finally:
        if not settings.no_report:
            from bids_app.report.participant import write_participant_report

            write_participant_report(settings.bids_dir, settings.output_dir, person, settings.participants)
