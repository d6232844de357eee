"""Jobs on many people's scans: the group level, the built-in norms, Dask, and runs with nothing to do."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.jobs.job import Bench, Job, morphoflow
from benchmarks.jobs.tables import PEOPLE, on_table, two_groups
from benchmarks.running import add_people, copy_results
from benchmarks.timing import MORPHOFLOW, cost_of
from bids_app.io.tables import write_table

FIRST_ALONE = ["participant", "--no-report", "--participant-label", "0"]
CONTROLS, PATIENTS = 5, 4  # of the small study


def simulated(bench: Bench, name: str, controls: int, patients: int) -> Path:
    """Simulate people with T1w and ASL scans."""
    bids = bench.work / f"{name}{controls}"
    cost_of(MORPHOFLOW.with_name("morphoflow-simulate"), bids, "--controls", controls, "--patients", patients)
    return bids


def multiply(bids: Path, out: Path, factor: int) -> None:
    """Give each simulated person copies, sub-101 to sub-901 for sub-001, which spares measuring a large study.

    Their measures differ by about 2%, or the group level would take them for one scan.
    """
    random, people = np.random.default_rng(0), pd.read_table(bids / "participants.tsv")
    files = [(root, path) for root in (bids, out) for path in root.glob("sub-*/*/sub-*")]
    for digit in range(1, factor):
        for root, path in [*files, *((out, page) for page in out.glob("sub-0*.html"))]:
            copy = root / str(path.relative_to(root)).replace("sub-0", f"sub-{digit}")
            copy.parent.mkdir(parents=True, exist_ok=True)
            if root == bids or path.suffix == ".gz":
                copy.hardlink_to(path)
                continue
            text = path.read_text().replace("sub-0", f"sub-{digit}")
            if path.suffix == ".tsv" and "_seg-" in path.name:
                text = re.sub(r"\d+\.\d+", lambda number: f"{float(number[0]) * random.normal(1, 0.02):.4f}", text)
            copy.write_text(text)
    ids = people.participant_id.str
    copies = [people.assign(participant_id=ids.replace("sub-0", f"sub-{digit}")) for digit in range(factor)]
    pd.concat(copies).to_csv(bids / "participants.tsv", sep="\t", index=False)


def study(bench: Bench) -> Iterator[Job]:
    bids, out = simulated(bench, "study", CONTROLS, PATIENTS), bench.work / "studied"
    cost_of(MORPHOFLOW, bids, out, "participant")
    for factor in bench.factors:
        multiply(bids, out, factor)
        who = f"{(CONTROLS + PATIENTS) * factor} people with T1w and ASL"
        yield morphoflow(f"Group level, {who}", bids, "group", earlier=out)
        least = ["--features", "hippocampus", "--no-report"]  # the classifiers cannot be turned off
        yield morphoflow(
            f"Voxel-wise statistics, one feature set, no report, {who}", bids, "group", *least, earlier=out
        )
        if factor == 1:
            fitted = shutil.copytree(out, bench.work / "fitted", copy_function=os.link)
            cost_of(MORPHOFLOW, bids, fitted, "group", "--no-report", "--permutations", 0)
            model = shutil.copytree(fitted / "group/model", bids / "derivatives/model")
            options = ["participant", "--participant-label", "001", "--reference", model]
            yield morphoflow("A new patient, 2 mm T1w and ASL, scored", bids, *options)


def on_dask(bench: Bench) -> Iterator[Job]:
    for factor in bench.factors:
        title = f"`--scheduler`: 2 mm T1w and ASL, {factor} of each"
        yield morphoflow(title, simulated(bench, "dask", factor, 0), "participant", on_dask=True)
        table = two_groups(bench, "dask-groups", people := PEOPLE * factor)
        yield on_table(f"`--scheduler`: classifiers, {people:,} people by 60 measures", table, on_dask=True)


def measured(bench: Bench, name: str, people: int) -> tuple[Path, Path]:
    """Return a dataset in which everyone has the same scan, and its results. Nobody has an age, or scores."""
    bids, out = bench.dataset(f"{name}{people}"), bench.work / f"{name}{people}-results"
    add_people(bids, Path(shutil.copyfile(bench.head, bench.work / f"{name}{people}.nii.gz")), range(people))
    cost_of(MORPHOFLOW, bids, out, *FIRST_ALONE)
    copy_results(out, range(1, people))
    return bids, out


def built_in_norms(bench: Bench) -> Iterator[Job]:
    for people in (20 * factor for factor in bench.factors):
        bids, out = measured(bench, "unscored", people)
        described = {"age": np.linspace(25, 80, people), "sex": ["F", "M"] * (people // 2)}
        write_table(bids / "participants.tsv", {"participant_id": [f"sub-{n}" for n in range(people)], **described})
        title = f"Built-in norms, no report, {people} people who are already measured"
        yield morphoflow(title, bids, "participant", "--no-report", earlier=out)


def nothing_to_do(bench: Bench) -> Iterator[Job]:
    for people in (PEOPLE * factor for factor in bench.factors):
        bids, out = measured(bench, "many", people)
        cost_of(MORPHOFLOW, bids, out, "participant", "--no-report")  # which marks each person as finished
        yield morphoflow(f"Nothing to do, one person of {people:,}", bids, *FIRST_ALONE, earlier=out)
        yield morphoflow(f"Nothing to do, all {people:,}", bids, "participant", "--no-report", earlier=out)
