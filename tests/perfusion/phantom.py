"""A simulated ASL scan of the template's brain, with known flow and motion, and the files of a BIDS dataset for it."""

import json
from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy.ndimage import affine_transform
from scipy.spatial.transform import Rotation

from bids_app.dataset.sidecar import Sidecar
from bids_app.imaging.resample import coarsen, resample
from bids_app.imaging.volume import Grid, Volume, scaling
from bids_app.perfusion.alignment import TargetAnatomy
from bids_app.perfusion.inputs.sidecar import describe_acquisition
from bids_app.perfusion.pipeline import measure_perfusion
from bids_app.templates.builtin import load_template

GRID = Grid((30, 36, 27), scaling(6.0, np.array([-87.0, -123.0, -72.0])))
FLOW = np.array([60.0, 20.0, 0.0])  # grey matter, white matter, CSF
TRANSIT = np.array([1.0, 1.3, 1.0])
M0 = np.array([1000.0, 800.0, 1300.0])
PCASL = {
    "ArterialSpinLabelingType": "PCASL",
    "MRAcquisitionType": "3D",
    "MagneticFieldStrength": 3,
    "PostLabelingDelay": 1.8,
    "LabelingDuration": 1.8,
    "RepetitionTimePreparation": 6.0,
    "BackgroundSuppression": False,
    "M0Type": "Included",
}
PAIRS = ["m0scan"] + ["control", "label"] * 2


@cache
def head():
    template = load_template()
    return TargetAnatomy(*(coarsen(image, 3.0) for image in (template.t1w, template.gm, template.wm, template.csf)))


@cache
def labels():
    return resample(load_template().labels, head().gm.grid, order=0)


def rigid(shift=(0, 0, 0), degrees=(0, 0, 0)):
    matrix = scaling(1.0, np.array(shift, float))
    matrix[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    return matrix


def fractions(pose=None, grid=GRID, anatomy=None):
    """Each tissue's share of each voxel when the head has moved by `pose`: the mean of eight points in the voxel."""
    fine = grid.affine @ scaling(0.5, -0.25)
    anatomy = anatomy or head()
    to_maps = np.linalg.inv(anatomy.gm.affine) @ (fine if pose is None else np.linalg.inv(pose) @ fine)
    nx, ny, nz = grid.shape
    sampled = [
        affine_transform(tissue.data, to_maps, output_shape=(2 * nx, 2 * ny, 2 * nz), order=1)
        for tissue in (anatomy.gm, anatomy.wm, anatomy.csf)
    ]
    return np.stack(sampled, axis=-1).reshape(nx, 2, ny, 2, nz, 2, 3).mean(axis=(1, 3, 5))


still_fractions = cache(fractions)


def pcasl_label(delay=1.8, duration=1.8, efficiency=0.85, t1=1.65):
    """(control - label) / M0 of each tissue, (..., 3), as Woods 2024 writes it."""
    delay = np.asarray(delay, float)[..., None]
    arrived = np.clip(duration + delay - TRANSIT, 0, duration)
    return 2 * efficiency * FLOW / 5400 * t1 * np.exp(-np.maximum(TRANSIT, delay) / t1) * (1 - np.exp(-arrived / t1))


def image(values, shares=None):
    """The voxels' mixtures of one value for each tissue, (3,), or for each slice and tissue."""
    return ((still_fractions() if shares is None else shares) * values).sum(axis=-1)


def volume_of(kind, label=None, static=1.0, shares=None):
    label = pcasl_label() if label is None else label
    values = {"m0scan": M0, "control": M0 * static, "label": M0 * (static - label), "deltam": M0 * label, "cbf": FLOW}
    return image(values.get(kind, 0.0), shares)


def series_of(volumes, noise=0.1, grid=GRID):
    data = np.stack(volumes, axis=-1)
    return Volume((data + np.random.default_rng(0).normal(0, noise, data.shape)).astype(np.float32), grid.affine)


def simple_series(types=PAIRS, **signal):
    return series_of([volume_of(kind, **signal) for kind in types])


def describe(types=PAIRS, base=PCASL, shape=GRID.shape, m0=None, **fields):
    separate = m0 and (Sidecar(Path("sub-01_m0scan.nii.gz"), m0), 1)
    return describe_acquisition(Sidecar(Path("sub-01_asl.nii.gz"), {**base, **fields}), types, shape, separate)


def measure(series, types=PAIRS, options=None, **fields):
    return measure_perfusion(series, describe(types, shape=series.grid.shape, **fields), head(), **(options or {}))


def grey_flow(perfusion):
    """Mean flow after partial volume correction, which should be `FLOW[0]`."""
    return np.nanmean(perfusion.gm_cbf.data[perfusion.fractions.data[..., 0] > 0.5])


def write_scan(root, series, types=PAIRS, metadata=PCASL, name="sub-01_asl"):
    folder = root / "sub-01" / "perf"
    folder.mkdir(parents=True, exist_ok=True)
    (root / "dataset_description.json").write_text(json.dumps({"Name": "Phantom", "BIDSVersion": "1.10.0"}))
    data = series.data[..., 0] if series.data.shape[3] == 1 else series.data
    nib.save(nib.Nifti1Image(data, series.affine), folder / f"{name}.nii.gz")
    (folder / f"{name}.json").write_text(json.dumps(metadata))
    if name.endswith("_asl"):
        (folder / f"{name}context.tsv").write_text("\n".join(["volume_type", *types]) + "\n")
    return folder / f"{name}.nii.gz"
