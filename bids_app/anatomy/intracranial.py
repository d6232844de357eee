"""The intracranial mask.

The template is fitted to the brain, so its mask shrinks with the brain and would hide atrophy. From that mask, rays go
outwards to the first bright layer, marrow or scalp, which atrophy does not move. The cavity ends short of it by the
depth of the bone: what is darker than CSF, and a constant for what is not.
"""

import numpy as np

from bids_app.anatomy.normalisation import Fit
from bids_app.imaging.filters import gaussian, smooth_within
from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, apply_matrix
from bids_app.templates.builtin import Template

LOWEST_MM, HIGHEST_MM = -1.0, 8.0  # how far the cavity may end from the template's
RAY_SPACING_MM, RAY_STEP_MM = 4.0, 0.5
RAY_HEIGHTS_MM = np.arange(-2.0, 16.0, RAY_STEP_MM)
PROFILE_SIGMA_MM, SURFACE_SIGMA_MM = 8.0, 24.0  # along the surface; skulls vary locally, so only the broad trend counts
STRIPPED_REACH_MM, STRIPPED_NOISE = 6.0, 0.1  # the second is a share of the brain's median: not every background is 0
WHITE_PERCENTILE = 85
# Intensities below are shares of white matter's.
GREY, FAT = 0.62, 1.1
FAT_GAP_MM = 1.5
BRIGHT_SHARE = 0.48  # of the way from CSF to grey matter: marrow and scalp are brighter than this, bone and dura not
SCALP_SHARE = 0.87  # of the scalp's peak stands in for grey matter, if less: fat suppression dims scalp and marrow
RISE, RISE_AREA_MM = 0.04, 0.05
BRAIN_LIKE = 0.55  # a ray that is never darker than this runs down the brainstem or along a sinus
HIDDEN_BONE_MM = 3.15  # the mean depth of dura and bone that blur makes look like CSF
DARK_BONE_WEIGHT = 0.8


def skull_heights(profiles: np.ndarray, fluid: float) -> np.ndarray:
    """Where the cavity ends on each profile (rays, `RAY_HEIGHTS_MM`), in mm; NaN where it does not show."""
    darkest = np.minimum.accumulate(profiles, axis=1)
    outer = min(GREY, SCALP_SHARE * float(np.median(profiles[:, RAY_HEIGHTS_MM > 3].max(axis=1))))
    above = profiles - np.maximum(darkest, fluid + BRIGHT_SHARE * (outer - fluid))
    reached = np.cumsum(np.maximum(above, 0), axis=1) * RAY_STEP_MM > RISE_AREA_MM
    index = np.arange(len(RAY_HEIGHTS_MM))
    last_dark = np.where((above <= RISE) & ~reached, index, 0).max(axis=1).clip(max=index[-2])
    low, high = (np.take_along_axis(above, last_dark[:, None] + ahead, axis=1)[:, 0] for ahead in (0, 1))
    rise = RAY_HEIGHTS_MM[last_dark] + RAY_STEP_MM * np.clip((RISE - low) / np.maximum(high - low, 1e-6), 0, 1)
    darkness = np.clip(2 * (1 - profiles / max(fluid, 1e-3)), 0, 1) * (index <= last_dark[:, None])
    heights = rise - HIDDEN_BONE_MM - DARK_BONE_WEIGHT * RAY_STEP_MM * darkness.sum(axis=1)
    return np.where(reached[:, -1] & (darkest[:, -1] < BRAIN_LIKE), heights, np.nan)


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
    sampled = interpolate(image.data, voxels)
    profiles[shell] = np.minimum(sampled, 1)
    sigma = PROFILE_SIGMA_MM / RAY_SPACING_MM
    found = np.full(shell.shape, np.nan, np.float32)
    found[shell] = skull_heights(gaussian(profiles, sigma)[shell] / gaussian(shell, sigma)[shell][:, None], fluid)
    broad = smooth_within(height.with_data(np.nan_to_num(found)), np.isfinite(found), SURFACE_SIGMA_MM)
    # Over the eyes the bone is too thin to see, and the broad trend would reach into their fat.
    under_fat = np.where(sampled > FAT, RAY_HEIGHTS_MM - FAT_GAP_MM, HIGHEST_MM).min(axis=1)
    found[shell] = np.minimum(np.maximum(broad.data[shell], LOWEST_MM), under_fat)
    return smooth_within(height.with_data(np.nan_to_num(found)), shell, RAY_SPACING_MM)


def carried_height(grid: Grid, scan_to_template: Transform, template: Template) -> np.ndarray:
    """The height of each voxel of a scan above the template's cavity, in mm."""
    return resample(template.height, grid, scan_to_template, fill=np.inf).data


def intracranial_mask(image: Volume, height: np.ndarray, fit: Fit, template: Template, fluid: float) -> np.ndarray:
    """The cavity on the grid of a whole-head `image`, whose voxels lie at `height`; see `carried_height`."""
    white = float(np.percentile(image.data[height < 0][::7], WHITE_PERCENTILE))
    limit = _cavity_height(image.with_data(image.data / white), fit.template_to_scan, template, fluid / white)
    return height < resample(limit, image.grid, Transform(fit.scan_to_template.matrix), fill=None).data


def estimated_mask(image: Volume, height: np.ndarray) -> np.ndarray:
    """With no skull to go by: the template's cavity, and what the stripping has left just beyond it."""
    left = image.data > STRIPPED_NOISE * np.median(image.data[height < 0][::7])
    return (height < 0) | ((height < STRIPPED_REACH_MM) & left)
