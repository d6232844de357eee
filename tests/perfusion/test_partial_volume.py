import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from bids_app.imaging.volume import Grid, Volume, scaling
from bids_app.perfusion import partial_volume
from tests.perfusion import phantom


def random_fractions(seed, shape=(6, 6, 6)):
    return np.random.default_rng(seed).dirichlet([1, 1, 0.5], shape).astype(np.float32)


@given(st.integers(0, 100), st.floats(20, 100), st.floats(0, 40))
def test_even_flows_are_recovered_from_any_mixture(seed, grey, white):
    fractions = random_fractions(seed)
    flows = partial_volume.tissue_flows(fractions @ [grey, white, 0], fractions)
    assert np.isfinite(flows).mean() > 0.6
    assert np.nanmax(np.abs(flows - [grey, white])) < 0.01 * max(grey, white)


def test_a_voxel_is_the_least_squares_fit_of_its_known_neighbours():
    fractions, flow = random_fractions(0), np.random.default_rng(1).normal(40, 10, (6, 6, 6))
    fractions[0, 3, 3], flow[1, 2, 2] = (0.5, 0.5, 0), np.nan
    box = np.s_[0:2, 2:5, 2:5]
    known = np.isfinite(flow[box])
    expected = np.linalg.lstsq(fractions[box][known][:, :2], flow[box][known])[0]
    np.testing.assert_allclose(partial_volume.tissue_flows(flow, fractions)[0, 3, 3], expected, rtol=2e-3)


def test_tissues_that_cannot_be_told_apart_get_no_value():
    fractions = np.tile(np.float32([0.6, 0.4, 0]), (5, 5, 5, 1))
    assert np.isnan(partial_volume.tissue_flows(np.full((5, 5, 5), 44.0), fractions)).all()


def test_an_absent_tissue_gets_no_value_and_spoils_nothing():
    flows = partial_volume.tissue_flows(np.full((5, 5, 5), 30.0), np.tile(np.float32([0.5, 0, 0.5]), (5, 5, 5, 1)))
    np.testing.assert_allclose(flows[..., 0], 60, rtol=1e-3)
    assert np.isnan(flows[..., 1]).all()


def test_bright_csf_does_not_raise_the_m0_of_grey_matter():
    fractions = random_fractions(3)
    pure = partial_volume.tissue_m0(fractions @ [1000, 800, 2500.0], fractions)
    np.testing.assert_allclose(np.nanmean(pure, axis=(0, 1, 2)), (1000, 800), rtol=0.02)


def test_maps_are_averaged_over_the_voxel_not_sampled_at_its_centre():
    sheets = np.zeros((24, 24, 24, 1), np.float32)
    sheets[:, :, 3::6] = 1
    grid = Grid((4, 4, 4), scaling(6.0, 2.5))
    averaged = partial_volume.average_over_voxels(Volume(sheets, np.eye(4)), grid, np.eye(4))
    np.testing.assert_allclose(averaged.data, 1 / 6, atol=0.025)


def test_stated_blur_takes_the_papers_voxels_to_their_resolution():
    blur = partial_volume.stated_blur((3.3, 3.3, 4), Grid((9, 9, 9), scaling(np.array([1.9, 1.9, 4]))))
    np.testing.assert_allclose(np.hypot(blur, (1.9, 1.9, 4)), (3.3, 3.3, 4))


@pytest.mark.parametrize("fwhm", [(0, 0, 0), (0, 0, 12), (9, 9, 9)])
def test_blur_that_no_sidecar_states_is_measured(fwhm):
    sharp = phantom.still_fractions()
    flow = gaussian_filter(phantom.image(phantom.FLOW), np.array(fwhm) / 2.355 / 6)
    flow += np.random.default_rng(0).normal(0, 3, flow.shape)
    flow[sharp.sum(axis=-1) < 0.5] = np.nan
    found = partial_volume.measure_blur(flow, Volume(sharp, phantom.GRID.affine), np.zeros(3), 2)
    np.testing.assert_allclose(found, fwhm, atol=1.01)
