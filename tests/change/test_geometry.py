import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from bids_app.change.borders import Borders
from bids_app.change.halfway import rigid_start
from bids_app.change.nodes import STRIDE, node_shape, spread
from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.transform import Transform
from tests.heads import affine, triples

SEEDS = st.integers(0, 2**16)
RIGID = st.builds(affine, triples(-100, 100), triples(-100, 100))


@given(SEEDS)
def test_spreading_is_the_transpose_of_interpolating(seed):
    random = np.random.default_rng(seed)
    nodes, places, values = random.random((4, 5, 6)), np.float32(3 * random.random((50, 3))), random.random(50)
    assert np.vdot(spread(places, values[None], nodes.shape), nodes) == pytest.approx(
        values @ interpolate(nodes, places), rel=1e-5
    )


@given(SEEDS, arrays(float, (3, 4), elements=st.floats(-0.1, 0.1)))
def test_a_linear_field_grows_any_shape_by_its_trace(seed, matrix):
    labels = np.pad(np.random.default_rng(seed).integers(0, 3, (6, 7, 5)), 1)
    places = STRIDE * np.moveaxis(np.indices(node_shape(labels.shape)), 0, -1)
    growth = Borders([labels], 3).growth(np.float32(places @ matrix[:, :3].T + matrix[:, 3]))
    assert growth[1:] == pytest.approx(np.trace(matrix) * np.bincount(labels.ravel())[1:], abs=1e-4)


@given(RIGID, RIGID)
def test_the_halfway_space_joins_two_poses_and_favours_neither(one, other):
    shape = affine(sizes=(0.8, 0.9, 0.85))
    first, second = Transform(one @ shape), Transform(other @ shape)
    to_first, to_second = rigid_start(first, second)
    assert to_second @ np.linalg.inv(to_first) == pytest.approx(other @ np.linalg.inv(one), abs=1e-6)
    assert rigid_start(second, first)[0] == pytest.approx(to_second, abs=1e-6)
