"""Whole scans of a brain whose flow is known, among them the inputs on which other tools have failed."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from bids_app.errors import DataError
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume
from bids_app.perfusion.alignment import align_to_head
from bids_app.perfusion.quality import DOUBTFUL_ALIGNMENT
from bids_app.perfusion.realignment import distance_mm
from bids_app.perfusion.regions import RegionalFlows, warp_flow
from tests.perfusion import phantom
from tests.perfusion.phantom import PAIRS, grey_flow, measure, pcasl_label, rigid, series_of, simple_series, volume_of

TRUE_FLOW = pytest.approx(60, rel=0.03)
CENTRE = phantom.GRID.centre
GE = {
    "Manufacturer": "GE",
    "PostLabelingDelay": 2.025,
    "LabelingDuration": 1.45,
    "RepetitionTimePreparation": 4.886,
    "BackgroundSuppression": True,
    "BackgroundSuppressionNumberPulses": 4,
    "TotalAcquiredPairs": 3,
}


def ge_series(gain, efficiency=0.85 * 0.95**4, blood_t1=1.65, tissue_t1=1.3):
    difference = volume_of("deltam", pcasl_label(2.025, 1.45, efficiency, blood_t1))
    return series_of([volume_of("m0scan") * (1 - np.exp(-2 / tissue_t1)), gain * difference])


def regions(perfusion):
    return RegionalFlows(perfusion, phantom.head().gm, phantom.head().wm).of_structures(phantom.labels())


def only_reason(perfusion, status):
    assert perfusion.quality.status == status
    (reason,) = perfusion.quality.reasons
    return reason


@pytest.fixture(scope="module")
def plain():
    return measure(simple_series())


def test_flow_of_the_mixture_and_of_each_tissue(plain):
    inside = phantom.still_fractions()[..., :2].sum(axis=-1) > 0.9
    assert plain.cbf.data[inside].mean() == pytest.approx(phantom.image(phantom.FLOW)[inside].mean(), rel=0.03)
    assert grey_flow(plain) == TRUE_FLOW
    assert np.nanmedian(plain.wm_cbf.data) == pytest.approx(20, rel=0.1)
    assert plain.quality.status == "pass"
    assert plain.att is None


def test_snr_is_the_mean_difference_over_the_noise_of_the_background(plain):
    grey = phantom.still_fractions()[..., 0] > 0.7
    assert plain.quality.metrics["SNR"] == pytest.approx(volume_of("deltam")[grey].mean() / 0.1, rel=0.05)


def test_regions_hold_the_flow_of_their_tissue(plain):
    rows = regions(plain)
    assert rows["total_gm"].cbf_relative == 1
    assert rows["total_gm"].cbf < 55
    for name in ("total_gm", "left_hippocampus", "right_parietal_gm"):
        assert rows[name].cbf_pvc == pytest.approx(60, rel=0.05)
        assert rows[name].coverage > 0.97
    assert rows["left_cerebral_white_matter"].cbf_pvc == pytest.approx(20, rel=0.1)
    assert "left_lateral_ventricle" not in rows


def test_atlas_regions_are_measured_in_the_tissue_that_they_hold(plain):
    flows = RegionalFlows(plain, phantom.head().gm, phantom.head().wm)
    fluid = phantom.head().csf.data > 0.9
    atlas = phantom.labels().with_data(np.where(fluid, 300, phantom.labels().data))
    rows = flows.of_atlas(atlas, {"grey": (17, 53), "white": (2,), "fluid": (300,), "absent": (999,)})
    assert [rows[name].tissue for name in ("grey", "white", "fluid", "absent")] == ["GM", "WM", None, None]
    assert rows["grey"].cbf_pvc == pytest.approx(60, rel=0.05)
    assert np.isnan(rows["absent"].cbf)


def test_low_flow_on_the_left_is_found_on_the_left_whatever_the_voxel_order():
    label = np.where(np.arange(30)[:, None, None, None] < 15, 0.6, 1) * pcasl_label()
    turned = simple_series(label=label).reoriented(np.diag([-1.0, 1, 1, 1])[:, [1, 0, 2, 3]])
    rows = regions(measure(turned))
    assert rows["left_temporal_gm"].cbf_pvc == pytest.approx(36, rel=0.05)
    assert rows["right_temporal_gm"].cbf_pvc == pytest.approx(60, rel=0.05)


def test_what_a_slab_misses_is_missing_not_zero():
    perfusion = measure(simple_series().crop((slice(0, 30), slice(0, 36), slice(13, 24))))
    rows = regions(perfusion)
    assert distance_mm(perfusion.t1w_to_asl, np.eye(4), CENTRE) < 1
    assert rows["left_cerebellum"].coverage < 0.02
    assert np.isnan([rows["left_cerebellum"].cbf, rows["left_cerebellum"].cbf_pvc]).all()
    assert 0.1 < rows["temporal_gm"].coverage < 0.5
    assert rows["temporal_gm"].cbf_pvc == pytest.approx(60, rel=0.05)
    warped = warp_flow(perfusion.gm_cbf, phantom.head().gm.grid, Transform(perfusion.t1w_to_asl)).data
    assert np.isnan(warped[:, :, :24]).all()
    assert np.nanpercentile(warped, 1) > 40


@pytest.mark.parametrize(
    "offset", [rigid((50, 0, 0), (20, 0, 0)), rigid((-29, 29, -29), (0, -14, 14)), rigid((0, -30, 40), (-12, 12, 10))]
)
def test_a_wrong_header_is_recovered_within_a_millimetre(offset):
    images = (Volume(volume_of(kind), offset @ phantom.GRID.affine) for kind in ("m0scan", "deltam"))
    assert distance_mm(align_to_head(*images, phantom.head()).matrix @ offset, np.eye(4), CENTRE) < 1


def test_the_perfusion_image_is_registered_when_ringing_spoils_m0():
    radius = np.hypot(*np.ogrid[-12:18, -22:14])[..., None]
    ringing = 0.1 * volume_of("m0scan") + 1500 * (1 + np.cos(radius * 1.5)) * (radius < 13)
    images = (Volume(data, phantom.GRID.affine) for data in (ringing, volume_of("deltam")))
    alignment = align_to_head(*images, phantom.head())
    assert distance_mm(alignment.matrix, np.eye(4), CENTRE) < 1
    assert alignment.score > DOUBTFUL_ALIGNMENT


@pytest.mark.parametrize("axis", [1, 2])
def test_a_mirrored_header_fails(axis):
    series = simple_series()
    assert "wrong orientation" in only_reason(measure(series.with_data(np.flip(series.data, axis))), "fail")


def test_a_scan_that_is_not_of_the_brain_fails():
    ball = np.linalg.norm(np.indices(phantom.GRID.shape).T - (15, 18, 13), axis=-1).T < 12
    perfusion = measure(series_of([ball * level for level in (1000, 1000, 994, 1000, 994)], 1))
    assert "does not fit the anatomy" in only_reason(perfusion, "fail")


@pytest.mark.parametrize("fields", [{"AcquisitionVoxelSize": [11, 11, 11]}, {}])
def test_blur_does_not_read_as_low_flow(fields):
    sigma = np.sqrt(11**2 - 6**2) / 2.355 / 6
    perfusion = measure(series_of([gaussian_filter(volume_of(kind), sigma) for kind in PAIRS]), **fields)
    assert grey_flow(perfusion) == TRUE_FLOW


@pytest.mark.parametrize("direction", ["k", "k-"])
def test_each_slice_has_its_own_delay(direction):
    times = 0.03 * np.arange(27)
    series = simple_series(label=pcasl_label(1.8 + (times if direction == "k" else times[::-1])))
    perfusion = measure(series, MRAcquisitionType="2D", SliceTiming=times.tolist(), SliceEncodingDirection=direction)
    for part in (np.s_[..., :9], np.s_[..., 18:]):
        assert np.nanmedian(perfusion.gm_cbf.data[part]) == TRUE_FLOW


def test_pasl_with_q2tips():
    label = 2 * 0.98 * phantom.FLOW / 5400 * 0.7 * np.exp(-1.8 / 1.65)
    fields = {"BolusCutOffFlag": True, "BolusCutOffDelayTime": [0.7, 1.6], "BolusCutOffTechnique": "Q2TIPS"}
    assert grey_flow(measure(simple_series(label=label), ArterialSpinLabelingType="PASL", **fields)) == TRUE_FLOW


def test_many_delays_with_unequal_repeats_and_two_m0_last():
    delays = [*np.repeat([0.5, 1.0, 1.0, 1.5, 2.0, 2.0, 2.0], 2).tolist(), 0, 0, 0]
    types = ["label", "control"] * 7 + ["noRF", "m0scan", "m0scan"]
    series = series_of([volume_of(kind, pcasl_label(delay)) for kind, delay in zip(types, delays, strict=True)])
    perfusion = measure(series, types, PostLabelingDelay=delays, LabelingDuration=[1.8] * 14 + [0] * 3)
    assert grey_flow(perfusion) == TRUE_FLOW
    assert np.nanmedian(perfusion.att.data[phantom.still_fractions()[..., 0] > 0.8]) == pytest.approx(1.0, abs=0.03)


def test_ge_many_delays_with_holes_in_m0_give_no_wild_value():
    delays = [0, 0.7, 1.2, 2.2]
    m0 = volume_of("m0scan") * (1 - np.exp(-2 / 1.3))
    m0[14:17, 10:13, 16:18] = 1e-9
    differences = [96 * volume_of("deltam", pcasl_label(delay, 1.45, 0.85 * 0.95**4)) for delay in delays[1:]]
    perfusion = measure(
        series_of([m0, *differences], 0), ["m0scan"] + ["deltam"] * 3, **GE | {"PostLabelingDelay": delays}
    )
    assert grey_flow(perfusion) == TRUE_FLOW
    assert np.nanmax(np.abs(perfusion.cbf.data)) < 200
    assert np.isnan(perfusion.cbf.data[14:17, 10:13, 16:18]).all()
    assert perfusion.quality.metrics["ExcludedVoxels"] >= 18


@pytest.mark.parametrize(
    ("gain", "fields", "options", "recorded"),
    [(96, {}, {}, 96), (64, {"NumberOfExcitations": 2}, {}, 64), (1, {}, {}, None), (96, {}, {"m0_scale": 96}, None)],
)
def test_the_ge_factor_is_applied_once_and_only_where_the_data_carry_it(gain, fields, options, recorded):
    perfusion = measure(ge_series(gain), ["m0scan", "deltam"], options, **GE, **fields)
    assert grey_flow(perfusion) == TRUE_FLOW
    assert getattr(perfusion.constants.get("DifferenceScale"), "value", None) == recorded


def test_ge_constants_give_the_scanners_numbers():
    perfusion = measure(ge_series(96, 0.6, 1.6, 1.2), ["m0scan", "deltam"], {"constant_set": "ge"}, **GE)
    consensus = measure(ge_series(96), ["m0scan", "deltam"], **GE)
    assert grey_flow(perfusion) == pytest.approx(grey_flow(consensus), rel=0.003)


def test_an_unknown_factor_fails_and_is_named():
    perfusion = measure(ge_series(96), ["m0scan", "deltam"], **GE | {"Manufacturer": None})
    assert "32 times the number of excitations" in only_reason(perfusion, "fail")


def test_a_siemens_factor_fails_until_it_is_given():
    series = simple_series()
    series.data[..., 0] /= 10
    assert "--m0-scale" in only_reason(measure(series), "fail")
    assert grey_flow(measure(series, options={"m0_scale": 10})) == TRUE_FLOW


def test_an_included_m0_with_no_preparation_time_uses_the_repetition_time():
    series = simple_series()
    series.data[..., 0] *= 1 - np.exp(-3.8 / 1.3)
    perfusion = measure(series, RepetitionTimePreparation=0, RepetitionTime=3.8)
    assert grey_flow(perfusion) == TRUE_FLOW
    assert "RepetitionTime (3.8 s)" in only_reason(perfusion, "warn")


def test_a_separate_m0_on_another_grid_after_the_head_moved():
    brain = phantom.still_fractions().sum(axis=-1) > 0.9
    grid = phantom.GRID.with_spacing(5.0)
    shares = phantom.fractions(rigid((5, -4, 3), (4, 0, 0)), grid)
    m0 = series_of([volume_of("m0scan", shares=shares) * (1 - np.exp(-2 / 1.3))], grid=grid)
    fields = {"M0Type": "Separate", "m0": {"RepetitionTimePreparation": 2}}
    perfusion = measure(simple_series(PAIRS[1:]), PAIRS[1:], {"separate_m0": m0}, **fields)
    assert grey_flow(perfusion) == TRUE_FLOW
    assert np.percentile(np.abs(perfusion.reference.data - volume_of("m0scan"))[brain], 95) < 0.05 * phantom.M0[0]


@pytest.mark.parametrize("shift", [0, 8])
def test_one_difference_with_a_separate_m0(shift):
    m0 = series_of([volume_of("m0scan", shares=phantom.fractions(rigid((0, shift, 0))))])
    fields = {"M0Type": "Separate", "m0": {"RepetitionTimePreparation": 8}}
    perfusion = measure(simple_series(["deltam"]), ["deltam"], {"separate_m0": m0}, **fields)
    assert grey_flow(perfusion) == TRUE_FLOW
    assert np.isnan(perfusion.quality.metrics["MeanFramewiseDisplacement"])


@pytest.mark.parametrize(("part", "gain"), [(np.s_[:], 0.2), (np.s_[:], 1.15), (np.s_[:], 0), (np.s_[..., 12:13], 0)])
def test_an_m0_volume_that_disagrees_with_the_rest_is_left_out(plain, part, gain):
    types = ["m0scan"] * 2 + PAIRS
    series = simple_series(types)
    series.data[..., 0][part] *= gain
    perfusion = measure(series, types)
    assert grey_flow(perfusion) == pytest.approx(grey_flow(plain), rel=0.003)
    assert "1 of 3 M0 volumes (0, " in only_reason(perfusion, "warn")


def test_two_m0_volumes_that_disagree_give_relative_flow():
    series = simple_series(["m0scan", *PAIRS])
    series.data[..., 1] *= 0.7
    perfusion = measure(series, ["m0scan", *PAIRS])
    assert not perfusion.absolute and "disagree" in only_reason(perfusion, "warn")


def test_m0_volumes_may_differ_by_their_recovery():
    series, tissue_t1 = simple_series(["m0scan", *PAIRS]), np.array([1.3, 0.85, 4.0])
    series.data[..., 0] = phantom.image(phantom.M0 * (1 - np.exp(-2 / tissue_t1)))
    perfusion = measure(series, ["m0scan", *PAIRS], RepetitionTimePreparation=[2, 6, 6, 6, 6, 6])
    assert perfusion.quality.status == "pass"


def test_an_estimate_is_the_m0_of_blood():
    fields = {"M0Type": "Estimate", "M0Estimate": phantom.M0[0] / 0.9}
    assert grey_flow(measure(simple_series(PAIRS[1:]), PAIRS[1:], **fields)) == TRUE_FLOW


def test_unsuppressed_controls_stand_in_for_m0():
    series = simple_series(PAIRS[1:], static=1 - np.exp(-3.7 / 1.3))
    assert grey_flow(measure(series, PAIRS[1:], M0Type="Absent", RepetitionTimePreparation=3.7)) == TRUE_FLOW


@pytest.mark.parametrize(
    ("types", "fields"),
    [(PAIRS[1:], {"M0Type": "Absent"}), (PAIRS[1:], {"M0Type": "Separate"}), (PAIRS, {"M0Type": "Included"})],
)
def test_suppressed_controls_never_stand_in_for_m0(types, fields):
    series = simple_series(types, static=0.1)
    if "m0scan" in types:
        series.data[..., 0] = 0
    perfusion = measure(series, types, BackgroundSuppression=True, **fields)
    assert not perfusion.absolute
    assert "relative" in only_reason(perfusion, "warn")
    row = regions(perfusion)["left_frontal_gm"]
    assert np.isnan([row.cbf, row.cbf_pvc, perfusion.quality.metrics["GreyMatterCBF"]]).all()
    assert row.cbf_relative == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("types", [["cbf"], ["m0scan", "cbf"]])
def test_a_scanners_map_is_not_quantified_again(types):
    series = simple_series(types)
    perfusion = measure(series, types, Units="mL/100g/min", PostLabelingDelay=None)
    known = np.isfinite(perfusion.cbf.data)
    np.testing.assert_array_equal(perfusion.cbf.data[known], series.data[known, -1])
    assert grey_flow(perfusion) == TRUE_FLOW


@pytest.mark.parametrize("first", ["m0scan", "n/a"])
def test_swapped_control_and_label_fail(first):
    perfusion = measure(simple_series(), [first] + ["label", "control"] * 2, BackgroundSuppression=True)
    assert "swapped" in perfusion.quality.failures[0]


def test_failed_labelling_fails():
    perfusion = measure(series_of([volume_of(kind, np.zeros(3)) for kind in PAIRS], 3))
    assert "Labelling probably failed" in only_reason(perfusion, "fail")


def test_an_empty_map_is_never_a_success():
    assert "empty" in only_reason(measure(series_of([volume_of("m0scan")] * 5, 0)), "fail")
    with pytest.raises(DataError, match="blank"):
        measure(series_of([volume_of("noRF")] * 5, 0))
