"""Free-form registration: small smooth increments, composed onto a field, climb the local correlation.

The scheme is that of Chefd'hotel 2002. Each voxel scales its step by the recent size of its own gradient, as Adam does,
so that faint edges converge as fast as strong ones. Fields in this module are in voxels of their level.

The kernels take arrays (channel, x, y, z) and work in short loops along z, which the compiler vectorises.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bids_app.imaging.arrays import dilated, interleaved
from bids_app.imaging.filters import box_mean, gaussian
from bids_app.imaging.interpolation import HALF, NEXT, ONE, ZERO, as_channels, find_cells, read_cells
from bids_app.imaging.jit import Part, parallel_kernel
from bids_app.imaging.resample import blur_to, resample
from bids_app.imaging.transform import Transform, product
from bids_app.imaging.volume import Grid, Volume, bounding_box

MOMENTUM, MEMORY = 0.7, 0.95  # how much of its mean gradient, and of its mean square, a voxel keeps at each step
FLAT = 0.02  # windows that vary by less than this share of the image's range count for little
WEAK = 0.1  # gradients under this share of the typical one take shorter steps
LEAST_JACOBIAN, UNFOLDING_PASSES = 0.002, 5
VALUE, WEIGHT, PER_WEIGHT, MEAN, VARIANCE = range(5)  # the channels of what is known of the fixed image at each voxel


@dataclass(frozen=True, kw_only=True)
class Level:
    """The settings of one resolution of a registration. Lengths other than `spacing_mm` are in its voxels."""

    spacing_mm: float
    iterations: int
    gradient_sigma: float = 1.5
    field_sigma: float = 0.6
    step: float = 0.4
    radius: int = 2
    settling: int = 0  # the last iterations take ever shorter steps, which leaves a smoother field and less jitter


@parallel_kernel
def _warp(
    part: Part,
    moving: np.ndarray,
    gain: float,
    to_moving: np.ndarray,
    field: np.ndarray,
    fixed: np.ndarray,
    spans: np.ndarray,
    warped: np.ndarray,
    out: np.ndarray,
) -> None:
    """Warp the moving image. `out` gets it, its square and its product with the fixed image, each times the weight."""
    for i in range(*part):
        row = np.empty((4, warped.shape[2]), np.float32)
        for j in range(warped.shape[1]):
            start, stop = spans[i, j]
            for k in range(start, stop):
                x, y = np.float32(i) + field[0, i, j, k], np.float32(j) + field[1, i, j, k]
                z = np.float32(np.int32(k)) + field[2, i, j, k]
                row[0, k], row[1, k], row[2, k] = product(to_moving, x, y, z, ONE)
            find_cells(moving.shape, row, start, stop)
            read_cells(moving, 0, row, start, stop, warped[i, j])
            for k in range(start, stop):
                warped[i, j, k] *= gain
            for k in range(start, stop):
                weighted = warped[i, j, k] * fixed[WEIGHT, i, j, k]
                out[0, i, j, k], out[1, i, j, k] = weighted, weighted * warped[i, j, k]
                out[2, i, j, k] = weighted * fixed[VALUE, i, j, k]


@parallel_kernel
def _correlation_gradient(
    part: Part, fixed: np.ndarray, warped: np.ndarray, sums: np.ndarray, spans: np.ndarray, out: np.ndarray
) -> None:
    _, ny, nz = warped.shape
    floor = np.float32(FLAT**2)
    for i in range(part[0] + 1, part[1] + 1):
        force = np.empty(nz, np.float32)
        for j in range(1, ny - 1):
            start, stop = max(spans[i, j, 0], NEXT), min(spans[i, j, 1], np.uint64(nz - 1))
            for k in range(start, stop):
                per_weight, fixed_mean = fixed[PER_WEIGHT, i, j, k], fixed[MEAN, i, j, k]
                mean = sums[0, i, j, k] * per_weight
                variance = max(sums[1, i, j, k] * per_weight - mean * mean, ZERO) + floor
                slope = max(sums[2, i, j, k] * per_weight - mean * fixed_mean, ZERO) / variance
                residual = fixed[VALUE, i, j, k] - fixed_mean - slope * (warped[i, j, k] - mean)
                force[k] = fixed[WEIGHT, i, j, k] * slope * residual / (fixed[VARIANCE, i, j, k] + floor)
            for k in range(start, stop):
                out[0, i, j, k] = force[k] * (warped[i + 1, j, k] - warped[i - 1, j, k])
                out[1, i, j, k] = force[k] * (warped[i, j + 1, k] - warped[i, j - 1, k])
                out[2, i, j, k] = force[k] * (warped[i, j, k + NEXT] - warped[i, j, k - NEXT])


@parallel_kernel
def _compose_step(
    part: Part,
    gradient: np.ndarray,
    moments: np.ndarray,
    rates: np.ndarray,
    field: np.ndarray,
    spans: np.ndarray,
    out: np.ndarray,
) -> None:
    """Compose one step onto the field. `moments` holds each voxel's running mean gradient and mean square.

    A step is under a voxel long, so the field at its end follows from the field's slopes.
    """
    new_mean, new_square, longest, weak = rates[0], rates[1], rates[2], rates[3]
    _, nx, ny, nz = field.shape
    for i in range(*part):
        length, step = np.empty(nz, np.float32), np.empty((3, nz), np.float32)
        i0, i1 = max(i - 1, 0), min(i + 1, nx - 1)
        for j in range(ny):
            start, stop, j0, j1 = spans[i, j, 0], spans[i, j, 1], max(j - 1, 0), min(j + 1, ny - 1)
            for k in range(start, stop):
                square = gradient[0, i, j, k] ** 2 + gradient[1, i, j, k] ** 2 + gradient[2, i, j, k] ** 2
                moments[3, i, j, k] += new_square * (square - moments[3, i, j, k])
                length[k] = longest / (np.sqrt(moments[3, i, j, k]) + weak)
            for c in range(3):
                for k in range(start, stop):
                    moments[c, i, j, k] += new_mean * (gradient[c, i, j, k] - moments[c, i, j, k])
                    step[c, k] = length[k] * moments[c, i, j, k]
            for c in range(3):
                for k in range(start, stop):
                    across = step[0, k] * (field[c, i1, j, k] - field[c, i0, j, k])
                    across += step[1, k] * (field[c, i, j1, k] - field[c, i, j0, k])
                    out[c, i, j, k] = field[c, i, j, k] + step[c, k] + HALF * across
                for k in range(max(start, NEXT), min(stop, np.uint64(nz - 1))):
                    out[c, i, j, k] += HALF * step[2, k] * (field[c, i, j, k + NEXT] - field[c, i, j, k - NEXT])


def _spans(active: np.ndarray) -> np.ndarray:
    """Return (x, y, 2): where each row's first active voxel lies, and where its last one ends."""
    ends = np.stack([active.argmax(axis=2), active.shape[2] - active[..., ::-1].argmax(axis=2)], axis=-1)
    return (ends * active.any(axis=2, keepdims=True)).astype(np.uint64)


def _filter(function: Callable, channels: np.ndarray, width: float, out: np.ndarray) -> np.ndarray:
    for channel, target in zip(channels, out, strict=True):
        function(channel, width, target)
    return out


def _climb(
    fixed: np.ndarray,
    weight: np.ndarray,
    moving: np.ndarray,
    gain: np.float32,
    to_moving: np.ndarray,
    start: np.ndarray,
    level: Level,
) -> np.ndarray:
    """Improve the field `start` (x, y, z, 3). `to_moving` maps displaced voxels of the level to voxels of `moving`.

    `gain` scales the moving image's intensities, as they are read.
    """
    covered = box_mean(weight, level.radius)
    per_weight = 1 / np.maximum(covered, 1e-6)
    mean = box_mean(weight * fixed, level.radius) * per_weight
    variance = np.maximum(box_mean(weight * fixed * fixed, level.radius) * per_weight - mean * mean, 0)
    constants, field = np.stack([fixed, weight, per_weight, mean, variance]), np.moveaxis(start, -1, 0).copy()
    weighted, near = _spans(weight > 0), _spans(covered > 0)
    products, gradient, scratch = (np.zeros(field.shape, np.float32) for _ in range(3))
    warped, moments = np.zeros(fixed.shape, np.float32), np.zeros((4, *fixed.shape), np.float32)
    composed, weak, planes = field.copy(), 0.0, len(fixed)
    for done in range(1, level.iterations + 1):
        _warp(planes, moving, gain, to_moving, field, constants, near, warped, products)
        sums = _filter(box_mean, products, level.radius, scratch)
        _correlation_gradient(planes - 2, constants, warped, sums, weighted, gradient)
        _filter(gaussian, gradient, level.gradient_sigma, scratch)
        if done == 1:
            sizes = np.linalg.norm(scratch[:, ::3, ::3, ::3], axis=0)
            weak = WEAK * float(np.average(sizes, weights=weight[::3, ::3, ::3] + 1e-9)) + 1e-9
        rates = [(1 - keep) / (1 - keep**done) for keep in (MOMENTUM, MEMORY)]
        step = level.step * min(1, (level.iterations - done + 1) / (level.settling + 1))
        _compose_step(planes, scratch, moments, np.array([*rates, step, weak], np.float32), field, near, composed)
        _filter(gaussian, composed, level.field_sigma, field)
    return interleaved(field)


def _unfold(field: np.ndarray) -> None:
    """Smooth the field (x, y, z, 3) in place wherever it comes near to folding, as it can in a very wide ventricle."""
    for _ in range(UNFOLDING_PASSES):
        in_voxels = Volume(field, np.eye(4))
        tight = Transform(displacement=in_voxels).jacobian(in_voxels.grid) < LEAST_JACOBIAN
        if not tight.any():
            return
        box = bounding_box(tight, margin=8)
        field = field[box]
        field += gaussian(dilated(tight[box], 3), 1.0)[..., None] * (gaussian(field, 1.5) - field)


def _range(volume: Volume) -> np.float32:
    some = volume.data[::5, ::5, ::5]
    bright = some[some > some.mean()]
    return np.float32(np.percentile(bright, 95) if bright.size else 1)


def register_diffeomorphic(
    fixed: Volume, moving: Volume, start: Transform, domain: Grid, levels: Sequence[Level], weight: Volume | None = None
) -> Transform:
    """Refine `start`, which maps points of `fixed` to `moving`, within `domain`, a grid in the fixed space.

    `weight`, from 0 to 1 in the fixed space, says where the match counts. The result's displacement covers `domain` at
    the last level's spacing.
    """
    fixed_range, gain, transform = _range(fixed), 1 / _range(moving), start
    for level in levels:
        grid = domain.with_spacing(level.spacing_mm * domain.spacing / np.cbrt(1000 * domain.voxel_ml))
        image, target = resample(blur_to(fixed, level.spacing_mm), grid, fill=None), blur_to(moving, level.spacing_mm)
        weights = np.ones(grid.shape, np.float32) if weight is None else resample(weight, grid).data
        voxel_to_moving = start.matrix @ grid.affine
        in_voxels = transform.then(np.linalg.inv(voxel_to_moving)).displacement
        field = Transform(np.zeros((4, 4)), in_voxels).on_grid(grid)
        to_moving = (np.linalg.inv(target.affine) @ voxel_to_moving).astype(np.float32)
        field = _climb(image.data / fixed_range, weights, as_channels(target.data), gain, to_moving, field, level)
        if level is levels[-1]:
            _unfold(field)
        transform = Transform(np.linalg.inv(grid.affine), Volume(field, grid.affine)).then(voxel_to_moving)
    return transform
