"""Registration of an ASL scan to the anatomy, by mutual information."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bids_app.imaging.filters import smooth, smooth_within
from bids_app.imaging.resample import coarsen, resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume, apply_matrix, scaling
from bids_app.perfusion.masks import head_mask, widened
from bids_app.registration.linear import Model, pose_starts, register_linear
from bids_app.templates.builtin import load_template

WORKING_SPACING_MM = 2.0
MARGIN_MM = 8.0  # around the head, so that its outline counts
SEARCH_LEVELS_MM = (8.0, 4.0)
START_DEGREES = 20.0
START_HEIGHTS_MM = (0.0, 25.0)  # of the scan's centre above the brain's: a thin slab usually leaves out the base
WHITE_TO_GREY_FLOW = 0.35
SURE_SCORE = 0.3  # real scans with a mirrored header scored up to 0.25
MIRROR_GAIN = 0.1
SHADING_MM = 20.0  # the Gaussian SD of what counts as shading
VOXEL_BLUR = 0.5  # the Gaussian SD, in voxels, of averaging over a voxel and then interpolating between voxels
# The perfusion image's fit is kept if the share of its variance that the tissues leave unexplained is
CLEARLY_BETTER = 0.985  # at most this times that of the other fit,
CLEAR_PERFUSION = 0.4  # or so small that it shows the cortex more sharply than M0 does.
ALIKE_MM, TIE_WIDTH = 3.0, 0.03  # two fits this close are blended, across this range of that ratio


@dataclass(frozen=True, eq=False)
class TargetAnatomy:
    """The anatomy that a scan is registered to: the person's, or the template. All four maps share a grid."""

    t1w: Volume
    gm: Volume
    wm: Volume
    csf: Volume
    is_template: bool = False

    @cached_property
    def tissues(self) -> Volume:
        """The fractions (x, y, z, 3) of grey matter, white matter and CSF."""
        return self.gm.with_data(np.stack([self.gm.data, self.wm.data, self.csf.data], axis=-1))


@dataclass(frozen=True, eq=False)
class Alignment:
    matrix: np.ndarray  # maps points of the ASL scan to the head's space
    score: float  # the correlation, within the brain, of the perfusion image with the flow that the tissues predict
    overlap: float  # of the grey and white matter in the field of view, the share that lies on signal
    mirrored: bool = False  # the scan fits far better back to front, or upside down


def align_contrasts(fixed: Volume, moving: Volume, start: np.ndarray) -> np.ndarray:
    """Register two ASL images of one head rigidly, near `start`, and return the matrix."""
    mask = widened(head_mask(fixed), fixed.grid.spacing, MARGIN_MM)
    # Points that leave the moving slab would read as background, and hold the two slabs together.
    shared = resample(moving.with_data(np.pad(np.ones([n - 2 for n in moving.grid.shape]), 1)), fixed.grid).data > 0.9
    mask = mask & shared if (mask & shared).any() else mask
    return register_linear(fixed, moving, mask=mask, starts=[start], levels_mm=SEARCH_LEVELS_MM).matrix


def template_anatomy() -> TargetAnatomy:
    """Return the built-in template as an anatomy."""
    template = load_template()
    return TargetAnatomy(template.t1w, template.gm, template.wm, template.csf, is_template=True)


def fit_to_head(reference: Volume, perfusion: Volume, head: TargetAnatomy) -> Alignment:
    """Register as `align_to_head` does, without trying whether the header is mirrored."""
    return _Target(head, float(perfusion.grid.spacing.min())).fit(reference, perfusion)


def align_to_head(reference: Volume, perfusion: Volume, head: TargetAnatomy) -> Alignment:
    """Register by `reference` (M0 or control), then by `perfusion` (the mean difference), and keep the better.

    The headers are only one start among many. The fit is rigid, or with three scalings to the template.
    """
    target = _Target(head, float(perfusion.grid.spacing.min()))
    fit = target.fit(reference, perfusion)
    if fit.score >= SURE_SCORE:
        return fit
    mirrors = (scaling(np.array(signs)) @ reference.affine for signs in ((1, -1, 1), (1, 1, -1)))
    scores = (target.fit(Volume(reference.data, affine), Volume(perfusion.data, affine)).score for affine in mirrors)
    return replace(fit, mirrored=any(score > fit.score + MIRROR_GAIN for score in scores))


class _Target:
    """The images of a head that an ASL scan with voxels of `voxel_mm` is compared with."""

    def __init__(self, head: TargetAnatomy, voxel_mm: float) -> None:
        t1w, gm, wm, csf = (coarsen(image, WORKING_SPACING_MM) for image in (head.t1w, head.gm, head.wm, head.csf))
        inside = gm.data + wm.data + csf.data
        flow = flattened(gm.with_data(gm.data + WHITE_TO_GREY_FLOW * wm.data), inside > 0.5)
        self._model: Model = "scaled" if head.is_template else "rigid"
        self._brain, self._flow = t1w.with_data(t1w.data * inside), smooth(flow, VOXEL_BLUR * voxel_mm)
        self._shares = gm.with_data(np.stack([inside, gm.data + wm.data], axis=-1))
        self._centres = _centre(inside > 0.5, gm.affine) + np.outer(START_HEIGHTS_MM, (0, 0, 1))

    def fit(self, reference: Volume, perfusion: Volume) -> Alignment:
        signal = head_mask(reference)
        mask = widened(signal, reference.grid.spacing, MARGIN_MM)
        starts = [np.eye(4), *pose_starts(_centre(signal, reference.affine), self._centres, START_DEGREES)]
        reference, perfusion = flattened(reference, signal), flattened(perfusion, signal)
        first = register_linear(reference, self._brain, self._model, mask, starts, SEARCH_LEVELS_MM).matrix
        second = register_linear(perfusion, self._flow, self._model, mask, [first, *starts], SEARCH_LEVELS_MM).matrix

        flows, shares = (
            [resample(image, perfusion.grid, Transform(matrix)).data for matrix in (first, second)]
            for image in (self._flow, self._shares)
        )
        in_either = np.maximum(*shares)[..., 0] > 0.5
        unexplained = [1 - _correlation(flow, perfusion.data, in_either) ** 2 for flow in flows]
        best = int(unexplained[1] < max(CLEARLY_BETTER * unexplained[0], CLEAR_PERFUSION))
        matrix, points = (first, second)[best], apply_matrix(reference.affine, np.argwhere(signal))
        apart_mm = np.linalg.norm(apply_matrix(second - first, points), axis=1).mean()
        if apart_mm < ALIKE_MM and unexplained[1] >= CLEAR_PERFUSION:  # a near tie must not flip on a trifle
            lead = (CLEARLY_BETTER - unexplained[1] / unexplained[0]) / TIE_WIDTH
            matrix = first + np.clip(0.5 + lead, 0, 1) * (second - first)
        inside, tissue = np.moveaxis(shares[best] > 0.5, -1, 0)
        score = _correlation(flows[best], perfusion.data, signal & inside)
        return Alignment(matrix, score, float((signal & tissue).sum() / max(tissue.sum(), 1)))


def flattened(image: Volume, mask: np.ndarray) -> Volume:
    """Remove broad shading from an image. That of the coil, the slices' delays or a lobe's flow would pull the fit."""
    level = smooth_within(image.with_data(np.abs(image.data)), mask.astype(np.float32), SHADING_MM).data
    return image.with_data(image.data / np.maximum(level, 0.2 * level.max() or 1))


def _centre(mask: np.ndarray, affine: np.ndarray) -> np.ndarray:
    return apply_matrix(affine, np.argwhere(mask).mean(axis=0))


def _correlation(first: np.ndarray, second: np.ndarray, mask: np.ndarray) -> float:
    """Return the absolute correlation within a mask, so that swapped labels do not also look like a bad fit."""
    if not mask.any() or not first[mask].std() * second[mask].std():
        return 0.0
    return abs(float(np.corrcoef(first[mask], second[mask])[0, 1]))
