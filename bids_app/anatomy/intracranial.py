"""The intracranial mask.

The template is fitted to the brain, so its mask shrinks with the brain and would hide atrophy. Nor does a T1w scan show
where CSF ends and bone begins. It does show the outside of the skull, where dark bone meets scalp or muscle. So the
mask takes the share of that surface's volume that it has in the template, and the brain only guides its shape.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from bids_app.anatomy.normalisation import TemplateFit
from bids_app.anatomy.rays import SPACING_MM, Rays, intracranial_rays
from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume
from bids_app.templates.builtin import Template

# Lengths are in the template's mm, and distances are outwards from its intracranial mask.
LOWEST_MM, HIGHEST_MM = -1.0, 8.0  # where the scan's intracranial mask may end
STEP_MM, BONE_MM = 0.5, 1.5
SCALP_PERCENTILE = 90
TYPICAL_GAP_MM = 2.0  # the search starts this much further out than in the template, since atrophy widens the gap
THICKEST_MM = 10.0  # where the template's skull is thicker it holds air, which varies too much between people
TIE, FAINTEST = 0.015, 0.08  # strengths of an edge, where 1 is the scalp's brightness
SHAPE_SIGMA_MM = 24.0  # skulls vary in thickness locally, so only the broad trend shapes the intracranial mask
BRAIN_DISTANCES_MM, WHITE_PERCENTILE = np.arange(-25.0, 0, 5), 85
FAT, FAT_GAP_MM = 1.1, 1.5  # fat is this many times as bright as white matter
STRIPPED_REACH_MM, STRIPPED_NOISE = 6.0, 0.1  # the second is a share of the brain's median: not every background is 0


@dataclass(frozen=True, kw_only=True)
class EdgeSearch:
    """One search along the rays, for `BONE_MM` of dark with `bright_mm` of bright above it."""

    reach_mm: float
    bright_mm: float  # marrow is seldom as thick as the scalp; a thin layer places the edge better
    pooling_mm: float
    smoothing_mm: float
    slack_steps: int = 0  # until the rays line up, pooling would blur a thin layer of bone away
    outward_per_mm: float = 0.0  # of two edges, the inner is the marrow's
    stay_per_mm2: float = 0.002


EDGE_SEARCHES = (
    EdgeSearch(
        reach_mm=7, bright_mm=6, pooling_mm=16, smoothing_mm=12, slack_steps=2, outward_per_mm=0.015, stay_per_mm2=0
    ),
    EdgeSearch(reach_mm=4, bright_mm=4, pooling_mm=8, smoothing_mm=8),
    EdgeSearch(reach_mm=2.5, bright_mm=2.5, pooling_mm=5, smoothing_mm=5),
)


def _edges(rays: Rays, image: Volume, from_template: Transform, around: np.ndarray, search: EdgeSearch) -> np.ndarray:
    """Return the strength (rays, moves) of a dark-to-bright edge at each step within reach of the
    distances `around`.
    """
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
    """Find the distance to the skull's outer surface along each ray. A ray with no edge follows the others."""
    distances, usable = expected + TYPICAL_GAP_MM, expected < THICKEST_MM
    for search in EDGE_SEARCHES:
        edges = _edges(rays, image, from_template, distances, search)
        moves = np.linspace(-search.reach_mm, search.reach_mm, edges.shape[1])
        merit = edges + search.outward_per_mm * moves - search.stay_per_mm2 * moves**2
        gaps, strength = distances + softmax(merit / TIE, axis=1) @ moves - expected, usable * edges.max(axis=1)
        trust = np.maximum(strength, 1e-3) ** 2
        # Defacing, or the edge of the image, leaves holes too wide to fill from their rims.
        gaps = np.where(strength > faintest, gaps, np.average(gaps, weights=trust))
        distances = expected + rays.smoothed(gaps, search.smoothing_mm, trust)
    return distances


def _boundary_distance(image: Volume, from_template: Transform, template: Template) -> Volume:
    """Return the signed distance from the template's mask at which the scan's ends, on a coarse
    grid of the template.
    """
    rays = intracranial_rays(template.signed_distance)
    thickness = rays.sample(template.skull, Transform(), np.zeros(1))[:, 0]
    share = rays.enclosed_ml(Transform(), 0 * thickness) / rays.enclosed_ml(Transform(), thickness)
    skull = outer_skull(rays, image, from_template, thickness)
    wanted_ml = share * rays.enclosed_ml(from_template, skull)
    shape = rays.smoothed(skull - thickness, SHAPE_SIGMA_MM)
    # Over the eyes the bone is too thin to see, and the broad trend would reach into their fat.
    near = np.arange(LOWEST_MM - 1, HIGHEST_MM + FAT_GAP_MM, STEP_MM)
    white = np.percentile(rays.sample(image, from_template, BRAIN_DISTANCES_MM), WHITE_PERCENTILE)
    fat = rays.sample(image, from_template, near) > FAT * white
    under_fat = np.where(fat, near - FAT_GAP_MM, HIGHEST_MM).min(axis=1)

    def raised(by_mm: float) -> np.ndarray:
        return np.minimum(np.maximum(shape + by_mm, LOWEST_MM), under_fat)

    def mismatch(by_mm: float) -> float:
        return (rays.enclosed_ml(from_template, raised(by_mm)) - wanted_ml) ** 2

    best = minimize_scalar(mismatch, bounds=(-3, 3), options={"xatol": 0.005})
    # The rays are smoother than the intracranial mask, so a step along one gains a little less distance.
    return rays.spread(rays.sample(template.signed_distance, Transform(), raised(best.x)[:, None])[:, 0], SPACING_MM)


def signed_distance_in_scan(grid: Grid, scan_to_template: Transform, template: Template) -> np.ndarray:
    """Return each voxel's signed distance in mm from the template's intracranial mask, which is negative within it."""
    return resample(template.signed_distance, grid, scan_to_template, fill=np.inf).data


def intracranial_mask(head: Volume, signed_distance: Volume, fit: TemplateFit, template: Template) -> np.ndarray:
    """Find the intracranial mask, on the grid of `signed_distance`. `head` is the whole scan after bias correction."""
    limit = _boundary_distance(head, fit.template_to_scan, template)
    return (
        signed_distance.data
        < resample(limit, signed_distance.grid, Transform(fit.scan_to_template.matrix), fill=None).data
    )


def estimated_mask(image: Volume, signed_distance: np.ndarray) -> np.ndarray:
    """Estimate the intracranial mask of a skull-stripped scan: the template's, and any tissue left just beyond it."""
    left = image.data > STRIPPED_NOISE * np.median(image.data[::2, ::2, ::2][signed_distance[::2, ::2, ::2] < 0])
    return (signed_distance < 0) | ((signed_distance < STRIPPED_REACH_MM) & left)
