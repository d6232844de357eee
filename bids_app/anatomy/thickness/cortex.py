"""Thickness at each point of the white surface.

The tissue maps only say where to read the intensities of white and grey matter. Both surfaces of the cortex are then
found in the image itself.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bids_app.anatomy.thickness.profiles import pial_depth
from bids_app.anatomy.thickness.surface import Surface, areas_mm2, isosurface, sample, shortest_distance, spacing_of
from bids_app.anatomy.tissue import fluid_intensity, thinned
from bids_app.imaging.arrays import dilated
from bids_app.imaging.filters import gaussian, smooth
from bids_app.imaging.volume import Volume
from bids_app.templates.builtin import label_table
from bids_app.templates.structures import both_sides, labels_of

IS_CORTEX, IS_VENTRICLE = label_table(labels_of("cortex")), label_table(labels_of("ventricle"))
IS_WHITE = label_table(both_sides("cerebral_white_matter"))
THINNEST_MM = 1.2  # a ray belongs to the parcel at this depth; a thinner grey rim is white matter blurred with CSF
SURVEY_STRIDE = 5  # one point in this many is enough to read intensities
WHITE_DEPTHS_MM = (-1.0, -1.5, -2.0)  # the brightest counts, as a thin blade is soon crossed
WHITE_SIGMA_MM, WHITE_CELL_MM = 8.0, 4.0  # the smoothness of white matter's intensity, and the lattice that holds it
GREY_GUESS_MM, GREY_INSET_MM, GREY_ROUNDS = 1.0, 1.8, 3
ON_COURSE_MM = 4.5  # longer rays have mostly strayed along a sulcus
NOISE_SIGMA_MM = 0.6
AROUND_VENTRICLES = 5  # samples of white matter, which give the scale of intensities
# These tell white matter from the bright cortex, dura and arteries that pass for it, as in the medial temporal lobe.
LEAST_WHITE_SHARE = 0.7  # of the way from grey to white, for a sample of white matter's intensity
ARTERY = 1.25  # times white matter's intensity
LEAST_WHITE_ML = 2.0  # smaller islands are not part of it
SOLID_DEPTH_MM, SOLID_SHARE = -1.2, 0.65  # a ray needs this much white matter behind it
BLADE_SIGMA_MM, BLADE_GAIN = 2.0, 0.5  # an unsharp mask restores thin blades of white matter that blur has dimmed


@dataclass(frozen=True, eq=False)
class Cortex:
    """The white surface where cortex lies on it. Each array has a value for each of its points."""

    white: Surface
    thickness_mm: np.ndarray
    area_mm2: np.ndarray
    labels: np.ndarray


def trace_cortex(image: Volume, wm: Volume, labels: Volume) -> Cortex | None:
    """Measure the cortex of a bias-corrected scan, given its share of white matter and its labels on the same grid.

    Returns None if the scan shows no cortex that is darker than the white matter beneath it.
    """
    cerebrum = (IS_CORTEX | IS_WHITE)[labels.data]
    survey = _under_cortex(isosurface(wm, 0.5, cerebrum, smooth(wm, NOISE_SIGMA_MM), SURVEY_STRIDE), labels)
    if not len(survey):
        return None
    fluid = _fluid_level(image, labels)
    tissue = image.with_data(np.where(labels.data > 0, image.data - fluid, np.float32(0)))
    white = _white_level(image, survey)
    contrast = _grey_over_white(tissue, survey, sample(white, survey.points), fluid)
    if not 0 < contrast < 1:
        return None

    share = image.with_data(np.clip((image.data / white.data - contrast) / (1 - contrast), 0, 1))
    denoised = smooth(share, NOISE_SIGMA_MM)
    surface = _white_surface(share, denoised, contrast, cerebrum)
    rays = _under_cortex(surface, labels)
    behind = rays.at(SOLID_DEPTH_MM)
    rays = rays[(sample(denoised, behind) > SOLID_SHARE) & (sample(image, behind) < ARTERY * sample(white, behind))]
    depth = _depths(tissue, rays, sample(white, rays.points), contrast, fluid)
    rays, depth = rays[depth > 0], depth[depth > 0]
    # A ray that leaves at a slant, or runs up a sulcus from its floor, is longer than the cortex is thick.
    thickness = shortest_distance(rays, depth, surface)
    return Cortex(rays, thickness, areas_mm2(rays, spacing_of(image)), _parcels(rays, labels))


def _parcels(surface: Surface, labels: Volume) -> np.ndarray:
    return sample(labels, surface.at(THINNEST_MM), order=0)


def _under_cortex(surface: Surface, labels: Volume) -> Surface:
    return surface[IS_CORTEX[_parcels(surface, labels)]]


def _fluid_level(image: Volume, labels: Volume) -> np.float32:
    """Return the intensity of CSF in the ventricles. A cavity elsewhere may hold another fluid."""
    some = thinned(labels).data
    core = dilated(IS_VENTRICLE[some], AROUND_VENTRICLES, within=IS_WHITE[some])
    return np.float32(fluid_intensity(thinned(image).data, core))


def _white_level(image: Volume, survey: Surface) -> Volume:
    """Return the intensity of the white matter just beneath the cortex, as a smooth image.

    It varies with myelin, and with what is left of the bias field.
    """
    values = np.max([sample(image, survey.at(depth)) for depth in WHITE_DEPTHS_MM], axis=0)
    typical, grey = np.median(values), np.median(sample(image, survey.at(GREY_GUESS_MM)))
    sure = (values >= min(grey + LEAST_WHITE_SHARE * (typical - grey), typical)) & (values <= ARTERY * typical)
    survey, values = survey[sure], values[sure]
    positions = [np.arange(n) * mm / WHITE_CELL_MM for n, mm in zip(image.grid.shape, image.grid.spacing, strict=True)]
    shape = tuple(int(along[-1]) + 2 for along in positions)
    cell = np.ravel_multi_index(tuple(np.rint(survey.points / WHITE_CELL_MM).astype(int).T), shape)
    total, count = (
        gaussian(np.bincount(cell, weights, np.prod(shape)).reshape(shape), WHITE_SIGMA_MM / WHITE_CELL_MM)
        for weights in (values, None)
    )
    level = (total + 1e-3 * typical) / (count + 1e-3)  # far from any cortex, the median
    for along, size in zip(positions, shape, strict=True):  # linear interpolation, an axis at a time
        level = np.tensordot(level, np.maximum(1 - abs(along[:, None] - np.arange(size)), 0).astype(np.float32), (0, 1))
    return image.with_data(level)


def _grey_over_white(tissue: Volume, survey: Surface, white: np.ndarray, fluid: np.float32) -> float:
    """Return the ratio of the cortex's intensity to white matter's, read where neither of its edges blurs into it."""
    contrast = float(np.median((sample(tissue, survey.at(GREY_GUESS_MM)) + fluid) / white))
    for _ in range(GREY_ROUNDS):
        depth = _depths(tissue, survey, white, contrast, fluid)
        kept = depth < ON_COURSE_MM
        if not kept.any():
            return np.nan
        inside = survey[kept].at(np.maximum(depth[kept] - GREY_INSET_MM, depth[kept] / 2))
        contrast = float(np.median((sample(tissue, inside) + fluid) / white[kept]))
    return contrast


def _depths(tissue: Volume, rays: Surface, white: np.ndarray, contrast: float, fluid: np.float32) -> np.ndarray:
    return pial_depth(tissue, rays, contrast * white - fluid, (1 + contrast) / 2 * white - fluid)


def _white_surface(share: Volume, denoised: Volume, contrast: float, cerebrum: np.ndarray) -> Surface:
    """Return the surface at which the intensity is the geometric mean of grey and white matter's.

    That is a little under halfway, which suits convex blades, whose edge blur draws inwards. `share` runs from 0 in
    grey matter to 1 in white matter.
    """
    sharp = share.with_data((1 + BLADE_GAIN) * denoised.data - BLADE_GAIN * smooth(share, BLADE_SIGMA_MM).data)
    level = (contrast**0.5 - contrast) / (1 - contrast)
    pieces = ndimage.label((sharp.data > level) & cerebrum)[0]
    island = np.bincount(pieces.ravel()) * share.grid.voxel_ml < LEAST_WHITE_ML
    return isosurface(sharp, level, cerebrum & ~island[pieces], denoised)
