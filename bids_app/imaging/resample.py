"""Moving a volume onto another grid."""

import numpy as np

from bids_app.imaging.filters import FWHM_PER_SIGMA, smooth
from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume

SLAB_VOXELS = 1_000_000  # bounds the memory that coordinates take


def resample(
    volume: Volume, grid: Grid, transform: Transform | None = None, order: int = 1, fill: float | None = 0.0
) -> Volume:
    """Resample a volume onto `grid`.

    `transform` maps points of the grid's space to the volume's; see also `interpolate`.
    """
    to_voxels = (transform or Transform()).then(np.linalg.inv(volume.affine))
    data = np.ascontiguousarray(volume.data, np.float32 if order else None)
    out = np.empty(grid.shape + data.shape[3:], data.dtype)
    nx, ny, nz = grid.shape
    planes = max(SLAB_VOXELS // (ny * nz), 1)
    for start in range(0, nx, planes):
        slab = (slice(start, min(start + planes, nx)), slice(0, ny), slice(0, nz))
        interpolate(data, to_voxels.on_grid(grid.crop(slab)), order, fill, out[slab])
    return Volume(out, grid.affine)


def blur_to(volume: Volume, resolution_mm: float) -> Volume:
    """Smooth so that the volume can be sampled every `resolution_mm` without aliasing."""
    missing = np.sqrt(np.maximum(resolution_mm**2 - volume.grid.spacing**2, 0))
    return smooth(volume, missing / FWHM_PER_SIGMA) if missing.max() > 0.1 * resolution_mm else volume


def coarsen(volume: Volume, spacing_mm: float) -> Volume:
    """Downsample so that no axis is finer than `spacing_mm`. No axis is made finer than it was."""
    if volume.grid.spacing.min() > 0.95 * spacing_mm:
        return volume
    grid = volume.grid.with_spacing(np.maximum(volume.grid.spacing, spacing_mm))
    return resample(blur_to(volume, spacing_mm), grid, fill=None)
