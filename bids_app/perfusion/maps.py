"""From mean differences to calibrated flow, before and after partial volume correction."""

from dataclasses import dataclass

import numpy as np

from bids_app.imaging.volume import Volume
from bids_app.perfusion import partial_volume
from bids_app.perfusion.acquisition import Acquisition
from bids_app.perfusion.calibration import Calibration, smoothed_m0, usable_m0, vendor_gain
from bids_app.perfusion.constants import Constant, Constants
from bids_app.perfusion.kinetics import KineticModel, fit_flow_and_transit, single_delay_flow
from bids_app.perfusion.masks import mean_within, mostly, widened
from bids_app.perfusion.subtraction import Differences

MAP_MARGIN_MM = 4.0  # flow is mapped this far beyond the brain, since echo-planar images are distorted
FIT_BOUND = 10.0  # times the upper quartile of the fitted flow: some 500 mL/100 g/min


@dataclass(frozen=True, eq=False)
class FlowMaps:
    """Maps of flow on the series' grid, NaN where unknown: in mL/100 g/min if `absolute`, or else relative to grey
    matter.
    """

    cbf: np.ndarray
    pure: np.ndarray  # (x, y, z, 2): of grey and of white matter
    transit: np.ndarray | None
    fractions: Volume  # as they were used: blurred
    absolute: bool
    excluded: int  # voxels of grey or white matter with no flow
    bounded: int
    record: dict[str, Constant]


def map_flow(
    differences: Differences,
    calibration: Calibration,
    fractions: Volume,
    acquisition: Acquisition,
    constants: Constants,
    m0_scale: float | None,
) -> FlowMaps:
    """Quantify flow, and correct it for partial volume.

    `fractions` (x, y, z, 3) are the tissue maps in each ASL voxel.
    """
    brain = fractions.data.sum(axis=-1) > 0.5
    mapped = widened(brain, fractions.grid.spacing, MAP_MARGIN_MM)
    flow = quantify(differences.means, differences.repeats, acquisition, constants.model, mapped)
    quantified = acquisition.content == "cbf"
    m0 = None if calibration.image is None or quantified else usable_m0(calibration.image, mapped)
    even_m0 = calibration.uniform or 1.0
    cbf = flow.uncalibrated / (smoothed_m0(m0, mapped) if m0 else even_m0)
    known = np.isfinite(cbf)

    mixed = np.where(known, flow.uncalibrated, np.nan)
    blurred, blur = _at_acquired_resolution(fractions, np.where(brain, mixed, np.nan), acquisition)
    pure = partial_volume.tissue_flows(mixed, blurred.data)
    pure /= partial_volume.tissue_m0(m0.data, blurred.data) if m0 else even_m0

    gain, record = 1.0, {}
    if not quantified:
        gain, scales = _gain(mean_within(cbf, mostly(fractions.data[..., 0])), acquisition, calibration, m0_scale)
        record = constants.record | calibration.record | scales
    return FlowMaps(
        cbf=cbf / gain,
        pure=pure / gain,
        transit=None if flow.transit is None else np.where(known, flow.transit, np.nan),
        fractions=blurred,
        absolute=calibration.absolute or quantified,
        excluded=int(((fractions.data[..., :2].sum(axis=-1) > 0.5) & ~known).sum()),
        bounded=flow.bounded,
        record=record | {"TissueMapBlurFWHM": blur},
    )


def _at_acquired_resolution(fractions: Volume, flow: np.ndarray, acquisition: Acquisition) -> tuple[Volume, Constant]:
    stated = partial_volume.stated_blur(acquisition.resolution_mm, fractions.grid)
    fwhm = partial_volume.measure_blur(flow, fractions, stated, acquisition.slice_axis)
    from_sidecar = stated.any() and (fwhm == stated).all()
    record = Constant(tuple(fwhm.round(2).tolist()), "sidecar" if from_sidecar else "data", "mm")
    return partial_volume.blur(fractions, fwhm), record


def _gain(
    grey_flow: float, acquisition: Acquisition, calibration: Calibration, m0_scale: float | None
) -> tuple[float, dict[str, Constant]]:
    """Return the divisor that flow still needs: the user's factor times the vendor's, or else its
    own grey matter mean.
    """
    if not calibration.absolute:
        return abs(grey_flow) or 1.0, {}
    scale = m0_scale or 1.0
    record = {"M0Scale": Constant(scale, "default" if m0_scale is None else "option")}
    if vendor := vendor_gain(acquisition, grey_flow / scale):
        return scale * vendor, record | {"DifferenceScale": Constant(vendor, "data")}
    return scale, record


@dataclass(frozen=True, eq=False)
class Flow:
    """Uncalibrated flow and transit time (x, y, z), with NaN outside the voxels that were asked for."""

    uncalibrated: np.ndarray  # flow times M0
    transit: np.ndarray | None = None  # s; NaN also where no label arrived
    bounded: int = 0  # voxels whose fit was held at the bound


def quantify(
    means: np.ndarray, repeats: np.ndarray, acquisition: Acquisition, model: KineticModel, where: np.ndarray
) -> Flow:
    """Invert the kinetic model in the voxels of the mask `where`. `means` is (x, y, z, timing), `repeats` (timing,)."""
    where = where & np.isfinite(means).all(axis=-1)
    flow, transit = np.full((2, *where.shape), np.nan, np.float32)
    if acquisition.content == "cbf":
        flow[where] = means[where, 0]
        return Flow(flow)
    offsets = acquisition.slice_offsets(where.shape)
    delays, boluses = np.array([(timing.delay, timing.bolus) for timing in acquisition.timings]).T
    if len(set(delays)) == 1:
        flows = single_delay_flow(means[where], delays + offsets[where, None], boluses, model)
        flow[where] = flows @ (repeats / repeats.sum())
        return Flow(flow)
    for offset in np.unique(offsets):
        part = where & (offsets == offset)
        flow[part], transit[part] = fit_flow_and_transit(means[part], delays + offset, boluses, repeats, model)
    bound = FIT_BOUND * np.percentile(np.abs(flow[where]), 75) if where.any() else np.inf
    transit[~((flow > 0) & (flow <= bound))] = np.nan
    return Flow(np.clip(flow, -bound, bound).astype(np.float32), transit, int((np.abs(flow) > bound).sum()))
