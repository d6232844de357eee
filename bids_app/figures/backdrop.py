"""The anatomy that a picture is drawn on, and where it is cut."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bids_app.figures.slices import AXIAL, CORONAL, SAGITTAL, Canvas, Cut, Montage
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume, apply_matrix
from bids_app.templates.builtin import load_template

Layout = Sequence[Mapping[int, Sequence[float]]]  # for each row, the template's coordinates in mm along each axis
MID_BRAIN_MM = np.array([0.0, -18.0, 10.0])  # in the template
FRAME_MM, SKULL_FRAME_MM = 7.0, 14.0
# In the template, the face lies in front of the first and under the second, and the ears lie under the third.
FACE_BEHIND_MM, FACE_BELOW_MM, EARS_BELOW_MM = -25.0, 0.0, -15.0
THREE_PLANES: Layout = [{AXIAL: (-16, 20), CORONAL: (-20,), SAGITTAL: (-30, 3)}]


@dataclass(frozen=True, eq=False)
class Backdrop:
    """A person's maps, or the template's. Slices are cut as if the head lay straight, and are not stretched."""

    t1w: Volume
    icv: Volume
    gm: Volume
    wm: Volume
    labels: Volume
    from_template: Transform

    @classmethod
    def of_template(cls) -> "Backdrop":
        template = load_template()
        return cls(template.t1w, template.icv, template.gm, template.wm, template.labels, Transform())

    @cached_property
    def from_upright(self) -> np.ndarray:
        """The rotation (4 x 4) that turns a straight head into this one."""
        left, _, right = np.linalg.svd(self.from_template.matrix[:3, :3])
        rotation = np.eye(4)
        rotation[:3, :3] = left @ right
        return rotation

    def box(self, mask: np.ndarray, margin_mm: np.ndarray | float, step_mm: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and highest upright coordinates of a mask on the maps' grid, or of the
        grid if it is empty.
        """
        step = max(int(step_mm / self.icv.grid.spacing.max()), 1)
        voxels = step * np.argwhere(mask[::step, ::step, ::step])
        points = apply_matrix(self.icv.affine, voxels) if len(voxels) else self.icv.grid.corners
        upright = apply_matrix(self.from_upright.T, points)
        return upright.min(axis=0) - margin_mm, upright.max(axis=0) + margin_mm

    def montage(self, layout: Layout, width: int, frame_mm: float = FRAME_MM) -> Montage:
        """Lay out whole slices of this head, `width` pixels wide."""
        rows = [
            [self._cut(axis, at, frame_mm) for axis, positions in row.items() for at in positions] for row in layout
        ]
        return Montage.of(rows, width).moved(self.from_upright)

    def icv_mask(self, montage: Montage) -> np.ndarray:
        return montage.sample(self.icv, order=0)

    @property
    def smoothing_mm(self) -> float:
        """A blur that rounds the corners of voxels in an outline, and keeps a structure that is one voxel wide."""
        return 0.45 * float(self.labels.grid.spacing.min())

    def canvas(self, montage: Montage) -> Canvas:
        return Canvas(montage, montage.sample(self.t1w), self.icv_mask(montage))

    def canvas_with_skull(self, montage: Montage) -> Canvas:
        """Return a canvas that also shows the skull, except near the face and the ears."""
        _, y, z = np.moveaxis(montage.moved(np.linalg.inv(self.from_template.matrix)).points, -1, 0)
        away = z > np.where(y > FACE_BEHIND_MM, FACE_BELOW_MM, EARS_BELOW_MM)
        return Canvas(montage, montage.sample(self.t1w), self.icv_mask(montage), away)

    @cached_property
    def _frame(self) -> tuple[np.ndarray, np.ndarray]:
        return self.box(self.icv.data, 0.0, step_mm=3)

    def _cut(self, axis: int, position: float, frame_mm: float) -> Cut:
        landmark = np.where(np.arange(3) == axis, position, MID_BRAIN_MM)
        upright = apply_matrix(self.from_upright.T, self.from_template(landmark[None]))[0]
        return Cut(axis, float(upright[axis]), self._frame[0] - frame_mm, self._frame[1] + frame_mm)
