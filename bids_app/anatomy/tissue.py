"""Tissue without the template: five Gaussian classes, a Potts prior, variational EM (Schmitter 2015, A.2.4).

The classes are CSF, CSF mixed with grey matter, grey matter, grey mixed with white matter, and white matter. A mixed
class keeps its mean midway between its neighbours', and its voxels are split between them by their intensity.
"""

from dataclasses import dataclass

import numpy as np
from numba import prange

from bids_app.imaging.filters import gaussian, smooth_within
from bids_app.imaging.jit import parallel_kernel
from bids_app.imaging.volume import Volume

BINS = 256
CLASSES = 5
MIXING = np.array([[1, 0, 0], [0.5, 0.5, 0], [0, 1, 0], [0, 0.5, 0.5], [0, 0, 1]])  # class means from tissue means
POTTS = 0.25  # the log-odds that each neighbour 1 mm away adds to its class
SWEEPS = 6
POOL_SIGMA_MM, POOL_PERCENTILE, POOL_TOLERANCE = 1.0, 0.1, 0.08
TYPICAL_PERCENTILES = (4, 42, 85)  # where CSF, grey and white matter lie among intracranial intensities
PLAUSIBLE_PERCENTILES = ((0, 15), (25, 62), (66, 98))


@dataclass(frozen=True, eq=False)
class Tissues:
    """The tissue maps of a scan.

    What is neither `gm` nor `wm` is CSF. `level` is one scale for all scans: 0 is CSF, 1 grey and 2 white matter.
    """

    gm: Volume
    wm: Volume
    level: Volume
    means: np.ndarray  # of CSF, grey and white matter, in the image's units
    deviations: np.ndarray


def starting_means(counts: np.ndarray) -> np.ndarray:
    """Return the histogram's modes for CSF, grey and white matter, in bins; a typical percentile
    where one is missing.
    """
    smoothed = gaussian(counts[:, None, None], np.array([4.0, 0, 0])).ravel()
    modes = 1 + np.flatnonzero((smoothed[1:-1] > smoothed[:-2]) & (smoothed[1:-1] >= smoothed[2:]))
    percentile = 100 * np.cumsum(counts) / counts.sum()
    means = np.searchsorted(percentile, TYPICAL_PERCENTILES).astype(float)
    for tissue, (low, high) in enumerate(PLAUSIBLE_PERCENTILES):
        found = modes[(percentile[modes] > low) & (percentile[modes] < high)]
        if found.size:
            means[tissue] = found[smoothed[found].argmax()]
    return means + np.array([-1, 0, 1])  # kept apart even in an image of one intensity


def _densities(means: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Return each class's density (bins, classes).

    Beyond the darkest or brightest mean, only that class is possible.
    """
    held = np.clip(np.arange(BINS)[:, None], means[0] - deviations[0], means[-1] + deviations[-1])
    return np.exp(-0.5 * ((held - MIXING @ means) / deviations) ** 2) / deviations + 1e-30


def _maximise(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the tissue means and class deviations from the expected counts (bins, classes): the M step of EM."""
    values, totals = np.arange(BINS)[:, None], counts.sum(axis=0) + 1e-9
    means = np.maximum.accumulate(((counts * values).sum(axis=0) / totals)[::2] - np.arange(3)) + np.arange(3)
    variances = (counts * (values - MIXING @ means) ** 2).sum(axis=0) / totals
    return means, np.sqrt(variances + 1)


@parallel_kernel
def _sweep(
    bins: np.ndarray, densities: np.ndarray, coupling: np.ndarray, colour: int, shares: np.ndarray, counts: np.ndarray
) -> None:
    """Update one colour of a checkerboard. All neighbours have the other, so the order does not matter."""
    for i in prange(1, bins.shape[0] - 1):
        odds = np.empty(CLASSES, np.float32)
        for j in range(1, bins.shape[1] - 1):
            for k in range(1 + (i + j + colour) % 2, bins.shape[2] - 1, 2):
                value, total = bins[i, j, k], np.float32(0)
                if value < 0:
                    continue
                for c in range(CLASSES):
                    pull = coupling[0] * (shares[i - 1, j, k, c] + shares[i + 1, j, k, c])
                    pull += coupling[1] * (shares[i, j - 1, k, c] + shares[i, j + 1, k, c])
                    pull += coupling[2] * (shares[i, j, k - 1, c] + shares[i, j, k + 1, c])
                    odds[c] = densities[value, c] * np.exp(pull)
                    total += odds[c]
                for c in range(CLASSES):
                    shares[i, j, k, c] = odds[c] / total
                    counts[i, value, c] += shares[i, j, k, c]


@parallel_kernel
def _split_mixtures(shares: np.ndarray, level: np.ndarray, out: np.ndarray) -> None:
    """Write grey and white matter (2, x, y, z) from the classes' `shares`, which have a border of one voxel."""
    for i in prange(level.shape[0]):
        for j in range(level.shape[1]):
            for k in range(level.shape[2]):
                q, at = shares[i + 1, j + 1, k + 1], level[i, j, k]
                white = min(max(at - 1, 0), 1)
                out[0, i, j, k] = q[1] * min(max(at, 0), 1) + q[2] + q[3] * (1 - white)
                out[1, i, j, k] = q[3] * white + q[4]


def fluid_intensity(image: Volume, core: np.ndarray) -> float:
    """Estimate the intensity of pure CSF: that of the darkest pool in `core`, the part of the brain that holds the
    ventricles.

    The histogram cannot give it. Its dark end moves with the amount of CSF and bone in the mask, and so with atrophy.
    """
    measured = image.data > 0  # zeros were blanked, such as arteries that passed for MP2RAGE's noise
    raw, smoothed = (data[core & measured] for data in (image.data, smooth_within(image, measured, POOL_SIGMA_MM).data))
    darkest, tissue = np.percentile(smoothed, [POOL_PERCENTILE, 60])
    return float(np.median(raw[smoothed <= darkest + POOL_TOLERANCE * (tissue - darkest)]))


def classify_tissue(image: Volume, mask: np.ndarray, fluid: float) -> Tissues:
    """Split each voxel of `mask` between CSF, of intensity `fluid`, and grey and white matter.

    Zeros, which stripping leaves, count as CSF.
    """
    measured = mask & (image.data > 0)
    values = image.data[measured]
    # Thinned on the grid: a stride through `values` would take other voxels if the mask gained a single one.
    width = 1.15 * np.percentile(image.data[::2, ::2, ::2][measured[::2, ::2, ::2]], 99) / BINS
    binned = np.minimum(values / width, BINS - 1).astype(np.int16)
    bins = np.full(np.add(mask.shape, 2), -1, np.int16)
    bins[1:-1, 1:-1, 1:-1][measured] = binned

    means = starting_means(np.bincount(binned, minlength=BINS))
    deviations = np.interp(np.arange(CLASSES), [1, 3], np.diff(means) / 4)
    shares = np.zeros((*bins.shape, CLASSES), np.float32)
    coupling = (POTTS / np.maximum(image.grid.spacing, 1)).astype(np.float32)
    for _ in range(SWEEPS):
        means[0] = min(fluid / width - 0.5, means[1] - 2)
        counts = np.zeros((len(bins), BINS, CLASSES))
        for colour in range(2):
            _sweep(bins, _densities(means, deviations).astype(np.float32), coupling, colour, shares, counts)
        means, deviations = _maximise(counts.sum(axis=0))

    means[0] = min(fluid / width - 0.5, means[1] - 2)
    means = (means + 0.5) * width
    level, maps = to_level(image.data, means) * mask, np.zeros((2, *mask.shape), np.float32)
    _split_mixtures(shares, level, maps)
    gm, wm = map(image.with_data, maps)
    return Tissues(gm, wm, image.with_data(level), means, deviations[::2] * width)


def to_level(values: np.ndarray, means: np.ndarray) -> np.ndarray:
    csf, gm, wm = means.astype(np.float32)
    above = values - gm
    return 1 + above * np.where(above < 0, 1 / (gm - csf), 1 / (wm - gm))
