"""Rays normal to the template's intracranial mask. One distance along each describes a surface around the brain."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.spatial import ConvexHull

from bids_app.anatomy.head import BRAIN_CENTRE
from bids_app.imaging.filters import gaussian, smooth_within
from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume, apply_matrix, bounding_box

SPACING_MM, NORMAL_SIGMA_MM = 5.0, 6.0
MARGIN_VOXELS = 3


@dataclass(frozen=True, eq=False)
class Rays:
    shell: Volume  # bool, in the template's space: a voxel for each ray
    feet: np.ndarray  # (rays, 3): where each leaves the intracranial mask, in mm
    normals: np.ndarray
    triangles: np.ndarray  # (n, 3) indices of rays, anticlockwise from outside: a closed mesh

    def points(self, distances: np.ndarray) -> np.ndarray:
        """Return template points (rays, n, 3) at `distances` in mm along the rays: (rays, n), or (n,) for all alike."""
        return self.feet[:, None] + distances[..., None] * self.normals[:, None]

    def sample(self, image: Volume, from_template: Transform, distances: np.ndarray) -> np.ndarray:
        return interpolate(image.data, from_template.then(np.linalg.inv(image.affine))(self.points(distances)))

    def enclosed_ml(self, from_template: Transform, distances: np.ndarray) -> float:
        """Return the volume, in the scan, of the surface at `distances` (rays,)."""
        a, b, c = from_template(self.points(distances[:, None]))[:, 0][self.triangles.T]
        return float(np.vdot(a, np.cross(b, c))) / 6000

    def spread(self, values: np.ndarray, sigma_mm: float, weights: np.ndarray | float = 1.0) -> Volume:
        """Return the local weighted mean of `values` (rays,), on the shell's grid."""
        data, counts = np.zeros((2, *self.shell.grid.shape), np.float32)
        data[self.shell.data], counts[self.shell.data] = values, weights
        return smooth_within(self.shell.with_data(data), counts, sigma_mm)

    def smoothed(self, values: np.ndarray, sigma_mm: float, weights: np.ndarray | float = 1.0) -> np.ndarray:
        """Return the local weighted mean of `values` (rays,) at each ray."""
        return self.spread(values, sigma_mm, weights).data[self.shell.data]

    def pooled(self, profiles: np.ndarray, sigma_mm: float) -> np.ndarray:
        """Return the mean of `profiles` (rays, n) over the rays nearby."""
        inside, sigma = self.shell.data, sigma_mm / SPACING_MM
        data = np.zeros((*inside.shape, profiles.shape[1]), np.float32)
        data[inside] = profiles
        return gaussian(data, sigma)[inside] / gaussian(inside, sigma)[inside][:, None]


@cache
def intracranial_rays(template_distance: Volume) -> Rays:
    signed_distance = resample(template_distance, template_distance.grid.with_spacing(SPACING_MM), fill=None)
    signed_distance = signed_distance.crop(bounding_box(signed_distance.data <= SPACING_MM / 2, MARGIN_VOXELS))
    shell = np.abs(signed_distance.data) <= SPACING_MM / 2
    normals = np.stack(np.gradient(gaussian(signed_distance.data, NORMAL_SIGMA_MM / SPACING_MM)), axis=-1)[shell]
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    feet = apply_matrix(signed_distance.affine, np.argwhere(shell)) - signed_distance.data[shell][:, None] * normals
    directions = (feet - BRAIN_CENTRE) / np.linalg.norm(feet - BRAIN_CENTRE, axis=1, keepdims=True)
    triangles = ConvexHull(directions).simplices
    clockwise = np.linalg.det(directions[triangles]) < 0
    triangles[clockwise] = triangles[clockwise, ::-1]
    return Rays(signed_distance.with_data(shell), feet, normals, triangles)
