"""From an ASL series to blood flow (Bron 2014, "Image Processing"), on the series' own grid."""

from dataclasses import dataclass

import numpy as np

from bids_app.errors import DataError
from bids_app.imaging.volume import Volume
from bids_app.perfusion import partial_volume
from bids_app.perfusion.acquisition import Acquisition
from bids_app.perfusion.alignment import Alignment, Head, align_to_head
from bids_app.perfusion.calibration import Calibration, calibrate, smoothed_m0, usable_m0, vendor_gain
from bids_app.perfusion.constants import Constant, ConstantSet, choose_constants
from bids_app.perfusion.masks import head_mask, widened
from bids_app.perfusion.motion import Motion, estimate_motion, mean_of
from bids_app.perfusion.quality import flow_metrics, judge, mean_within, mostly, signal_to_noise
from bids_app.perfusion.quantification import quantify
from bids_app.perfusion.result import Perfusion
from bids_app.perfusion.subtraction import Differences, subtract

MAP_MARGIN_MM = 4.0  # flow is mapped this far beyond the brain, since echo-planar images are distorted
LEAST_HEAD_ML = 50.0


def measure_perfusion(
    series: Volume,
    acquisition: Acquisition,
    head: Head,
    separate_m0: Volume | None = None,
    constant_set: ConstantSet = "consensus",
    m0_scale: float | None = None,
) -> Perfusion:
    """Quantify `series` (x, y, z, volumes). `separate_m0` is 4D too, on any grid; `m0_scale` multiplies M0."""
    _require_head(series, acquisition)
    constants = choose_constants(acquisition, constant_set)
    motion = estimate_motion(series, acquisition)
    differences = subtract(series, acquisition, motion)
    calibration = calibrate(series, separate_m0, acquisition, differences, motion, constants)

    weighted = series.with_data(np.nan_to_num(differences.perfusion_weighted))
    reference = calibration.image or differences.control or weighted
    reference = reference.with_data(np.nan_to_num(reference.data))
    alignment = align_to_head(reference, weighted, head)
    sharp = partial_volume.average_over_voxels(head.tissues, series.grid, alignment.matrix)
    brain, grey, white = sharp.data.sum(axis=-1) > 0.5, mostly(sharp.data[..., 0]), mostly(sharp.data[..., 1])

    mapped = widened(brain, series.grid.spacing, MAP_MARGIN_MM)
    flow = quantify(differences.means, differences.repeats, acquisition, constants.model, mapped)
    m0 = _divisor(calibration, acquisition, mapped)
    cbf = flow.uncalibrated / m0.smoothed
    gain, gain_record = _gain(mean_within(cbf, grey), acquisition, calibration, m0_scale)
    cbf /= gain

    stated = partial_volume.stated_blur(acquisition.resolution_mm, series.grid)
    mixed = np.where(np.isfinite(cbf), flow.uncalibrated, np.nan)
    blur_mm = partial_volume.measure_blur(np.where(brain, mixed, np.nan), sharp, stated, acquisition.slice_axis)
    fractions = partial_volume.blur(sharp, blur_mm)
    pure = partial_volume.tissue_flows(mixed, fractions.data)
    pure /= gain * (m0.smoothed if m0.sharp is None else partial_volume.tissue_m0(m0.sharp, fractions.data))

    metrics = {
        "SNR": signal_to_noise(weighted, reference, grey),
        **_series_metrics(acquisition, motion, differences),
        **flow_metrics(cbf, grey, white),
        **_fit_metrics(alignment, head, sharp, np.isfinite(cbf)),
        "ExcludedVoxels": int((brain & np.isnan(cbf)).sum()),
        "BoundedVoxels": flow.bounded,
    }
    absolute = calibration.absolute or acquisition.content == "cbf"
    record = {} if acquisition.content == "cbf" else constants.record | calibration.record
    blur_source = Constant(tuple(blur_mm.round(2).tolist()), "sidecar" if (blur_mm == stated).all() else "data", "mm")
    return Perfusion(
        cbf=series.with_data(cbf),
        gm_cbf=series.with_data(pure[..., 0]),
        wm_cbf=series.with_data(pure[..., 1]),
        att=None if flow.transit is None else series.with_data(np.where(np.isfinite(cbf), flow.transit, np.nan)),
        absolute=absolute,
        reference=reference,
        fractions=fractions,
        t1w_to_asl=np.linalg.inv(alignment.matrix),
        motion=motion,
        outliers=differences.outliers,
        acquisition=acquisition,
        constants=record | gain_record | {"TissueMapBlurFWHM": blur_source},
        quality=judge(metrics, acquisition, "" if absolute else calibration.why_none, head.is_template),
    )


def _require_head(series: Volume, acquisition: Acquisition) -> None:
    mean = mean_of(series, np.concatenate([timing.controls for timing in acquisition.timings]))
    if head_mask(mean).sum() * series.grid.voxel_ml < LEAST_HEAD_ML:
        raise DataError("the series is blank or shows no head. Convert it from DICOM again.")


@dataclass(frozen=True, eq=False)
class _Divisor:
    smoothed: np.ndarray | float
    sharp: np.ndarray | None = None  # None if M0 is no image


def _divisor(calibration: Calibration, acquisition: Acquisition, brain: np.ndarray) -> _Divisor:
    if calibration.image is None or acquisition.content == "cbf":
        return _Divisor(calibration.uniform or 1.0)
    sharp = usable_m0(calibration.image, brain)
    return _Divisor(smoothed_m0(calibration.image.with_data(sharp), brain), sharp)


def _gain(
    grey_flow: float, acquisition: Acquisition, calibration: Calibration, m0_scale: float | None
) -> tuple[float, dict[str, Constant]]:
    """What flow must still be divided by: the user's factor and the vendor's, or else its own grey matter mean."""
    if acquisition.content == "cbf":
        return 1.0, {}
    if not calibration.absolute:
        return abs(grey_flow) or 1.0, {}
    scale = m0_scale or 1.0
    record = {"M0Scale": Constant(scale, "default" if m0_scale is None else "option")}
    if vendor := vendor_gain(acquisition, grey_flow / scale):
        return scale * vendor, record | {"DifferenceScale": Constant(vendor, "data")}
    return scale, record


def _series_metrics(acquisition: Acquisition, motion: Motion, differences: Differences) -> dict[str, float]:
    return {
        "MeanFramewiseDisplacement": float(motion.framewise_mm.mean()) if motion.poses else np.nan,
        "MaxDisplacement": float(motion.displacement_mm.max()) if motion.poses else np.nan,
        "Pairs": sum(len(timing.controls) for timing in acquisition.timings),
        "OutlierPairs": len(differences.outliers),
    }


def _fit_metrics(alignment: Alignment, head: Head, fractions: Volume, measured: np.ndarray) -> dict[str, float]:
    covered_ml = fractions.data[measured, 0].sum() * fractions.grid.voxel_ml * np.linalg.det(alignment.matrix)
    return {
        "Alignment": alignment.score,
        "BrainOverlap": alignment.overlap,
        "Coverage": min(float(covered_ml / (head.gm.data.sum() * head.gm.grid.voxel_ml)), 1.0),
    }
