"""What a scanner makes of a head: a T1w scan, and a pCASL series with its M0."""

from dataclasses import dataclass

import numpy as np

from bids_app.imaging.filters import gaussian
from bids_app.imaging.resample import blur_to, resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, scaling
from bids_app.perfusion.kinetics import KineticModel, difference_signal
from bids_app.simulate.head import CENTRE_MM, SimulatedHead, random_move, smooth_noise
from bids_app.simulate.people import by_structure
from bids_app.simulate.phantom import BRIGHTEST, LEVELS

# Over white matter, as in an MPRAGE at 3 T.
T1W_CONTRAST = {
    "white": 1.0, "cortex": 0.64, "cerebellar_grey": 0.68, "deep_grey": 0.64, "ventricle": 0.2, "csf": 0.22,
    "thalamus": 0.8, "caudate": 0.69, "putamen": 0.77, "pallidum": 0.92, "ventral_diencephalon": 0.9,
    "brainstem": 0.92, "cerebellum_white_matter": 0.96,
}  # fmt: skip
T1W_WHITE, T1W_NOISE = 500.0, (0.02, 0.04)  # the scanner's units; the range of the noise over white matter
BIAS, BIAS_MM = 0.08, 60.0  # the spread of the logarithm of a coil's gain, and its smoothness
TEXTURE, TEXTURE_MM = 0.015, 4.0
POINT_SPREAD = 0.45  # sigma, in steps of the lattice

PROTON_DENSITY = {"white": 0.85, "cortex": 1.0, "cerebellar_grey": 1.0, "deep_grey": 1.0, "ventricle": 1.2, "csf": 1.2}
ASL_GREY, ASL_NOISE = 10_000.0, (0.0012, 0.002)  # M0 in the scanner's units; the noise of one volume over it
ASL_VOXEL_MM, ASL_SHAPE = np.array([3.5, 3.5, 4.5]), np.array([54, 64, 38])
ASL_RESOLUTION_MM = 4.5
PAIRS = 10
DELAY_S, BOLUS_S, TRANSIT_S = 2.0, 1.8, 1.3  # the consensus for older adults; all the label has arrived
MODEL = KineticModel(efficiency=0.72)  # 0.85 for labelling, times the loss to background suppression
SUPPRESSED_TO = 0.1  # of M0
BETWEEN_SCANS, BETWEEN_VOLUMES = 1.5, 0.06  # how far the head moves, in degrees and in mm


@dataclass(frozen=True)
class Site:
    """The ways in which a scanner departs from the first one. Its sidecars do not tell them."""

    contrast: float = 1.0  # the power to which T1w intensities are raised
    labelling: float = 1.0  # the true efficiency over the stated one

    @classmethod
    def numbered(cls, number: int) -> "Site":
        departure = np.sin(2.0 * number)  # 0, 0.9, -0.8, -0.3, 1.0 ...
        return cls(1 + 0.15 * departure, 1 - 0.07 * departure)


def scan_t1w(head: SimulatedHead, site: Site, random: np.random.Generator) -> Volume:
    contrast = head.table(by_structure(T1W_CONTRAST), np.linspace(0, BRIGHTEST, LEVELS)) ** np.float32(site.contrast)
    image = _voxel_means(head.codes.with_data(gaussian(contrast[head.codes.data], POINT_SPREAD)), head.points_per_voxel)
    gain = BIAS * smooth_noise(image.grid, BIAS_MM, random) + TEXTURE * smooth_noise(image.grid, TEXTURE_MM, random)
    return image.with_data(T1W_WHITE * _magnitude(image.data * np.exp(gain), random.uniform(*T1W_NOISE), random))


def scan_asl(head: SimulatedHead, site: Site, random: np.random.Generator) -> tuple[Volume, Volume]:
    """Simulate the series (x, y, z, 2 * `PAIRS`), control first, and the M0 image."""
    density = head.table(by_structure(PROTON_DENSITY), np.minimum(np.linspace(0, 1, LEVELS), 0.35))
    signal = site.labelling * difference_signal(head.brain.flow, TRANSIT_S, DELAY_S, BOLUS_S, MODEL)
    tissue, label = (
        blur_to(_voxel_means(head.codes.with_data(table[head.codes.data]), 2), ASL_RESOLUTION_MM)
        for table in (density, density * head.table(signal))
    )
    grid = Grid(tuple(ASL_SHAPE.tolist()), scaling(ASL_VOXEL_MM, CENTRE_MM - ASL_VOXEL_MM * (ASL_SHAPE - 1) / 2))
    gain, noise = np.exp(BIAS * smooth_noise(grid, BIAS_MM, random)), random.uniform(*ASL_NOISE)
    pose, restlessness = random_move(random, BETWEEN_SCANS, BETWEEN_SCANS), BETWEEN_VOLUMES * random.lognormal(0, 0.4)
    control = SUPPRESSED_TO * tissue.data
    volumes = []
    for ideal in (tissue.data, *(control, control - label.data) * PAIRS):
        pose = random_move(random, restlessness, restlessness) @ pose
        seen = resample(tissue.with_data(ideal), grid, Transform(pose)).data
        volumes.append(ASL_GREY * _magnitude(gain * seen, noise, random))
    return Volume(np.stack(volumes[1:], axis=-1), grid.affine), Volume(volumes[0], grid.affine)


def _voxel_means(fine: Volume, points: int) -> Volume:
    """Return the mean of each block of `points` a side, which gives partial volume."""
    data = fine.data
    for _ in range(3):
        end = len(data) // points * points
        data = np.moveaxis(np.add.reduce([data[start:end:points] for start in range(points)]), 0, -1)
    return Volume(data / np.float32(points**3), fine.affine @ scaling(points, (points - 1) / 2))


def _magnitude(signal: np.ndarray, noise: float, random: np.random.Generator) -> np.ndarray:
    """Add Rician noise, which is Gaussian on both channels of a complex image."""
    real, imaginary = np.float32(noise) * random.standard_normal((2, *signal.shape), np.float32)
    return np.hypot(signal + real, imaginary)
