"""Registration of an ASL scan to the anatomy, by mutual information."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bids_app.imaging.filters import smooth, smooth_within
from bids_app.imaging.resample import coarsen, resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume, apply_matrix
from bids_app.perfusion.masks import head_mask, widened
from bids_app.registration.linear import Model, pose_starts, register_linear

WORKING_SPACING_MM = 2.0
MARGIN_MM = 8.0  # around the head, so that its outline counts
SEARCH_LEVELS_MM = (8.0, 4.0)
START_DEGREES = 20.0
START_HEIGHTS_MM = (0.0, 25.0)  # of the scan's centre above the brain's: a thin slab usually leaves out the base
WHITE_TO_GREY_FLOW = 0.35
SHADING_MM = 20.0  # the Gaussian SD of what counts as shading
VOXEL_BLUR = 0.5  # the Gaussian SD, in voxels, of averaging over a voxel and then interpolating between voxels
# The perfusion image's fit is kept if the share of its variance that the tissues leave unexplained is
CLEARLY_BETTER = 0.985  # at most this times that of the other fit,
CLEAR_PERFUSION = 0.4  # or so small that it shows the cortex more sharply than M0 does.


@dataclass(frozen=True, eq=False)
class Head:
    """The anatomy that a scan is registered to: the person's, or the template. All four maps share a grid."""

    t1w: Volume
    gm: Volume
    wm: Volume
    csf: Volume
    is_template: bool = False

    @cached_property
    def tissues(self) -> Volume:
        """(x, y, z, 3): grey matter, white matter and CSF."""
        return self.gm.with_data(np.stack([self.gm.data, self.wm.data, self.csf.data], axis=-1))


@dataclass(frozen=True, eq=False)
class Alignment:
    matrix: np.ndarray  # maps points of the ASL scan to the head's space
    score: float  # the correlation, within the brain, of the perfusion image with the flow that the tissues predict
    overlap: float  # of the brain in the field of view, the share that lies on signal


def align_contrasts(fixed: Volume, moving: Volume, start: np.ndarray) -> np.ndarray:
    """The rigid matrix, near `start`, between two ASL images of one head."""
    mask = widened(head_mask(fixed), fixed.grid.spacing, MARGIN_MM)
    # Points that leave the moving slab would read as background, and hold the two slabs together.
    shared = resample(moving.with_data(np.pad(np.ones([n - 2 for n in moving.grid.shape]), 1)), fixed.grid).data > 0.9
    mask = mask & shared if (mask & shared).any() else mask
    return register_linear(fixed, moving, mask=mask, starts=[start], levels_mm=SEARCH_LEVELS_MM).matrix


def align_to_head(reference: Volume, perfusion: Volume, head: Head) -> Alignment:
    """Register by `reference` (M0 or control), then by `perfusion` (the mean difference), and keep the better.

    The headers are only one start among many. The fit is rigid, or with three scalings to the template.
    """
    model: Model = "scaled" if head.is_template else "rigid"
    inside = head.gm.data + head.wm.data + head.csf.data
    brain, expected, cavity = (
        coarsen(head.t1w.with_data(data), WORKING_SPACING_MM)
        for data in (head.t1w.data * inside, head.gm.data + WHITE_TO_GREY_FLOW * head.wm.data, inside)
    )
    signal = head_mask(reference)
    mask = widened(signal, reference.grid.spacing, MARGIN_MM)
    targets = _centre(cavity.data > 0.5, cavity.affine) + np.outer(START_HEIGHTS_MM, (0, 0, 1))
    starts = [np.eye(4), *pose_starts(_centre(signal, reference.affine), targets, START_DEGREES)]
    reference, perfusion = _flattened(reference, signal), _flattened(perfusion, signal)
    by_reference = register_linear(reference, brain, model, mask, starts, SEARCH_LEVELS_MM).matrix
    expected = smooth(_flattened(expected, cavity.data > 0.5), VOXEL_BLUR * float(perfusion.grid.spacing.min()))
    by_perfusion = register_linear(perfusion, expected, model, mask, [by_reference, *starts], SEARCH_LEVELS_MM).matrix

    matrices = (by_reference, by_perfusion)
    predictions = [resample(expected, perfusion.grid, Transform(matrix)).data for matrix in matrices]
    insides = [resample(cavity, perfusion.grid, Transform(matrix)).data > 0.5 for matrix in matrices]
    first, second = (1 - _correlation(p, perfusion.data, insides[0] | insides[1]) ** 2 for p in predictions)
    best = int(second < CLEARLY_BETTER * first or second < CLEAR_PERFUSION)
    seen = signal & insides[best]
    score = _correlation(predictions[best], perfusion.data, seen)
    return Alignment(matrices[best], score, float(seen.sum() / max(insides[best].sum(), 1)))


def _flattened(image: Volume, mask: np.ndarray) -> Volume:
    """`image` without the shading of the coil, the slices' delays or a whole lobe's flow, which would pull the fit."""
    level = smooth_within(image.with_data(np.abs(image.data)), mask.astype(np.float32), SHADING_MM).data
    return image.with_data(image.data / np.maximum(level, 0.2 * level.max() or 1))


def _centre(mask: np.ndarray, affine: np.ndarray) -> np.ndarray:
    return apply_matrix(affine, np.argwhere(mask).mean(axis=0))


def _correlation(first: np.ndarray, second: np.ndarray, mask: np.ndarray) -> float:
    """Without its sign, so that swapped labels do not also look like a bad fit."""
    if not mask.any() or not first[mask].std() * second[mask].std():
        return 0.0
    return abs(float(np.corrcoef(first[mask], second[mask])[0, 1]))
