"""Jobs on a simulated table of measures: norms, regional statistics and classifiers."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.jobs.job import LARGE, Bench, Job, morphoflow
from benchmarks.norms_speed import write_large_table
from bids_app.running.resources import available_cpus

PEOPLE = 200
AFFECTED, SPARED_SHARE = [f"volume{index}" for index in range(10)], 0.94


def new_table(bench: Bench, name: str, people: int, measures: int, **columns: object) -> Path:
    """Write a table with these further columns. Anyone in the group AD has smaller volumes."""
    (folder := bench.work / f"{name}{people}").mkdir()
    write_large_table(path := folder / "table.tsv", people, measures)
    if columns:
        table = pd.concat([pd.read_table(path), pd.DataFrame(columns)], axis=1)
        if "group" in columns:
            table.loc[table.group == "AD", AFFECTED] *= SPARED_SHARE
        table.to_csv(path, sep="\t", index=False)
    return path


def on_table(title: str, table: Path, *options: object, **more: object) -> Job:
    return morphoflow(title, table.parent, "group", "--measures", table, *options, **more)


def norms(bench: Bench) -> Iterator[Job]:
    for people in (PEOPLE * factor for factor in (*bench.factors, *[LARGE**2] * (LARGE in bench.factors))):
        table = new_table(bench, "norms", people, 100)
        yield on_table(f"Norms, {people:,} people by 100 measures", table, call=f"fit_table('{table}')")


def statistics(bench: Bench) -> Iterator[Job]:
    """The command fits norms too, which the API's call does not."""
    for people in (PEOPLE * factor for factor in bench.factors):
        table = new_table(bench, "scores", people, 100, MMSE=np.random.default_rng(0).integers(15, 31, people))
        call = f"analyse_table('{table}', test='MMSE')"
        yield on_table(f"Regional statistics, {people:,} people by 100 measures", table, "--test", "MMSE", call=call)


def two_groups(bench: Bench, name: str, people: int) -> Path:
    return new_table(bench, name, people, 60, group=["CN", "AD"] * (people // 2))


def classifiers(bench: Bench) -> Iterator[Job]:
    """The command fits norms and tests the groups too, which the API's call does not."""
    for people in (PEOPLE * factor for factor in bench.factors):
        table = two_groups(bench, "groups", people)
        call = f"classify_table('{table}', nprocs={available_cpus()})"
        yield on_table(f"Classifiers, {people:,} people by 60 measures", table, call=call)
