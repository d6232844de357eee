import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bids_app.errors import DataError
from bids_app.perfusion.constants import choose_constants
from bids_app.perfusion.inputs.series import read_context
from bids_app.perfusion.kinetics import single_delay_flow
from tests.perfusion.phantom import PAIRS, PCASL, describe

PASL = {"ArterialSpinLabelingType": "PASL", "BolusCutOffFlag": True, "BolusCutOffDelayTime": 0.7}
TWO_D = {"MRAcquisitionType": "2D", "SliceTiming": [0.03 * n for n in range(27)]}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"PostLabelingDelay": None}, "no PostLabelingDelay"),
        ({"PostLabelingDelay": None, "PostLabelDelay": 1.8}, "no PostLabelingDelay. It has PostLabelDelay"),
        ({"PostLabelingDelay": [1000, 2000, 3000]}, "PostLabelingDelay .* 3 values.* 5 volumes.* milliseconds"),
        ({"PostLabelingDelay": 1800}, "PostLabelingDelay .* milliseconds"),
        ({"PostLabelingDelay": 0}, "PostLabelingDelay .* is 0"),
        ({"PostLabelingDelay": -1}, "PostLabelingDelay .* negative"),
        ({"PostLabelingDelay": "1,8"}, "PostLabelingDelay .* decimal point"),
        ({"PostLabelingDelay": float("nan")}, "PostLabelingDelay"),
        ({"PostLabelingDelay": True}, "PostLabelingDelay"),
        ({"PostLabelingDelay": [0, 1, 2, 1, 2]}, "PostLabelingDelay .* no control or no label"),
        ({"PostLabelingDelay": 7}, "PostLabelingDelay .* RepetitionTimePreparation"),
        ({"LabelingDuration": None}, "no LabelingDuration"),
        ({"LabelingDuration": 0}, "LabelingDuration .* is 0"),
        ({"LabelingDuration": 1800}, "LabelingDuration .* milliseconds"),
        ({"RepetitionTimePreparation": 0}, "RepetitionTimePreparation .* 0 or missing"),
        ({"RepetitionTimePreparation": 4000}, "RepetitionTimePreparation .* milliseconds"),
        ({"ArterialSpinLabelingType": "VSASL"}, "ArterialSpinLabelingType .* PCASL, CASL, PASL"),
        ({"MagneticFieldStrength": None}, "no MagneticFieldStrength"),
        ({"MagneticFieldStrength": 30000}, "MagneticFieldStrength"),
        ({"MRAcquisitionType": None}, "no MRAcquisitionType"),
        ({"LabelingEfficiency": 85}, "LabelingEfficiency"),
        ({"M0Type": "Estimate"}, "no M0Estimate"),
        ({"MRAcquisitionType": "2D"}, "no SliceTiming"),
        (TWO_D | {"SliceEncodingDirection": "j"}, "SliceTiming .* 27 values.* 36 slices"),
        (TWO_D | {"SliceTiming": list(range(0, 810, 30))}, "SliceTiming .* milliseconds"),
        (PASL | {"BolusCutOffFlag": False}, "BolusCutOffFlag"),
        (PASL | {"BolusCutOffDelayTime": None}, "no BolusCutOffDelayTime"),
        (PASL | {"BolusCutOffDelayTime": 1.9}, "BolusCutOffDelayTime .* shorter"),
        (PASL | {"BolusCutOffTechnique": "QUIPSS"}, "QUIPSS I"),
        ({"LookLocker": True}, "Look-Locker"),
        ({"FlipAngle": [90, 20, 20, 30, 30]}, "Look-Locker"),
        ({"EchoTime": [0.01, 0.01, 0.01, 0.04, 0.04]}, "multi-echo"),
        ({"PulseSequenceDetails": "Hadamard-8 pCASL"}, "time-encoded"),
        ({"TimeEncodedMatrixSize": 8}, "time-encoded"),
    ],
)
def test_what_cannot_be_quantified_is_refused_by_name(fields, message):
    with pytest.raises(DataError, match=f"sub-01_asl.nii.gz.*{message}"):
        describe(**fields)


@pytest.mark.parametrize(("units", "message"), [(None, "no Units"), ("mL/g/s", "mL/100g/min")])
def test_a_scanners_map_needs_its_units(units, message):
    with pytest.raises(DataError, match=message):
        describe(["cbf"], Units=units)


def test_a_sidecar_typed_by_hand_reads_as_a_clean_one():
    typed = {name.lower(): f" {value} ".lower() for name, value in PCASL.items()}
    assert repr(describe(base=typed)) == repr(describe())


def test_pairs_come_before_differences_and_follow_the_context():
    (timing,) = describe(["label", "control", "deltam", "n/a", "control", "label", "cbf", "m0scan"]).timings
    assert (timing.controls.tolist(), timing.labels.tolist()) == ([1, 4], [0, 5])


def test_a_volume_with_no_partner_is_left_out_with_a_caution():
    acquisition = describe([*PAIRS, "control"])
    assert acquisition.timings[0].controls.tolist() == [1, 3]
    assert "3 controls and 2 labels" in acquisition.cautions[0]


def test_m0_has_its_own_repetition_time():
    assert describe(RepetitionTimePreparation=[2, 4, 4, 4, 4]).m0.recovery == (2,)


def test_ge_as_dcm2niix_describes_it():
    fields = {"M0Type": None, "BackgroundSuppression": None, "RepetitionTimePreparation": None}
    acquisition = describe(["deltam", "m0scan"], Manufacturer="GE MEDICAL SYSTEMS", NumberOfExcitations=3, **fields)
    assert (acquisition.m0.recovery, acquisition.excitations) == ((2,), 3)
    assert choose_constants(acquisition).model.efficiency == pytest.approx(0.85 * 0.95**4)


@pytest.mark.parametrize(
    ("name", "slices", "labeling", "delays", "pairs", "m0", "efficiency"),
    [
        ("asl001", 40, "PCASL", 1, 1, "included", 0.85 * 0.95**4),
        ("asl002", 20, "PCASL", 1, 35, "separate", 0.85 * 0.95**2),
        ("asl003", 20, "PASL", 10, 10, "separate", 0.98 * 0.95**2),
        ("asl004", 24, "PCASL", 6, 48, "separate", 0.88),
        ("asl005", 30, "PCASL", 1, 8, "separate", 0.85 * 0.95**4),
    ],
)
def test_the_bids_examples(shared_data, name, slices, labeling, delays, pairs, m0, efficiency):
    (folder,) = (shared_data / "asl" / "sidecars" / name).glob("sub-*/perf")
    sidecars = {path.stem.rpartition("_")[2]: json.loads(path.read_text()) for path in folder.glob("*.json")}
    types = read_context(next(folder.glob("*_aslcontext.tsv")))
    acquisition = describe(types, sidecars["asl"], (64, 64, slices), sidecars.get("m0scan"))
    assert (acquisition.labeling, len(acquisition.timings), acquisition.m0.source) == (labeling, delays, m0)
    assert sum(len(timing.controls) for timing in acquisition.timings) == pairs
    assert choose_constants(acquisition).model.efficiency == pytest.approx(efficiency)


SCALARS = st.none() | st.booleans() | st.floats() | st.floats(0, 5) | st.integers() | st.text(max_size=5)
VALUES = SCALARS | st.lists(SCALARS | st.lists(SCALARS, max_size=1), max_size=6) | st.just({"a": 1})
OPTIONAL = [
    *("LabelingEfficiency", "BackgroundSuppressionNumberPulses", "BackgroundSuppressionPulseTime", "M0Estimate"),
    *("AcquisitionVoxelSize", "EchoTime", "FlipAngle", "SliceEncodingDirection", "RepetitionTime", "Manufacturer"),
]


@settings(max_examples=500)
@given(
    base=st.sampled_from([{}, PASL, TWO_D, {"M0Type": "Estimate"}, {"Manufacturer": "GE", "Units": "mL/100g/min"}]),
    fields=st.dictionaries(st.sampled_from([*PCASL, *PASL, *TWO_D, *OPTIONAL]), VALUES, max_size=2),
    types=st.just(PAIRS) | st.lists(st.sampled_from([*PAIRS, "deltam", "cbf", "n/a"]), min_size=1, max_size=5),
)
def test_any_sidecar_gives_a_clear_error_or_a_finite_flow(base, fields, types):
    with suppress(DataError):
        acquisition = describe(types, **base | fields)
        model = choose_constants(acquisition).model
        if acquisition.content != "cbf":
            last = acquisition.timings[-1]
            assert 0 < single_delay_flow(0.01, last.delay, last.bolus, model) < np.inf


@pytest.mark.parametrize(
    ("name", "value", "others"),
    [
        ("AcquisitionVoxelSize", [64, 57, 16], {}),  # the matrix, as in OpenNeuro's ds000240
        ("AcquisitionVoxelSize", "3x3x6", {}),
        ("EchoTime", "12 ms", {}),
        ("FlipAngle", "90°", {}),
        ("SliceEncodingDirection", "z", {}),
        ("BackgroundSuppressionNumberPulses", "two", {}),
        ("BackgroundSuppressionPulseTime", "1.2;1.7", {"BackgroundSuppression": True, "LabelingEfficiency": 0.7}),
        ("RepetitionTimePreparation", 4000, {"M0Type": "Estimate", "M0Estimate": 900}),
    ],
)
def test_a_fault_in_a_field_that_flow_does_not_need_is_a_warning_with_the_value(name, value, others):
    acquisition = describe(PAIRS[1:], **others | {name: value})
    (caution,) = acquisition.cautions
    assert name in caution and repr(value) in caution
    assert repr(replace(acquisition, cautions=())) == repr(describe(PAIRS[1:], **others | {name: None}))


@pytest.mark.parametrize(
    ("fields", "labeling", "efficiency"),
    [({}, "PCASL", 0.85), ({"CASLType": "single-coil"}, "CASL", 0.68), ({"Manufacturer": "Siemens"}, "CASL", 0.68)],
)
def test_ges_spiral_is_pseudo_continuous_whatever_dcm2niix_wrote(fields, labeling, efficiency):
    acquisition = describe(["m0scan", "deltam"], **{"Manufacturer": "GE", "ArterialSpinLabelingType": "CASL"} | fields)
    assert (acquisition.labeling, choose_constants(acquisition).model.efficiency) == (labeling, efficiency)
    assert bool(acquisition.cautions) == (labeling == "PCASL")


@pytest.mark.parametrize(("tesla", "seconds"), [(1.5, 1.4), (1.494, 1.4), (3, 1.6), (7, 2.1)])
def test_ges_blood_t1_follows_the_field(tesla, seconds):
    assert choose_constants(describe(MagneticFieldStrength=tesla), "ge").record["BloodT1"].value == seconds
