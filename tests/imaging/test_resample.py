import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from bids_app.imaging.filters import box_mean, gaussian, smooth_within
from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.resample import coarsen, resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, scaling
from tests.heads import AFFINES, triples

NOISE = np.random.default_rng(0).random((9, 12, 7), np.float32)


@given(st.lists(triples(-3, 14), min_size=1, max_size=20), st.tuples(*[st.sampled_from([1, 2, 12])] * 3))
def test_interpolation_equals_scipy(points, shape):
    data = NOISE[: shape[0], : shape[1], : shape[2]]
    expected = ndimage.map_coordinates(data, np.transpose(points), order=1, mode="nearest")
    np.testing.assert_allclose(interpolate(data, np.array(points), fill=None), expected, atol=1e-5)


def test_many_points_and_channels_equal_scipy_by_either_order():
    points, channels = np.random.default_rng(1).uniform(-3, 14, (1300, 3)), np.stack([NOISE, NOISE**2], axis=-1)
    for order in (0, 1):
        expected = [ndimage.map_coordinates(channels[..., c], points.T, order=order, mode="nearest") for c in (0, 1)]
        np.testing.assert_allclose(interpolate(channels, points, order, fill=None).T, expected, atol=1e-5)


@pytest.mark.parametrize("order", [0, 1])
def test_an_image_ends_half_a_voxel_beyond_its_last_centre(order):
    points = np.array([[-0.49, 0, 0], [-0.51, 0, 0], [8, 11, 6.49], [8, 11, 6.51]])
    np.testing.assert_allclose(interpolate(NOISE, points, order, -1), [NOISE[0, 0, 0], -1, NOISE[-1, -1, -1], -1])


@given(triples(0.3, 4))
def test_smoothing_equals_scipy(sigmas):
    expected = ndimage.gaussian_filter(NOISE, sigmas, mode="nearest", truncate=3)
    np.testing.assert_allclose(gaussian(NOISE, np.array(sigmas)), expected, atol=1e-5)


def test_channels_are_filtered_apart():
    channels = np.stack([NOISE, 1 - NOISE, NOISE**2], axis=-1)
    expected = ndimage.uniform_filter(channels, (5, 5, 5, 1), mode="nearest")
    np.testing.assert_allclose(box_mean(channels, 2), expected, atol=1e-5)


def test_what_has_no_weight_does_not_leak_in():
    inside = NOISE > 0.5
    smoothed = smooth_within(Volume(np.where(inside, 7, 1000), np.eye(4)), inside, 2.0)
    np.testing.assert_allclose(smoothed.data, 7, rtol=1e-4)


@given(AFFINES, AFFINES)
def test_a_ramp_is_resampled_to_its_value_at_the_mapped_point(grid_matrix, matrix):
    source, target, slope = Grid((5, 5, 5), scaling(500.0, -1000)), Grid((3, 4, 5), grid_matrix), np.array([1, -2, 3])
    ramp = Volume(Transform().on_grid(source) @ slope, source.affine)
    voxels = np.moveaxis(np.indices((*target.shape, 1))[..., 0], 0, -1) + np.array([0, 0, 0, 1])
    expected = (voxels @ (matrix @ grid_matrix).T)[..., :3] @ slope
    np.testing.assert_allclose(resample(ramp, target, Transform(matrix)).data, expected, atol=0.01)


def test_coarsening_does_not_alias():
    stripes = Volume(np.indices((60, 6, 6))[0] % 2 * 1.0, np.eye(4))
    np.testing.assert_allclose(coarsen(stripes, 3.0).data[2:-2], 0.5, atol=0.01)
