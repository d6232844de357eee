import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from bids_app.imaging.arrays import c_ordered, dilated, eroded, interleaved, masked

NOISE = np.random.default_rng(0).random((19, 12, 7), np.float32)


@given(st.floats(0, 0.3), st.integers(1, 4))
def test_morphology_equals_scipy(share, steps):
    seeds, within = np.less(NOISE, share), NOISE[::-1] < 0.7
    expected = ndimage.binary_dilation(seeds, iterations=steps, mask=within)
    np.testing.assert_array_equal(dilated(seeds, steps, within), expected)
    np.testing.assert_array_equal(eroded(~seeds, steps), ndimage.binary_erosion(~seeds, None, steps, border_value=1))


@given(st.permutations(range(3)))
def test_copies_keep_every_value_in_place(order):
    view = NOISE.transpose(order)[::-1]
    np.testing.assert_array_equal(c_ordered(view), view)
    np.testing.assert_array_equal(interleaved(np.stack([view, -view])), np.stack([view, -view], axis=-1))
    np.testing.assert_array_equal(masked(view[..., None], view > 0.5)[:, 0], view[view > 0.5])
