"""After a group run, bring its members' own scores and reports into line with `group/zscores.tsv`."""

from functools import partial
from pathlib import Path

from bids_app.dataset.scan import derivative
from bids_app.derivatives.records import find_records
from bids_app.norms.outputs import read_scan_scores
from bids_app.norms.run.members import adopt_group_scores, group_scores
from bids_app.running.failures import Failures
from bids_app.running.tasks import Workers


def update_members(bids_dir: Path, output_dir: Path, participants: Path | None, workers: Workers) -> None:
    """Update everyone who has results in the output folder, since someone may have left the cohort."""
    people = sorted({record.participant for record in find_records(output_dir, "*")})
    failures = Failures()
    for person, future in workers.attempt(partial(_update, bids_dir, output_dir, participants), people, "Members"):
        if error := future.exception():
            failures.add(f"sub-{person}", error)
    failures.raise_if_any()


def _update(bids_dir: Path, output_dir: Path, participants: Path | None, person: str) -> None:
    changed = False
    for record in find_records(output_dir, person):
        if group_scores(output_dir, record):
            adopt_group_scores(output_dir, record)
            changed = True
        elif (before := read_scan_scores(record.prefix)[1]) and before["Reference"].get("GroupRun"):
            for name in ("zscores.tsv", "zscores.json"):
                derivative(record.prefix, name).unlink()
            changed = True
    if changed and (output_dir / f"sub-{person}.html").exists():
        from bids_app.report.participant import write_participant_report  # what draws is slow to import

        write_participant_report(bids_dir, output_dir, person, participants)
