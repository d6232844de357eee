"""The space halfway between two scans of one head, which favours neither (Reuter 2012), and linear fits within it."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import expm

from bids_app.change.matching import robust_weights
from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume, apply_matrix
from bids_app.registration.linear import HEAD_RADIUS_MM

BRAIN_CENTRE_MM, BRAIN_RADII_MM = np.array([0.0, -18.0, 12.0]), np.array([60.0, 78.0, 58.0])  # within the template's
LANDMARKS_PER_AXIS = 15
MOST_STEPS, SETTLED_MM = 12, 0.003
SLOPE_STEP_MM = 1.0

Matrices = tuple[np.ndarray, np.ndarray]  # from points of the halfway space to the first scan, and to the second


@dataclass(frozen=True, eq=False)
class _Sampled:
    """An image at some points (n,), with its first and second derivatives (n, 3) along the halfway space's axes."""

    values: np.ndarray
    slopes: np.ndarray
    curvatures: np.ndarray

    @classmethod
    def of(cls, image: Volume, matrix: np.ndarray, points: np.ndarray) -> "_Sampled":
        to_voxels = np.linalg.inv(image.affine) @ matrix
        steps = SLOPE_STEP_MM * to_voxels[:3, :3].T
        around = np.vstack([np.zeros(3), steps, -steps]).astype(np.float32)
        found = interpolate(image.data, apply_matrix(to_voxels, points).astype(np.float32)[:, None] + around, fill=None)
        ahead, behind = found[:, 1:4], found[:, 4:]
        return cls(found[:, 0], (ahead - behind) / (2 * SLOPE_STEP_MM), ahead + behind - 2 * found[:, :1])


def _rigid_fit(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the rigid matrix that brings points (n, 3) nearest to their targets (Kabsch 1976)."""
    left, _, right = np.linalg.svd((target - target.mean(axis=0)).T @ (source - source.mean(axis=0)))
    matrix = np.eye(4)
    matrix[:3, :3] = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
    matrix[:3, 3] = target.mean(axis=0) - matrix[:3, :3] @ source.mean(axis=0)
    return matrix


def rigid_start(first: Transform, second: Transform) -> Matrices:
    """Place two scans by their warps from the template. The halfway head lies straight, with its centre at zero."""
    cube = np.stack(np.meshgrid(*[np.linspace(-1, 1, LANDMARKS_PER_AXIS)] * 3), axis=-1).reshape(-1, 3)
    offsets = BRAIN_RADII_MM * cube[np.linalg.norm(cube, axis=1) <= 1]
    one, other = (warp(BRAIN_CENTRE_MM + offsets) for warp in (first, second))
    shape = np.mean([apply_matrix(_rigid_fit(points, offsets), points) for points in (one, other)], axis=0)
    return _rigid_fit(shape, one), _rigid_fit(shape, other)


def fit_affine(first: Volume, second: Volume, start: Matrices, points: np.ndarray) -> Matrices:
    """Refine `start` so that the scans agree at these halfway points (n, 3). Each scan makes half of every move.

    A smooth gain, an offset and a difference in sharpness are fitted too, so that none of them passes for a scaling.
    """
    place = np.hstack([points / HEAD_RADIUS_MM, np.ones((len(points), 1))]).astype(np.float32)
    quadratic = np.stack([place[:, a] * place[:, b] for a, b in zip(*np.triu_indices(4), strict=True)], axis=1)
    (to_first, to_second), explained = start, np.zeros(len(points))
    for _ in range(MOST_STEPS):
        one, other = _Sampled.of(first, to_first, points), _Sampled.of(second, to_second, points)
        mean, slopes = (one.values + other.values) / 2, (one.slopes + other.slopes) / 2
        moves = (slopes[:, :, None] * place[:, None, :]).reshape(-1, 12)
        looks = np.hstack([mean[:, None] * quadratic, place[:, 3:], one.curvatures + other.curvatures])
        design, difference = np.hstack([moves, looks], dtype=float), one.values - other.values
        weighted = design.T * robust_weights(difference - explained)
        solution = np.linalg.lstsq(weighted @ design, weighted @ difference, rcond=1e-10)[0]
        explained = looks @ solution[12:]
        half = np.zeros((4, 4))
        half[:3] = solution[:12].reshape(3, 4) / [HEAD_RADIUS_MM, HEAD_RADIUS_MM, HEAD_RADIUS_MM, 1] / 2
        to_first, to_second = to_first @ expm(-half), to_second @ expm(half)
        if np.abs(solution[:12]).max() < SETTLED_MM:
            break
    return to_first, to_second


def volume_ratio(matrices: Matrices) -> float:
    """Return how many times larger the fitted part of the head is in the second scan than in the first."""
    return float(np.linalg.det(matrices[1]) / np.linalg.det(matrices[0]))
