"""Multi-atlas labels on one thread, with the `train` people as atlases; and the fusion beside ANTs' on one hippocampus.

    python -m benchmarks.fusion MICCAI_DIR WORK_DIR [--no-peer]

Prints the cost, and the Dice of the `test` scans with their manual labels.
"""

from bids_app.running.resources import limit_threads

limit_threads(1)

import argparse
import time
from pathlib import Path

import ants
import numpy as np
import pandas as pd

from benchmarks.timing import MORPHOFLOW, cost_of
from bids_app.anatomy.fusion import Atlas, levelled_brain, vote, warp_atlas
from bids_app.anatomy.pipeline import measure_anatomy
from bids_app.derivatives.cache import load_entry
from bids_app.imaging.resample import resample
from bids_app.imaging.volume import bounding_box
from bids_app.io.images import read_volume
from tests.heads import dice

CROPPED_PERSON, HIPPOCAMPUS = "sub-1113", 48
# Neuromorphometrics' numbers. Unscored are the background, cerebral exterior, CSF, vessels and optic chiasm.
STRUCTURES = {
    "hippocampus": (48, 47), "amygdala": (32, 31), "thalamus": (60, 59), "caudate": (37, 36), "putamen": (58, 57),
    "pallidum": (56, 55), "lateral_ventricle": (52, 51), "third_ventricle": (4,), "fourth_ventricle": (11,),
}  # fmt: skip
FIRST_CORTICAL, UNSCORED = 100, (0, 42, 43, 46, 63, 64, 69)


def files(root: Path, person: str) -> dict[str, Path]:
    folders = {"T1w": root / person, "dseg": root / "derivatives/manual" / person}
    return {kind: min(folder.rglob(f"*_{kind}.nii.gz")) for kind, folder in folders.items()}


def whole_scans(root: Path, work: Path) -> None:
    people = pd.read_table(root / "participants.tsv").groupby("split").participant_id
    (atlases := work / "atlases").mkdir(parents=True)
    (atlases / "dseg.tsv").symlink_to(root / "derivatives/manual/dseg.tsv")
    for person in people.get_group("train"):
        for kind, path in files(root, person).items():
            (atlases / f"{person}_{kind}.nii.gz").symlink_to(path)
    run = [MORPHOFLOW, root, work / "out", "participant", "--atlas-dir", atlases, "--nprocs", 1, "--participant-label"]
    first = cost_of(*run, "sub-1119")
    later = cost_of(*run, CROPPED_PERSON)
    cost_of(*run, *people.get_group("test"))
    print(f"The first scan, which prepares the atlases: {first.cpu_seconds:.0f} CPU s")
    print(f"A later scan: {later.cpu_seconds:.0f} CPU s, {later.peak_mb:.0f} MB", flush=True)


def overlaps(root: Path, work: Path) -> None:
    rows = {}
    for path in sorted(work.glob("out/sub-*/**/*_seg-multiatlas_dseg.nii.gz")):
        scan = path.name.partition("_seg-")[0]
        manual = read_volume(next(root.glob(f"derivatives/manual/**/{scan}_dseg.nii.gz")), np.int16)
        ours, theirs = resample(read_volume(path, np.int16), manual.grid, order=0).data, manual.data
        each = pd.Series({label: dice(ours == label, theirs == label) for label in np.setdiff1d(theirs, UNSCORED)})
        row = {name: each[list(labels)].mean() for name, labels in STRUCTURES.items()}
        cortex = dice(ours >= FIRST_CORTICAL, theirs >= FIRST_CORTICAL)
        rows[scan] = row | {"the nine above": np.mean(list(row.values())), "cortex": cortex, "all labels": each.mean()}
    print(f"Dice on {len(rows)} scans", pd.DataFrame(rows).T.agg(["mean", "min"]).T.round(3), sep="\n", flush=True)


def beside_ants(root: Path, work: Path) -> None:
    """Both get the same registered atlases."""
    t1w, manual = map(read_volume, files(root, CROPPED_PERSON).values())
    anatomy = measure_anatomy(t1w)
    scan = levelled_brain(anatomy)
    truth = resample(manual, scan.grid, order=0).data == HIPPOCAMPUS
    box = bounding_box(truth, 5)
    warped = (warp_atlas(Atlas(**load_entry(path)), scan, anatomy, "native") for path in work.glob("out/.cache/*.npz"))
    atlases = [(image[box].copy(), labels[box].copy()) for image, labels in warped]
    scan, truth = scan.crop(box), truth[box]

    def theirs() -> np.ndarray:
        images, labels = ([ants.from_numpy(a.astype(np.float32)) for a in part] for part in zip(*atlases, strict=True))
        target, mask = map(ants.from_numpy, (scan.data, np.ones_like(scan.data)))
        return ants.joint_label_fusion(target, mask, images, label_list=labels)["segmentation"].numpy()

    def ours() -> np.ndarray:
        return vote(scan, np.ones_like(truth), atlases)

    ours()  # loads the compiled code
    for name, fuse in {"morphoflow": ours, "ants.joint_label_fusion": theirs}.items():
        start, found = time.process_time(), fuse() == HIPPOCAMPUS
        seconds = time.process_time() - start
        print(f"{name}, {truth.size:,} voxels: {seconds:.2f} CPU s, Dice {dice(found, truth):.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("miccai_dir", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--no-peer", action="store_true", help="skip ANTs, which takes minutes")
    arguments = parser.parse_args()
    whole_scans(arguments.miccai_dir.resolve(), arguments.work_dir)
    overlaps(arguments.miccai_dir, arguments.work_dir)
    if not arguments.no_peer:
        beside_ants(arguments.miccai_dir, arguments.work_dir)


if __name__ == "__main__":
    main()
