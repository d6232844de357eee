from math import nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bids_app.classification.section.words import contrast_sides
from bids_app.cohort.section.outliers import OUTLYING, robust_distances
from bids_app.figures.words import plain_name
from bids_app.report import page


@given(st.floats(0, 100))
def test_a_centile_reads_as_flagged_exactly_when_it_is(value):
    shown = {"<1": 0, ">99": 100}.get(text := page.centile(value)) or float(text.replace("<1", "0"))
    assert (shown < 10, shown > 90) == (value < 10, value > 90)


def test_numbers():
    assert [page.amount(value) for value in (1432.6, 45.67, 3.456, nan)] == ["1433", "45.7", "3.46", "n/a"]
    assert [page.signed(value) for value in (-1.26, -0.01)] == ["\N{MINUS SIGN}1.3", "0.0"]
    assert [page.p_value(p) for p in (0.0002, 0.0312, nan, None)] == ["<0.001", "0.031", "n/a", "n/a"]


def test_names():
    assert plain_name("left_temporal_gm_cbf_pvc") == "Left temporal grey matter flow"
    assert plain_name("Left-Inf-Lat-Vent") == "Left-Inf-Lat-Vent"
    assert contrast_sides("AD+FTD:CN") == ("AD+FTD", "CN")
    assert contrast_sides("MCI:AD:36") == ("conversion to AD within 36 months", "stable MCI")


@given(st.lists(st.integers(-100, 100), min_size=3, unique=True))
def test_robust_distances_equal_scipys(values):
    expected = abs(values - np.median(values)) / stats.median_abs_deviation(values, scale="normal")
    assert robust_distances(np.array([*values, nan])) == pytest.approx([*expected, 0], rel=1e-4)


def test_less_of_an_artefact_than_the_others_have_is_no_outlier():
    ringing = np.array([0.0, 0.5, 0.55, 0.6, 0.65, 0.7, 1.2])
    far = 0.6 / stats.median_abs_deviation(ringing, scale="normal")
    assert robust_distances(ringing, usual_most=0.5)[[0, -1]] == pytest.approx([0, far], rel=1e-4)


def test_a_trace_of_an_artefact_among_none_is_no_outlier_but_an_unusual_amount_is():
    trace, unusual = robust_distances(np.array([0.0, 1e-4, 2e-4] * 9 + [0.01, 0.04]), usual_most=0.03)[-2:]
    assert trace < OUTLYING < unusual


def test_a_difference_too_small_to_show_is_no_outlier():
    assert robust_distances(np.array([1] * 50 + [0.999])).max() == pytest.approx(0.1)
