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
from bids_app.imaging.threads import together
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, apply_matrix
from bids_app.registration.diffeomorphic import Level, register_diffeomorphic
from bids_app.registration.pairwise import deformation
from bids_app.templates.builtin import BRAIN_CORNERS, DEEP_CORNERS, TISSUE_MEANS, Template

ROUGH_LEVELS = (
    Level(spacing_mm=4.0, iterations=15, gradient_sigma=2.0, field_sigma=1.0, step=0.25),
    Level(spacing_mm=2.5, iterations=15, gradient_sigma=2.5, field_sigma=1.0),
)
VENTRICLE_LEVELS = (
    Level(spacing_mm=4.0, iterations=30, settling=17),
    Level(spacing_mm=2.5, iterations=12, gradient_sigma=1.8, field_sigma=0.65, settling=6),
)
BRAIN_LEVELS = (Level(spacing_mm=2.0, iterations=20, gradient_sigma=1.8, field_sigma=0.65),)
DEEP_LEVELS = (Level(spacing_mm=1.0, iterations=20, gradient_sigma=2.0, field_sigma=0.8, settling=11),)
BROAD_SIGMA_MM = 10.0
SHARP_MM, BLUR_PER_MM = 1.05, 0.7  # larger voxels are more blurred than the template, by this sigma for each mm
SAVED_FIELD_MM, SAVED_MARGIN_MM = 2.0, 6.0
BRIGHT_SHARE, DARKENED_SHARE = 0.5, 0.35  # of the median intensity of the brain
FAT_SHARE, VALLEY_SHARE = 1.1, 0.9  # of white matter; of the surroundings
BRIGHTEST_LEVEL = 2.1  # arteries and fat would otherwise outweigh the brain


@dataclass(frozen=True, eq=False)
class TemplateFit:
    scan_to_template: Transform
    template_to_scan: Transform


def _template_box(corners: np.ndarray, from_template: np.ndarray) -> Grid:
    """Place a 1 mm grid of the template in the scan.

    Registering on it makes the fit independent of pose and head size.
    """
    box = Grid.around(corners, 1.0)
    return Grid(box.shape, from_template @ box.affine)


def _held(level: Volume) -> Volume:
    return level.with_data(np.clip(level.data, 0, BRIGHTEST_LEVEL))


@cache
def _as_levels(template: Template) -> Volume:
    inside, levels = template.icv.data, np.zeros_like(template.t1w.data)
    levels[inside] = np.clip(to_level(template.t1w.data[inside], TISSUE_MEANS), 0, BRIGHTEST_LEVEL)
    return template.t1w.with_data(levels)


@cache
def _blinded(template: Template) -> Volume:
    return blind_around_ventricles(coarsen(_as_levels(template), 2.0), Transform(), template)


def _without_scalp(head: Head, template: Template) -> Volume:
    """Return the scan at 2 mm, with all that is cut off from the brain made as dark as CSF: thin scalp resembles
    cortex.
    """
    image = levelled(coarsen(head.image, 2.0))
    signed_distance = resample(
        template.signed_distance, image.grid, Transform(np.linalg.inv(head.from_template)), fill=None
    ).data
    typical, white = np.percentile(image.data[signed_distance < -5], [50, 90])
    fat = dilated((image.data > FAT_SHARE * white) & (signed_distance > -2), within=signed_distance > -2)
    valley = image.data < VALLEY_SHARE * smooth(image, 3.0).data  # thin bone is not dark, only darker than its sides
    bright = (image.data > BRIGHT_SHARE * typical) & ~fat & ~(valley & (signed_distance > -3))
    core = eroded(bright, 2)
    core = dilated(core & (signed_distance < -8), 8, within=core)
    brain = dilated(core, 4, within=bright) | (signed_distance < -8)
    edge = dilated(brain) & ~bright & ~fat
    return image.with_data(np.where(brain | edge, image.data, DARKENED_SHARE * typical))


def fit_roughly(head: Head, template: Template) -> TemplateFit:
    """Register the template stiffly to a scan that still has its bias and scalp, within the template's intracranial
    mask.
    """
    fixed = template.coarse_t1w
    inside = fixed.with_data(np.clip((2 - resample(template.signed_distance, fixed.grid).data) / 2.5, 0, 1))
    start, domain = Transform(head.from_template), Grid.around(BRAIN_CORNERS, 1.0, 4.0)
    to_scan = register_diffeomorphic(fixed, _without_scalp(head, template), start, domain, ROUGH_LEVELS, inside)
    return TemplateFit(to_scan.inverse(_template_box(BRAIN_CORNERS, head.from_template).with_spacing(2.5)), to_scan)


def fit_ventricles(level: Volume, icv_mask: Volume, rough: TemplateFit, template: Template) -> Transform:
    """Register the scan to the template, in a way that lesions around the ventricles cannot mislead.

    From here on both images are on the scale of `Tissues.level`, on which every scanner's contrast is the same.
    """
    fixed, moving = together(
        lambda: blind_around_ventricles(coarsen(_held(level), 2.0), rough.scan_to_template, template),
        lambda: _blinded(template),
    )
    domain = _template_box(BRAIN_CORNERS, rough.template_to_scan.matrix)
    start = rough.scan_to_template.smoothed(BROAD_SIGMA_MM)  # the rough fit has seen the lesions
    return register_diffeomorphic(fixed, moving, start, domain, VENTRICLE_LEVELS, icv_mask)


def fit_brain(
    level: Volume, icv_mask: Volume, start: Transform, template: Template, engine: str
) -> tuple[TemplateFit, Transform]:
    """Register the whole brain, and then the deep structures more finely. Returns both results; the first is saved."""
    fixed, moving, from_template = _held(level), _as_levels(template), np.linalg.inv(start.matrix)
    if level.grid.spacing.max() > SHARP_MM:  # or the template's dark nuclei shrink to the cores of the scan's
        moving = smooth(moving, BLUR_PER_MM * np.sqrt(np.maximum(level.grid.spacing**2 - SHARP_MM**2, 0)))
    whole = deformation(engine)(
        fixed, moving, start, _template_box(BRAIN_CORNERS, from_template), BRAIN_LEVELS, icv_mask
    )
    deep = register_diffeomorphic(fixed, moving, whole, _template_box(DEEP_CORNERS, from_template), DEEP_LEVELS)
    return _to_save(whole, icv_mask), deep


def fit_average(image: Volume, icv_mask: Volume, start: Transform, template: Template, engine: str) -> TemplateFit:
    """Register another average of many heads by its intensities. Its cortex is too blurred for tissue classes."""
    box = _template_box(BRAIN_CORNERS, np.linalg.inv(start.matrix))
    return _to_save(deformation(engine)(image, template.t1w, start, box, BRAIN_LEVELS, icv_mask), icv_mask)


def _to_save(to_template: Transform, icv_mask: Volume) -> TemplateFit:
    around_icv = apply_matrix(icv_mask.affine, 2 * np.argwhere(icv_mask.data[::2, ::2, ::2]))
    saved = to_template.followed_by(Transform(), Grid.around(around_icv, SAVED_FIELD_MM, SAVED_MARGIN_MM))
    return TemplateFit(saved, saved.inverse(Grid.around(BRAIN_CORNERS, SAVED_FIELD_MM, SAVED_MARGIN_MM)))


def modulate(tissue: Volume, space_to_scan: Transform, grid: Grid) -> Volume:
    """Warp a tissue map onto `grid` and multiply it by the Jacobian determinant, so that it keeps its volume."""
    warped = resample(blur_to(tissue, float(grid.spacing.min())), grid, space_to_scan)
    return warped.with_data(warped.data * np.maximum(space_to_scan.jacobian(grid), 0))
