"""Dice of the temporal horn and entorhinal cortex against manual labels, and of the parcels against FreeSurfer's.

    python -m benchmarks.labels OUTPUT_DIR REFERENCE_DIR

REFERENCE_DIR holds Neuromorphometrics' labels as `*_dseg.nii.gz`, or FreeSurfer's folders with their DKT labels.
"""

import argparse
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from bids_app.imaging.resample import resample
from bids_app.imaging.volume import Volume
from bids_app.io.images import read_volume
from bids_app.templates.structures import both_sides, labels_of
from tests.heads import dice

MANUAL = {"inferior_lateral_ventricle": (50, 49), "entorhinal": (117, 116)}
MANUAL_PAIRS = {name: list(zip(both_sides(name), theirs, strict=True)) for name, theirs in MANUAL.items()}
DKT = {"parcels": labels_of("cortex"), **{name: both_sides(name) for name in ("entorhinal", "parahippocampal")}}
DKT_PAIRS = {name: [(number, number) for number in numbers] for name, numbers in DKT.items()}


def overlaps(output_dir: Path, scan: str, reference: Path, pairs: dict[str, list]) -> dict[str, float]:
    image = nib.load(reference)
    theirs = Volume(np.asarray(image.dataobj), image.affine)
    ours = read_volume(next(output_dir.glob(f"sub-*/**/{scan}_seg-structures_dseg.nii.gz")), np.int16)
    ours = resample(ours, theirs.grid, order=0).data
    return {name: np.mean([dice(ours == a, theirs.data == b) for a, b in numbers]) for name, numbers in pairs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("output_dir", "reference_dir"):
        parser.add_argument(name, type=Path)
    arguments, rows = parser.parse_args(), {}
    for path in sorted(arguments.reference_dir.glob("sub-*/**/*_dseg.nii.gz")):
        scan = path.name.removesuffix("_dseg.nii.gz")
        rows[scan] = overlaps(arguments.output_dir, scan, path, MANUAL_PAIRS)
    for path in sorted(arguments.reference_dir.glob("sub-*/mri/aparc.DKTatlas+aseg.mgz")):
        rows[path.parts[-3]] = overlaps(arguments.output_dir, path.parts[-3], path, DKT_PAIRS)
    table = pd.DataFrame(rows).T
    print(pd.concat([table, table.agg(["mean"])]).round(3).to_string())


if __name__ == "__main__":
    main()
