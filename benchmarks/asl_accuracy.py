"""ASL accuracy through the command line: reference values, a thinned cortex, and wrong headers.

Usage: python -m benchmarks.asl_accuracy ASL_DATA_DIR WORK_DIR   (results in WORK_DIR are reused while they are current)
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bids_app.anatomy.outputs.stored import StoredAnatomy
from bids_app.dataset.discovery import Selection
from bids_app.imaging.volume import Volume, apply_matrix, scaling
from bids_app.io.images import read_series, read_volume, write_image
from bids_app.io.tables import read_table
from bids_app.modalities import find_scans
from bids_app.perfusion.alignment import TargetAnatomy, align_to_head
from bids_app.perfusion.inputs.series import open_asl
from bids_app.perfusion.masks import head_mask
from bids_app.perfusion.motion import Motion
from bids_app.perfusion.subtraction import subtract

# Mean grey matter flow by the plain equations, from the data's SOURCES.md.
REFERENCE = {
    "ds000240": 45.2, "ds000240_full": 44.6, "xa30": 38.2, "multipld": 56.6, "pasl": 26.9,
    "dro_single": 45.8, "dro_multi": 50.4,
}  # fmt: skip
TISSUES = ("GM", "WM", "CSF")
BLUR_FWHM_MM = 6.0
THINNING = 0.2
OFFSETS = 8


def run(root, out):
    command = [Path(sys.executable).with_name("morphoflow"), root, out, "participant", "--no-report", "--nprocs", "1"]
    subprocess.run(command, check=True, stdout=sys.stderr)


def perf(root, name):
    return root / "sub-01" / "perf" / f"sub-01_{name}"


def image(root, name):
    return read_volume(perf(root, f"{name}.nii.gz")).data


def total_grey(out, prefix=""):
    table = read_table(perf(out, f"{prefix}seg-structures_cbf.tsv"), key=("name",))
    return [table.numbers(column)[table.text("name").index("total_gm")] for column in ("cbf", "cbf_pvc")]


def reference_values(data, work):
    print(
        "| Dataset | Reference | Ours | Difference | `total_gm` `cbf_pvc` | Alignment | Status |\n" + "|---" * 7 + "|"
    )
    for name, expected in REFERENCE.items():
        out = work / name
        run(data / name, out)
        if name.startswith("dro"):
            grey = image(data / name / "derivatives" / "truth", "label-GM_probseg") > 0.999
        else:
            grey = image(data / name.removesuffix("_full") / "derivatives" / "reference", "label-GM_mask") > 0
        ours, qc = np.nanmean(image(out, "cbf")[grey]), json.loads(perf(out, "qc.json").read_text())
        cells = f"{ours:.1f} | {ours / expected - 1:+.1%} | {total_grey(out)[1]:.1f} | {qc['Alignment']:.2f}"
        print(f"| {name} | {expected} | {cells} | {qc['Status']} |")
    transit, truth = image(work / "dro_multi", "att"), data / "dro_multi" / "derivatives" / "truth"
    grey, white = (np.nanmedian(transit[image(truth, f"label-{tissue}_probseg") > 0.999]) for tissue in TISSUES[:2])
    print(f"\ndro_multi, median transit time: {grey:.2f} s in grey matter and {white:.2f} s in white matter.\n")


def rims(data, work):
    print("| Dataset | Grey matter | Voxels | Reference, mean ± SD | Ours |\n" + "|---" * 5 + "|")
    for name in ("xa30", "pasl"):
        reference = data / name / "derivatives" / "reference"
        grey = image(reference, "label-GM_mask") > 0
        inner = ndimage.binary_erosion(image(reference, "desc-brain_mask"), np.ones((3, 3, 1)))
        for part, mask in (("inside", grey & inner), ("outermost voxel", grey & ~inner)):
            flows = (image(root, "cbf")[mask] for root in (reference, work / name))
            cells = " | ".join(f"{np.nanmean(flow):.1f} ± {np.nanstd(flow):.0f}" for flow in flows)
            print(f"| {name} | {part} | {mask.sum()} | {cells} |")
    print()


def thinned(labels, share):
    """Turn the outermost `share` of grey matter into CSF."""
    depth = ndimage.distance_transform_edt(np.isin(labels, (1, 2)))
    depth += np.random.default_rng(0).uniform(0, 0.1, depth.shape)
    return np.where((labels == 1) & (depth < np.quantile(depth[labels == 1], share)), 3, labels)


def rebuild(source, root, share):
    """dro_single again from its true labels and each tissue's signal: sharp, and blurred with and without saying so."""
    truth, generator = source / "derivatives" / "truth", np.random.default_rng(1)
    t1w = read_volume(source / "sub-01" / "anat" / "sub-01_T1w.nii.gz")
    original = read_volume(truth / "sub-01" / "anat" / "sub-01_dseg.nii.gz", int).data
    labels = thinned(original, share)
    levels = np.array([np.median(t1w.data[original == label]) for label in range(4)])
    anatomy = np.abs(ndimage.gaussian_filter(levels[labels], 0.5) + generator.normal(0, levels[2] / 50, labels.shape))
    write_image(root / "sub-01" / "anat" / "sub-01_T1w.nii.gz", t1w.with_data(anatomy * (labels > 0)))
    shutil.copyfile(source / "dataset_description.json", root / "dataset_description.json")

    series, m0 = (read_series(perf(source, f"{suffix}.nii.gz")) for suffix in ("asl", "m0scan"))
    volumes = np.concatenate([m0.data, series.data], axis=-1)
    mixture = np.column_stack([image(truth, f"label-{tissue}_probseg").ravel() for tissue in TISSUES])
    inside = mixture.sum(axis=1) > 0.99
    signals = np.linalg.lstsq(mixture[inside], volumes.reshape(len(mixture), -1)[inside])[0]
    padded = np.pad(labels, [(0, 4 * n - have) for n, have in zip(series.grid.shape, labels.shape, strict=True)])
    blocks = [size for n in series.grid.shape for size in (n, 4)]
    metadata = json.loads(perf(source, "asl.json").read_text()) | {"M0Type": "Included"}
    context = perf(source, "aslcontext.tsv").read_text().replace("volume_type", "volume_type\nm0scan")
    for name, fwhm, stated in (
        ("sharp", 0, 4),
        ("stated", BLUR_FWHM_MM, np.hypot(4, BLUR_FWHM_MM)),
        ("unstated", BLUR_FWHM_MM, 4),
    ):
        maps = (ndimage.gaussian_filter(np.float32(padded == label), fwhm / 2.355) for label in (1, 2, 3))
        data = np.stack([fine.reshape(blocks).mean(axis=(1, 3, 5)) for fine in maps], axis=-1) @ signals
        data = np.abs(data + generator.normal(0, signals[0, 0] / 1000, data.shape))
        write_image(perf(root, f"acq-{name}_asl.nii.gz"), series.with_data(data))
        perf(root, f"acq-{name}_asl.json").write_text(json.dumps(metadata | {"AcquisitionVoxelSize": [stated] * 3}))
        perf(root, f"acq-{name}_aslcontext.tsv").write_text(context)


def thinning(data, work):
    for name, share in (("whole", 0), ("thin", THINNING)):
        if not (work / name).exists():
            rebuild(data / "dro_single", work / name, share)
        run(work / name, work / f"{name}_out")
    print("| ASL image | `cbf` | thinned | change | `cbf_pvc` | thinned | change |\n" + "|---" * 7 + "|")
    blurred = f"{BLUR_FWHM_MM:g} mm blur"
    for name, title in (
        ("sharp", "sharp"),
        ("stated", f"{blurred}, in the sidecar"),
        ("unstated", f"{blurred}, not stated"),
    ):
        pairs = zip(*(total_grey(work / f"{cortex}_out", f"acq-{name}_") for cortex in ("whole", "thin")), strict=True)
        print(f"| {title} | " + " | ".join(f"{a:.1f} | {b:.1f} | {b / a - 1:+.1%}" for a, b in pairs) + " |")
    print()


def offsets(data, work):
    print(f"| Dataset | Error is measured from | Median of {OFFSETS}, mm | Worst, mm |\n" + "|---" * 4 + "|")
    generator = np.random.default_rng(0)
    for name in ("dro_single", "ds000240", "ds000240_full", "xa30"):
        anatomy = StoredAnatomy(work / name / "sub-01" / "anat" / "sub-01")
        head = TargetAnatomy(anatomy.brain, anatomy.gm, anatomy.wm, anatomy.csf)
        asl = open_asl(find_scans(Selection(data / name))[-1])
        reference = read_volume(perf(work / name, "aslref.nii.gz"))
        weighted = subtract(asl.read_images()[0], asl.acquisition, Motion({}, np.zeros(3))).perfusion_weighted
        points = apply_matrix(reference.affine, np.argwhere(head_mask(reference)))
        fits = []
        for size in (0, *[1] * OFFSETS):
            shift, axis = (size * vector / np.linalg.norm(vector) for vector in generator.normal(size=(2, 3)))
            offset = scaling(1.0, 50 * shift)
            offset[:3, :3] = Rotation.from_rotvec(20 * axis, degrees=True).as_matrix()
            moved = (Volume(values, offset @ reference.affine) for values in (reference.data, weighted))
            fits.append(apply_matrix(align_to_head(*moved, head).matrix @ offset, points))
        origin, truth = ("the truth", points) if name.startswith("dro") else ("the fit with no offset", fits[0])
        errors = np.linalg.norm(np.array(fits[1:]) - truth, axis=-1).mean(axis=1)
        print(f"| {name} | {origin} | {np.median(errors):.2f} | {errors.max():.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    arguments = parser.parse_args()
    for part in (reference_values, rims, thinning, offsets):
        part(arguments.data, arguments.work)


if __name__ == "__main__":
    main()
