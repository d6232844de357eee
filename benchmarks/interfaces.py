"""Small and large inputs through the command line, the Python API and the container, each in a new process.

    python -m benchmarks.interfaces DATA_DIR [--image IMAGE.sif] [--only PART ...]

DATA_DIR holds `heads`, `asl` and `miccai2012`. The command writes its outputs and reports; the API only computes.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from norms_speed import write_large_table
from running import add_people, copy_results

from benchmarks.timing import MORPHOFLOW, apptainer, cost_of
from bids_app.imaging.resample import resample
from bids_app.io.images import read_series, read_volume, write_image


class Job(NamedTuple):
    title: str
    bids_dir: Path
    options: list[str]
    call: str = ""  # of the API, if it has one for this
    earlier: Path | None = None  # results that the output folder starts with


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


def classifiers(people: int, work: Path) -> Job:
    (folder := work / f"groups{people}").mkdir()
    write_large_table(folder / "table.tsv", people, 60)
    table = pd.read_table(folder / "table.tsv").assign(group=["CN", "AD"] * (people // 2))
    table.loc[table.group == "AD", [f"volume{index}" for index in range(10)]] *= 0.94
    table.to_csv(folder / "table.tsv", sep="\t", index=False)
    return Job(
        f"Norms and classifiers, {people:,} people by 60 measures", folder, ["group", "--measures", "BIDS/table.tsv"]
    )


def with_atlases(source: Path, work: Path) -> Iterator[Job]:
    shutil.copytree(source / "sub-1113", (folder := work / "labelled") / "sub-1113", copy_function=shutil.copyfile)
    shutil.copy(source / "dataset_description.json", folder)
    (folder / "atlases").mkdir()
    shutil.copy(source / "derivatives/manual/dseg.tsv", folder / "atlases")
    for path in source.rglob("sub-100[012]_*.nii.gz"):
        shutil.copyfile(path, folder / "atlases" / f"{path.name[:8]}_{path.name.split('_')[-1]}")
    cost_of(MORPHOFLOW, folder, work / "fused", "participant", "--atlas-dir", folder / "atlases")
    options = ["participant", "--atlas-dir", "BIDS/atlases", "--force"]
    yield Job("T1w, 1 mm, with 3 prepared atlases", folder, options, earlier=work / "fused")


def with_ants(data: Path) -> Iterator[Job]:
    job = t1w("T1w, 1 mm, by SyN and N4", data / "heads", "ds240")
    options, call = [*job.options, "--registration", "ants", "--bias", "n4"], ", registration='ants', bias='n4')"
    yield job._replace(options=options, call=job.call.removesuffix(")") + call)


def simulated_study(work: Path) -> Iterator[Job]:
    bids, out = work / "study", work / "studied"
    cost_of(MORPHOFLOW.with_name("morphoflow-simulate"), bids, "--controls", 8, "--patients", 8)
    cost_of(MORPHOFLOW, bids, out, "participant")
    yield Job("Group level, 16 people with T1w and ASL", bids, ["group"], earlier=out)
    cost_of(MORPHOFLOW, bids, out, "group")
    shutil.copytree(out / "group/model", bids / "derivatives/model")
    options = ["participant", "--participant-label", "001", "--reference", "BIDS/derivatives/model"]
    yield Job("A new patient, 2 mm T1w and ASL, scored", bids, options)


def nothing_to_do(source: Path, work: Path) -> Iterator[Job]:
    bids, out = work / "many", work / "done"
    scan = Path(shutil.copyfile(source / "sub-ds240/anat/sub-ds240_T1w.nii.gz", work / "scan.nii.gz"))
    add_people(bids, scan, range(2000))
    shutil.copy(source / "dataset_description.json", bids)
    one = ["participant", "--no-report", "--participant-label", "0"]
    cost_of(MORPHOFLOW, bids, out, *one)
    copy_results(out, range(1, 2000))
    yield Job("Nothing to do, one person of 2,000", bids, one, earlier=out)
    yield Job("Nothing to do, all 2,000", bids, one[:2], earlier=out)


def scans(data: Path, work: Path) -> Iterator[Job]:
    yield t1w("T1w, 2 mm", data / "asl/xa30", "01")
    yield t1w("T1w, 1 mm, 8 million voxels", data / "heads", "ds240")
    yield t1w("T1w, 0.7 mm, 40 million voxels", data / "heads", "forrest")
    yield t1w("T1w, 0.46 mm, 79 million voxels", with_more_voxels(data / "heads", work / "finer", 10), "ds240")
    yield asl("ASL, 6 delays, 97 volumes", data / "asl/multipld")
    yield asl("ASL, 6 delays, 970 volumes", with_more_volumes(data / "asl/multipld", work / "longer", 10))


def parts(data: Path, work: Path) -> dict[str, Iterator[Job]]:
    """Each makes its inputs as it goes."""
    return {
        "scans": scans(data, work),
        "atlases": with_atlases(data / "miccai2012", work),
        "ants": with_ants(data),
        "norms": (norms(people, work) for people in (200, 2000, 20_000)),
        "classifiers": (classifiers(people, work) for people in (200, 2000)),
        "study": simulated_study(work),
        "rerun": nothing_to_do(data / "heads", work),
    }


def output_folder(job: Job, scratch: str) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    if job.earlier:
        shutil.copytree(job.earlier, folder, copy_function=os.link, dirs_exist_ok=True)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--image", type=Path)
    parser.add_argument("--only", nargs="+", help="scans, atlases, ants, norms, classifiers, study or rerun")
    arguments = parser.parse_args()
    print("| Job | Command, s | Its peak, MB | API, s | Container, s |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        every = parts(arguments.data_dir.resolve(), Path(scratch))
        for job in (job for name in arguments.only or every for job in every[name]):
            options = [option.replace("BIDS", str(job.bids_dir)) for option in job.options]
            command = cost_of(MORPHOFLOW, job.bids_dir, output_folder(job, scratch), *options)
            api = container = None
            if job.call:
                api = cost_of(sys.executable, "-c", f"from bids_app.api import *; {job.call}")
            if arguments.image:
                options = [option.replace("BIDS", "/bids") for option in job.options]
                container = cost_of(*apptainer(arguments.image, job.bids_dir, output_folder(job, scratch)), *options)
            cells = " | ".join(f"{cost.seconds:.1f}" if cost else "" for cost in (api, container))
            print(f"| {job.title} | {command.seconds:.1f} | {command.peak_mb:,.0f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
