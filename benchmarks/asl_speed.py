"""ASL speed on one thread: motion correction beside ANTs, the multi-delay fit beside SciPy, and a whole scan.

Usage: python -m benchmarks.asl_speed ASL_DATA_DIR   (holds the BIDS datasets multipld and ds000240_full)
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.update(NUMBA_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS="1")

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from bids_app.dataset.discovery import Selection
from bids_app.imaging.volume import Grid, Volume, apply_matrix, scaling
from bids_app.modalities import find_scans
from bids_app.perfusion.acquisition import Acquisition, M0Description, Timing
from bids_app.perfusion.constants import choose_constants
from bids_app.perfusion.inputs.series import open_asl
from bids_app.perfusion.kinetics import difference_signal
from bids_app.perfusion.maps import quantify
from bids_app.perfusion.masks import head_mask
from bids_app.perfusion.motion import estimate_motion, volume_at
from bids_app.perfusion.partial_volume import average_over_voxels
from bids_app.perfusion.subtraction import subtract
from bids_app.templates.builtin import load_template

VOLUMES = 16
SCIPY_VOXELS = 500
GRID = Grid((64, 64, 28), scaling(np.array([3.5, 3.5, 5.0]), np.array([-110.0, -128.0, -55.0])))
TO_LPS = np.array([-1, -1, 1])


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start


def moving_series():
    """The template's head, moved at 1 mm by a random walk and only then averaged into voxels; and the true poses."""
    template, generator = load_template(), np.random.default_rng(0)
    gm, wm, csf = template.gm.data, template.wm.data, template.csf.data
    control = 1000 * gm + 800 * wm + 1300 * csf + 300 * ~template.icv.data * template.t1w.data / template.t1w.data.max()
    heads = [template.gm.with_data(control), template.gm.with_data(control - 8 * gm - 2 * wm)]
    poses, volumes = [], []
    for index, step in enumerate(np.cumsum(generator.normal(0, 0.4, (VOLUMES, 6)), axis=0)):
        poses.append(scaling(1.0, step[:3]))
        poses[-1][:3, :3] = Rotation.from_rotvec(step[3:], degrees=True).as_matrix()
        volumes.append(average_over_voxels(heads[index % 2], GRID, np.linalg.inv(poses[-1])).data)
    data = np.stack(volumes, axis=-1) + generator.normal(0, 5, (*GRID.shape, VOLUMES))
    return Volume(np.asfortranarray(data, np.float32), GRID.affine), poses


def error_mm(found, truth, points):
    """The mean distance from the truth over the head, once the arbitrary common position is taken out."""
    misplaced = np.array([apply_matrix(np.linalg.inv(t) @ f, points) for f, t in zip(found, truth, strict=True)])
    return np.linalg.norm(misplaced - misplaced.mean(axis=0), axis=-1).mean()


def ants_poses(series):
    import ants

    spacing, origin = (*GRID.spacing, 1.0), (*(GRID.affine[:3, 3] * TO_LPS), 0.0)
    image = ants.from_numpy(series.data, origin, spacing, np.diag([*TO_LPS, 1.0]))
    result, seconds = timed(ants.motion_correction, image)
    poses = []
    for (path,) in result["motion_parameters"]:
        transform = ants.read_transform(path)
        shift, *axes = (np.array(transform.apply_to_point(p * TO_LPS)) * TO_LPS for p in np.eye(4, 3, -1))
        poses.append(scaling(1.0, shift))
        poses[-1][:3, :3] = np.transpose(axes - shift)
    return poses, seconds


def motion_row():
    series, truth = moving_series()
    pairs = Timing(1.8, 1.8, np.arange(0, VOLUMES, 2), np.arange(1, VOLUMES, 2))
    acquisition = Acquisition("PCASL", "pairs", (pairs,), M0Description("none"), 3.0)

    def correct():
        motion = estimate_motion(series, acquisition)
        subtract(series, acquisition, motion)
        return list(motion.poses.values())

    correct()  # loads the kernels, as the import of ANTs is not timed either
    points = apply_matrix(GRID.affine, np.argwhere(head_mask(volume_at(series, 0))))
    (ours, seconds), (theirs, peer) = timed(correct), ants_poses(series)
    errors = f"error {error_mm(ours, truth, points):.3f} mm against {error_mm(theirs, truth, points):.3f} mm"
    return f"Motion, {VOLUMES} simulated volumes, with resampling", seconds, "`ants.motion_correction`", peer, errors


def fit_row(root):
    asl = open_asl(find_scans(Selection(root))[-1])
    acquisition, (series, _) = asl.acquisition, asl.read_images()
    model, head = choose_constants(acquisition).model, head_mask(volume_at(series, 0))
    differences = subtract(series, acquisition, estimate_motion(series, acquisition))
    flow, seconds = timed(quantify, differences.means, differences.repeats, acquisition, model, head)
    delays, boluses = np.array([(timing.delay, timing.bolus) for timing in acquisition.timings]).T
    voxels = np.random.default_rng(0).permutation(np.argwhere(np.isfinite(flow.transit)))[:SCIPY_VOXELS]
    offsets, weights = acquisition.slice_offsets(head.shape), np.sqrt(differences.repeats)

    def residual(fit, voxel):
        signal = difference_signal(1000 * fit[0], min(max(fit[1], 0.2), 2.5), delays + offsets[voxel], boluses, model)
        return weights * (signal - differences.means[voxel])

    # Levenberg-Marquardt is SciPy's quickest method here.
    fits, peer = timed(lambda: [least_squares(residual, (50, 1.3), method="lm", args=(tuple(v),)) for v in voxels])
    ours = [np.sum(residual((flow.uncalibrated[*v] / 1000, flow.transit[*v]), tuple(v)) ** 2) / 2 for v in voxels]
    note = f"squared error {sum(ours) / sum(fit.cost for fit in fits):.3f} of SciPy's"
    peer_name = f"`least_squares`, scaled up from {SCIPY_VOXELS} voxels"
    return f"Multi-delay fit, {head.sum():,} voxels", seconds, peer_name, peer * head.sum() / SCIPY_VOXELS, note


def scan_row(root):
    def run(*options):
        with tempfile.TemporaryDirectory() as out:
            command = [Path(sys.executable).with_name("morphoflow"), root, out, "participant", "--nprocs", "1"]
            return timed(subprocess.run, [*command, *options], check=True, capture_output=True)[1]

    both = min(run(), run())  # the first may compile
    t1w = run("--anat-only")
    note = f"adds {(both - t1w) / t1w:.0%}"
    return "What the ASL scan of ds000240_full adds to the command", both - t1w, "the T1w alone", t1w, note


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    print("| Task | Seconds | Beside | Its seconds | Ratio | Note |\n|---|---|---|---|---|---|")
    for row in (motion_row, lambda: fit_row(data / "multipld"), lambda: scan_row(data / "ds000240_full")):
        task, seconds, peer, peer_seconds, note = row()
        print(f"| {task} | {seconds:.3f} | {peer} | {peer_seconds:.1f} | {peer_seconds / seconds:.1f} | {note} |")


if __name__ == "__main__":
    main()
