"""What differs between two aligned scans without being anatomy: bias, brightness, contrast and sharpness."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import leggrid3d, legvander3d

from bids_app.change.nodes import spread
from bids_app.imaging.filters import gaussian
from bids_app.imaging.interpolation import interpolate

SD_PER_MAD = 1.4826
CAUCHY_SDS = 3.0  # a residual of this many SDs has half the weight
LEAST_NOISE = 0.015  # of white matter: that of the best scans. With less, true change would pass for an artefact.
MOST_SAMPLES, MEDIAN_SAMPLES = 150_000, 20_000
FLAT_SHARE, FLAT_POWER = 0.3, 3  # at this share of the mean unevenness, a voxel counts 2 ** -power for brightness
CORTEX_FOR_BIAS, CORTEX_FOR_OFFSET = 0.05, 0.01  # the weights of voxels that are not steady
OFFSET_DOUBT = 0.001  # where the voxels' brightness has this variance, half of an offset is believed
PASSES, TREND_DEGREE = 3, 3
BROAD = 3.0  # times the width of the fine gain
FADE = 1e-5  # where a window holds this share of the fullest one's weight, a local ratio is halved


def noise_sd(residuals: np.ndarray) -> float:
    """Return a robust SD of residuals around zero."""
    return max(SD_PER_MAD * float(np.median(np.abs(residuals[:: len(residuals) // MEDIAN_SAMPLES + 1]))), LEAST_NOISE)


def robust_weights(residuals: np.ndarray, allowed: np.ndarray | float = 0.0) -> np.ndarray:
    """Return Cauchy's weights. `allowed` is a variance that each residual may have besides the noise."""
    return 1 / (1 + residuals**2 / (CAUCHY_SDS**2 * (noise_sd(residuals) ** 2 + allowed)))


def local_ratio(
    places: np.ndarray, above: np.ndarray, below: np.ndarray, nodes: tuple[int, ...], sigma_nodes: float
) -> np.ndarray:
    """Return, at each node, the ratio of two sums over a Gaussian window. It fades to zero far from any of `places`."""
    sums = gaussian(spread(places, np.stack([above, below]), nodes), sigma_nodes)
    return sums[..., 0] / (sums[..., 1] + np.float32(FADE) * sums[..., 1].max() + np.float32(1e-20))


@dataclass(frozen=True, eq=False)
class MeanImage:
    """The mean of two aligned scans at n voxels, with its curvatures (3, n) and their `places` among the nodes.

    `steady` marks the voxels whose brightness atrophy leaves alone: those away from the cortex.
    """

    values: np.ndarray
    steepness: np.ndarray  # the squared slope
    curvatures: np.ndarray
    calm_values: np.ndarray  # the same of a smoothed copy, which has next to no noise
    calm_curvatures: np.ndarray
    steady: np.ndarray
    places: np.ndarray


def explained_difference(
    difference: np.ndarray, mean: MeanImage, nodes: tuple[int, ...], bias_sigma_nodes: float
) -> np.ndarray:
    """Fit the difference (n,) of two scans by a smooth gain on their mean, an offset, and a blur along each axis.

    A shifted edge or a wider sulcus changes the brightness of its voxels too. So the gain and the offset are read
    mainly where the image is flat and steady, or they would take atrophy for bias. Where one scan is noisier, the
    difference shares noise with the mean, so a smoothed copy serves as the fit's instrument.
    """
    some = slice(None, None, len(difference) // MOST_SAMPLES + 1)
    left, level, bends = (own[..., some].astype(float) for own in (difference, mean.values, mean.curvatures))
    calm, calm_bends = mean.calm_values[some], mean.calm_curvatures[:, some]
    places, steady = np.ascontiguousarray(mean.places[some]), mean.steady[some]
    uneven = mean.steepness[some] + (bends**2).sum(axis=0)
    flatness = (1 + uneven / (FLAT_SHARE * uneven.mean())) ** -FLAT_POWER
    offset, blur, gain = 0.0, np.zeros(3), _trend(left, level, flatness * (steady + CORTEX_FOR_OFFSET), places, nodes)
    left -= level * interpolate(gain, places)
    for done in range(PASSES):
        weights = robust_weights(left) if done else np.ones(len(left))
        if done < PASSES - 1:  # a broad gain goes with the offset, since a fine one would mimic it in the ventricles
            own = weights * flatness * (steady + CORTEX_FOR_OFFSET)
            more, mimic = (_gain(part, level, own, places, nodes, BROAD * bias_sigma_nodes) for part in (left, 1.0))
            left -= level * interpolate(more, places)
            unlike_gain, probe = 1 - np.stack([level, calm]) * interpolate(mimic, places)
            doubt = OFFSET_DOUBT * own.sum()
            shift = float(((own * probe) @ left - doubt * offset) / (max((own * probe) @ unlike_gain, 0) + doubt))
            left -= shift * unlike_gain
            gain += more - shift * mimic
            offset += shift
        if done:
            more = _gain(left, level, weights * flatness * (steady + CORTEX_FOR_BIAS), places, nodes, bias_sigma_nodes)
            left -= level * interpolate(more, places)
            gain += more
        probes = weights * calm_bends
        blurrier = np.linalg.lstsq(probes @ bends.T, probes @ left, rcond=1e-10)[0]
        left -= blurrier @ bends
        blur += blurrier
    return mean.values * interpolate(gain, mean.places) + offset + blur.astype(np.float32) @ mean.curvatures


def _trend(
    amounts: np.ndarray, level: np.ndarray, weights: np.ndarray, places: np.ndarray, nodes: tuple[int, ...]
) -> np.ndarray:
    """Return the cubic factor, at each node, that best turns `level` into `amounts`.

    A local mean alone would carry the white matter's gain out into the cortex, and lose its slope.
    """
    some = slice(None, None, len(level) // MEDIAN_SAMPLES + 1)
    terms = np.indices([TREND_DEGREE + 1] * 3).sum(axis=0) <= TREND_DEGREE
    x, y, z = (2 * places[some] / nodes - 1).T
    design = legvander3d(x, y, z, [TREND_DEGREE] * 3)[:, terms.ravel()] * level[some, None]
    weighted, coefficients = design.T * weights[some], np.zeros(terms.shape)
    coefficients[terms] = np.linalg.lstsq(weighted @ design, weighted @ amounts[some], rcond=1e-8)[0]
    x, y, z = (2 * np.arange(count) / count - 1 for count in nodes)
    return leggrid3d(x, y, z, coefficients).astype(np.float32)


def _gain(
    amounts: np.ndarray | float,
    level: np.ndarray,
    weights: np.ndarray,
    places: np.ndarray,
    nodes: tuple[int, ...],
    sigma_nodes: float,
) -> np.ndarray:
    """Return the smooth factor, at each node, that best turns `level` into `amounts`."""
    weighted = weights * level
    overall = float((weighted * amounts).sum() / (weighted @ level))
    return overall + local_ratio(places, weighted * (amounts - overall * level), weighted * level, nodes, sigma_nodes)
