"""Small and large inputs through the command line, the Python API and the container, each in a new process.

    python benchmarks/interfaces.py DATA_DIR [--image IMAGE.sif] [--only WORD ...]

DATA_DIR holds the datasets `heads` and `asl`. The command writes its outputs and reports; the API only computes.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from norms_speed import write_large_table
from timing import MORPHOFLOW, apptainer, cost_of

from bids_app.dataset.images import read_series, read_volume, write_image
from bids_app.imaging.resample import resample


class Job(NamedTuple):
    title: str
    bids_dir: Path
    options: list[str]
    call: str = ""  # of the API


def t1w(title: str, bids_dir: Path, label: str) -> Job:
    path = next(bids_dir.glob(f"sub-{label}/anat/*_T1w.nii.gz"))
    return Job(title, bids_dir, ["participant", "--anat-only", "--participant-label", label], f"measure_t1w('{path}')")


def asl(title: str, bids_dir: Path) -> Job:
    return Job(title, bids_dir, ["participant"], f"measure_asl('{bids_dir}/sub-01/perf/sub-01_asl.nii.gz')")


def norms(people: int, work: Path) -> Job:
    (folder := work / f"table{people}").mkdir()
    write_large_table(folder / "table.tsv", people, 100)
    options = ["group", "--measures", "BIDS/table.tsv"]
    return Job(f"Norms, {people:,} people by 100 measures", folder, options, f"fit_table('{folder}/table.tsv')")


def with_more_voxels(source: Path, folder: Path, factor: int) -> Path:
    scan = read_volume(source / "sub-ds240/anat/sub-ds240_T1w.nii.gz")
    finer = resample(scan, scan.grid.with_spacing(scan.grid.spacing / np.cbrt(factor)))
    write_image(folder / "sub-ds240/anat/sub-ds240_T1w.nii.gz", finer, step=1)
    shutil.copy(source / "dataset_description.json", folder)
    return folder


def with_more_volumes(source: Path, folder: Path, factor: int) -> Path:
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("derivatives"), copy_function=shutil.copyfile)
    image, sidecar, context = (folder / f"sub-01/perf/sub-01_asl{end}" for end in (".nii.gz", ".json", "context.tsv"))
    series, (header, *types) = read_series(image), context.read_text().split()
    write_image(image, series.with_data(np.tile(series.data, factor)), step=1)
    context.write_text("\n".join([header, *types * factor]))
    fields = json.loads(sidecar.read_text())
    longer = {name: value * factor for name, value in fields.items() if np.shape(value) == (len(types),)}
    sidecar.write_text(json.dumps(fields | longer))
    return folder


def jobs(data: Path, work: Path) -> Iterator[Job]:
    yield t1w("T1w, 2 mm", data / "asl/xa30", "01")
    yield t1w("T1w, 1 mm, 8 million voxels", data / "heads", "ds240")
    yield t1w("T1w, 0.7 mm, 40 million voxels", data / "heads", "forrest")
    yield t1w("T1w, 0.46 mm, 79 million voxels", with_more_voxels(data / "heads", work / "finer", 10), "ds240")
    yield asl("ASL, 6 delays, 97 volumes", data / "asl/multipld")
    yield asl("ASL, 6 delays, 970 volumes", with_more_volumes(data / "asl/multipld", work / "longer", 10))
    yield from (norms(people, work) for people in (200, 2000, 20_000))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--image", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="run the jobs whose titles hold one of these")
    arguments = parser.parse_args()
    print("| Job | Command, s | Its peak, MB | API, s | Container, s |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for job in jobs(arguments.data_dir.resolve(), Path(scratch)):
            if not any(word in job.title for word in arguments.only):
                continue
            native, contained = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(2))
            options = [option.replace("BIDS", str(job.bids_dir)) for option in job.options]
            command = cost_of(MORPHOFLOW, job.bids_dir, native, *options)
            others = [cost_of(sys.executable, "-c", f"from bids_app.api import *; {job.call}")]
            if arguments.image:
                options = [option.replace("BIDS", "/bids") for option in job.options]
                others.append(cost_of(*apptainer(arguments.image, job.bids_dir, contained), *options))
            cells = " | ".join(f"{cost.seconds:.1f}" for cost in others)
            print(f"| {job.title} | {command.seconds:.1f} | {command.peak_mb:,.0f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
