"""The intracranial mask.

The template is fitted to the brain, so its mask shrinks with the brain and would hide atrophy. Nor does a T1w scan show
where CSF ends and bone begins. It does show the outside of the skull, where dark bone meets scalp or muscle. So the
cavity takes the share of that surface's volume that it has in the template, and the brain only guides its shape.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from bids_app.anatomy.normalisation import Fit
from bids_app.anatomy.rays import SPACING_MM, Rays, cavity_rays
from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume
from bids_app.templates.builtin import Template

# Lengths are in the template's mm, and heights are above its cavity.
LOWEST_MM, HIGHEST_MM = -1.0, 8.0  # where the scan's cavity may end
STEP_MM, BONE_MM = 0.5, 1.5
SCALP_PERCENTILE = 90
TYPICAL_GAP_MM = 2.0  # the search starts this much further out than in the template, since atrophy widens the gap
THICKEST_MM = 10.0  # where the template's skull is thicker it holds air, which varies too much between people
TIE, FAINTEST = 0.015, 0.08  # strengths of an edge, where 1 is the scalp's brightness
SHAPE_SIGMA_MM = 24.0  # skulls vary in thickness locally, so only the broad trend shapes the cavity
BRAIN_HEIGHTS_MM, WHITE_PERCENTILE = np.arange(-25.0, 0, 5), 85
FAT, FAT_GAP_MM = 1.1, 1.5  # fat is this many times as bright as white matter
STRIPPED_REACH_MM, STRIPPED_NOISE = 6.0, 0.1  # the second is a share of the brain's median: not every background is 0


@dataclass(frozen=True)
class Pass:
    """One search along the rays, for `BONE_MM` of dark with `bright_mm` of bright above it."""

    reach_mm: float
    bright_mm: float  # marrow is seldom as thick as the scalp; a thin layer places the edge better
    pooling_mm: float
    smoothing_mm: float
    slack_steps: int = 0  # until the rays line up, pooling would blur a thin layer of bone away
    outward_per_mm: float = 0.0  # of two edges, the inner is the marrow's
    stay_per_mm2: float = 0.002


PASSES = (Pass(7, 6, 16, 12, 2, 0.015, 0), Pass(4, 4, 8, 8), Pass(2.5, 2.5, 5, 5))


def _edges(rays: Rays, image: Volume, from_template: Transform, around: np.ndarray, search: Pass) -> np.ndarray:
    """(rays, moves): how much brighter it is above than below, at each step within reach of the heights `around`."""
    reach, dark, bright = (round(mm / STEP_MM) for mm in (search.reach_mm, BONE_MM, search.bright_mm))
    steps = np.arange(-reach - dark, reach + bright + 1)
    profiles = rays.sample(image, from_template, around[:, None] + STEP_MM * steps)
    scalp = max(float(np.percentile(profiles[::7, steps >= 0], SCALP_PERCENTILE)), 1e-30)
    contrast = np.r_[np.full(dark, -1 / dark), 0, np.full(bright, 1 / bright)].astype(np.float32)
    edges = sliding_window_view(np.minimum(profiles / scalp, 1), len(contrast), axis=1) @ contrast
    if search.slack_steps:
        edges = ndimage.maximum_filter1d(rays.pooled(edges, SPACING_MM), 2 * search.slack_steps + 1, axis=1)
    return rays.pooled(edges, search.pooling_mm)


def outer_skull(
    rays: Rays, image: Volume, from_template: Transform, expected: np.ndarray, faintest: float = FAINTEST
) -> np.ndarray:
    """The height of the skull's outside on each ray. With no edge, it is as far above `expected` as elsewhere."""
    heights, usable = expected + TYPICAL_GAP_MM, expected < THICKEST_MM
    for search in PASSES:
        edges = _edges(rays, image, from_template, heights, search)
        moves = np.linspace(-search.reach_mm, search.reach_mm, edges.shape[1])
        merit = edges + search.outward_per_mm * moves - search.stay_per_mm2 * moves**2
        gaps, strength = heights + softmax(merit / TIE, axis=1) @ moves - expected, usable * edges.max(axis=1)
        trust = np.maximum(strength, 1e-3) ** 2
        # Defacing, or the edge of the image, leaves holes too wide to fill from their rims.
        gaps = np.where(strength > faintest, gaps, np.average(gaps, weights=trust))
        heights = expected + rays.smoothed(gaps, search.smoothing_mm, trust)
    return heights


def _cavity_height(image: Volume, from_template: Transform, template: Template) -> Volume:
    """The height at which the scan's cavity ends, on a coarse grid in the template's space."""
    rays = cavity_rays(template.height)
    thickness = rays.sample(template.skull, Transform(), np.zeros(1))[:, 0]
    share = rays.enclosed_ml(Transform(), 0 * thickness) / rays.enclosed_ml(Transform(), thickness)
    skull = outer_skull(rays, image, from_template, thickness)
    wanted_ml = share * rays.enclosed_ml(from_template, skull)
    shape = rays.smoothed(skull - thickness, SHAPE_SIGMA_MM)
    # Over the eyes the bone is too thin to see, and the broad trend would reach into their fat.
    near = np.arange(LOWEST_MM - 1, HIGHEST_MM + FAT_GAP_MM, STEP_MM)
    white = np.percentile(rays.sample(image, from_template, BRAIN_HEIGHTS_MM), WHITE_PERCENTILE)
    fat = rays.sample(image, from_template, near) > FAT * white
    under_fat = np.where(fat, near - FAT_GAP_MM, HIGHEST_MM).min(axis=1)

    def raised(by_mm: float) -> np.ndarray:
        return np.minimum(np.maximum(shape + by_mm, LOWEST_MM), under_fat)

    def mismatch(by_mm: float) -> float:
        return (rays.enclosed_ml(from_template, raised(by_mm)) - wanted_ml) ** 2

    best = minimize_scalar(mismatch, bounds=(-3, 3), options={"xatol": 0.005})
    # The rays are smoother than the cavity, so a step along one gains a little less height.
    return rays.spread(rays.sample(template.height, Transform(), raised(best.x)[:, None])[:, 0], SPACING_MM)


def carried_height(grid: Grid, scan_to_template: Transform, template: Template) -> np.ndarray:
    """The height of each voxel of a scan above the template's cavity, in mm."""
    return resample(template.height, grid, scan_to_template, fill=np.inf).data


def intracranial_mask(head: Volume, height: Volume, fit: Fit, template: Template) -> np.ndarray:
    """The cavity on the grid of `height`, which is from `carried_height`. `head` is the whole scan, free of bias."""
    limit = _cavity_height(head, fit.template_to_scan, template)
    return height.data < resample(limit, height.grid, Transform(fit.scan_to_template.matrix), fill=None).data


def estimated_mask(image: Volume, height: np.ndarray) -> np.ndarray:
    """With no skull to go by: the template's cavity, and what the stripping has left just beyond it."""
    left = image.data > STRIPPED_NOISE * np.median(image.data[::2, ::2, ::2][height[::2, ::2, ::2] < 0])
    return (height < 0) | ((height < STRIPPED_REACH_MM) & left)
