"""A template of the cohort's own, which favours none of its people (Bron, "Common Template Space").

Bron averages the transforms from each person to every other, which takes n squared registrations. With `T_i` from the
built-in template to person i, those transforms are ``T_j . inverse(T_i)``, and their mean is
``mean(T) . inverse(T_i)``: the same space, for n. Each person is then registered again, to the mean image there.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bids_app.imaging.resample import blur_to, resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, apply_matrix
from bids_app.registration.diffeomorphic import Level, register_diffeomorphic

FIELD_SPACING_MM = 2.0
REFINEMENT = (Level(spacing_mm=1.5, iterations=10),)


@dataclass(frozen=True, eq=False)
class StudyTemplate:
    """The mean `brain`, and the map from its points to those of the built-in template."""

    brain: Volume
    to_template: Transform

    def to_scan(self, brain: Volume, template_to_scan: Transform) -> Transform:
        """Register the study template to a scan, given its `brain` with zeros around it, and return
        the map of points.
        """
        grid = self.brain.grid
        start = self.to_template.followed_by(template_to_scan, grid)
        return register_diffeomorphic(self.brain, brain, start, grid, REFINEMENT)


def pose(template_to_scan: Transform, grid: Grid) -> np.ndarray:
    """Return the transform's shift and rotation about the centre of `grid`, as a 4 x 4 matrix."""
    left, _, right = np.linalg.svd(template_to_scan.matrix[:3, :3])
    matrix = np.eye(4)
    matrix[:3, :3] = left @ right
    matrix[:3, 3] = apply_matrix(template_to_scan.matrix, grid.centre) - matrix[:3, :3] @ grid.centre
    return matrix


def without_pose(template_to_scan: Transform, grid: Grid) -> Transform:
    """Remove the rigid `pose` from a transform, since how a head lay is not its shape."""
    upright = template_to_scan.then(np.linalg.inv(pose(template_to_scan, grid)))
    return Transform().followed_by(upright, grid.with_spacing(FIELD_SPACING_MM))


def study_to_template(shapes: Iterable[Transform], grid: Grid) -> Transform:
    """Return the inverse, on `grid`, of the mean of transforms from `without_pose`. They are held one at a time."""
    field = grid.with_spacing(FIELD_SPACING_MM)
    matrix, vectors, count = np.zeros((4, 4)), np.zeros((*field.shape, 3)), 0
    for shape in shapes:
        assert shape.displacement is not None
        matrix, count = matrix + shape.matrix, count + 1
        vectors += shape.displacement.data
    return Transform(matrix / count, Volume((vectors / count).astype(np.float32), field.affine)).inverse(field)


def brain_in_study(brain: Volume, template_to_scan: Transform, to_template: Transform, grid: Grid) -> np.ndarray:
    """Warp one person's brain into the study's space on `grid`, scaled to a mean of 1."""
    warped = resample(blur_to(brain, grid.spacing.min()), grid, to_template.followed_by(template_to_scan, grid)).data
    return warped / warped[warped > 0].mean()
