import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bids_app.anatomy.head import repair
from bids_app.errors import DataError
from bids_app.imaging.volume import Volume

RADIUS = np.linalg.norm(np.indices((40, 40, 40)) - 19.5, axis=0)
INSIDE = RADIUS < 16
BALL = np.where(INSIDE, np.interp(RADIUS, [8, 14, 15], [100, 50, 1]), 0)
NOISE = np.random.default_rng(0).rayleigh(2, BALL.shape)


def repaired(data):
    return repair(Volume(data.astype(np.float32), np.eye(4))).data


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.floats(-500, 500), st.floats(-6, 6), st.booleans())
def test_offset_and_scale_are_undone(offset, power, masked):
    clean = BALL if masked else BALL + NOISE
    np.testing.assert_allclose(repaired((clean + offset) * 10**power) / 10**power, clean, atol=0.3)


@pytest.mark.parametrize(("shift", "filling"), [(-30, 0), (0, -1024)], ids=["standardised in a mask", "padded"])
def test_a_background_that_was_filled_in_is_not_taken_for_the_offset(shift, filling):
    np.testing.assert_allclose(repaired(np.where(INSIDE, BALL + shift, filling)), BALL, atol=1.01)


def test_ringing_below_the_background_moves_nothing():
    np.testing.assert_allclose(repaired(np.where((RADIUS > 16) & (RADIUS < 17), -4, BALL)), BALL, atol=1e-4)


@pytest.mark.parametrize("value", [0, -3, 7, np.nan])
def test_an_image_of_one_value_is_empty(value):
    with pytest.raises(DataError, match="empty"):
        repaired(np.full(BALL.shape, value))
