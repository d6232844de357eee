"""Where the deep structures probably lie in a scan, before each voxel's own intensity is weighed.

An atlas of real heads says where they usually are. A network then reads the image around each voxel, and corrects the
atlas where the template's fit is off or the structure has shrunk. `scripts/fit_structures.py` makes both.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import polar
from scipy.special import softmax

from bids_app.anatomy.lesions import connected_ventricle
from bids_app.imaging.arrays import masked
from bids_app.imaging.filters import smooth
from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.resample import blur_to
from bids_app.imaging.threads import threaded_map
from bids_app.imaging.transform import Transform, map_points
from bids_app.imaging.volume import Volume
from bids_app.templates.builtin import Template
from bids_app.templates.networks import Network

NUCLEI = ("hippocampus", "amygdala", "thalamus", "caudate", "putamen", "pallidum", "accumbens")
VENTRICLES = ("lateral_ventricle", "inferior_lateral_ventricle", "third_ventricle", "fourth_ventricle")
CLASSES = (*NUCLEI, *VENTRICLES, "csf", "cortex", "white")
STRUCTURE_COUNT = len(NUCLEI) + len(VENTRICLES)
LEAST_REACH = 0.01  # with less probability of any structure than this, a voxel is left to the tissue maps
GROWN_SIGMA_MM = 0.8
PATCH_RESOLUTION_MM = 1.0
_CUBE = np.array(list(np.ndindex(7, 7, 7))) - 3
_STEPS, _NEAR = np.abs(_CUBE).sum(axis=1), np.abs(_CUBE).max(axis=1) == 1
PATCH_MM = np.concatenate([2 * _CUBE[_STEPS <= 3], 4 * _CUBE[_NEAR & (_STEPS == 2)], 8 * _CUBE[_STEPS == 1]])
BRIGHTEST_LEVEL = 2.3
PLACE_MM = 20.0
BLOCK = 4096  # voxels at a time, which stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Zone:
    """The voxels that a deep structure may reach."""

    level: Volume  # the scan around them, on the scale of `Tissues.level`
    inside: np.ndarray
    points: np.ndarray  # (voxels, 3) in the template, mm
    grown: np.ndarray  # (voxels,): the share of CSF that is joined to a lateral ventricle
    turn: np.ndarray  # 3 x 3: the directions of the template's axes in the scan

    def smoothed(self, values: np.ndarray, sigma_mm: float) -> np.ndarray:
        """Smooth `values` (voxels, channel), which are taken to be zero outside the zone."""
        data = np.zeros((*self.inside.shape, values.shape[1]), np.float32)
        data[self.inside] = values
        return masked(smooth(self.level.with_data(data), sigma_mm).data, self.inside)


def atlas_at(atlas: Volume, points: np.ndarray) -> np.ndarray:
    """Read an atlas of the right half of the brain at template points (..., 3) on either side."""
    voxels = points.astype(np.float32)
    np.abs(voxels[..., 0], out=voxels[..., 0])
    voxels -= atlas.affine[:3, 3].astype(np.float32)
    return interpolate(atlas.data, voxels, fill=None)


def find_zone(level: Volume, allowed: np.ndarray, to_template: Transform, atlas: Volume, template: Template) -> Zone:
    """Find the `allowed` voxels that the atlas's structures reach, or that a wide ventricle has grown into."""
    points = to_template.on_grid(level.grid)
    warped = interpolate(template.labels.data, map_points(np.linalg.inv(template.labels.affine), points), order=0)
    grown = smooth(level.with_data(connected_ventricle(level.data, warped)), GROWN_SIGMA_MM).data
    is_structure = np.float32(np.arange(len(CLASSES)) < STRUCTURE_COUNT)
    reach = atlas_at(atlas.with_data(np.tensordot(atlas.data, is_structure, 1)), points)
    inside = allowed & (reach + grown > LEAST_REACH)
    turn = polar(np.linalg.inv(to_template.matrix[:3, :3]))[0]
    return Zone(level, inside, masked(points, inside), grown[inside], turn)


def read_patches(image: Volume, voxels: np.ndarray, points: np.ndarray, turn: np.ndarray) -> np.ndarray:
    """Sample the image at `PATCH_MM` around each voxel, along the axes `turn`. Patches on the left are mirrored."""
    axes = np.linalg.inv(image.affine[:3, :3]) @ turn
    patches = np.empty((len(voxels), len(PATCH_MM)), np.float32)
    for side, rows in ((-1, points[:, 0] <= 0), (1, points[:, 0] > 0)):
        offsets = ((PATCH_MM * [side, 1, 1]) @ axes.T).astype(np.float32)
        patches[rows] = interpolate(image.data, offsets[:, None] + voxels[rows].astype(np.float32), fill=None).T
    return patches


def patch_image(level: Volume) -> Volume:
    return blur_to(level.with_data(np.clip(level.data, 0, BRIGHTEST_LEVEL)), PATCH_RESOLUTION_MM)


def voxel_features(patches: np.ndarray, usual: np.ndarray, points: np.ndarray, grown: np.ndarray) -> np.ndarray:
    """Return the network's inputs, from the patches and the atlas's `usual` probabilities."""
    place = np.c_[np.abs(points[:, 0]) - 20, points[:, 1] + 20, points[:, 2]] / PLACE_MM
    return np.concatenate([2 * patches - 2.5, 3 * np.sqrt(usual), place, 2 * grown[:, None]], axis=1, dtype=np.float32)


def structure_priors(zone: Zone, usual: np.ndarray, network: Network) -> np.ndarray:
    """Return the probability (voxels, `CLASSES`) of each class, given the atlas's."""
    image, voxels = patch_image(zone.level), np.argwhere(zone.inside)
    scores = np.empty_like(usual)

    def score(start: int) -> None:
        rows = slice(start, start + BLOCK)
        patches = read_patches(image, voxels[rows], zone.points[rows], zone.turn)
        scores[rows] = network(voxel_features(patches, usual[rows], zone.points[rows], zone.grown[rows]))

    threaded_map(score, range(0, len(voxels), BLOCK))
    return softmax(scores, axis=1)
