"""The single-compartment model (Alsop 2015; Woods 2024 for transit time), forwards and inverted.

Times are in seconds and flow is in mL/100 g/min. A *signal* is control minus label, over tissue M0. The model is linear
in flow, so a difference that has not been divided by M0 inverts to flow times M0.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

FLOW_PER_ML_G_S = 6000.0  # mL/100 g/min in one mL/g/s
EARLIEST_ARRIVAL_S = 0.2
LATEST_ARRIVAL_S = 2.5  # or the second longest delay, when that is later
ARRIVAL_STEP_S = 0.01
SHORTEST_INFLOW_S = 0.4  # of label seen by the last sample; with less, the fit turns noise into huge flow
_BLOCK_VOXELS = 2048  # keeps a block's table of fits in the processor's cache


@dataclass(frozen=True)
class KineticModel:
    """The constants that tie signal to flow. The defaults are the consensus for PCASL at 3 T."""

    pulsed: bool = False
    efficiency: float = 0.85  # of labelling, after the losses of background suppression
    blood_t1: float = 1.65  # s
    partition: float = 0.9  # mL/g, brain to blood


def difference_signal(
    cbf: ArrayLike, att: ArrayLike, delay: ArrayLike, bolus: ArrayLike, model: KineticModel
) -> np.ndarray:
    """Return (control - label) / M0 for flow `cbf` that arrives after `att`. The arguments broadcast.

    `delay` is the post-labelling delay and `bolus` the labelling duration; for pulsed labelling they are TI and TI1.
    """
    cbf, att, delay, bolus = (np.asarray(value, dtype=np.float64) for value in (cbf, att, delay, bolus))
    t1 = model.blood_t1
    if model.pulsed:
        label = np.exp(-delay / t1) * np.clip(delay - att, 0, bolus)
    else:
        arrived = np.clip(bolus + delay - att, 0, bolus)
        label = t1 * np.exp(-np.maximum(att, delay) / t1) * -np.expm1(-arrived / t1)
    return 2 * model.efficiency * cbf / (FLOW_PER_ML_G_S * model.partition) * label


def single_delay_flow(signal: ArrayLike, delay: ArrayLike, bolus: ArrayLike, model: KineticModel) -> np.ndarray:
    """Return flow by the consensus equation, which takes all the label to have arrived. The arguments broadcast."""
    return np.asarray(signal) / difference_signal(1.0, 0.0, delay, bolus, model)


def fit_flow_and_transit(
    signal: np.ndarray, delays: np.ndarray, boluses: np.ndarray, repeats: np.ndarray, model: KineticModel
) -> tuple[np.ndarray, np.ndarray]:
    """Fit flow and transit time, each (voxels,), to `signal` (voxels, timings) by least squares.

    `delays`, `boluses` and `repeats` are (timings,); a timing weighs as much as it was repeated. Flow is linear given
    transit time, so one matrix product tries every transit time and no fit can stop in a local minimum.
    """
    arrivals = _candidate_arrivals(delays, boluses, model)
    curves = difference_signal(1.0, arrivals[:, None], delays, boluses, model)
    lengths = np.sqrt(curves**2 @ repeats)
    projectors = (curves * repeats / lengths[:, None]).T
    flow, transit = np.empty((2, len(signal)))
    for start in range(0, len(signal), _BLOCK_VOXELS):
        block = slice(start, start + _BLOCK_VOXELS)
        projections = signal[block] @ projectors
        best = np.abs(projections).argmax(axis=1)
        flow[block] = projections[np.arange(len(best)), best] / lengths[best]
        transit[block] = arrivals[best]
    return flow, transit


def _candidate_arrivals(delays: np.ndarray, boluses: np.ndarray, model: KineticModel) -> np.ndarray:
    """Return the transit times that these timings can tell apart."""
    since_labelling = delays if model.pulsed else delays + boluses
    all_arrived = (since_labelling - boluses).min()  # every earlier arrival gives the same curve
    latest = min(max(LATEST_ARRIVAL_S, np.sort(delays)[-2]), since_labelling.max() - SHORTEST_INFLOW_S)
    earliest = max(min(max(EARLIEST_ARRIVAL_S, all_arrived), latest), 0.0)
    steps = np.arange(np.floor(earliest / ARRIVAL_STEP_S + 1e-6), max(latest, earliest) / ARRIVAL_STEP_S + 0.5)
    return steps * ARRIVAL_STEP_S
