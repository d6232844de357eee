"""Real scans with a known change: a warp whose volume change is chosen, a new pose, and new bias and noise."""

import numpy as np
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

from bids_app.imaging.spline import Spline
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume, scaling

PADDING = 20  # voxels, which keep the far side of the transform's period away
TURN_RADIANS, SHIFT_MM, BIAS, NOISE = 0.04, 2.0, 0.08, 0.025  # the last is a share of white matter's intensity


def shrinking(loss: Volume, blur_mm: float) -> Transform:
    """Return the warp that pulls an image so that each voxel loses this share of its volume, after a blur.

    It is the gradient of a potential, so nothing else grows or shrinks: the neighbours only move.
    """
    spacing, shape = loss.grid.spacing, [fft.next_fast_len(size + PADDING, real=True) for size in loss.grid.shape]
    source = fft.rfftn(ndimage.gaussian_filter(np.float32(1 / (1 - loss.data) - 1), blur_mm / spacing), shape)
    along = [(fft.rfftfreq if axis == 2 else fft.fftfreq)(shape[axis], spacing[axis]) for axis in range(3)]
    waves = np.meshgrid(*(np.float32(2 * np.pi * own) for own in along), indexing="ij", sparse=True)
    source /= np.maximum(sum(wave**2 for wave in waves), np.float32(1e-12))
    box = tuple(map(slice, loss.grid.shape))
    shifts = np.stack([fft.irfftn(-1j * wave * source, shape)[box] for wave in waves], axis=-1)
    return Transform(displacement=loss.with_data(np.float32(shifts @ (loss.affine[:3, :3] / spacing).T)))


def true_percent(warp: Transform, share: Volume) -> float:
    """Return the change of the tissue that fills this share of each voxel before the warp."""
    after = np.float32(share.data) / warp.jacobian(share.grid)
    return float(100 * (after.sum(dtype=float) / share.data.sum(dtype=float) - 1))


def new_pose(image: Volume, random: np.random.Generator, stretch: tuple[float, ...] = (1, 1, 1)) -> np.ndarray:
    """Return the matrix that pulls a head into another position, and stretches it along the world's axes."""
    turn, centre = np.eye(4), image.grid.centre
    turn[:3, :3] = Rotation.from_rotvec(random.normal(0, TURN_RADIANS, 3)).as_matrix() / stretch
    return scaling(1.0, centre + random.normal(0, SHIFT_MM, 3)) @ turn @ scaling(1.0, -centre)


def warped(image: Volume, warp: Transform) -> Volume:
    """Resample a scan by a spline. What was blank stays so."""
    points, to_voxels = warp.on_grid(image.grid).reshape(-1, 3), np.linalg.inv(image.affine)
    values, scanned = (
        Spline(data, exact)(points, to_voxels) for data, exact in ((image.data, True), (image.data > 0, False))
    )
    return image.with_data(np.where(scanned > 0.5, np.maximum(values, 0), 0).reshape(image.grid.shape))


def rescanned(image: Volume, white: float, random: np.random.Generator) -> Volume:
    """Give a scan another brightness, a smooth bias, and more Rician noise."""
    places = np.meshgrid(
        *(np.linspace(-2, 2, size, dtype=np.float32) for size in image.grid.shape), indexing="ij", sparse=True
    )
    gain = np.exp(sum(BIAS * np.sin(place + random.uniform(0, 2 * np.pi)) for place in places))
    real, imaginary = NOISE * white * random.standard_normal((2, *image.grid.shape), np.float32)
    return image.with_data(np.float32(random.uniform(0.7, 1.4) * np.hypot(image.data * gain + real, imaginary)))
