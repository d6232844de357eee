import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from bids_app.imaging.spline import Spline
from bids_app.perfusion.motion import Motion, estimate_motion
from bids_app.perfusion.realignment import distance_mm, parameters_of, pose_from
from bids_app.perfusion.subtraction import outlying, subtract
from tests.perfusion import phantom
from tests.perfusion.phantom import describe, fractions, rigid, series_of, volume_of

CENTRE = np.array([0.0, -18.0, 12.0])
SIX = st.tuples(*[st.floats(-20, 20)] * 3, *[st.floats(-0.3, 0.3)] * 3).map(np.array)


def errors_mm(motion, truth):
    """Of each pose relative to the first, since the corrected position is arbitrary."""
    found = list(motion.poses.values())
    return [
        distance_mm(ours @ np.linalg.inv(found[0]), true @ np.linalg.inv(truth[0]), CENTRE)
        for ours, true in zip(found, truth, strict=True)
    ]


def contrast(delay):
    """What background suppression leaves of each tissue in each slice, as it recovers."""
    time = delay + 0.04 * np.arange(phantom.GRID.shape[2])[:, None]
    return 0.03 + np.abs(1 - 1.6 * np.exp(-time / np.array([1.3, 0.8, 4.0])))


@given(SIX)
def test_a_pose_is_rigid_and_gives_back_its_parameters(parameters):
    pose = pose_from(parameters, CENTRE)
    np.testing.assert_allclose(pose[:3, :3] @ pose[:3, :3].T, np.eye(3), atol=1e-12)
    np.testing.assert_allclose(parameters_of(pose, CENTRE), parameters, atol=1e-9)


def test_small_turns_are_right_handed_radians():
    turn = pose_from(np.array([0, 0, 0, 0.01, -0.02, 0.03]), np.zeros(3))
    np.testing.assert_allclose(turn, rigid(degrees=np.degrees([0.01, -0.02, 0.03])), atol=1e-5)


@given(SIX)
def test_distance_is_the_rms_movement_of_a_sphere(parameters):
    points = CENTRE + 50 * np.vstack([np.eye(3), -np.eye(3)])
    pose = pose_from(parameters, CENTRE)
    moved = points @ pose[:3, :3].T + pose[:3, 3] - points
    assert distance_mm(pose, np.eye(4), CENTRE) == pytest.approx(np.sqrt((moved**2).sum(axis=1).mean()), abs=1e-9)


def test_spline_equals_scipy_and_is_missing_outside():
    generator = np.random.default_rng(0)
    data, points = generator.random((9, 8, 7)), generator.uniform(0, 6, (200, 3)).astype(np.float32)
    spline = Spline(data, exact=True)
    np.testing.assert_allclose(spline(points, np.eye(4)), map_coordinates(data, points.T, mode="nearest"), atol=1e-4)
    assert np.isnan(spline(np.array([[3, 3, 6.6]]), np.eye(4))).all()


def test_known_motion_is_recovered_and_leaves_a_cleaner_difference():
    generator, types = np.random.default_rng(2), ["label", "control"] * 4
    truth = [rigid(generator.normal(0, 1.5, 3), generator.normal(0, 1.5, 3)) for _ in types]
    series = series_of([volume_of(kind, shares=fractions(pose)) for kind, pose in zip(types, truth, strict=True)], 3)
    acquisition = describe(types)
    motion = estimate_motion(series, acquisition)
    assert max(errors_mm(motion, truth)) < 0.15
    corrected, raw = (np.nanstd(subtract(series, acquisition, m).means) for m in (motion, Motion({}, CENTRE)))
    assert corrected < raw / 3


@pytest.mark.parametrize("static", [1.0, 0.1, 0.02])
def test_the_label_is_not_motion(static):
    types = ["control", "label"] * 4
    top_half = phantom.simple_series(types, static=static).crop((slice(0, 30), slice(0, 36), slice(13, 27)))
    motion = estimate_motion(top_half, describe(types))
    controls, labels = (np.mean(list(motion.poses.values())[start::2], axis=0) for start in (0, 1))
    # The shift that would fake a twentieth of the label at the brain's edge, which is about a voxel wide.
    assert distance_mm(controls, labels, CENTRE) < 0.05 * phantom.pcasl_label()[0] / static * 6


@pytest.mark.parametrize("delays", [[0.3, 0.9, 1.8] * 3, [0.3, 0.3, 0.9, 0.9, 1.8, 1.8], [0.3, 0.9, 1.8]])
def test_contrast_that_changes_with_delay_is_not_motion(delays):
    delays, types = np.repeat(delays, 2), ["control", "label"] * len(delays)
    volumes = [volume_of(kind, phantom.pcasl_label(d), contrast(d)) for kind, d in zip(types, delays, strict=True)]
    motion = estimate_motion(series_of(volumes, 1), describe(types, PostLabelingDelay=delays.tolist()))
    assert motion.displacement_mm.max() < 0.1


def test_a_move_between_two_delays_is_found():
    delays, types = [0.9] * 4 + [1.8] * 4, ["control", "label"] * 4
    truth = [np.eye(4)] * 4 + [rigid((3, -2, 2), (3, 0, 0))] * 4
    volumes = [
        volume_of(kind, static=contrast(delay), shares=fractions(pose))
        for kind, delay, pose in zip(types, delays, truth, strict=True)
    ]
    assert max(errors_mm(estimate_motion(series_of(volumes, 1), describe(types, PostLabelingDelay=delays)), truth)) < 1


def test_a_blank_volume_is_an_outlier_and_no_motion():
    types = ["control", "label"] * 4
    series = phantom.simple_series(types)
    series.data[..., 3] = 0
    motion = estimate_motion(series, describe(types))
    assert motion.displacement_mm.max() < 0.05
    assert subtract(series, describe(types), motion).outliers == (2,)


@given(st.integers(3, 60), st.integers(0, 100))
def test_plain_noise_has_no_outliers_and_a_noisy_pair_is_one(count, seed):
    generator = np.random.default_rng(seed)
    pairs = generator.normal(5, 3, (count, 2000))
    assert not outlying(pairs).any()
    pairs[1] += generator.normal(0, 20, 2000)
    assert np.flatnonzero(outlying(pairs)).tolist() == [1]


def test_a_pair_that_lost_its_label_is_an_outlier():
    pairs = np.random.default_rng(0).normal(5, 10, (12, 5000))
    pairs[7] -= 5
    assert np.flatnonzero(outlying(pairs)).tolist() == [7]
