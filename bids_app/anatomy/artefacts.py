"""Measures of damage to a scan's intensities, made inside the head: clipping, contrast agent, blur and motion."""

import numpy as np

from bids_app.anatomy.tissue import SD_PER_MAD, SURE_WHITE, Samples, TissueContrast
from bids_app.imaging.arrays import eroded
from bids_app.imaging.filters import smooth, smooth_within
from bids_app.imaging.resample import resample
from bids_app.imaging.volume import Volume

CEILING_PERCENTILE, CEILING_SHARE = 99.9, 0.995  # what is this near to the head's brightest is clipped
ENHANCED = 1.25  # times white matter
ENHANCED_ABOVE_MM = 10.0  # in the template. Lower down, inflow brightens the arteries with no contrast agent.
OUTER_MM = 19.5  # ringing is strongest within this depth, and lesions lie deeper
LIKELY_WHITE, WHITE_SIGMA_MM = 0.6, 1.5
RIPPLE_SIGMA_MM, RIPPLE_LIMIT = 5.0, 2.5  # ripples are finer than the first; lesions exceed the second, in SDs
FEWEST_PAIRS = 100


def _ringing(samples: Samples, contrast: TissueContrast) -> float:
    """Return the SD of the pattern in the outer white matter, in percent of its intensity.

    Noise is not shared between neighbours, so it does not count.
    """
    image = samples.image
    white = eroded(smooth(image, WHITE_SIGMA_MM).data > contrast.border)
    white &= (samples.wm > LIKELY_WHITE) & (samples.depth < OUTER_MM)
    pairs = [white & np.roll(white, 1, axis) for axis in range(3)]
    if min(map(np.count_nonzero, pairs)) < FEWEST_PAIRS:
        return np.nan
    rest = (image.data - smooth_within(image, white, RIPPLE_SIGMA_MM).data) * (100 / contrast.white)
    rest -= np.median(rest[white])
    limit = RIPPLE_LIMIT * SD_PER_MAD * np.median(np.abs(rest[white]))
    rest = np.clip(rest, -limit, limit)
    return float(np.sqrt(max(0, *(np.mean((rest * np.roll(rest, 1, axis))[pairs[axis]]) for axis in range(3)))))


def measure_artefacts(raw: Volume, samples: Samples, contrast: TissueContrast) -> dict[str, float]:
    """Return the metrics of damage. `raw` is the scan before bias correction, and `samples` are from after it."""
    values, inside = resample(raw, samples.image.grid, order=0).data, samples.depth > 1
    ceiling = CEILING_SHARE * np.percentile(values[values > 0], CEILING_PERCENTILE)
    vault = inside & (samples.points[..., 2] > ENHANCED_ABOVE_MM) & (samples.wm < 0.5)
    between = inside & (samples.image.data > contrast.fluid) & (samples.image.data < contrast.white)
    return {
        "Ringing": _ringing(samples, contrast),
        "Sharpness": min(contrast.sharpness_by_axis),
        "Saturation": np.mean(values[samples.wm > SURE_WHITE] >= ceiling),
        "Blanked": np.mean(values[samples.depth > 5] <= 0),
        "Enhancement": 100 * np.mean(samples.image.data[vault] > ENHANCED * contrast.white),
        "IntensitySteps": len(np.unique(values[between])),
        "GreyLevel": (contrast.grey - contrast.fluid) / (contrast.white - contrast.fluid),
    }
