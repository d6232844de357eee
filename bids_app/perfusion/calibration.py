"""M0, the signal of fully relaxed tissue, which turns a difference into absolute flow."""

from dataclasses import dataclass, field

import numpy as np

from bids_app.imaging.filters import FWHM_PER_SIGMA, smooth_within
from bids_app.imaging.spline import Spline
from bids_app.imaging.volume import Volume
from bids_app.perfusion.acquisition import Acquisition
from bids_app.perfusion.alignment import align_contrasts
from bids_app.perfusion.constants import GE_GAIN, Constant, Constants
from bids_app.perfusion.masks import head_mask, widened
from bids_app.perfusion.motion import HEAD_MARGIN_MM, Motion, align_like, link_contrasts, mean_of, moved_back, volume_at
from bids_app.perfusion.realignment import distance_mm
from bids_app.perfusion.subtraction import Differences, known_mean

FULL_RECOVERY_S = 5.0  # Alsop 2015
M0_SMOOTHING_FWHM_MM = 5.0  # Alsop 2015: 5 to 8 mm
SMALLEST_M0 = 0.1  # of the brain's median; dividing by less would amplify noise without bound
BRAIN_M0 = 0.3  # of the median; a darker voxel is mostly skull or air
STEADY_CONTROLS = 0.9  # the dimmest delay's controls over the brightest's; less means that they were saturated
DIFFERENCE_SHIFT_MM = 4.0  # mutual information found up to 3.2 mm between real differences and M0 of still heads
# How far an M0 volume may lie from the median of all, as a share of the signal: in its mean, and voxel by voxel (RMS).
M0_LEVEL_TOLERANCE, M0_PATTERN_TOLERANCE = 0.05, 0.15
RECOVERY_DOUBT = 0.5  # more, for each share of recovery in which the volumes differ: one T1 does not fit all tissues
UNSCALED_GE_FLOW = 250.0  # mL/100 g/min in grey matter: above any brain, and below 32 times any brain


@dataclass(frozen=True, eq=False)
class Calibration:
    """The M0 of a series.

    `image` is tissue M0, aligned with the series; `uniform` stands in for it where one number is all there is. With a
    reason `why_relative`, either may still show the coil's shading, but its level cannot be trusted.
    """

    image: Volume | None = None
    uniform: float | None = None
    why_relative: str = ""
    record: dict[str, Constant] = field(default_factory=dict)
    cautions: tuple[str, ...] = ()

    @property
    def absolute(self) -> bool:
        return not self.why_relative


def recovered_share(seconds: np.ndarray | float, tissue_t1: float) -> np.ndarray:
    """Return the share of M0 that has recovered this long after a saturation."""
    return np.where(np.asarray(seconds) < FULL_RECOVERY_S, -np.expm1(-np.asarray(seconds) / tissue_t1), 1.0)


def calibrate(
    series: Volume,
    separate: Volume | None,
    acquisition: Acquisition,
    differences: Differences,
    motion: Motion,
    constants: Constants,
) -> Calibration:
    """Find M0 where the acquisition says it is, align it with the series and correct it for its recovery time."""
    m0 = acquisition.m0
    if m0.blood_estimate is not None:
        record = {"M0Estimate": Constant(m0.blood_estimate, "sidecar")}
        return Calibration(
            uniform=m0.blood_estimate * constants.model.partition, why_relative=m0.why_relative, record=record
        )
    if m0.source == "none":
        return Calibration(why_relative=m0.why_relative)
    shares = recovered_share(np.array(m0.recovery or [np.inf] * len(m0.volumes)), constants.tissue_t1)
    times = Constant(tuple(sorted(set(m0.recovery))), "default" if acquisition.ge_spiral else "sidecar", "s")
    record = {"M0RecoveryTime": times, "M0SmoothingFWHM": Constant(M0_SMOOTHING_FWHM_MM, "default", "mm")}
    if m0.source == "control" and differences.control is not None:
        if differences.control_levels.min() < STEADY_CONTROLS * differences.control_levels.max():
            return Calibration(
                why_relative="there is no M0, and the controls change with the delay, so they are not M0"
            )
        image = series.with_data(differences.control.data / np.float32(shares.mean()))
        return Calibration(image, why_relative=m0.why_relative, record=record)
    source = separate if m0.source == "separate" and separate is not None else series
    volumes = np.array(m0.volumes)
    shown = np.array([head_mask(volume_at(source, index)).any() for index in volumes])
    if not shown.any():
        return Calibration(why_relative="M0 is blank")
    mean, own, agreeing = _mean_m0(source, volumes[shown], shares[shown], acquisition.slice_axis)
    why_relative, cautions = m0.why_relative, []
    if len(agreeing) <= shown.sum() / 2:
        why_relative = f"the M0 volumes ({_numbers(volumes)}) disagree in their signal. Remove the faulty ones"
    elif len(faulty := np.setdiff1d(volumes, agreeing)):
        cautions.append(
            f"{len(faulty)} of {len(volumes)} M0 volumes ({_numbers(faulty)}) differ from the rest and were left out."
        )
    if differences.control is not None:
        anchor = series.with_data(np.nan_to_num(differences.control.data))
        link = link_contrasts(anchor, mean, motion.poses, own if source is series else {}, motion.centre)
    elif source is series:
        link = np.eye(4)
    else:
        link = _link_to_difference(series.with_data(np.nan_to_num(differences.perfusion_weighted)), mean)
    voxels = np.argwhere(np.ones(series.grid.shape, bool))
    aligned = Spline(mean.data, exact=True)(voxels, np.linalg.inv(mean.affine) @ link @ series.affine)
    return Calibration(
        series.with_data(aligned.reshape(series.grid.shape)), None, why_relative, record, tuple(cautions)
    )


def _numbers(volumes: np.ndarray) -> str:
    return f"{', '.join(map(str, volumes))}, counted from 0"


def _link_to_difference(difference: Volume, m0: Volume) -> np.ndarray:
    """Register M0 to a difference image.

    That is a poor target, so the headers stand unless the head has plainly moved.
    """
    link = align_contrasts(difference, m0, np.eye(4))
    return link if distance_mm(link, np.eye(4), difference.grid.centre) > DIFFERENCE_SHIFT_MM else np.eye(4)


def _mean_m0(
    source: Volume, volumes: np.ndarray, shares: np.ndarray, slice_axis: int
) -> tuple[Volume, dict[int, np.ndarray], np.ndarray]:
    """Return the mean of the M0 volumes that agree, the pose of each relative to that mean, and their numbers.

    Unless most agree, nothing tells which are right, and the mean is of all.
    """
    head = head_mask(mean_of(source, volumes))
    region = widened(head, source.grid.spacing, HEAD_MARGIN_MM)
    _, poses = align_like(source, volumes, volumes, region, slice_axis)
    stack = moved_back(source, volumes, poses, region) / shares[:, None, None, None]
    agree = _agreeing(stack[:, head], RECOVERY_DOUBT * np.ptp(shares))
    kept = agree if agree.mean() > 0.5 else np.ones_like(agree)
    mean = source.with_data(np.nan_to_num(known_mean(stack[kept])))
    return mean, {index: poses[index] for index in volumes[kept].tolist()}, volumes[agree]


def _agreeing(values: np.ndarray, allowance: float) -> np.ndarray:
    """Mark the rows of `values` (volumes, voxels) that lie close to the median of all."""
    values = values[:, np.isfinite(values).all(axis=0)]
    usual = np.median(values, axis=0)
    deviations = (values - usual) / usual.mean()
    level, pattern = np.abs(deviations.mean(axis=1)), deviations.std(axis=1)
    return (level <= M0_LEVEL_TOLERANCE + allowance) & (pattern <= M0_PATTERN_TOLERANCE + allowance)


def usable_m0(m0: Volume, brain: np.ndarray) -> Volume:
    """Return `m0` with NaN where it is too small to divide by."""
    floor = SMALLEST_M0 * np.median(np.nan_to_num(m0.data[brain]))
    return m0.with_data(np.where(m0.data > max(floor, 0), m0.data, np.nan))


def smoothed_m0(m0: Volume, brain: np.ndarray) -> np.ndarray:
    """Smooth `m0` within the brain, so that the dark skull leaves no bright rim of flow. NaN stays NaN.

    `brain` is a generous mask; M0 itself shows where within it the brain ends.
    """
    values = np.nan_to_num(m0.data)
    weights = (brain & (values > BRAIN_M0 * np.median(values[brain]))).astype(np.float32)
    smoothed = smooth_within(m0.with_data(values), weights, M0_SMOOTHING_FWHM_MM / FWHM_PER_SIGMA).data
    return np.where(np.isfinite(m0.data), np.where(smoothed > 0, smoothed, values), np.nan)


def vendor_gain(acquisition: Acquisition, grey_flow: float) -> float | None:
    """Return GE's factor on the difference, if the mean `grey_flow` shows plainly that the data are
    still scaled by it.
    """
    if acquisition.ge_spiral and acquisition.excitations and abs(grey_flow) > UNSCALED_GE_FLOW:
        return GE_GAIN * acquisition.excitations
    return None
