"""From mean differences to flow, voxel by voxel, with each slice's own delay."""

from dataclasses import dataclass

import numpy as np

from bids_app.perfusion.acquisition import Acquisition
from bids_app.perfusion.kinetics import KineticModel, fit_flow_and_transit, single_delay_flow

FIT_BOUND = 10.0  # times the upper quartile of the fitted flow: some 500 mL/100 g/min


@dataclass(frozen=True, eq=False)
class Flow:
    """Images (x, y, z), NaN outside the voxels that were asked for."""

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
