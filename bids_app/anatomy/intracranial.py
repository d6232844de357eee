"""The intracranial mask.

The template is fitted to the brain, so its mask shrinks with the brain and would hide atrophy. The skull's outside is
no better a guide, since skulls differ in thickness. So a network reads the whole profile along each ray, from cortex
through CSF, dura and bone to scalp, and says where the cavity ends. `scripts/fit_intracranial.py` fits it.
"""

import numpy as np

from bids_app.anatomy.normalisation import TemplateFit
from bids_app.anatomy.rays import Rays, intracranial_rays
from bids_app.anatomy.tissue import TissueContrast
from bids_app.imaging.resample import blur_to, resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume
from bids_app.templates.builtin import Template
from bids_app.templates.networks import load_network

# Lengths are in the template's mm, and distances are outwards from its intracranial mask.
LOWEST_MM, HIGHEST_MM = -4.0, 10.0  # where the scan's intracranial mask may end
PROFILE_MM = np.arange(-9.0, 19.0)
SURFACE_SIGMA_MM = 4.0
RESOLUTION_MM = 2.0  # of the heads that the network was fitted to
NEAR_MM, FAR_MM = 6.0, 18.0  # profiles are also pooled over these widths of the surface
STOREYS_MM = (-30.0, 0.0, 30.0)  # and over all rays between these heights
BRIGHTEST, FLUID_WIDTH = 1.4, 0.1  # shares of white matter's intensity
PLACE_MM = (60.0, 25.0, 12.0)  # a ray's place is given by waves, of a radian in each of these lengths
STRIPPED_REACH_MM, STRIPPED_NOISE = 6.0, 0.1  # the second is a share of the brain's median: not every background is 0


def ray_features(rays: Rays, profiles: np.ndarray, fluid: float, grey: float) -> np.ndarray:
    """Return the network's inputs. Intensities are shares of white matter's, and `profiles` lie at `PROFILE_MM`."""
    own = np.minimum(profiles, BRIGHTEST)
    near, far = rays.pooled(own, NEAR_MM), rays.pooled(own[:, ::2], FAR_MM)
    against_fluid = np.tanh((near - fluid) / FLUID_WIDTH)  # bone is only a little darker than CSF
    place = np.concatenate([np.c_[np.abs(rays.feet[:, 0]), rays.feet[:, 1:]] / mm for mm in PLACE_MM], axis=1)
    # A thick vault and a shrunken brain look alike there, but not lower down, where the bone is thin.
    storeys = np.digitize(rays.feet[:, 2], STOREYS_MM)
    means = [own[storeys == storey, 4:20:2].mean(axis=0) for storey in range(len(STOREYS_MM) + 1)]
    whole = np.concatenate(
        [[5 * fluid - 1, 5 * grey - 3.5], *(4 * (mean - fluid) / (grey - fluid) - 2 for mean in means)]
    )
    levels = np.broadcast_to(whole, (len(own), len(whole)))
    parts = [3 * own - 1.5, 3 * near - 1.5, 3 * far - 1.5, against_fluid, np.sin(place), np.cos(place), levels]
    return np.concatenate(parts, axis=1, dtype=np.float32)


def ray_profiles(
    rays: Rays, head: Volume, contrast: TissueContrast, fit: TemplateFit, distances: np.ndarray
) -> np.ndarray:
    """Sample the scan along the rays, as shares of white matter's intensity."""
    return rays.sample(blur_to(head, RESOLUTION_MM), fit.template_to_scan, distances) / np.float32(contrast.white)


def mask_within(distances: np.ndarray, signed_distance: Volume, fit: TemplateFit, template: Template) -> np.ndarray:
    """Return the voxels within the surface that lies at these `distances` along the rays."""
    rays = intracranial_rays(template.signed_distance)
    # The rays are smoother than the intracranial mask, so a step along one gains a little less distance.
    heights = rays.sample(template.signed_distance, Transform(), np.clip(distances, LOWEST_MM, HIGHEST_MM)[:, None])
    limit = rays.spread(heights[:, 0], SURFACE_SIGMA_MM)
    return signed_distance.data < resample(limit, signed_distance.grid, fit.scan_to_template, fill=None).data


def signed_distance_in_scan(grid: Grid, scan_to_template: Transform, template: Template) -> np.ndarray:
    """Return each voxel's signed distance in mm from the template's intracranial mask, which is negative within it."""
    return resample(template.signed_distance, grid, scan_to_template, fill=np.inf).data


def intracranial_mask(
    head: Volume, contrast: TissueContrast, signed_distance: Volume, fit: TemplateFit, template: Template
) -> np.ndarray:
    """Find the intracranial mask, on the grid of `signed_distance`. `head` is the whole scan after bias correction."""
    rays = intracranial_rays(template.signed_distance)
    profiles = ray_profiles(rays, head, contrast, fit, PROFILE_MM)
    features = ray_features(rays, profiles, contrast.fluid / contrast.white, contrast.grey / contrast.white)
    return mask_within(load_network("intracranial")(features)[:, 0], signed_distance, fit, template)


def estimated_mask(image: Volume, signed_distance: np.ndarray) -> np.ndarray:
    """Estimate the intracranial mask of a skull-stripped scan: the template's, and any tissue left just beyond it."""
    left = image.data > STRIPPED_NOISE * np.median(image.data[::2, ::2, ::2][signed_distance[::2, ::2, ::2] < 0])
    return (signed_distance < 0) | ((signed_distance < STRIPPED_REACH_MM) & left)
