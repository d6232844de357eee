"""Jobs on one scan: T1w and ASL, by each engine, and with further atlases and spaces."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.jobs.job import LARGE, Bench, Job, morphoflow
from benchmarks.timing import MORPHOFLOW, cost_of
from bids_app.imaging.resample import resample
from bids_app.imaging.volume import Volume, scaling
from bids_app.io.images import read_series, read_volume, write_image
from bids_app.io.tables import write_table
from bids_app.templates.builtin import load_template
from bids_app.templates.structures import LABELS

SPACE, SPACE_SHIFT_MM = "MNI152NLin2009cAsym", np.array([12.0, -7.0, 5.0])


def t1w(title: str, bids_dir: Path, label: str, **engines: str) -> Job:
    path = next(bids_dir.glob(f"sub-{label}/anat/*_T1w.nii.gz"))
    options = ["--anat-only", "--participant-label", label, *(f"--{name}={value}" for name, value in engines.items())]
    return morphoflow(title, bids_dir, "participant", *options, call=f"measure_t1w('{path}', **{engines})")


def with_more_voxels(bench: Bench, name: str, factor: int) -> Path:
    """Make a dataset of the real head, with this many times its voxels."""
    folder, scan = bench.dataset(f"{name}{factor}"), read_volume(bench.head)
    finer = resample(scan, scan.grid.with_spacing(scan.grid.spacing / np.cbrt(factor))) if factor > 1 else scan
    write_image(folder / bench.head.relative_to(bench.data / "heads"), finer, step=1)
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


def scans(bench: Bench) -> Iterator[Job]:
    yield t1w("T1w, 2 mm", bench.data / "asl/xa30", "01")
    yield t1w("T1w, 1 mm, 8 million voxels", bench.data / "heads", "ds240")
    if LARGE in bench.factors:
        yield t1w("T1w, 0.7 mm, 40 million voxels", bench.data / "heads", "forrest")
        yield t1w("T1w, 0.46 mm, 79 million voxels", with_more_voxels(bench, "finer", LARGE), "ds240")
    for factor in bench.factors:
        source = bench.data / "asl/multipld"
        bids = with_more_volumes(source, bench.work / "longer", factor) if factor > 1 else source
        call = f"measure_asl('{bids}/sub-01/perf/sub-01_asl.nii.gz')"
        yield morphoflow(f"ASL, 6 delays, {97 * factor} volumes", bids, "participant", call=call)


def with_atlases(bench: Bench) -> Iterator[Job]:
    source, folder = bench.data / "miccai2012", bench.dataset("labelled")
    shutil.copytree(source / "sub-1113", folder / "sub-1113", copy_function=shutil.copyfile)
    (folder / "atlases").mkdir()
    shutil.copy(source / "derivatives/manual/dseg.tsv", folder / "atlases")
    for path in source.rglob("sub-100[012]_*.nii.gz"):
        shutil.copyfile(path, folder / "atlases" / f"{path.name[:8]}_{path.name.split('_')[-1]}")
    options, fused = ["participant", "--atlas-dir", folder / "atlases"], bench.work / "fused"
    cost_of(MORPHOFLOW, folder, fused, *options)
    yield morphoflow("T1w, 1 mm, with 3 prepared atlases", folder, *options, "--force", earlier=fused)


def with_ants(bench: Bench) -> Iterator[Job]:
    yield t1w("T1w, 1 mm, by SyN and N4", bench.data / "heads", "ds240", registration="ants", bias="n4")


def write_templateflow(home: Path) -> None:
    """Fill a TemplateFlow folder with one space and one atlas: our own, moved. So nothing is downloaded."""
    template, stem = load_template(), home / f"tpl-{SPACE}/tpl-{SPACE}"
    for resolution in (1, 2):
        grid = template.t1w.grid.with_spacing(float(resolution))
        for name, image, order in (("T1w", template.t1w, 1), ("atlas-Moved_dseg", template.labels, 0)):
            moved = Volume(resample(image, grid, order=order).data, scaling(1, SPACE_SHIFT_MM) @ grid.affine)
            write_image(Path(f"{stem}_res-{resolution:02}_{name}.nii.gz"), moved)
    write_table(Path(f"{stem}_atlas-Moved_dseg.tsv"), {"index": list(LABELS.values()), "name": list(LABELS)})


def with_templateflow(bench: Bench) -> Iterator[Job]:
    """The first run of a study also registers the space, so each later scan is timed apart from it."""
    uses = {"--parcellation": f"{SPACE}:Moved", "--output-space": SPACE}
    prepared = bench.work / "prepared"
    write_templateflow(prepared / "templateflow")
    for factor in bench.factors:
        bids = with_more_voxels(bench, "spaces", factor)
        home = shutil.copytree(prepared / "templateflow", bids / "derivatives/templateflow")
        variables, title = {"TEMPLATEFLOW_HOME": str(home)}, f"T1w, {8 * factor} million voxels"
        both = ["participant", *(word for use in uses.items() for word in use)]
        if factor == 1:
            yield morphoflow(f"{title}, with an atlas and a space to prepare", bids, *both, variables=variables)
            cost_of(MORPHOFLOW, bids, prepared / "out", *both, "--cache-dir", prepared / "start/.cache", **variables)
        for option, value in uses.items():
            start = {"variables": variables, "earlier": prepared / "start"}
            yield morphoflow(f"{title}, with a prepared `{option}`", bids, "participant", option, value, **start)
