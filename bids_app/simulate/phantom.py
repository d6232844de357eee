"""The one head that every simulated person is made from: the built-in template, with sharp edges.

A voxel holds a *code*, an index into an array of shape `CODES`: its structure, which fluid replaces it if it is lost,
and a level. In grey matter the level is the order of loss; outside the skull it is the brightness. So a person's
labels, contrast and flow are each one small look-up table.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from bids_app.imaging.filters import gaussian
from bids_app.imaging.resample import coarsen
from bids_app.imaging.volume import Volume, scaling
from bids_app.templates.builtin import Template, load_template
from bids_app.templates.structures import LABELS, SIDES, STRUCTURES, both_sides, labels_of

NUMBERS = np.array([0, *(structure.label for structure in STRUCTURES)], np.int16)  # 0 is outside the intracranial mask
LEVELS = 256  # so that a year of healthy ageing takes at least one
CODES = (len(NUMBERS), 2, LEVELS)
BRIGHTEST = 1.3  # the top level outside the intracranial mask, over white matter
FLUID = LABELS["extraventricular_csf"]
MEDIAL_TEMPORAL = (*both_sides("hippocampus"), *both_sides("amygdala"))
NECK_LEVEL = 90
FIELD_MM = 2.5

# Of the template's T1w and white matter map once sharpened, chosen by eye for sulci and gyri of an adult's width.
FLUID_EDGE, WHITE_EDGE = 50.0, 0.65
# The template's blurred scalp, and the bone, muscle and fat that it becomes (over white matter).
BLURRED_SCALP, SHARP_SCALP = (14, 24, 32, 52, 60, 75), (0.0, 0.06, 0.45, 0.55, 1.0, 1.2)


@dataclass(frozen=True, eq=False)
class Phantom:
    """The head that every simulated person is made from, in the template's space."""

    codes: Volume  # uint16, 1 mm
    inflow: Volume  # (x, y, z, 3) mm: pulling an image along it for one unit of time doubles the ventricles
    icv_ml: float


@cache
def load_phantom() -> Phantom:
    template = load_template()
    sharpened = _sharpen(template.t1w.data)
    labels = _sharp_labels(template, sharpened)
    ventricles = np.isin(labels, labels_of("ventricle"))
    near_horn, near_cistern = 4 * gaussian(ventricles, 2.5), gaussian(labels == FLUID, 2.5)
    medial = np.isin(labels, MEDIAL_TEMPORAL)
    # Sulci widen from their darkest voxels; the hippocampus retreats from the fluid beside it.
    levels = _ranks(labels, np.where(medial, -(near_horn + near_cistern), gaussian(sharpened, 0.6)))
    scalp = _scalp_levels(template, sharpened)
    index = np.zeros(NUMBERS.max() + 1, np.uint16)
    index[NUMBERS] = np.arange(len(NUMBERS))
    codes = (2 * index[labels] + (medial & (near_horn > near_cistern))) * LEVELS + np.where(labels, levels, scalp)
    # Resampling repeats the border: let that be air, and a neck below.
    codes = np.pad(codes.astype(np.uint16), 1)
    codes[1:-1, 1:-1, 0] = np.minimum(gaussian(scalp[..., :1], 1.5)[..., 0], NECK_LEVEL)
    return Phantom(
        Volume(codes, template.t1w.affine @ scaling(1.0, -1.0)),
        _inflow(template.labels.with_data(labels)),
        float(np.count_nonzero(labels) * template.t1w.grid.voxel_ml),
    )


def _sharpen(data: np.ndarray) -> np.ndarray:
    return data + 1.5 * (data - gaussian(data, 1.5))


def _sharp_labels(template: Template, sharpened: np.ndarray) -> np.ndarray:
    """Return the template's labels, with the sulci and the cores of gyri that averaging closed."""
    labels, white = template.labels.data.copy(), _sharpen(template.wm.data) > WHITE_EDGE
    for side in SIDES:
        cortex = np.isin(labels, [s.label for s in STRUCTURES if s.kind == "cortex" and s.name.startswith(side)])
        cerebellum = labels == LABELS[f"{side}_cerebellum_cortex"]
        labels[cortex & white] = LABELS[f"{side}_cerebral_white_matter"]
        labels[cerebellum & white] = LABELS[f"{side}_cerebellum_white_matter"]
        labels[(cortex | cerebellum) & (sharpened < FLUID_EDGE)] = FLUID
    return labels


def _ranks(labels: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Return each grey voxel's quantile of `score` within its structure, in `LEVELS` equal parts."""
    grey = np.isin(labels, labels_of("cortex", "deep_grey", "cerebellar_grey"))
    members = labels[grey]
    order = np.lexsort((score[grey], members))
    sizes = np.bincount(members)
    place = np.empty(len(order), np.int64)
    place[order] = np.arange(len(order))
    levels = np.zeros(labels.shape, np.uint16)
    levels[grey] = (place - (np.cumsum(sizes) - sizes)[members]) * LEVELS // sizes[members]
    return levels


def _scalp_levels(template: Template, sharpened: np.ndarray) -> np.ndarray:
    brightness = np.interp(sharpened, BLURRED_SCALP, SHARP_SCALP)
    inner_table = gaussian(template.icv.data, 2.0) > 0.08  # about 3 mm of bone
    brightness[inner_table] = np.minimum(brightness[inner_table], SHARP_SCALP[1])
    return np.rint(brightness * ((LEVELS - 1) / BRIGHTEST)).astype(np.uint16)


def _inflow(labels: Volume) -> Volume:
    """Return the curl-free flow from white matter into the ventricles.

    Other tissue moves with it and keeps its volume.
    """
    members = ((*both_sides("lateral_ventricle"), LABELS["third_ventricle"]), both_sides("cerebral_white_matter"))
    ventricles, white = (coarsen(labels.with_data(np.isin(labels.data, part)), FIELD_MM) for part in members)
    core = ventricles.data**3  # what the blurred rim swallowed would swell the tissue around it instead
    divergence = ventricles.data.sum() * (white.data / white.data.sum() - core / core.sum())
    *others, last = divergence.shape
    waves = np.meshgrid(*(np.fft.fftfreq(n, FIELD_MM) for n in others), np.fft.rfftfreq(last, FIELD_MM), indexing="ij")
    potential = np.fft.rfftn(divergence) / -np.maximum(sum((2 * np.pi * wave) ** 2 for wave in waves), 1e-12)
    potential[0, 0, 0] = 0
    slopes = np.gradient(np.fft.irfftn(potential, divergence.shape, axes=(0, 1, 2)), FIELD_MM)
    return white.with_data(np.stack(slopes, axis=-1).astype(np.float32))
