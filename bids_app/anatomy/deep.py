"""The deep structures: the template's labels are blurred priors, and the scan's own intensities draw the edges.

A voxel holds one class, with Gaussian intensity, or a mixture of two, with any intensity between theirs. Its share of
each class is the posterior mean, so volumes count partial voxels. Intensities are on the scale of `Tissues.level`.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numba import prange

from bids_app.anatomy.lesions import connected_ventricle
from bids_app.imaging.arrays import interleaved, masked
from bids_app.imaging.filters import gaussian, smooth
from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.jit import inline, parallel_kernel
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume, apply_matrix
from bids_app.templates.builtin import DEEP_CORNERS, Template
from bids_app.templates.structures import LABEL_LIMIT, LABELS, both_sides, labels_of

NEGLIGIBLE = 0.002  # a prior under this rules its class out
STRAY_SPREAD = 0.35
WIDE_MM = 2.5
HORN_FLOOR = 0.03  # CSF can take the place of any part of the hippocampus
POTTS, SWEEPS = 0.6, 3  # the log-odds that a neighbour 1 mm away adds to its class
SHARPENING = 5  # a power on the shares. Soft tails follow the template rather than the scan, and so hide atrophy.
LEAST_SPREAD = 0.12
SOLID_SIGMA_MM, SOLID_SHARES = 2.0, (0.28, 0.38)  # of the blurred caudate: where it starts to count, and counts fully


@dataclass(frozen=True)
class DeepClass:
    name: str
    labels: tuple[int, ...]  # the template's; left then right for a paired structure
    weight: float = 1.0  # on the prior
    blur_mm: float = 0.8
    reach: float = 0.0  # the share of the prior that is blurred by `WIDE_MM`, for edges that atrophy moves
    stray: float = 0.0  # how much of the class has another intensity: lesions, choroid plexus, the alveus
    stray_level: float = 1.0


def _paired(name: str, **settings: float) -> DeepClass:
    return DeepClass(name, both_sides(name), **settings)


NUCLEI = (
    _paired("hippocampus", weight=0.8, stray=0.1, stray_level=1.5),
    _paired("amygdala", weight=0.4),
    _paired("thalamus", weight=1.5),
    _paired("caudate", weight=0.6),
    _paired("putamen", weight=0.4),
    _paired("pallidum", weight=0.4, blur_mm=1.3),
    _paired("accumbens"),
)
VENTRICLES = (
    _paired("lateral_ventricle", reach=0.1, stray=0.1),
    _paired("inferior_lateral_ventricle", reach=0.3, stray=0.3),
    DeepClass("third_ventricle", (LABELS["third_ventricle"],), weight=0.5, reach=0.1),
    DeepClass("fourth_ventricle", (LABELS["fourth_ventricle"],), weight=3.0, reach=0.1),
)
SURROUNDINGS = (
    DeepClass("csf", labels_of("csf"), reach=0.1),
    DeepClass("cortex", labels_of("cortex", "cerebellar_grey")),
    DeepClass("white", labels_of("white"), reach=0.1, stray=0.03, stray_level=1.2),
)
CLASSES = NUCLEI + VENTRICLES + SURROUNDINGS
STRUCTURE_COUNT = len(NUCLEI) + len(VENTRICLES)
LATERAL, CSF, CORTEX, WHITE = len(NUCLEI), *range(STRUCTURE_COUNT, len(CLASSES))
HIPPOCAMPUS, CAUDATE, HORN = map(
    [kind.name for kind in CLASSES].index, ("hippocampus", "caudate", "inferior_lateral_ventricle")
)
FLUID = slice(LATERAL, CSF + 1)


@dataclass(frozen=True, eq=False)
class DeepShares:
    voxels: tuple[np.ndarray, ...]  # indices of the voxels that a deep structure may reach
    shares: np.ndarray  # (voxels, CLASSES); each row sums to 1
    right_side: np.ndarray


@inline
def _normal(value: float, mean: float, spread: float) -> float:
    return np.exp(-0.5 * ((value - mean) / spread) ** 2) / (2.5066 * spread)


@inline
def _step(value: float, spread: float) -> float:
    """Approximate the normal distribution function by a logistic one."""
    return 1 / (1 + np.exp(-1.7 * value / spread))


@parallel_kernel
def _posterior(
    levels: np.ndarray, priors: np.ndarray, means: np.ndarray, spreads: np.ndarray, strays: np.ndarray, out: np.ndarray
) -> None:
    for n in prange(len(levels)):
        level, total = levels[n], 0.0
        for a in range(len(means)):
            out[n, a] = 0
        for a in range(len(means)):
            if priors[n, a] < NEGLIGIBLE:
                continue
            pure = _normal(level, means[a], spreads[a]) + strays[a, 0] * _normal(level, strays[a, 1], STRAY_SPREAD)
            out[n, a] += priors[n, a] * (pure + 1e-12)
            for b in range(len(means)):
                gap = means[b] - means[a]
                if priors[n, b] < NEGLIGIBLE or gap < spreads[a] + spreads[b]:
                    continue
                between = _step(level - means[a], spreads[a]) * _step(means[b] - level, spreads[b]) / gap
                weight = np.sqrt(priors[n, a] * priors[n, b]) * between
                share = min(max((level - means[a]) / gap, 0), 1)
                out[n, a] += weight * (1 - share)
                out[n, b] += weight * share
        for a in range(len(means)):
            total += out[n, a]
        for a in range(len(means)):
            out[n, a] /= total


@cache
def _template_priors(template: Template) -> Volume:
    labels = template.labels.crop(template.labels.grid.box_around(DEEP_CORNERS))
    classes = np.full(LABEL_LIMIT, CSF, np.uint8)  # which beyond the intracranial mask stands for all that is dark
    for index, kind in enumerate(CLASSES):
        classes[list(kind.labels)] = index
    classes, priors = classes[labels.data], []
    for index, kind in enumerate(CLASSES):
        inside = (classes == index).astype(np.float32)
        prior = gaussian(inside, kind.blur_mm)
        if kind.reach:
            prior += kind.reach * gaussian(inside, WIDE_MM)
        priors.append(kind.weight * prior)
    return labels.with_data(interleaved(np.array(priors)))


def _intensities(levels: np.ndarray, priors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Estimate each class's median intensity and robust spread, from the voxels where its prior is highest."""
    means, spreads = np.zeros(len(CLASSES)), np.full(len(CLASSES), LEAST_SPREAD)
    certainty = priors / priors.sum(axis=1, keepdims=True)
    for index in (*range(len(NUCLEI)), CORTEX, WHITE):
        core = levels[(certainty[:, index] >= 0.8 * certainty[:, index].max()) & (levels > 0.5)]
        low, means[index], high = np.percentile(core, [25, 50, 75]) if core.size else (1, 1, 1)
        spreads[index] = max((high - low) / 1.35, LEAST_SPREAD)
    return means, spreads


@parallel_kernel
def _with_neighbours(
    priors: np.ndarray, shares: np.ndarray, neighbours: np.ndarray, coupling: np.ndarray, out: np.ndarray
) -> None:
    """Apply a Potts prior: each class gains by its share of the six `neighbours`, which are rows of `shares`."""
    for n in prange(len(priors)):
        for c in range(priors.shape[1]):
            pull = np.float32(0)
            if priors[n, c] >= NEGLIGIBLE:
                for side in range(6):
                    pull += coupling[side] * (shares[neighbours[n, side], c] - np.float32(0.5))
            out[n, c] = priors[n, c] * np.exp(pull) if priors[n, c] >= NEGLIGIBLE else 0


@parallel_kernel
def _sharpen(shares: np.ndarray) -> None:
    for n in prange(len(shares)):
        total = 0.0
        for c in range(shares.shape[1]):
            shares[n, c] = shares[n, c] ** SHARPENING
            total += shares[n, c]
        for c in range(shares.shape[1]):
            shares[n, c] /= total


def _neighbours(zone: np.ndarray) -> np.ndarray:
    """Return the index within `zone` of each voxel's six neighbours, or the voxel's own where one lies outside."""
    padded = np.pad(zone, 1)
    rank, at = np.cumsum(padded, dtype=np.int32) - 1, np.flatnonzero(padded)[:, None]
    beside = at + np.outer(np.array(padded.strides) // padded.itemsize, [-1, 1]).ravel()
    return rank[np.where(padded.ravel()[beside], beside, at)]


def _without_thin_caudate(level: Volume, zone: np.ndarray, shares: np.ndarray, priors: np.ndarray) -> None:
    """Move the caudate's prior to white matter where the caudate is only a thin rim.

    A wide ventricle draws the caudate's prior out along its wall, which is grey by partial volume or by lesions.
    """
    caudate = np.zeros(zone.shape, np.float32)
    caudate[zone] = shares[:, CAUDATE]
    solidity = smooth(level.with_data(caudate), SOLID_SIGMA_MM).data[zone]
    lost = priors[:, CAUDATE] * np.interp(solidity, SOLID_SHARES, (1, 0))
    priors[:, CAUDATE] -= lost
    priors[:, WHITE] += lost


def _estimate_shares(level: Volume, zone: np.ndarray, priors: np.ndarray) -> np.ndarray:
    means, spreads = _intensities(level.data[zone], priors)
    levels = np.clip(level.data[zone], 0, means.max())
    strays = np.array([(kind.stray, kind.stray_level) for kind in CLASSES])
    neighbours = _neighbours(zone)
    coupling = np.repeat(POTTS / np.maximum(level.grid.spacing, 1) ** 2, 2).astype(np.float32)
    supported, shares = priors.copy(), np.empty_like(priors)
    for sweep in range(SWEEPS):
        if sweep == SWEEPS - 1:
            _without_thin_caudate(level, zone, shares, priors)
        if sweep:
            _with_neighbours(priors, shares, neighbours, coupling, supported)
        _posterior(levels, supported, means, spreads, strays, shares)
    _sharpen(shares)
    return shares


def _share_out(level: Volume, allowed: np.ndarray, scan_to_template: Transform, template: Template) -> DeepShares:
    in_template = _template_priors(template)
    voxels = scan_to_template.then(np.linalg.inv(in_template.affine)).on_grid(level.grid)
    warped = interpolate(template.labels.crop(template.labels.grid.box_around(DEEP_CORNERS)).data, voxels, order=0)
    grown = smooth(level.with_data(connected_ventricle(level.data, warped)), 0.8).data
    reach = interpolate(in_template.data[..., :STRUCTURE_COUNT] @ np.ones(STRUCTURE_COUNT, np.float32), voxels)
    zone = allowed & (reach + grown > 5 * NEGLIGIBLE)
    voxels = masked(voxels, zone)
    priors = interpolate(in_template.data, voxels, fill=None)
    priors[:, LATERAL] = np.maximum(priors[:, LATERAL], grown[zone])
    priors[:, HORN] += HORN_FLOOR * priors[:, HIPPOCAMPUS]
    right_side = apply_matrix(in_template.affine, voxels)[:, 0] > 0
    return DeepShares(np.nonzero(zone), _estimate_shares(level, zone, priors), right_side)


def label_deep(level: Volume, icv_mask: np.ndarray, scan_to_template: Transform, template: Template) -> DeepShares:
    """Segment the nuclei and ventricles.

    `scan_to_template` is the warp that was refined on them, and bounds the search.
    """
    assert scan_to_template.displacement is not None
    box = level.grid.box_around(scan_to_template.displacement.grid.corners)
    found = _share_out(level.crop(box), icv_mask[box], scan_to_template, template)
    return replace(found, voxels=tuple(index + side.start for index, side in zip(found.voxels, box, strict=True)))
