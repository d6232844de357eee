"""The constants of quantification, each with its source, so that the outputs can list them."""

from dataclasses import dataclass
from typing import Literal

from bids_app.choices import ConstantSet
from bids_app.perfusion.acquisition import Acquisition, Rescaling
from bids_app.perfusion.kinetics import KineticModel

Origin = Literal["sidecar", "data", "option", "default"]

# Alsop 2015, but for CASL, 7 T and the tissue T1, where it gives no value and these are common practice.
EFFICIENCY = {"PCASL": 0.85, "CASL": 0.68, "PASL": 0.98}
SUPPRESSION_PULSE_EFFICIENCY = 0.95
PARTITION_ML_PER_G = 0.9
BLOOD_T1_S = {1.5: 1.35, 3.0: 1.65, 7.0: 2.1}  # by tesla
GREY_MATTER_T1_S = {1.5: 1.2, 3.0: 1.3, 7.0: 1.9}
NOMINAL_FIELD_TOLERANCE = 0.1  # a "3 T" magnet may report 2.89

# What GE's own maps use, and what its 3D spiral sequence does.
GE_BLOOD_T1_S = {1.5: 1.4, 3.0: 1.6}  # by tesla
GE_TISSUE_T1_S = 1.2
GE_EFFICIENCY = 0.6
GE_SUPPRESSION_PULSES = 4
GE_M0_RECOVERY_S = 2.0
GE_GAIN = 32.0


@dataclass(frozen=True)
class Constant:
    value: float | tuple[float, ...]
    source: Origin
    units: str | None = None


@dataclass(frozen=True)
class Constants:
    model: KineticModel
    tissue_t1: float  # s, for the recovery of M0
    record: dict[str, Constant]


def choose_constants(acquisition: Acquisition, constant_set: ConstantSet = "consensus") -> Constants:
    """Take what the acquisition states, and the consensus for the rest; or else the values of GE's own maps."""
    source: Origin
    if constant_set == "ge":
        source, blood_t1, tissue_t1 = "option", _blood_t1(acquisition.field_strength, GE_BLOOD_T1_S), GE_TISSUE_T1_S
        efficiency, record = GE_EFFICIENCY, {"LabelingEfficiency": Constant(GE_EFFICIENCY, source)}
    else:
        source, blood_t1 = "default", _blood_t1(acquisition.field_strength, {})
        tissue_t1 = GREY_MATTER_T1_S[_nearest_field(acquisition.field_strength)]
        efficiency, record = _efficiency(acquisition)
    record |= {
        "BloodT1": Constant(blood_t1, source, "s"),
        "PartitionCoefficient": Constant(PARTITION_ML_PER_G, "default", "mL/g"),
    }
    if acquisition.m0.recovery:
        record["M0TissueT1"] = Constant(tissue_t1, source, "s")
    for image, rescaling in {"Series": acquisition.rescaling, "M0": acquisition.m0.rescaling}.items():
        if rescaling != Rescaling():
            record[f"{image}Rescaling"] = Constant((rescaling.slope, rescaling.intercept), "sidecar")
    model = KineticModel(acquisition.labeling == "PASL", efficiency, blood_t1, PARTITION_ML_PER_G)
    return Constants(model, tissue_t1, record)


def _nearest_field(tesla: float) -> float:
    return min(BLOOD_T1_S, key=lambda nominal: abs(nominal - tesla))


def _blood_t1(tesla: float, preferred: dict[float, float]) -> float:
    """Return the T1 of blood: that which is `preferred` at this field, or else the consensus.

    Away from the usual fields, it is taken to rise in a line.
    """
    nearest = _nearest_field(tesla)
    usual = abs(tesla / nearest - 1) <= NOMINAL_FIELD_TOLERANCE
    return (BLOOD_T1_S | preferred)[nearest] if usual else 1.316 + 0.11 * tesla


def _efficiency(acquisition: Acquisition) -> tuple[float, dict[str, Constant]]:
    """Return the labelling efficiency. A stated one is taken to include the loss to background suppression."""
    if acquisition.efficiency is not None:
        return acquisition.efficiency, {"LabelingEfficiency": Constant(acquisition.efficiency, "sidecar")}
    efficiency, record = EFFICIENCY[acquisition.labeling], {}
    if acquisition.background_suppression:
        stated = acquisition.suppression_pulses
        pulses = stated if stated is not None else GE_SUPPRESSION_PULSES if acquisition.ge_spiral else 1
        record = {
            "InversionEfficiency": Constant(efficiency, "default"),
            "BackgroundSuppressionNumberPulses": Constant(pulses, "default" if stated is None else "sidecar"),
            "BackgroundSuppressionPulseEfficiency": Constant(SUPPRESSION_PULSE_EFFICIENCY, "default"),
        }
        efficiency *= SUPPRESSION_PULSE_EFFICIENCY**pulses
    return efficiency, {"LabelingEfficiency": Constant(efficiency, "default"), **record}
