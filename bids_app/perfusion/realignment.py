"""Rigid alignment of volumes of like contrast, by inverse compositional least squares (Baker and Matthews 2004).

A *pose* is a 4 x 4 matrix from a point of the head in the reference to the same point in another volume, in world mm.
The derivatives are those of the reference, so they are taken once, and a step costs one resampling of a few thousand
points and one small product.
"""

import numpy as np

from bids_app.imaging.filters import smooth
from bids_app.imaging.spline import Spline
from bids_app.imaging.volume import Volume, apply_matrix, scaling

SMOOTHING_MM = 2.0
SAMPLES = 10_000  # the voxels with the steepest gradient
MOST_STEPS = 30
CONVERGED_MM = 0.005
LARGEST_MOTION_MM = 40.0  # a head coil leaves no room for more: the fit has lost the head
HEAD_RADIUS_MM = 50.0  # turns an angle into a distance (Power 2012)
_PROBE_VOXELS = 0.25  # for numerical derivatives


def pose_from(parameters: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the pose of three shifts (mm) and three small turns (radians) about `centre`, by Cayley's formula."""
    half_turn = np.cross(np.eye(3), parameters[3:] / 2)
    pose = scaling(1.0, centre + parameters[:3])
    pose[:3, :3] = np.linalg.solve(np.eye(3) - half_turn, np.eye(3) + half_turn)
    return pose @ scaling(1.0, -centre)


def parameters_of(pose: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the three shifts and three turns of a pose, as `pose_from` takes them."""
    turn = (pose[:3, :3] - pose[:3, :3].T) * 2 / (1 + np.trace(pose[:3, :3]))
    return np.array([*(apply_matrix(pose, centre) - centre), turn[2, 1], turn[0, 2], turn[1, 0]])


def distance_mm(first: np.ndarray, second: np.ndarray, centre: np.ndarray) -> float:
    """Return the root mean square distance, in mm, between the surfaces of a head around `centre` in two poses."""
    change = first - second
    return float(
        np.sqrt(np.sum(apply_matrix(change, centre) ** 2) + np.sum(change[:3, :3] ** 2) * HEAD_RADIUS_MM**2 / 3)
    )


class Realigner:
    """A rigid registration to `reference`, for volumes of the same contrast. Its head lies within the mask `region`.

    Each slice may be brighter or darker by its own factor, as background suppression and the slab's profile make it.
    """

    def __init__(self, reference: Volume, region: np.ndarray, centre: np.ndarray, slice_axis: int) -> None:
        self._affine, self._to_voxels, self._centre = reference.affine, np.linalg.inv(reference.affine), centre
        spline, voxels = self._smoothed(reference), np.argwhere(_without_end_slices(region, slice_axis))
        probes = [[spline(voxels, scaling(1.0, sign * _PROBE_VOXELS * axis)) for axis in np.eye(3)] for sign in (1, -1)]
        gradient = (np.subtract(probes[0], probes[1]).T / (2 * _PROBE_VOXELS)) @ self._to_voxels[:3, :3]
        steepest = np.sort(np.argsort(-np.linalg.norm(gradient, axis=1))[:SAMPLES])
        voxels, gradient = voxels[steepest], gradient[steepest]
        self._voxels, self._slices = voxels.astype(np.float32, order="C"), voxels[:, slice_axis]
        self._values = spline(self._voxels, np.eye(4)).astype(float)
        slopes = np.hstack([gradient, np.cross(apply_matrix(self._affine, voxels) - centre, gradient)])
        self._solver = np.linalg.pinv(np.column_stack([self._without_gains(slope) for slope in slopes.T]))

    def __call__(self, volume: Volume, start: np.ndarray) -> np.ndarray:
        """Return the pose of `volume`, searched from `start`, which is also the answer for a volume
        that shows no head.
        """
        spline, pose = self._smoothed(volume), start
        for _ in range(MOST_STEPS):
            values = spline(self._voxels, self._to_voxels @ pose @ self._affine)
            seen = np.isfinite(values)
            values, expected = np.where(seen, values, 0), self._values * seen
            gain = values @ expected / max(expected @ expected, np.finfo(float).tiny)
            if gain <= 0:
                return start
            step = pose_from(-self._solver @ self._without_gains(values / gain, seen), self._centre)
            pose = pose @ step
            if distance_mm(pose, np.eye(4), self._centre) > LARGEST_MOTION_MM:
                return start
            if distance_mm(step, np.eye(4), self._centre) < CONVERGED_MM:
                break
        return pose

    def _without_gains(self, values: np.ndarray, seen: np.ndarray | bool = True) -> np.ndarray:
        """Subtract from each slice of `values` its best multiple of the reference."""
        reference = self._values * seen
        energy = np.maximum(np.bincount(self._slices, reference**2), np.finfo(float).tiny)
        return values - reference * (np.bincount(self._slices, reference * values) / energy)[self._slices]

    @staticmethod
    def _smoothed(volume: Volume) -> Spline:
        return Spline(smooth(volume, SMOOTHING_MM).data, exact=False)


def _without_end_slices(region: np.ndarray, slice_axis: int) -> np.ndarray:
    """Drop a mask's first and last slices, through which tissue enters and leaves, so that they do not move rigidly."""
    inner = region.copy()
    np.moveaxis(inner, slice_axis, 0)[[0, -1]] = False
    return inner if inner.any() else region
