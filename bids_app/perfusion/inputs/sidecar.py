"""From the sidecars of an ASL series to its checked `Acquisition`. No timing is ever guessed."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from bids_app.dataset.sidecar import Sidecar
from bids_app.errors import DataError
from bids_app.perfusion.acquisition import VOLUMES_OF, Acquisition, Content, Labeling, Rescaling, Timing
from bids_app.perfusion.inputs.m0 import LONGEST_REPETITION_S, SHORTEST_TIME_S, describe_m0
from bids_app.perfusion.inputs.philips import on_one_scale

LONGEST_DELAY_S = 10.0  # by then no label is left, so a larger number is in another unit
TIMING_DECIMALS = 3  # delays that differ by less are the same delay
EFFICIENCY_RANGE = (0.1, 1.0)
MOST_SUPPRESSION_PULSES = 20
_DIRECTIONS = ("i", "j", "k", "i-", "j-", "k-")
_LABELINGS: tuple[Labeling, ...] = ("PCASL", "CASL", "PASL")
_DESCRIPTIONS = ("PulseSequenceType", "PulseSequenceDetails", "SeriesDescription", "ProtocolName")


def describe_acquisition(
    sidecar: Sidecar, volume_types: Sequence[str], shape: tuple[int, ...], m0: tuple[Sidecar, int] | None = None
) -> Acquisition:
    """Check and describe a series of 3D `shape`. `m0` is the sidecar and number of volumes of its separate M0."""
    types, cautions = np.array(volume_types), list[str]()
    content = _content(sidecar, types)
    sidecar = sidecar.without_faulty(_dispensable(sidecar, types, content), cautions)
    _refuse_other_models(sidecar, np.isin(types, VOLUMES_OF[content]), content)
    labeling = _labeling(sidecar, content, cautions)
    sidecar.require("MagneticFieldStrength")
    ge_spiral = _is_ge_spiral(sidecar, content)
    suppressed = _background_suppression(sidecar, ge_spiral, cautions)
    slice_axis, slice_times = (2, None) if content == "cbf" else _slices(sidecar, shape)
    timings = _scanner_map(sidecar, types) if content == "cbf" else _timings(sidecar, types, content, cautions)
    rescaling, calibration = Rescaling(), describe_m0(sidecar, types, content, m0, suppressed, ge_spiral, cautions)
    if content != "cbf":  # a scanner's map is in its stated units
        rescaling, calibration = on_one_scale(sidecar, m0[0] if m0 else None, calibration)
    return Acquisition(
        labeling=labeling,
        content=content,
        timings=timings,
        m0=calibration,
        field_strength=sidecar.number("MagneticFieldStrength", 0.2, 15) or 0.0,
        slice_axis=slice_axis,
        slice_times=slice_times,
        efficiency=sidecar.number("LabelingEfficiency", *EFFICIENCY_RANGE),
        background_suppression=suppressed,
        suppression_pulses=_suppression_pulses(sidecar),
        resolution_mm=_resolution(sidecar),
        ge_spiral=ge_spiral,
        excitations=_excitations(sidecar) if ge_spiral else None,
        rescaling=rescaling,
        cautions=tuple(cautions),
    )


def _content(sidecar: Sidecar, types: np.ndarray) -> Content:
    for content, needed in VOLUMES_OF.items():
        if np.isin(needed, types).all():
            return content
    raise DataError(
        f"{sidecar.path}: its aslcontext.tsv lists no control and label pair, no deltam and no cbf volume. Correct it."
    )


def _dispensable(sidecar: Sidecar, types: np.ndarray, content: Content) -> dict[str, Callable[[str], object]]:
    """Return a reader for each field that the equation of this series' flow does not need."""

    def repetition(name: str) -> np.ndarray:
        return sidecar.seconds(name, LONGEST_REPETITION_S, len(types))

    readers: dict[str, Callable[[str], object]] = dict.fromkeys(("EchoTime", "FlipAngle"), sidecar.numbers)
    readers["AcquisitionVoxelSize"] = lambda _: _resolution(sidecar)
    own_m0 = "m0scan" in types or sidecar.text("M0Type") in ("", "absent")
    if content == "cbf" or _is_ge_spiral(sidecar, content) or not own_m0:
        readers["RepetitionTimePreparation"] = repetition
    readers["RepetitionTime"] = repetition  # it only stands in for the other
    if sidecar.text("MRAcquisitionType") == "3d":
        readers["SliceEncodingDirection"] = partial(sidecar.choice, choices=_DIRECTIONS)
    if content == "cbf":
        readers["LabelingEfficiency"] = lambda name: sidecar.number(name, *EFFICIENCY_RANGE)
    if (
        content == "cbf"
        or sidecar.text("LabelingEfficiency")
        or sidecar.text("BackgroundSuppression") in ("false", "0")
    ):
        readers["BackgroundSuppressionNumberPulses"] = lambda name: sidecar.number(name, 0, MOST_SUPPRESSION_PULSES)
        readers["BackgroundSuppressionPulseTime"] = sidecar.numbers
    return readers


def _labeling(sidecar: Sidecar, content: Content, cautions: list[str]) -> Labeling:
    """Read the kind of labelling. GE tags the M0 pass of its spiral as continuous, and dcm2niix may report that."""
    labeling = sidecar.choice("ArterialSpinLabelingType", _LABELINGS)
    if labeling == "CASL" and _is_ge_spiral(sidecar, content) and sidecar.get("CASLType") is None:
        cautions.append(
            "The sidecar says CASL, as dcm2niix can for GE's 3D spiral, which is pseudo-continuous. It was taken as "
            "PCASL: write that in the sidecar, or state CASLType if it really is continuous."
        )
        return "PCASL"
    return labeling


def _refuse_other_models(sidecar: Sidecar, used: np.ndarray, content: Content) -> None:
    def varies(name: str) -> bool:
        values = sidecar.numbers(name)
        return len(set(values[used] if len(values) == len(used) else values)) > 1

    if content == "cbf":
        return
    described = sidecar.text(*_DESCRIPTIONS)
    encoded = sidecar.text("TimeEncodedMatrixSize", "TimeEncodedMatrixType") or re.search(
        r"hadamard|time.?encod", described
    )
    signs = {
        "Look-Locker (LookLocker)": sidecar.flag("LookLocker"),
        "Look-Locker (FlipAngle changes between volumes)": varies("FlipAngle"),
        "multi-echo (EchoTime)": varies("EchoTime") or "_echo-" in sidecar.path.name,
        "time-encoded (Hadamard)": encoded and content == "pairs",  # decoded differences are ordinary deltam volumes
        "QUIPSS I (BolusCutOffTechnique)": sidecar.text("BolusCutOffTechnique") == "quipss",
    }
    for kind, found in signs.items():
        if found:
            raise DataError(
                f"{sidecar.path} is a {kind} series, which the single-compartment model does not describe. "
                "Quantify it elsewhere and give the result as a cbf volume, or leave it out with --bids-filter-file."
            )


def _is_ge_spiral(sidecar: Sidecar, content: Content) -> bool:
    from_ge = re.match(r"ge\b|gems|gehc|ge_|general electric", sidecar.text("Manufacturer"))
    return bool(from_ge) and content == "deltam" and sidecar.text("MRAcquisitionType") == "3d"


def _excitations(sidecar: Sidecar) -> float | None:
    counts = (sidecar.number(n, 0.5, 1000) for n in ("NumberOfExcitations", "NumberOfAverages", "TotalAcquiredPairs"))
    return next(filter(None, counts), None)


def _scanner_map(sidecar: Sidecar, types: np.ndarray) -> tuple[Timing, ...]:
    sidecar.require("Units", ", which a cbf volume needs")
    if re.sub(r"\W", "", sidecar.text("Units")) not in ("ml100gmin", "mlmin100g"):
        raise sidecar.fault("Units", "must be mL/100g/min. Convert the cbf volume to that")
    return (Timing(np.nan, np.nan, np.flatnonzero(types == "cbf"), np.empty(0, int)),)


def _timings(sidecar: Sidecar, types: np.ndarray, content: Content, cautions: list[str]) -> tuple[Timing, ...]:
    """Group the volumes by delay and bolus, and pair each group's controls and labels in their order."""
    used = np.isin(types, VOLUMES_OF[content])
    times = np.round(_delays_and_boluses(sidecar, used, cautions), TIMING_DECIMALS)
    timings = []
    for delay, bolus in np.unique(times[used], axis=0).tolist():
        same = (times == (delay, bolus)).all(axis=1)
        controls = np.flatnonzero(same & (types == VOLUMES_OF[content][0]))
        labels = np.flatnonzero(same & used & (types == "label"))
        count = min(len(controls), len(labels)) if content == "pairs" else len(controls)
        if count == 0:
            problem = f"leaves the volumes at {delay:g} s with no control or no label. Correct it, or aslcontext.tsv"
            raise sidecar.fault("PostLabelingDelay", problem)
        if max(len(controls), len(labels)) > count:
            cautions.append(
                f"At a delay of {delay:g} s there are {len(controls)} controls and {len(labels)} labels; "
                "the last ones have no partner and were left out."
            )
        timings.append(Timing(delay, bolus, controls[:count], labels[:count]))
    return tuple(timings)


def _delays_and_boluses(sidecar: Sidecar, used: np.ndarray, cautions: list[str]) -> np.ndarray:
    """Return the delay and bolus length of each volume, (volumes, 2)."""
    sidecar.require("PostLabelingDelay")
    delays = sidecar.seconds("PostLabelingDelay", LONGEST_DELAY_S, len(used))
    if delays[used].max() < SHORTEST_TIME_S:
        raise sidecar.fault("PostLabelingDelay", "is 0 for every labelled volume. Give the delay in seconds")
    if sidecar.choice("ArterialSpinLabelingType", _LABELINGS) == "PASL":
        name, boluses, needed = "BolusCutOffDelayTime", np.full(len(used), _cut_off(sidecar, delays[used])), delays
    else:
        name = "LabelingDuration"
        sidecar.require(name)
        boluses = sidecar.seconds(name, LONGEST_DELAY_S, len(used))
        needed = delays + boluses
    if boluses[used].min() < SHORTEST_TIME_S:
        raise sidecar.fault(name, f"is {boluses[used].min():g} for a labelled volume. Give its length in seconds")
    repetitions = sidecar.seconds("RepetitionTimePreparation", LONGEST_REPETITION_S, len(used))
    longest = repetitions[used].max() + SHORTEST_TIME_S if len(repetitions) and repetitions[used].any() else np.inf
    if delays[used].max() > longest:
        raise sidecar.fault("PostLabelingDelay", "is longer than RepetitionTimePreparation. Correct the wrong one")
    if needed[used].max() > longest:  # converters disagree on what the repetition time includes
        cautions.append(f"PostLabelingDelay and {name} together exceed RepetitionTimePreparation. Check all three.")
    return np.column_stack([delays, boluses])


def _cut_off(sidecar: Sidecar, inversion_times: np.ndarray) -> float:
    """Read the bolus length TI1. Q2TIPS lists its first and its last saturation pulse, and the first ends the bolus."""
    if sidecar.flag("BolusCutOffFlag") is False:
        problem = "is false: the length of the bolus is unknown, and so flow is too. Correct it, or give --anat-only"
        raise sidecar.fault("BolusCutOffFlag", problem)
    sidecar.require("BolusCutOffDelayTime", ", which is the length of a pulsed bolus")
    cut_off = float(sidecar.seconds("BolusCutOffDelayTime", LONGEST_DELAY_S)[0])
    if cut_off >= inversion_times.max():
        raise sidecar.fault("BolusCutOffDelayTime", "must be shorter than PostLabelingDelay, which for PASL is TI")
    return cut_off


def _slices(sidecar: Sidecar, shape: tuple[int, ...]) -> tuple[int, tuple[float, ...] | None]:
    direction = "k"
    if sidecar.get("SliceEncodingDirection") is not None:
        direction = sidecar.choice("SliceEncodingDirection", _DIRECTIONS)
    axis = "ijk".index(direction[0])
    if sidecar.choice("MRAcquisitionType", ("2D", "3D")) == "3D":
        return axis, None
    sidecar.require("SliceTiming", ", which a 2D readout needs, since each slice has its own delay")
    times = sidecar.seconds("SliceTiming", LONGEST_DELAY_S)
    if len(times) != shape[axis]:
        problem = f"has {len(times)} values, but axis {direction[0]} has {shape[axis]} slices. Give one for each"
        raise sidecar.fault("SliceTiming", problem)
    return axis, tuple(times[:: -1 if direction.endswith("-") else 1].tolist())


def _background_suppression(sidecar: Sidecar, ge_spiral: bool, cautions: list[str]) -> bool | None:
    stated = sidecar.flag("BackgroundSuppression")
    if stated is None and (ge_spiral or _suppression_pulses(sidecar)):
        return True
    if stated is None and sidecar.get("LabelingEfficiency") is None:
        cautions.append("The sidecar has no BackgroundSuppression. If it was on, flow reads 5% too low for each pulse.")
    return stated


def _suppression_pulses(sidecar: Sidecar) -> int | None:
    count = sidecar.number("BackgroundSuppressionNumberPulses", 0, MOST_SUPPRESSION_PULSES)
    return round(count) if count is not None else len(sidecar.numbers("BackgroundSuppressionPulseTime")) or None


def _resolution(sidecar: Sidecar) -> tuple[float, ...] | None:
    sizes = sidecar.numbers("AcquisitionVoxelSize")
    if len(sizes) not in (0, 3) or ((sizes <= 0) | (sizes > 30)).any():
        raise sidecar.fault("AcquisitionVoxelSize", "must be three sizes in millimetres")
    return tuple(sizes.tolist()) or None
