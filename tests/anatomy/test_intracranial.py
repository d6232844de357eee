import numpy as np
import pytest

from bids_app.anatomy.intracranial import RAY_HEIGHTS_MM, skull_heights

FLUID = 0.12


def profile(fluid_mm, marrow=0.9):
    """Cortex up to 0 mm, then CSF, 3 mm of dura and bone that look like it, and marrow."""
    edge = fluid_mm + 3
    return np.interp(RAY_HEIGHTS_MM, [-1, 1, edge - 1, edge + 1], [0.6, FLUID, FLUID, marrow])[None]


def test_the_cavity_follows_the_skull_and_not_the_brain():
    tight, atrophied = (skull_heights(profile(mm), FLUID)[0] for mm in (1, 5))
    assert tight == pytest.approx(1, abs=0.6)
    assert atrophied - tight == pytest.approx(4, abs=0.01)


def test_fat_suppression_does_not_hide_the_skull():
    assert skull_heights(profile(2, marrow=0.35), FLUID)[0] == pytest.approx(2, abs=0.6)


def test_a_ray_that_stays_in_tissue_finds_no_skull():
    assert np.isnan(skull_heights(np.full((1, len(RAY_HEIGHTS_MM)), 0.8), FLUID)).all()
