"""After a group run, bring its members' own scores, change and reports into line with `group/zscores.tsv`."""

from functools import partial

from bids_app.change.outputs import ChangeFiles
from bids_app.change.run.ageing import ageing_of
from bids_app.change.run.person import ChangeOptions, update_ageing
from bids_app.cohort.assemble import CohortOptions
from bids_app.cohort.run import CohortFiles
from bids_app.dataset.scan import derivative
from bids_app.derivatives.records import find_records
from bids_app.norms.outputs import read_scan_scores
from bids_app.norms.run.members import adopt_group_scores, group_scores
from bids_app.running.failures import Failures
from bids_app.running.tasks import Workers


def update_members(files: CohortFiles, workers: Workers) -> None:
    """Update everyone who has results in the output folder, since someone may have left the cohort."""
    people = sorted({record.participant for record in find_records(files.output_dir, "*")})
    failures = Failures()
    for person, future in workers.attempt(partial(_update, files), people, "Updating each person"):
        if error := future.exception():
            failures.add(f"sub-{person}", error)
    failures.raise_if_any()


def _update(files: CohortFiles, person: str) -> None:
    bids_dir, output_dir, participants = files.bids_dir, files.output_dir, files.participants
    changed = False
    for record in find_records(output_dir, person):
        if group_scores(output_dir, record):
            adopt_group_scores(output_dir, record)
            changed = True
        elif (before := read_scan_scores(record.prefix)[1]) and before["Reference"].get("GroupRun"):
            for name in ("zscores.tsv", "zscores.json"):
                derivative(record.prefix, name).unlink()
            changed = True
    if changed and ChangeFiles(output_dir, person).table.exists():
        options = ChangeOptions(bids_dir=bids_dir, output_dir=output_dir, participants=participants)
        update_ageing(person, options, ageing_of(person, files, CohortOptions()))
    if changed and (output_dir / f"sub-{person}.html").exists():
        from bids_app.report.participant import write_participant_report  # what draws is slow to import

        write_participant_report(bids_dir, output_dir, person, participants)
