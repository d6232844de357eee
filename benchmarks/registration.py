"""Nonlinear registration beside greedy and ANTs SyN, on one thread, after the same affine.

    python -m benchmarks.registration MICCAI_DIR PEER_PYTHON

PEER_PYTHON has `picsl-greedy` and `SimpleITK`. Times are CPU seconds of the registration alone. Dice is the mean over
the manual labels.
"""

from bids_app.running.resources import limit_threads, tune_memory

limit_threads(1)
tune_memory()  # as the command does

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import ants
import nibabel as nib
import numpy as np
import pandas as pd

from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume, bounding_box
from bids_app.io.images import read_volume, write_image
from tests.registration.brains import align, register

PAIRS = (("1000", "1003"), ("1001", "1004"), ("1002", "1113"), ("1006", "1119"), ("1007", "1125"))  # moving, fixed
UNSCORED = (0, 42, 43, 46, 63, 64, 69)  # background, exterior, CSF, vessels, optic chiasm
GREEDY = """
import time, picsl_greedy
start = time.process_time()
options = "-threads 1 -V 0 -i fixed.nii.gz moving.nii.gz -m NCC 2x2x2 -n 100x50x10 -o field.nii.gz"
picsl_greedy.Greedy3D().execute(options)
print(time.process_time() - start)
"""


def read(root: Path, person: str) -> tuple[Volume, Volume]:
    """The scan and its labels, cropped to the brain so that no tool spends time on air."""
    names = (f"sub-{person}/ses-1/anat/*_T1w.nii.gz", f"derivatives/manual/sub-{person}/ses-1/**/*_dseg.nii.gz")
    scan, labels = (read_volume(next(root.glob(name))).reoriented() for name in names)
    box = bounding_box(scan.data > 0, 8)
    return scan.crop(box), labels.with_data(labels.data.astype(np.int16)).crop(box)


def mean_dice(ours: np.ndarray, truth: np.ndarray) -> float:
    both, first, second = (np.bincount(labels.ravel(), minlength=256) for labels in (ours[ours == truth], ours, truth))
    scored = np.setdiff1d(np.flatnonzero(second), UNSCORED)
    return float(np.mean(2 * both[scored] / (first + second)[scored]))


def itk_field(path: Path) -> Transform:
    image = nib.load(path)
    return Transform(displacement=Volume(image.get_fdata(dtype=np.float32)[:, :, :, 0] * [-1, -1, 1], image.affine))


def compare(root: Path, pair: tuple[str, str], peer_python: Path, work: Path) -> list[dict]:
    (moving, moving_labels), (fixed, truth) = (read(root, person) for person in pair)
    matrix = align(fixed, moving)
    moving = resample(moving, fixed.grid, Transform(matrix))
    write_image(work / "fixed.nii.gz", fixed)
    write_image(work / "moving.nii.gz", moving)
    found = {"affine": (np.nan, Transform())}

    register(fixed, moving, matrix=np.eye(4))  # loads the compiled code
    start = time.process_time()
    ours = register(fixed, moving, matrix=np.eye(4))
    found["morphoflow"] = (time.process_time() - start, ours)

    printed = subprocess.run([peer_python, "-c", GREEDY], cwd=work, check=True, capture_output=True).stdout
    found["greedy"] = (float(printed.split()[-1]), itk_field(work / "field.nii.gz"))

    images = [ants.image_read(str(work / f"{name}.nii.gz")) for name in ("fixed", "moving")]
    start = time.process_time()
    files = ants.registration(*images, "SyNOnly", "identity", outprefix=str(work / "syn"))["fwdtransforms"]
    found["ANTs SyN"] = (time.process_time() - start, itk_field(Path(files[0])))

    return [
        {
            "pair": " to ".join(pair),
            "tool": tool,
            "seconds": seconds,
            "dice": mean_dice(resample(moving_labels, fixed.grid, fit.then(matrix), order=0).data, truth.data),
            "folds": int((fit.jacobian(fixed.grid) <= 0).sum()),
        }
        for tool, (seconds, fit) in found.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("miccai_dir", type=Path)
    parser.add_argument("peer_python", type=Path)
    arguments, rows = parser.parse_args(), []
    for pair in PAIRS:
        with tempfile.TemporaryDirectory() as work:
            rows += compare(arguments.miccai_dir, pair, arguments.peer_python.absolute(), Path(work))
        print(pd.DataFrame(rows[-4:]).round(3).to_string(index=False), flush=True)
    print(pd.DataFrame(rows).groupby("tool", sort=False).agg({"seconds": "mean", "dice": "mean", "folds": "sum"}))


if __name__ == "__main__":
    main()
