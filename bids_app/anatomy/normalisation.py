"""The nonlinear fits between a scan and the template, and grey matter in the template's space."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bids_app.anatomy.head import Head, levelled
from bids_app.anatomy.tissue import to_level
from bids_app.imaging.resample import blur_to, coarsen, resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, apply_matrix
from bids_app.registration.diffeomorphic import Level, register_diffeomorphic
from bids_app.registration.pairwise import BRAIN_LEVELS, deformation
from bids_app.templates.builtin import BRAIN_CORNERS, TISSUE_MEANS, Template

ROUGH_LEVELS = (Level(4.0, 15, 2.0, 1.0, step=0.25), Level(2.5, 15, 2.5, 1.0))
DEEP_LEVELS = (Level(1.0, 20, 3.0, 1.1, radius=3),)
DEEP_CORNERS = np.array([[-50.0, -88.0, -62.0], [50.0, 42.0, 42.0]])  # nuclei and ventricles in the template, mm
SAVED_FIELD_MM, SAVED_MARGIN_MM = 2.0, 6.0
BRIGHT_SHARE, DARKENED_SHARE = 0.6, 0.35  # of the median intensity of the brain
BRIGHTEST_LEVEL = 2.1  # arteries and fat would otherwise outweigh the brain


@dataclass(frozen=True, eq=False)
class Fit:
    scan_to_template: Transform
    template_to_scan: Transform


def _carried(corners: np.ndarray, from_template: np.ndarray) -> Grid:
    """A 1 mm box of the template, placed in the scan. Working on it makes the fit independent of pose and head size."""
    box = Grid.around(corners, 1.0)
    return Grid(box.shape, from_template @ box.affine)


def _as_levels(template: Template) -> Volume:
    level = np.clip(to_level(template.t1w.data, TISSUE_MEANS), 0, BRIGHTEST_LEVEL)
    return template.t1w.with_data(level * template.icv.data)


def _without_scalp(head: Head, template: Template) -> Volume:
    """The scan at 2 mm, with what is cut off from the brain made as dark as CSF: thin scalp would pass for cortex."""
    image = levelled(coarsen(head.image, 2.0))
    height = resample(template.height, image.grid, Transform(np.linalg.inv(head.from_template)), fill=None).data
    typical = np.median(image.data[height < -5])
    bright = image.data > BRIGHT_SHARE * typical
    core = ndimage.binary_erosion(bright, iterations=2)
    core = ndimage.binary_dilation(core & (height < -8), iterations=8, mask=core)
    brain = ndimage.binary_dilation(core, iterations=4, mask=bright) | (height < -8)
    edge = ndimage.binary_dilation(brain) & ~bright
    return image.with_data(np.where(brain | edge, image.data, DARKENED_SHARE * typical))


def fit_roughly(head: Head, template: Template) -> Fit:
    """A stiff fit to a scan that still has its bias and its scalp. Only the template's cavity counts."""
    fixed = coarsen(template.t1w, 2.0)
    inside = fixed.with_data(np.clip((2 - resample(template.height, fixed.grid).data) / 2.5, 0, 1))
    start, domain = Transform(head.from_template), Grid.around(BRAIN_CORNERS, 1.0, 4.0)
    to_scan = register_diffeomorphic(fixed, _without_scalp(head, template), start, domain, ROUGH_LEVELS, inside)
    return Fit(to_scan.inverse(_carried(BRAIN_CORNERS, head.from_template).with_spacing(2.5)), to_scan)


def fit_brain(level: Volume, cavity: Volume, rough: Fit, template: Template, engine: str) -> tuple[Fit, Transform]:
    """The fit of the whole brain, as it is saved; and a finer one, from the scan, that holds for the deep structures.

    Both images are on the scale of `Tissues.level`, on which every scanner's contrast is the same.
    """
    fixed, moving = level.with_data(np.clip(level.data, 0, BRIGHTEST_LEVEL)), _as_levels(template)
    from_template = rough.template_to_scan.matrix
    whole = deformation(engine)(
        fixed, moving, rough.scan_to_template, _carried(BRAIN_CORNERS, from_template), BRAIN_LEVELS, cavity
    )
    deep = register_diffeomorphic(fixed, moving, whole, _carried(DEEP_CORNERS, from_template), DEEP_LEVELS)
    around_cavity = apply_matrix(cavity.affine, 2 * np.argwhere(cavity.data[::2, ::2, ::2]))
    saved = whole.followed_by(Transform(), Grid.around(around_cavity, SAVED_FIELD_MM, SAVED_MARGIN_MM))
    return Fit(saved, saved.inverse(Grid.around(BRAIN_CORNERS, SAVED_FIELD_MM, SAVED_MARGIN_MM))), deep


def modulate(tissue: Volume, space_to_scan: Transform, grid: Grid) -> Volume:
    """A tissue map on `grid`, times the Jacobian determinant, so that it sums to the same volume."""
    warped = resample(blur_to(tissue, float(grid.spacing.min())), grid, space_to_scan)
    return warped.with_data(warped.data * np.maximum(space_to_scan.jacobian(grid), 0))
