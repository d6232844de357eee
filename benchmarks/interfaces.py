"""Small and large inputs through the command line, the Python API and the container, each in a new process.

    python -m benchmarks.interfaces DATA_DIR [--image IMAGE.sif] [--only PART ...] [--small]

DATA_DIR holds `heads`, `asl` and `miccai2012`. The command writes its outputs and reports; the API only computes.
With `--scheduler`, each run gets a new local cluster, whose start and memory are not counted, and whose workers are
never in the container. The jobs are in `benchmarks/jobs/`.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.jobs import people, scans, studies, tables
from benchmarks.jobs.job import LARGE, OUT, Bench, Job
from benchmarks.timing import MORPHOFLOW, Cost, cost_of
from bids_app.running.resources import available_cpus

# Each makes its inputs as it goes. The light ones come first, since a child's peak is at least this process's size.
PARTS = {
    "norms": tables.norms,
    "statistics": tables.statistics,
    "classifiers": tables.classifiers,
    "built-in": studies.built_in_norms,
    "rerun": studies.nothing_to_do,
    "dask": studies.on_dask,
    "study": studies.study,
    "scans": scans.scans,
    "atlases": scans.with_atlases,
    "ants": scans.with_ants,
    "templateflow": scans.with_templateflow,
    "patient": people.patient,
    "change": people.visits,
}


@contextmanager
def scheduler_options(job: Job) -> Iterator[list[str]]:
    """Keep a single-threaded worker running for each core, if the job wants them."""
    if not job.on_dask:
        yield []
        return
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=available_cpus(), threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield ["--scheduler", cluster.scheduler_address]


def run_command(job: Job, scratch: Path, image: Path | None = None) -> Cost:
    """Run the job's command into a new folder: natively, or in a fresh container of `image`."""
    with tempfile.TemporaryDirectory(dir=scratch) as out, scheduler_options(job) as options:
        if job.earlier:
            shutil.copytree(job.earlier, out, copy_function=os.link, dirs_exist_ok=True)
        program, *words = (out if word == OUT else word for word in (*job.command, *options))
        if not image:
            return cost_of(MORPHOFLOW.with_name(program), *words, **job.variables)
        # Folders keep their paths in the container, as Dask's workers need.
        container = ["apptainer", "exec", "--no-privs", "--containall", f"--bind={job.inputs}:{job.inputs}:ro,{out}"]
        variables = (f"--env={name}={value}" for name, value in job.variables.items())
        return cost_of(*container, *variables, image, program, *words)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--image", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--small", action="store_true", help="Leave out the large inputs.")
    given = parser.parse_args()
    print("| Job | Command, s | Its peak, MB | API, s | Container, s |\n|---|---|---|---|---|")
    for part in given.only:
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as scratch:
            bench = Bench(given.data_dir.resolve(), Path(scratch), (1,) if given.small else (1, LARGE))
            for job in PARTS[part](bench):
                command = run_command(job, bench.work)
                api = job.call and cost_of(sys.executable, "-c", f"from bids_app import api; api.{job.call}")
                container = given.image and run_command(job, bench.work, given.image)
                cells = " | ".join(f"{cost.seconds:.1f}" if cost else "" for cost in (api, container))
                print(f"| {job.title} | {command.seconds:.1f} | {command.peak_mb:,.0f} | {cells} |", flush=True)
                spent = ", ".join(f"{cost.cpu_seconds:.1f}" for cost in (command, api, container) if cost)
                print(f"CPU seconds of {job.title}: {spent}", file=sys.stderr)
        print(f"The part {part} took {time.perf_counter() - start:.0f} s, with its inputs.", file=sys.stderr)


if __name__ == "__main__":
    main()
