"""The `morphoflow-simulate` command."""

import argparse
from collections.abc import Sequence
from typing import Any

from bids_app import __version__
from bids_app.options import path, positive_integer, whole_number
from bids_app.running.arguments import Parser
from bids_app.running.logs import exit_status
from bids_app.running.resources import available_cpus, limit_threads

VOXEL_MM = (0.5, 5.0)
LARGEST_EFFECT = 5.0
MOST_PEOPLE = 100_000
VISITS = (2, 10)  # of those who return; after ten, the oldest are about 100


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    return exit_status(lambda: _run(_parse(argv)))


def _run(given: dict[str, Any]) -> None:
    root, nprocs = given.pop("bids_dir"), given.pop("nprocs")
    limit_threads(nprocs)  # before the imports below, which start the thread pools
    from bids_app.simulate.people import StudyPlan
    from bids_app.simulate.study import simulate_study

    simulate_study(root, StudyPlan(**given), nprocs)


def _parse(argv: Sequence[str] | None) -> dict[str, Any]:
    parser = _build_parser()
    given = parser.parse_args(argv)
    people = given.controls + given.patients + given.ftd
    if not 1 <= people <= MOST_PEOPLE:
        parser.error(f"--controls, --patients and --ftd must add up to between 1 and {MOST_PEOPLE:,}")
    if given.follow_up > people:
        parser.error(f"--follow-up is {given.follow_up}, but there are only {people} people")
    if not VISITS[0] <= given.visits <= VISITS[1]:
        parser.error(f"--visits must be from {VISITS[0]} to {VISITS[1]}. For one visit each, leave out --follow-up")
    if given.visits > VISITS[0] and not given.follow_up:
        parser.error(f"--visits is {given.visits}, but nobody returns. Say how many do with --follow-up")
    if not VOXEL_MM[0] <= given.voxel_mm <= VOXEL_MM[1]:
        parser.error(f"--voxel-mm must be from {VOXEL_MM[0]:g} to {VOXEL_MM[1]:g}")
    if not 0 <= given.effect <= LARGEST_EFFECT:
        parser.error(f"--effect must be from 0 to {LARGEST_EFFECT:g}")
    return vars(given)


def _build_parser() -> Parser:
    parser = Parser(
        prog="morphoflow-simulate",
        description="Write a BIDS dataset of T1w and pCASL scans whose volumes and blood flow are known.",
        epilog="Every long option may also be spelt with underscores.",
        allow_abbrev=False,
    )
    parser.add_argument("bids_dir", type=path, metavar="BIDS_DIR", help="A new or empty folder.")
    parser.add_argument("-v", "--version", action="version", version=f"morphoflow-simulate {__version__}")

    def option(name: str, explanation: str, **behaviour: Any) -> None:
        shown = parser.add_argument(f"--{name}", help=explanation, **behaviour)
        if "-" in name:
            parser.add_argument(f"--{shown.dest}", help=argparse.SUPPRESS, **behaviour)

    count = {"type": whole_number, "metavar": "N"}
    option("controls", "Healthy people (CN).", required=True, **count)
    option("patients", "People with Alzheimer's disease (AD).", required=True, **count)
    option("ftd", "People with frontotemporal dementia (FTD). Default: 0.", default=0, **count)
    option("follow-up", "How many people return one to two years later. Default: 0.", default=0, **count)
    option("visits", "How many visits those who return have, one to two years apart. Default: 2.", default=2, **count)
    option("sites", "Scanners, which differ a little. Default: 1.", default=1, type=positive_integer, metavar="N")
    option("voxel-mm", "The T1w's voxel size. Default: 2.", default=2.0, type=float, metavar="MM")
    option("effect", "The strength of disease; 0 is none. Default: 1.", default=1.0, type=float, metavar="X")
    option("seed", "Another seed gives other people. Default: 0.", default=0, **count)
    option("anat-only", "Write no ASL scans.", action="store_true")
    option("nprocs", "Processors to use. Default: all.", default=available_cpus(), type=positive_integer, metavar="N")
    return parser
