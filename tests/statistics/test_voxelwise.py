"""Enhancement against nilearn's, and voxel-wise tests of made-up images."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nilearn.mass_univariate._utils import calculate_tfce
from scipy import ndimage

from bids_app.imaging.volume import Volume, scaling
from bids_app.statistics.clusters import find_clusters
from bids_app.statistics.enhancement import cluster_support, enhance, face_neighbours
from bids_app.statistics.model import LinearModel
from bids_app.statistics.voxelwise import Lattice, voxelwise_test
from tests.statistics.test_model import robust_fit

AFFINE = scaling(1.5, np.array([-10.0, 0.0, 20.0]))


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([0.0, 1.5]), st.floats(0.3, 1))
def test_enhancement_equals_nilearns(seed, sigma, filled):
    random = np.random.default_rng(seed)
    mask = random.random((9, 12, 7)) <= filled
    t = (ndimage.gaussian_filter(random.normal(size=mask.shape), sigma) * mask).astype(np.float32)
    expected = calculate_tfce(t[..., None].astype(float), ndimage.generate_binary_structure(3, 1))[..., 0]
    assert enhance(t[mask], face_neighbours(mask)) == pytest.approx(expected[mask], rel=1e-6, abs=1e-9)


def test_support_is_the_integral_whatever_else_the_map_holds():
    """A plateau of 16 voxels at t = 3 has the integral 4 * 3³ / 3."""
    neighbours = face_neighbours(np.ones((1, 1, 18), bool))
    for elsewhere in (0, -6):
        assert cluster_support(np.array([3.0] * 16 + [0, elsewhere]), neighbours)[0] == pytest.approx(36, rel=0.04)
    assert not enhance(np.zeros(18), neighbours).any()


def test_the_lattice_interpolates_linearly():
    lattice, ramp = Lattice(np.ones((5, 7, 3), bool), 2), np.tensordot([1, 2, 3], np.indices((5, 7, 3)), 1)
    assert lattice.interpolate(ramp[lattice.points]) == pytest.approx(ramp.ravel(), abs=1e-4)


@pytest.mark.parametrize("smoothing_mm", [4, 8])
def test_a_loss_is_found_where_it_is(smoothing_mm):
    random, ill, shape = np.random.default_rng(0), np.arange(40) < 15, (24, 20, 16)
    images = 1 + ndimage.gaussian_filter(random.normal(size=(40, *shape)), (0, 2, 2, 2), mode="wrap")
    images[ill, 3:9, 4:10, 5:11] -= 0.2
    images[0, -1], images[:, :, -1] = np.nan, images[:, :, -1] / 20
    age, mask = random.normal(size=(40, 1)), Volume(np.ones(shape, bool), AFFINE)
    model, blocks = LinearModel.of(np.arange(40), 1.0 * ill, age), np.array_split(images.reshape(40, -1), 3, axis=1)
    t, p = voxelwise_test(model, blocks, mask, least_mean=0.1, smoothing_mm=smoothing_mm, draws=199, seed=0)

    assert t.data[5, 7, 9] == pytest.approx(robust_fit(images[:, 5, 7, 9], ill, age).tvalues[0], rel=1e-5)
    assert np.isnan(t.data[-1]).all() and np.isnan(p.data[:, -1]).all() and np.isfinite(p.data[:-1, :-1]).all()
    assert (p.data[3:9, 4:10, 5:11] < 0.05).mean() > 0.95 and not (p.data[14:] < 0.05).any()
    (cluster,) = find_clusters(t, p, np.where(np.indices(shape)[0] < 7, 17, 18))
    assert (cluster.sign, cluster.p_fwe) == (-1, pytest.approx(1 / 200))
    assert list(cluster.regions) == ["left_hippocampus", "left_amygdala"]
    assert cluster.volume_ml == pytest.approx((p.data < 0.05).sum() * 1.5**3 / 1000)
    assert cluster.peak == pytest.approx(AFFINE[:3] @ [*np.unravel_index(np.nanargmin(t.data), shape), 1])
