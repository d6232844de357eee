"""The `morphoflow-patient` command. It lays the scans out as BIDS, and then runs the participant level."""

import argparse
import logging
import re
from collections.abc import Sequence
from datetime import date

from bids_app import __version__, cli, options
from bids_app.errors import MissingInputError, MorphoflowError
from bids_app.running.arguments import Parser
from bids_app.running.logs import exit_status
from bids_app.running.resources import available_cpus, limit_threads

OLDEST_YEARS = 120
MOST_VISITS = 50

log = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    return exit_status(lambda: _run(_parse(argv)))


def _run(given: argparse.Namespace) -> None:
    limit_threads(given.nprocs)  # before the import below, which starts the thread pools
    from bids_app.patient.filing import Request, dataset_in, file_scans

    output_dir = given.output_dir
    arguments = [str(dataset_in(output_dir)), str(output_dir), "participant", f"--participant-label={given.label}"]
    arguments += [f"--nprocs={given.nprocs}", *([f"--reference={given.reference}"] if given.reference else [])]
    settings = cli.parse_settings([*arguments, *["--same-person"] * given.same_person])
    request = Request(given.label, given.age, given.sex, given.dates, given.series, given.same_person)
    file_scans(given.scans, output_dir, request)

    report = output_dir / f"sub-{given.label}.html"
    try:
        cli.run(settings)
    except MorphoflowError as error:
        error.args = (f"{error}\nThe report says more: {report}",) if report.exists() else error.args
        raise
    log.info("The report is %s", report)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _build_parser()
    given = parser.parse_args(argv)
    given.label = given.label.removeprefix("sub-")
    if not re.fullmatch(r"[A-Za-z0-9]+", given.label):
        parser.error("--label takes letters and digits alone")
    if len(given.scans) > MOST_VISITS:
        parser.error(
            f"give at most {MOST_VISITS} scans. They are visits of one person; for DICOM files, give their folder"
        )
    for name in ("dates", "series"):
        if len(getattr(given, name)) not in (0, len(given.scans)):
            parser.error(f"--{name} needs one value for each of the {len(given.scans)} scans")
    for scan in given.scans:
        if not scan.exists():
            raise MissingInputError(f"{scan} does not exist. In a container, give the path that it is mounted at.")
    return given


def years(text: str) -> float:
    age = options.positive_number(text.replace(",", "."))
    if age > OLDEST_YEARS:
        raise ValueError(text)
    return age


def iso_date(text: str) -> date:
    return date.fromisoformat(text)


def _build_parser() -> Parser:
    parser = Parser(
        prog="morphoflow-patient",
        description="Measure one person's brain, and compare it with healthy people's. "
        "Research software, not a medical device.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("scans", nargs="+", type=options.path, metavar="SCAN", help="A NIfTI file or a DICOM folder for each visit.")
    add("output_dir", type=options.path, metavar="OUTPUT_DIR", help="Where the report and the results go.")
    add("-v", "--version", action="version", version=f"morphoflow-patient {__version__}")
    add("--age", type=years, metavar="YEARS", help="The age at the first SCAN. Default: from its header.")
    add("--sex", type=str.upper, choices=("F", "M"), help="Default: from the header.")
    add("--label", default="patient", metavar="NAME", help="The person's name in the outputs. Default: patient.")
    add("--dates", nargs="+", type=iso_date, default=[], metavar="DATE", help="One for each SCAN, as 2025-03-31.")
    add(
        "--series", nargs="+", type=options.whole_number, default=[], metavar="N", help="The DICOM series of each SCAN."
    )
    add("--same-person", action="store_true", help="Take the scans as one person's, whatever headers and anatomy say.")
    add("--reference", metavar="DIR", help="The group/model of your own cohort, or none. Default: the built-in norms.")
    add("--nprocs", type=options.positive_integer, default=available_cpus(), metavar="N", help="Default: every CPU.")
    return parser
