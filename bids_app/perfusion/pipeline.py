"""From an ASL series to blood flow (Bron 2014, "Image Processing"), on the series' own grid."""

import numpy as np

from bids_app.choices import ConstantSet
from bids_app.errors import DataError
from bids_app.imaging.jit import serial_blas
from bids_app.imaging.volume import Volume
from bids_app.perfusion import partial_volume
from bids_app.perfusion.acquisition import Acquisition
from bids_app.perfusion.alignment import TargetAnatomy, align_to_head
from bids_app.perfusion.calibration import calibrate
from bids_app.perfusion.constants import choose_constants
from bids_app.perfusion.identity import identity_metrics
from bids_app.perfusion.maps import map_flow
from bids_app.perfusion.masks import head_mask, mostly
from bids_app.perfusion.motion import estimate_motion, mean_of
from bids_app.perfusion.quality import fit_metrics, flow_metrics, judge, series_metrics, signal_to_noise
from bids_app.perfusion.result import Perfusion
from bids_app.perfusion.subtraction import subtract

LEAST_HEAD_ML = 50.0


@serial_blas()
def measure_perfusion(
    series: Volume,
    acquisition: Acquisition,
    head: TargetAnatomy,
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
    fractions = partial_volume.average_over_voxels(head.tissues, series.grid, alignment.matrix)
    maps = map_flow(differences, calibration, fractions, acquisition, constants, m0_scale)

    metrics = {
        "SNR": signal_to_noise(weighted, reference, mostly(fractions.data[..., 0])),
        **series_metrics(acquisition, motion, differences),
        **flow_metrics(maps.cbf, fractions.data),
        **fit_metrics(alignment, head, fractions, np.isfinite(maps.cbf)),
        **identity_metrics(reference, weighted, fractions, head.is_template),
        "ExcludedVoxels": maps.excluded,
        "BoundedVoxels": maps.bounded,
    }
    return Perfusion(
        cbf=series.with_data(maps.cbf),
        gm_cbf=series.with_data(maps.pure[..., 0]),
        wm_cbf=series.with_data(maps.pure[..., 1]),
        att=None if maps.transit is None else series.with_data(maps.transit),
        absolute=maps.absolute,
        reference=reference,
        fractions=maps.fractions,
        t1w_to_asl=np.linalg.inv(alignment.matrix),
        motion=motion,
        outliers=differences.outliers,
        acquisition=acquisition,
        constants=maps.record,
        quality=judge(
            metrics,
            acquisition,
            "" if maps.absolute else calibration.why_relative,
            head.is_template,
            alignment.mirrored,
        ).with_warnings(calibration.cautions),
    )


def _require_head(series: Volume, acquisition: Acquisition) -> None:
    mean = mean_of(series, np.concatenate([timing.controls for timing in acquisition.timings]))
    if head_mask(mean).sum() * series.grid.voxel_ml < LEAST_HEAD_ML:
        raise DataError("the series is blank or shows no head. Convert it from DICOM again.")
