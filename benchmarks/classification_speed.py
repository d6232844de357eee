"""The classifiers' speed, beside scikit-learn and at the size of both papers. Run it on a quiet machine.

python -m benchmarks.classification_speed [peers] [bron] [table] [schmitter]

`bron` and `schmitter` time the classification step from images on disk to its last table, each in a new process. Their
images are made up: see `classification_cohorts.py`. `table` times the whole command.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil

from bids_app.classification.classifier import fit_grams
from bids_app.classification.features import BRON, Channel, FeatureSet
from bids_app.classification.folds import make_folds
from bids_app.classification.machine import COSTS, fit_machine, inner_folds
from bids_app.classification.people import describe_people
from bids_app.classification.permutation import weight_significance
from bids_app.classification.validation import Problem, cross_validate
from bids_app.group import classify
from bids_app.io.tables import write_table
from bids_app.settings import Settings
from tests.classification.cohorts import VOLUMES, make_cohort, write_images

VOXELS, PERMUTATIONS, CORES = 300_000, 5000, 2
STUDIES = {
    "bron": (
        "64 people, 6 feature sets by 6 modalities, leave-one-out and 50 x 4, p-maps",
        {"sizes": {"CN": 32, "AD": 32}},
        {"features": ("region", "selection", "lobe", "hemisphere", "brain", "voxel"), "cv": ("loo", "repeated")},
    ),
    "schmitter": (
        "818 people at 10 sites, three contrasts, default options, no ASL",
        {"sizes": {"CN": 229, "MCI": 401, "AD": 188}, "sites": 10, "flow": False},
        {},
    ),
}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peers() -> None:
    """One thread each. scikit-learn is charged for its fits alone, and for no scaling, prediction or Gram matrix."""
    from sklearn.svm import SVC
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)
    cohort, random = make_cohort({"CN": 32, "AD": 32}), np.random.default_rng(0)
    people, positive = describe_people(cohort, np.arange(64)), cohort.groups == "AD"
    values = random.standard_normal((64, VOXELS), np.float32)
    values[positive, : VOXELS // 20] -= 0.5
    channel = Channel([np.ascontiguousarray(block) for block in np.array_split(values, VOXELS // 4000, axis=1)])
    problem = Problem(FeatureSet("", "voxel", BRON, {"gm": channel}, VOXELS), people, 2 * positive - 1)
    folds = make_folds("loo", positive.astype(int), people, seed=0)
    trainings = [problem.training(fold.left_out) for fold in folds]
    cross_validate(problem, folds[:1]), weight_significance(problem, "gm", 10, seed=0)  # load the compiled kernels

    rows = trainings[0].rows
    raw, inner = values[rows].astype(float), inner_folds(positive[rows], trainings[0].own_sites)
    raw_fit = np.mean([seconds(partial(SVC(kernel="linear", C=cost).fit, raw, positive[rows])) for cost in COSTS[::3]])
    fits = len(folds) * ((inner.max() + 1) * len(COSTS) + 1)
    grams = fit_grams(channel, BRON, trainings)[0]

    def search(gram: np.ndarray, labels: np.ndarray) -> None:
        own = inner_folds(labels, trainings[0].own_sites)
        for kept in (np.flatnonzero(own != fold) for fold in range(own.max() + 1)):
            part = gram[np.ix_(kept, kept)]
            for cost in COSTS:
                SVC(kernel="precomputed", C=cost, class_weight="balanced").fit(part, labels[kept])

    pairs = [(gram, training.positive) for gram, training in zip(grams, trainings, strict=True)]
    print(
        "| 64 people by 300,000 voxels | morphoflow | scikit-learn | Its sample | Times faster |\n|---|---|---|---|---|"
    )
    for task, ours, theirs, sample in (
        ("Nested leave-one-out", seconds(lambda: cross_validate(problem, folds)), fits * raw_fit, f"3 of {fits} fits"),
        (
            "p-map",
            seconds(lambda: weight_significance(problem, "gm", PERMUTATIONS, seed=0)),
            PERMUTATIONS * raw_fit,
            f"3 of {PERMUTATIONS} fits",
        ),
        (
            "Nested leave-one-out on given kernels",
            seconds(lambda: [fit_machine(*pair, trainings[0].own_sites) for pair in pairs]),
            8 * seconds(lambda: [search(*pair) for pair in pairs[::8]]),
            "8 of 64 outer folds",
        ),
    ):
        print(f"| {task} | {ours:.2f} s | {theirs:,.1f} s | {sample} | {theirs / ours:,.0f} |")
    print()


def report_run(title: str, command: list) -> None:
    """Print the wall time, and the peak of the summed resident memory of the command's processes."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(peak, sum(own.memory_info().rss for own in (process, *process.children(recursive=True))))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.25)
    if process.returncode:
        raise SystemExit(f"{title} failed: {command}")
    print(f"| {title} | {time.perf_counter() - start:.0f} s | {peak / 2**30:.1f} GB |", flush=True)


def study(name: str, folder: Path) -> None:
    title, design, _ = STUDIES[name]
    cohort = make_cohort(effect=1.5, **design)
    with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
        list(pool.map(partial(write_images, folder, cohort, 1.0), [range(n, len(cohort), CORES) for n in range(CORES)]))
    report_run(title, [sys.executable, "-m", __spec__.name, name, "--classify", folder])


def table(folder: Path) -> None:
    cohort = make_cohort({"CN": 500, "AD": 500}, effect=0.5, sites=20, flow=False)
    measures, ids = cohort.sources["morphoflow"], {"participant_id": cohort.people}
    write_table(folder / "bids" / "participants.tsv", {**ids, "group": cohort.groups, **cohort.covariates})
    write_table(folder / "measures.tsv", ids | {name: measures.column(name) for name in ("icv", *VOLUMES[:59])})
    command = [Path(sys.executable).with_name("morphoflow"), folder / "bids", folder / "out", "group", "--no-report"]
    report_run("1,000 people by 60 measures", [*command, "--measures", folder / "measures.tsv", "--nprocs", str(CORES)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["peers", "bron", "table", "schmitter"])
    parser.add_argument("--classify", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if folder := arguments.classify:
        _, design, options = STUDIES[arguments.parts[0]]
        classify(make_cohort(effect=1.5, **design), Settings(folder, folder, "group", nprocs=CORES, **options))
        return
    if "peers" in arguments.parts:
        peers()
    if runs := [part for part in arguments.parts if part != "peers"]:
        print(f"| Run on {CORES} cores | Time | Memory |\n|---|---|---|")
    for part in runs:
        with tempfile.TemporaryDirectory() as scratch:
            table(Path(scratch)) if part == "table" else study(part, Path(scratch))


if __name__ == "__main__":
    main()
