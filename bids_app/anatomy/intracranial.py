"""The intracranial mask.

The template is fitted to the brain, so its mask shrinks with the brain and would hide atrophy. From that mask, rays go
outwards through whatever CSF there is, until they meet bone, which is darker, or dura or marrow, which are brighter.
"""

import numpy as np

from bids_app.anatomy.normalisation import Fit
from bids_app.imaging.filters import gaussian, smooth_within
from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, apply_matrix
from bids_app.templates.builtin import Template

LOWEST_MM, HIGHEST_MM = -1.0, 12.0  # how far the cavity may end from the template's
RAY_SPACING_MM, RAY_STEP_MM = 3.0, 0.5
RAY_HEIGHTS_MM = np.arange(-2.0, HIGHEST_MM, RAY_STEP_MM)
PROFILE_SIGMA_MM, SURFACE_SIGMA_MM = 6.0, 9.0  # along the surface
STRIPPED_REACH_MM = 6.0
WHITE_PERCENTILE = 85
# Intensities are shares of white matter's; an area is intensity times mm.
BONE_SHARE_OF_CSF, BONE_AREA = 0.7, 0.04
RISE, RISE_AREA = 0.05, 0.2
BRAIN_LIKE = 0.55  # a ray that is never darker than this runs down the brainstem or along a sinus


def _last_crossing(excess: np.ndarray, area: np.ndarray, needed: float) -> np.ndarray:
    """For each ray, the height at which `excess` last turned positive before `area` added up to `needed`; else inf."""
    reached = np.cumsum(area, axis=1) * RAY_STEP_MM > needed
    index = np.arange(excess.shape[1])
    before = np.where((excess <= 0) & ~reached, index, 0).max(axis=1).clip(max=index[-2])
    low, high = (np.take_along_axis(excess, (before + ahead)[:, None], axis=1)[:, 0] for ahead in (0, 1))
    height = RAY_HEIGHTS_MM[before] + RAY_STEP_MM * np.clip(-low / np.maximum(high - low, 1e-6), 0, 1)
    return np.where(reached[:, -1], height, np.inf)


def skull_heights(profiles: np.ndarray, fluid: float) -> np.ndarray:
    """Where the cavity ends on each profile (rays, heights), in mm; NaN where it does not show."""
    darkest = np.minimum.accumulate(profiles, axis=1)
    above, below = profiles - darkest, BONE_SHARE_OF_CSF * fluid - profiles
    heights = np.minimum(
        _last_crossing(above - RISE, above, RISE_AREA), _last_crossing(below, np.maximum(below, 0), BONE_AREA)
    )
    shows = np.isfinite(heights) & (darkest[:, -1] < BRAIN_LIKE)
    return np.where(shows, np.maximum(heights, LOWEST_MM), np.nan)


def _cavity_height(image: Volume, template_to_scan: Transform, template: Template, fluid: float) -> Volume:
    """How far above the template's cavity the scan's ends, in mm, on a coarse grid in the template's space.

    `image` is free of bias and scaled so that white matter is 1; `fluid` is the intensity of CSF in it.
    """
    height = resample(template.height, template.height.grid.with_spacing(RAY_SPACING_MM))
    shell = np.abs(height.data) <= RAY_SPACING_MM / 2
    normals = np.stack(np.gradient(gaussian(height.data, 1.0)), axis=-1)[shell]
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    along = RAY_HEIGHTS_MM - height.data[shell][:, None]
    rays = apply_matrix(height.affine, np.argwhere(shell))[:, None] + along[..., None] * normals[:, None]
    profiles = np.zeros((*shell.shape, len(RAY_HEIGHTS_MM)), np.float32)
    voxels = template_to_scan.then(np.linalg.inv(image.affine))(rays)
    profiles[shell] = np.minimum(interpolate(image.data, voxels), 1)
    sigma = PROFILE_SIGMA_MM / RAY_SPACING_MM
    found = np.full(shell.shape, np.nan, np.float32)
    found[shell] = skull_heights(gaussian(profiles, sigma)[shell] / gaussian(shell, sigma)[shell][:, None], fluid)
    return smooth_within(height.with_data(np.nan_to_num(found)), np.isfinite(found), SURFACE_SIGMA_MM)


def carried_height(grid: Grid, scan_to_template: Transform, template: Template) -> np.ndarray:
    """The height of each voxel of a scan above the template's cavity, in mm."""
    return resample(template.height, grid, scan_to_template, fill=None).data


def intracranial_mask(image: Volume, height: np.ndarray, fit: Fit, template: Template, fluid: float) -> np.ndarray:
    """The cavity on the grid of a whole-head `image`, whose voxels lie at `height`; see `carried_height`."""
    white = float(np.percentile(image.data[height < 0][::7], WHITE_PERCENTILE))
    limit = _cavity_height(image.with_data(image.data / white), fit.template_to_scan, template, fluid / white)
    return height < resample(limit, image.grid, Transform(fit.scan_to_template.matrix), fill=None).data


def estimated_mask(image: Volume, height: np.ndarray) -> np.ndarray:
    """With no skull to go by: the template's cavity, and what the stripping has left just beyond it."""
    return (height < 0) | ((height < STRIPPED_REACH_MM) & (image.data > 0))
