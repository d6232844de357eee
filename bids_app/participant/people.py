"""What follows a person's scans: their scores, and their report."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from bids_app import __version__
from bids_app.dataset.scan import Scan
from bids_app.derivatives.model import model_folder
from bids_app.derivatives.records import find_records, remove_scores
from bids_app.derivatives.staging import GROUP
from bids_app.io.files import write_text
from bids_app.running.failures import Failures
from bids_app.running.tasks import Workers
from bids_app.settings import Settings

FINISHED = Path(".cache/people")  # for each person, a digest of the files as the last run left them


def score_and_report(scans: Sequence[Scan], settings: Settings, workers: Workers, failures: Failures) -> None:
    pending = [person for person in sorted({scan.participant for scan in scans}) if not _is_current(settings, person)]
    for person, future in workers.attempt(partial(_finish, settings), pending, "Reports"):
        if error := future.exception():
            failures.add(f"sub-{person}", error)


def _finish(settings: Settings, person: str) -> None:
    from bids_app.participant.scoring import score_participant  # a run with nothing to do needs neither
    from bids_app.report.participant import write_participant_report

    records, inputs = find_records(settings.output_dir, person), _inputs(settings, person)
    # Scores rest on an age and a model, either of which may have changed since.
    removed = [remove_scores(r.prefix) for r in records if r.session in (settings.session_label or [r.session])]
    try:
        score_participant(settings, person)
    finally:
        if not settings.no_report:
            write_participant_report(settings.bids_dir, settings.output_dir, person, settings.participants)
        elif any(removed) or settings.reference:
            (settings.output_dir / f"sub-{person}.html").unlink(missing_ok=True)
    write_text(settings.output_dir / FINISHED / f"sub-{person}", inputs + _outputs(settings, person))


def _is_current(settings: Settings, person: str) -> bool:
    path = settings.output_dir / FINISHED / f"sub-{person}"
    return path.is_file() and path.read_bytes() == (_inputs(settings, person) + _outputs(settings, person)).encode()


def _inputs(settings: Settings, person: str) -> str:
    """Digest all that a person's scores and report are made from."""
    bids, name = settings.bids_dir, f"sub-{person}"
    tables = [bids / "participants.tsv", bids / "sessions.tsv", bids / name / f"{name}_sessions.tsv"]
    tables += filter(None, [settings.participants])
    model = model_folder(settings.reference).glob("*") if settings.reference else ()
    files = [
        *(path for table in tables for path in (table, table.with_suffix(".json"))),
        *model,
        *(bids / name).rglob("*"),
        *(settings.output_dir / name).rglob("sub-*_qc.json"),
        settings.output_dir / GROUP / "zscores.tsv",
    ]
    options = (settings.session_label, settings.built_in_norms, settings.no_report, settings.prevalence)
    return _digest(files, __version__, *options)


def _outputs(settings: Settings, person: str) -> str:
    folder = settings.output_dir / f"sub-{person}"
    return _digest([folder.with_name(f"{folder.name}.html"), *folder.rglob("*.tsv"), *folder.rglob("*_zscores.json")])


def _digest(files: Iterable[Path], *facts: object) -> str:
    stats = {str(path): path.stat() for path in files if path.is_file()}
    stamps = sorted((name, stat.st_size, stat.st_ctime_ns) for name, stat in stats.items())
    return hashlib.sha256(json.dumps([stamps, facts]).encode()).hexdigest()
