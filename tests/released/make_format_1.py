"""Write `format-1.tar.xz`: results and saved models of morphoflow 0.2.0, from simulated and made-up people.

Run it with the package of commit b79612e, as `PYTHONPATH=CHECKOUT python make_format_1.py`. Every file comes from that
commit's own writers. To keep the archive small, they are handed coarser fields, rounded maps and fewer voxels.
"""

import gzip
import shutil
import tarfile
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from bids_app import __version__, cli
from bids_app.cohort.classification.voxels import VoxelSpace
from bids_app.dataset import images, results, transforms
from bids_app.running.processes import InlineExecutor
from bids_app.running.tasks import Workers
from bids_app.simulate.people import Design
from bids_app.simulate.study import simulate_study

PERSON = "sub-009"


def shrink_outputs():
    field_grid, write_image, grey_matter = transforms._field_grid, results.write_image, VoxelSpace.of_grey_matter

    def write_rounded(path, volume, step, like, intent):
        steps = {
            "_cbf.": 8,
            "_aslref.": 64,
            "modulated": 1 / 4,
            "_probseg.": 51 * (step or 0),
            "_T1w.": 50 * (step or 0),
        }
        if coarse := next((size for part, size in steps.items() if part in path.name), None):
            volume = volume.with_data(np.rint(volume.data / coarse) * np.float32(coarse))
        write_image(path, volume, step, like, intent)

    def few_voxels(study=None):
        mask = grey_matter(study).mask
        kept = np.zeros_like(mask.data)
        kept[::6, ::6, ::6] = True
        return VoxelSpace(mask.with_data(mask.data & kept))

    Workers._executor = lambda *_, **__: InlineExecutor()
    transforms._field_grid = lambda *arguments: field_grid(*arguments).with_spacing(12.0)
    results.write_image, VoxelSpace.of_grey_matter = write_rounded, few_voxels
    images.igzip = SimpleNamespace(open=gzip.open, compress=lambda data, *_, mtime: gzip.compress(data, 0, mtime=mtime))


def run(*arguments):
    assert cli.main([*map(str, arguments), "--nprocs", "2", "--no-report"]) == 0


def from_images(work, kept):
    simulate_study(work / "bids", Design(6, 4, voxel_mm=2.4), 1)
    run(work / "bids", work / "all", "participant")
    run(work / "bids", work / "all", "group", "--features", "hippocampus", "lobe", "voxel", "vbm", "--permutations", 0)
    shutil.copytree(work / "all/group/model", kept / "image-model")
    run(work / "bids", kept / "out", "participant", "--participant-label", PERSON, "--reference", kept / "image-model")
    shutil.copytree(work / "bids", kept / "bids", ignore=shutil.ignore_patterns("sub-*", "derivatives"))
    shutil.copytree(work / "bids" / PERSON, kept / "bids" / PERSON)
    for image in (kept / "bids").rglob("*.nii.gz"):  # as `datalad drop` leaves them
        image.unlink()
        image.symlink_to("dropped")


def from_table(work, kept):
    random, count = np.random.default_rng(0), 96
    age, icv = random.uniform(55, 85, count), random.normal(1500, 120, count)
    ill = np.arange(count) % 3 == 0
    table = pd.DataFrame({"participant_id": [f"sub-{n:02}" for n in range(count)], "age": age, "icv": icv})
    table["sex"], table["site"] = random.choice(["F", "M"], count), random.choice(["north", "south"], count)
    table["diagnosis"] = np.where(ill, "AD", "CN")
    table["hippocampus"] = icv / 200 * (1.3 - age / 200 - 0.15 * ill) * random.normal(1, 0.07, count)
    table["lateral_ventricle"] = icv / 70 * np.exp(age / 60 - 1 + 0.3 * ill + random.normal(0, 0.3, count))
    table[:90].round(3).to_csv(work / "cohort.tsv", sep="\t", index=False)
    table[90:].round(3).to_csv(kept / "new.tsv", sep="\t", index=False)
    (work / "empty").mkdir()
    run(work / "empty", work / "fitted", "group", "--measures", work / "cohort.tsv", "--permutations", 0)
    shutil.copytree(work / "fitted/group/model", kept / "table-model")
    run(work / "empty", work / "new", "group", "--measures", kept / "new.tsv", "--reference", kept / "table-model")
    for name in ("zscores.tsv", "predictions.tsv"):
        shutil.copy(work / "new/group" / name, kept / f"new-{name}")


if __name__ == "__main__":
    assert __version__ == "0.2.0"
    shrink_outputs()
    with tempfile.TemporaryDirectory() as folder:
        work, kept = Path(folder), Path(folder) / "format-1"
        from_images(work, kept)
        from_table(work, kept)
        with tarfile.open(Path(__file__).with_name("format-1.tar.xz"), "w:xz", preset=9) as archive:
            archive.add(kept, ".", filter=lambda item: None if item.name.endswith(".lock") else item)
