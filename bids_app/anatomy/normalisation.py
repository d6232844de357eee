"""The nonlinear fits between a scan and the template, and grey matter in the template's space."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from bids_app.anatomy.head import Head, levelled
from bids_app.anatomy.lesions import blind_around_ventricles
from bids_app.anatomy.tissue import to_level
from bids_app.imaging.arrays import dilated, eroded
from bids_app.imaging.filters import smooth
from bids_app.imaging.resample import blur_to, coarsen, resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, apply_matrix
from bids_app.registration.diffeomorphic import Level, register_diffeomorphic
from bids_app.registration.pairwise import deformation
from bids_app.templates.builtin import BRAIN_CORNERS, DEEP_CORNERS, TISSUE_MEANS, Template

ROUGH_LEVELS = (Level(4.0, 15, 2.0, 1.0, step=0.25), Level(2.5, 15, 2.5, 1.0))
VENTRICLE_LEVELS = (Level(4.0, 30, settling=17), Level(2.5, 12, 1.8, 0.65, settling=6))
BRAIN_LEVELS = (Level(2.0, 20, 1.8, 0.65),)
DEEP_LEVELS = (Level(1.0, 20, 3.0, 1.1, radius=3, settling=11),)
BROAD_SIGMA_MM = 10.0
SHARP_MM, BLUR_PER_MM = 1.05, 0.7  # larger voxels are more blurred than the template, by this sigma for each mm
SAVED_FIELD_MM, SAVED_MARGIN_MM = 2.0, 6.0
BRIGHT_SHARE, DARKENED_SHARE = 0.5, 0.35  # of the median intensity of the brain
FAT_SHARE, VALLEY_SHARE = 1.1, 0.9  # of white matter; of the surroundings
BRIGHTEST_LEVEL = 2.1  # arteries and fat would otherwise outweigh the brain


@dataclass(frozen=True, eq=False)
class Fit:
    scan_to_template: Transform
    template_to_scan: Transform


def _carried(corners: np.ndarray, from_template: np.ndarray) -> Grid:
    """A 1 mm box of the template, placed in the scan. Working on it makes the fit independent of pose and head size."""
    box = Grid.around(corners, 1.0)
    return Grid(box.shape, from_template @ box.affine)


def _held(level: Volume) -> Volume:
    return level.with_data(np.clip(level.data, 0, BRIGHTEST_LEVEL))


@cache
def _as_levels(template: Template) -> Volume:
    return _held(template.t1w.with_data(to_level(template.t1w.data, TISSUE_MEANS) * template.icv.data))


def _without_scalp(head: Head, template: Template) -> Volume:
    """The scan at 2 mm, with what is cut off from the brain made as dark as CSF: thin scalp would pass for cortex."""
    image = levelled(coarsen(head.image, 2.0))
    height = resample(template.height, image.grid, Transform(np.linalg.inv(head.from_template)), fill=None).data
    typical, white = np.percentile(image.data[height < -5], [50, 90])
    fat = dilated((image.data > FAT_SHARE * white) & (height > -2), within=height > -2)
    valley = image.data < VALLEY_SHARE * smooth(image, 3.0).data  # thin bone is not dark, only darker than its sides
    bright = (image.data > BRIGHT_SHARE * typical) & ~fat & ~(valley & (height > -3))
    core = eroded(bright, 2)
    core = dilated(core & (height < -8), 8, within=core)
    brain = dilated(core, 4, within=bright) | (height < -8)
    edge = dilated(brain) & ~bright & ~fat
    return image.with_data(np.where(brain | edge, image.data, DARKENED_SHARE * typical))


def fit_roughly(head: Head, template: Template) -> Fit:
    """A stiff fit to a scan that still has its bias and its scalp. Only the template's cavity counts."""
    fixed = coarsen(template.t1w, 2.0)
    inside = fixed.with_data(np.clip((2 - resample(template.height, fixed.grid).data) / 2.5, 0, 1))
    start, domain = Transform(head.from_template), Grid.around(BRAIN_CORNERS, 1.0, 4.0)
    to_scan = register_diffeomorphic(fixed, _without_scalp(head, template), start, domain, ROUGH_LEVELS, inside)
    return Fit(to_scan.inverse(_carried(BRAIN_CORNERS, head.from_template).with_spacing(2.5)), to_scan)


def fit_ventricles(level: Volume, cavity: Volume, rough: Fit, template: Template) -> Transform:
    """From the scan to the template, in a way that lesions around the ventricles cannot mislead.

    From here on both images are on the scale of `Tissues.level`, on which every scanner's contrast is the same.
    """
    fixed = blind_around_ventricles(coarsen(_held(level), 2.0), rough.scan_to_template, template)
    moving = blind_around_ventricles(coarsen(_as_levels(template), 2.0), Transform(), template)
    domain = _carried(BRAIN_CORNERS, rough.template_to_scan.matrix)
    start = rough.scan_to_template.smoothed(BROAD_SIGMA_MM)  # the rough fit has seen the lesions
    return register_diffeomorphic(fixed, moving, start, domain, VENTRICLE_LEVELS, cavity)


def fit_brain(
    level: Volume, cavity: Volume, start: Transform, template: Template, engine: str
) -> tuple[Fit, Transform]:
    """The fit of the whole brain, as it is saved; and a finer one, from the scan, for the deep structures."""
    fixed, moving, from_template = _held(level), _as_levels(template), np.linalg.inv(start.matrix)
    if level.grid.spacing.max() > SHARP_MM:  # or the template's dark nuclei shrink to the cores of the scan's
        moving = smooth(moving, BLUR_PER_MM * np.sqrt(np.maximum(level.grid.spacing**2 - SHARP_MM**2, 0)))
    whole = deformation(engine)(fixed, moving, start, _carried(BRAIN_CORNERS, from_template), BRAIN_LEVELS, cavity)
    deep = register_diffeomorphic(fixed, moving, whole, _carried(DEEP_CORNERS, from_template), DEEP_LEVELS)
    around_cavity = apply_matrix(cavity.affine, 2 * np.argwhere(cavity.data[::2, ::2, ::2]))
    saved = whole.followed_by(Transform(), Grid.around(around_cavity, SAVED_FIELD_MM, SAVED_MARGIN_MM))
    return Fit(saved, saved.inverse(Grid.around(BRAIN_CORNERS, SAVED_FIELD_MM, SAVED_MARGIN_MM))), deep


def modulate(tissue: Volume, space_to_scan: Transform, grid: Grid) -> Volume:
    """A tissue map on `grid`, times the Jacobian determinant, so that it sums to the same volume."""
    warped = resample(blur_to(tissue, float(grid.spacing.min())), grid, space_to_scan)
    return warped.with_data(warped.data * np.maximum(space_to_scan.jacobian(grid), 0))
