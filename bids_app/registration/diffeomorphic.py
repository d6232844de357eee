"""Free-form registration: small smooth increments, composed onto a field, climb the local correlation.

The scheme is that of Chefd'hotel 2002. Each voxel scales its step by the recent size of its own gradient, as Adam does,
so that faint edges converge as fast as strong ones. Fields in this module are in voxels of their level.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import prange

from bids_app.imaging.filters import box_mean, gaussian
from bids_app.imaging.interpolation import as_channels, bracket, trilinear
from bids_app.imaging.jit import parallel_kernel
from bids_app.imaging.resample import blur_to, resample
from bids_app.imaging.transform import Transform, product, vector_at
from bids_app.imaging.volume import Grid, Volume

MOMENTUM, MEMORY = 0.7, 0.95  # how much of its mean gradient, and of its mean square, a voxel keeps at each step
FLAT = 0.02  # windows that vary by less than this share of the image's range count for little
WEAK = 0.1  # gradients under this share of the typical one take shorter steps
VALUE, WEIGHT, PER_WEIGHT, MEAN, VARIANCE = range(5)  # the channels of what is known of the fixed image at each voxel


@dataclass(frozen=True)
class Level:
    """One resolution. Lengths other than `spacing_mm` are in its voxels."""

    spacing_mm: float
    iterations: int
    gradient_sigma: float = 1.5
    field_sigma: float = 0.6
    step: float = 0.4
    radius: int = 2


@parallel_kernel
def _warp(
    moving: np.ndarray,
    to_moving: np.ndarray,
    field: np.ndarray,
    fixed: np.ndarray,
    spans: np.ndarray,
    warped: np.ndarray,
    out: np.ndarray,
) -> None:
    """`out` gets three channels, each times the weight: `warped`, its square and its product with the fixed image."""
    for i in prange(field.shape[0]):
        for j in range(field.shape[1]):
            for k in range(spans[i, j, 0], spans[i, j, 1]):
                x, y, z = (
                    np.float32(i) + field[i, j, k, 0],
                    np.float32(j) + field[i, j, k, 1],
                    np.float32(k) + field[i, j, k, 2],
                )
                x, y, z = product(to_moving, x, y, z, np.float32(1))
                nx, ny, nz, _ = moving.shape
                value = trilinear(moving, bracket(x, nx), bracket(y, ny), bracket(z, nz), 0)
                weighted = value * fixed[i, j, k, WEIGHT]
                warped[i, j, k] = value
                out[i, j, k, 0], out[i, j, k, 1] = weighted, weighted * value
                out[i, j, k, 2] = weighted * fixed[i, j, k, VALUE]


@parallel_kernel
def _correlation_gradient(
    fixed: np.ndarray, warped: np.ndarray, sums: np.ndarray, spans: np.ndarray, out: np.ndarray
) -> None:
    nx, ny, nz = warped.shape
    floor, one = np.float32(FLAT**2), np.uint64(1)
    for i in prange(1, nx - 1):
        for j in range(1, ny - 1):
            for k in range(max(spans[i, j, 0], one), min(spans[i, j, 1], np.uint64(nz - 1))):
                per_weight, fixed_mean = fixed[i, j, k, PER_WEIGHT], fixed[i, j, k, MEAN]
                mean = sums[i, j, k, 0] * per_weight
                variance = max(sums[i, j, k, 1] * per_weight - mean * mean, np.float32(0)) + floor
                slope = max(sums[i, j, k, 2] * per_weight - mean * fixed_mean, np.float32(0)) / variance
                residual = fixed[i, j, k, VALUE] - fixed_mean - slope * (warped[i, j, k] - mean)
                force = fixed[i, j, k, WEIGHT] * slope * residual / (fixed[i, j, k, VARIANCE] + floor)
                out[i, j, k, 0] = force * (warped[i + 1, j, k] - warped[i - 1, j, k])
                out[i, j, k, 1] = force * (warped[i, j + 1, k] - warped[i, j - 1, k])
                out[i, j, k, 2] = force * (warped[i, j, k + one] - warped[i, j, k - one])


@parallel_kernel
def _compose_step(
    gradient: np.ndarray, moments: np.ndarray, rates: np.ndarray, field: np.ndarray, spans: np.ndarray, out: np.ndarray
) -> None:
    """`moments` holds each voxel's running mean gradient (three channels) and mean square."""
    new_mean, new_square, step, weak = rates[0], rates[1], rates[2], rates[3]
    for i in prange(field.shape[0]):
        for j in range(field.shape[1]):
            for k in range(spans[i, j, 0], spans[i, j, 1]):
                gx, gy, gz = gradient[i, j, k, 0], gradient[i, j, k, 1], gradient[i, j, k, 2]
                mx = moments[i, j, k, 0] + new_mean * (gx - moments[i, j, k, 0])
                my = moments[i, j, k, 1] + new_mean * (gy - moments[i, j, k, 1])
                mz = moments[i, j, k, 2] + new_mean * (gz - moments[i, j, k, 2])
                square = moments[i, j, k, 3] + new_square * (gx * gx + gy * gy + gz * gz - moments[i, j, k, 3])
                moments[i, j, k, 0], moments[i, j, k, 1], moments[i, j, k, 2], moments[i, j, k, 3] = mx, my, mz, square
                length = step / (np.sqrt(square) + weak)
                sx, sy, sz = length * mx, length * my, length * mz
                dx, dy, dz = vector_at(field, np.float32(i) + sx, np.float32(j) + sy, np.float32(k) + sz)
                out[i, j, k, 0], out[i, j, k, 1], out[i, j, k, 2] = sx + dx, sy + dy, sz + dz


def _spans(active: np.ndarray) -> np.ndarray:
    """(x, y, 2): where each row's first active voxel lies, and where its last one ends."""
    ends = np.stack([active.argmax(axis=2), active.shape[2] - active[..., ::-1].argmax(axis=2)], axis=-1)
    return (ends * active.any(axis=2, keepdims=True)).astype(np.uint64)


def _climb(
    fixed: np.ndarray, weight: np.ndarray, moving: np.ndarray, to_moving: np.ndarray, field: np.ndarray, level: Level
) -> None:
    """Improve `field` in place. `to_moving` maps displaced voxels of the level to voxels of `moving`."""
    covered = box_mean(weight, level.radius)
    per_weight = 1 / np.maximum(covered, 1e-6)
    mean = box_mean(weight * fixed, level.radius) * per_weight
    variance = np.maximum(box_mean(weight * fixed * fixed, level.radius) * per_weight - mean * mean, 0)
    constants = np.stack([fixed, weight, per_weight, mean, variance], axis=-1)
    weighted, near = _spans(weight > 0), _spans(covered > 0)
    products, gradient, scratch = (np.zeros(field.shape, np.float32) for _ in range(3))
    warped, moments = np.zeros(fixed.shape, np.float32), np.zeros((*fixed.shape, 4), np.float32)
    composed, weak = field.copy(), 0.0
    for done in range(1, level.iterations + 1):
        _warp(moving, to_moving, field, constants, near, warped, products)
        _correlation_gradient(constants, warped, box_mean(products, level.radius, scratch), weighted, gradient)
        gaussian(gradient, level.gradient_sigma, scratch)
        if done == 1:
            some = (slice(None, None, 3),) * 3
            weak = WEAK * float(np.average(np.linalg.norm(scratch[some], axis=-1), weights=weight[some] + 1e-9)) + 1e-9
        rates = [(1 - keep) / (1 - keep**done) for keep in (MOMENTUM, MEMORY)]
        _compose_step(scratch, moments, np.array([*rates, level.step, weak], np.float32), field, near, composed)
        gaussian(composed, level.field_sigma, field)


def _unit_range(volume: Volume) -> Volume:
    some = volume.data[::4, ::4, ::4]
    bright = some[some > some.mean()]
    return volume.with_data(volume.data * np.float32(1 / np.percentile(bright, 95) if bright.size else 1))


def register_diffeomorphic(
    fixed: Volume, moving: Volume, start: Transform, domain: Grid, levels: Sequence[Level], weight: Volume | None = None
) -> Transform:
    """Refine `start`, which maps points of `fixed` to `moving`, within `domain`, a grid in the fixed space.

    `weight`, from 0 to 1 in the fixed space, says where the match counts. The result's displacement covers `domain` at
    the last level's spacing.
    """
    fixed, moving, transform = _unit_range(fixed), _unit_range(moving), start
    for level in levels:
        grid = domain.with_spacing(level.spacing_mm * domain.spacing / np.cbrt(1000 * domain.voxel_ml))
        image, target = resample(blur_to(fixed, level.spacing_mm), grid, fill=None), blur_to(moving, level.spacing_mm)
        weights = np.ones(grid.shape, np.float32) if weight is None else resample(weight, grid).data
        voxel_to_moving = start.matrix @ grid.affine
        in_voxels = transform.then(np.linalg.inv(voxel_to_moving)).displacement
        field = Transform(np.zeros((4, 4)), in_voxels).on_grid(grid)
        to_moving = (np.linalg.inv(target.affine) @ voxel_to_moving).astype(np.float32)
        _climb(image.data, weights, as_channels(target.data), to_moving, field, level)
        transform = Transform(np.linalg.inv(grid.affine), Volume(field, grid.affine)).then(voxel_to_moving)
    return transform
