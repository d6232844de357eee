"""CSF, grey and white matter, from intensities that are read where the template is sure of the tissue.

The template gives only those few intensities. Each voxel is then split by its own, so no map leans on the template.
A histogram cannot give them: its modes merge in old age and at low contrast, and its dark end moves with atrophy.
"""

from dataclasses import dataclass

import numpy as np

from bids_app.errors import DataError
from bids_app.imaging.filters import convolve
from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.transform import Transform, map_points
from bids_app.imaging.volume import Volume, scaling
from bids_app.templates.builtin import Template

SAMPLE_MM = 2.0  # voxels are read this far apart, so that fine and coarse scans are judged alike
SURE_GREY, SURE_WHITE = 0.85, 0.95  # probabilities in the template
GREY_PERCENTILE = 40  # of the grey samples: more are mixed with white matter than with CSF
VENTRICLE_DEPTH_MM = 18.0  # the ventricles lie deeper than this, and bone never does
CORTEX_DEPTH_MM = 6.0  # deeper than this, no sample has bone for a neighbour
CORTEX_SHARE = 0.3
POOL_PERCENTILE, POOL_TOLERANCE = 0.1, 0.08
# Where grey matter is pale, intensity flattens off towards white matter's, so their border lies above the midpoint.
USUAL_STEP_RATIO = 0.75  # white minus grey matter, over grey matter minus CSF, in an MPRAGE
BORDER_PER_FADING = 0.3  # keeps the grey matter of real heads in which it is made paler
MOST_EXTRA_CONTRAST = 0.25
MIXED_WIDTH = 0.8  # of the step between two tissues; noise puts pure voxels in the rest
USUAL_SHARPNESS = 0.707  # the mean of the IXI heads
BLUR_PER_SHARPNESS, MOST_BLUR = 4.5, 0.4  # variances in mm²; averaging 1 mm voxels in pairs adds 0.25
COARSE_GAIN = 0.3  # for each mm of a voxel beyond the first: a filter on coarse voxels misses the finest detail
SHARPNESS_POWER = 0.3  # the ratio grows with this power of the samples' distance
SD_PER_MAD = 1.4826


@dataclass(frozen=True, eq=False)
class Samples:
    """A scan's voxels `SAMPLE_MM` apart, and what the template has at each."""

    image: Volume
    points: np.ndarray  # (x, y, z, 3) in the template, mm
    gm: np.ndarray
    wm: np.ndarray
    depth: np.ndarray  # mm within the intracranial mask


@dataclass(frozen=True)
class TissueContrast:
    """The intensities of a scan's tissues, in its own units, and how sharp it is."""

    fluid: float
    grey: float
    border: float  # half grey and half white matter
    white: float
    white_sd: float
    # The mean step between samples of the cortex 2 mm apart, over that between samples 4 mm apart.
    sharpness_by_axis: tuple[float, ...]

    def level(self, values: np.ndarray) -> np.ndarray:
        """Put intensities on the scale of `Tissues.level`."""
        bend = 0.5 / (self.white - self.border) - 0.5 / (self.border - self.grey)
        level = to_level(values, np.array([self.fluid, self.grey, 2 * self.border - self.grey]))
        return level + np.float32(bend) * np.maximum(values - np.float32(self.border), 0)


@dataclass(frozen=True, eq=False)
class Tissues:
    """The tissue maps of a scan.

    What is neither `gm` nor `wm` is CSF. `level` is one scale for all scans: 0 is CSF, 1 grey and 2 white matter.
    """

    gm: Volume
    wm: Volume
    level: Volume


def thinned(image: Volume) -> Volume:
    """Keep the voxels that lie about `SAMPLE_MM` apart, with no blurring."""
    steps = np.maximum(np.rint(SAMPLE_MM / image.grid.spacing), 1).astype(int)
    return Volume(image.data[:: steps[0], :: steps[1], :: steps[2]].copy(), image.affine @ scaling(steps))


def fluid_intensity(samples: np.ndarray, core: np.ndarray) -> float:
    """Estimate the intensity of pure CSF: that of the darkest pool in `core`, the part that holds the ventricles.

    A sample is chosen by its neighbours alone, or noise would pass for darkness.
    """
    around = np.array([np.roll(samples, step, axis)[core] for axis in range(3) for step in (-1, 1)])
    measured = (around > 0).all(axis=0)  # zeros were blanked, such as arteries that passed for MP2RAGE's noise
    if not measured.any():
        return 0.0
    pool = around.mean(axis=0)[measured]
    darkest, tissue = np.percentile(pool, [POOL_PERCENTILE, 60])
    return float(np.median(samples[core][measured][pool <= darkest + POOL_TOLERANCE * (tissue - darkest)]))


def _sharpness(samples: Volume, cortex: np.ndarray) -> tuple[float, ...]:
    """Compare the steps between near and between far samples, as if they lay `SAMPLE_MM` apart."""
    own = samples.data[cortex]
    near, far = (
        np.array([np.abs(np.roll(samples.data, step, axis)[cortex] - own).mean() for axis in range(3)])
        for step in (1, 2)
    )
    return tuple((near / far * (SAMPLE_MM / samples.grid.spacing) ** SHARPNESS_POWER).tolist())


def sample_scan(image: Volume, scan_to_template: Transform, template: Template) -> Samples:
    some = thinned(image)
    points = scan_to_template.on_grid(some.grid)
    voxels = map_points(np.linalg.inv(template.gm.affine), points)
    gm, wm = (interpolate(known.data, voxels) for known in (template.gm, template.wm))
    return Samples(some, points, gm, wm, -interpolate(template.signed_distance.data, voxels, fill=np.inf))


def measure_contrast(samples: Samples) -> TissueContrast:
    """Read the tissues' intensities in a scan that is free of bias."""
    values, depth = samples.image.data, samples.depth
    measured = (depth > 1) & (values > 0)
    whites, greys = values[measured & (samples.wm > SURE_WHITE)], values[measured & (samples.gm > SURE_GREY)]
    fluid = fluid_intensity(values, depth > VENTRICLE_DEPTH_MM)
    # Wide sulci would darken the greys, and wide ventricles the whites.
    greys = greys[greys >= min((fluid + np.median(greys)) / 2, greys.max())]
    whites = whites[whites >= min((fluid + np.percentile(whites, 75)) / 2, whites.max())]
    white, (grey, median) = float(np.median(whites)), np.percentile(greys, [GREY_PERCENTILE, 50]).tolist()
    if not fluid < grey <= median < white:
        raise DataError(
            "CSF, grey and white matter cannot be told apart in it. Its intensities may have been clipped or "
            "thresholded. Use the scan as it came from the scanner."
        )
    fading = max(USUAL_STEP_RATIO - (white - grey) / (grey - fluid), -MOST_EXTRA_CONTRAST)
    return TissueContrast(
        fluid=fluid,
        grey=grey,
        border=(median + white) / 2 + BORDER_PER_FADING * fading * (white - grey),
        white=white,
        white_sd=SD_PER_MAD * float(np.median(np.abs(whites - white))),
        sharpness_by_axis=_sharpness(samples.image, (depth > CORTEX_DEPTH_MM) & (samples.gm > CORTEX_SHARE)),
    )


def with_usual_sharpness(image: Volume, sharpness: float) -> Volume:
    """Blur or sharpen a scan slightly. Blur closes sulci and thins gyri's white matter, which both add grey matter."""
    spacing = image.grid.spacing
    variance = np.clip(BLUR_PER_SHARPNESS * (sharpness - USUAL_SHARPNESS), -MOST_BLUR, MOST_BLUR)
    sides = variance * (1 + COARSE_GAIN * np.maximum(spacing - 1, 0)) / (2 * spacing**2)
    return image.with_data(convolve(image.data, [np.array([1 - 2 * side, side]) for side in sides]))


def classify_tissue(image: Volume, mask: np.ndarray, contrast: TissueContrast) -> Tissues:
    """Split each voxel of `mask` between CSF, grey and white matter. Zeros, which stripping leaves, count as CSF."""
    level = contrast.level(with_usual_sharpness(image, float(np.mean(contrast.sharpness_by_axis))).data) * mask
    brain, white = (np.clip((level - border) / MIXED_WIDTH + 0.5, 0, 1) for border in (0.5, 1.5))
    return Tissues(*map(image.with_data, (brain - white, white, level)))


def to_level(values: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Map the `means` of CSF, grey and white matter to 0, 1 and 2, and other values linearly."""
    csf, gm, wm = means.astype(np.float32)
    above = values - gm
    level = np.minimum(above, 0)
    above -= level
    level *= 1 / (gm - csf)
    above *= 1 / (wm - gm)
    level += above
    level += 1
    return level
