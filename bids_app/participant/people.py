"""What follows a person's scans: their scores, their change between visits, and their report."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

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

T = TypeVar("T")


def score_and_report(scans: Sequence[Scan], settings: Settings, workers: Workers, failures: Failures) -> None:
    pending = [person for person in sorted({scan.participant for scan in scans}) if not _is_current(settings, person)]
    title = "Scores and change" if settings.no_report else "Reports"
    for person, future in workers.attempt(partial(_finish, settings), pending, title):
        if error := future.exception():
            failures.add(f"sub-{person}", error)


def _finish(settings: Settings, person: str) -> None:
    # A run with nothing to do never loads these.
    from bids_app.change.run.ageing import ageing_of
    from bids_app.change.run.person import ChangeOptions, update_change
    from bids_app.cohort.assemble import CohortOptions
    from bids_app.cohort.run import CohortFiles, read_cohort
    from bids_app.participant.scoring import score_participant

    inputs, before = _inputs(settings, person), _shown(settings, person)
    for record in find_records(settings.output_dir, person):
        if record.session in (settings.session_label or [record.session]):
            remove_scores(record.prefix)  # they rest on an age and a model, either of which may have changed since
    read = cache(read_cohort)
    ageing = ageing_of(person, settings.subset(CohortFiles), settings.subset(CohortOptions), read)
    with ExitStack() as steps:  # they run last to first, and a fault in one does not stop the next
        steps.callback(_report, settings, person, before)
        steps.callback(update_change, person, settings.subset(ChangeOptions), ageing)
        score_participant(settings, person, read)
    write_text(settings.output_dir / FINISHED / f"sub-{person}", inputs + _outputs(settings, person))


def _report(settings: Settings, person: str, before: Mapping[Path, bytes]) -> None:
    """Write the report. With `--no-report`, remove an earlier one if the tables that it shows are no longer those."""
    if not settings.no_report:
        from bids_app.report.participant import write_participant_report

        write_participant_report(settings.bids_dir, settings.output_dir, person, settings.participants)
    elif _shown(settings, person) != before:
        (settings.output_dir / f"sub-{person}.html").unlink(missing_ok=True)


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
        *bids.glob("phenotype/*"),
        *(settings.output_dir / name).rglob("sub-*_qc.json"),
        settings.output_dir / GROUP / "zscores.tsv",
    ]
    options = (settings.session_label, settings.built_in_norms, settings.no_report, settings.prevalence)
    return _digest(files, __version__, *options, settings.no_change, settings.same_person)


def _outputs(settings: Settings, person: str) -> str:
    return _digest([settings.output_dir / f"sub-{person}.html", *_written(settings, person)])


def _shown(settings: Settings, person: str) -> dict[Path, bytes]:
    return _of_each((path for path in _written(settings, person) if path.suffix == ".tsv"), Path.read_bytes)


def _written(settings: Settings, person: str) -> list[Path]:
    folder = settings.output_dir / f"sub-{person}"
    return [path for name in ("zscores", "predictions", "change") for path in folder.rglob(f"sub-*_{name}.*")]


def _digest(files: Iterable[Path], *facts: object) -> str:
    """Hash the files' names, sizes and times. Their folders do not count, so a study can be moved."""
    stats = _of_each(filter(Path.is_file, files), Path.stat)
    stamps = sorted((path.name, stat.st_size, stat.st_mtime_ns) for path, stat in stats.items())
    return hashlib.sha256(json.dumps([stamps, facts]).encode()).hexdigest()


def _of_each(files: Iterable[Path], read: Callable[[Path], T]) -> dict[Path, T]:
    found = {}
    for path in files:
        with suppress(FileNotFoundError):  # the job of another session may have just removed it
            found[path] = read(path)
    return found
