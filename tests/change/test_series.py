from dataclasses import replace
from math import isnan, log, nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_app.change.ageing import norm_slopes
from bids_app.change.pair import PairChange
from bids_app.change.series import WITHHELD, Link, Timepoint, change_rows, flag_change, steps
from bids_app.cohort.cohort import OWN
from bids_app.group import load_cohort
from bids_app.norms.run.step import run_norms
from bids_app.quantities import THICKNESS, VOLUME
from tests.cohorts import healthy, processed_cohort, settings_for

SIZES = {"hippocampus": 7.0, "left_inferior_lateral_ventricle": 0.5, "right_inferior_lateral_ventricle": 0.5}


def visits(*years):
    values = {VOLUME.measure(name): size for name, size in SIZES.items()}
    return [Timepoint(f"ses-{at + 1}", year, 70 + year, values) for at, year in enumerate(years)]


def link(ratio, mismatch_mm=0.2, voxel_mm=1.0):
    ratios = dict.fromkeys(SIZES, 0.0) | {"hippocampus": log(ratio)}
    return Link(PairChange(0.99, np.eye(4), ratios, 1.0, mismatch_mm, voxel_mm))


def rows_of(points, links, name="hippocampus", ageing=None):
    rows = change_rows(points, dict(zip(steps(len(points)), links, strict=True)), ageing)
    return [row for row in rows if row.name == name]


def test_a_row_holds_the_direct_change_and_the_slope_at_the_middle_age():
    (row,) = rows_of(visits(0, 2), [link(0.9)], ageing=lambda age: {"hippocampus": -age / 100})
    assert (row.from_session, row.to_session, row.flag, row.caution) == ("ses-1", "ses-2", "low", "")
    assert (row.percent, row.percent_per_year, row.expected_percent_per_year) == pytest.approx((-10, -5, -0.71))


def test_csf_ages_by_the_room_that_the_brain_gives_up():
    sizes = {"brain": 1000, "total_csf": 400, "extraventricular_csf": 350, "third_ventricle": 50}
    points = [replace(point, values={VOLUME.measure(name): ml for name, ml in sizes.items()}) for point in visits(0, 3)]
    slopes = {"brain": -0.4, "third_ventricle": 1.0}  # 4 mL a year, of which the ventricle takes 0.5
    rows = [rows_of(points, [link(1)], name, lambda _: slopes)[0] for name in ("total_csf", "extraventricular_csf")]
    assert [row.expected_percent_per_year for row in rows] == pytest.approx([1, 1])


@pytest.mark.parametrize(("days", "has_rate"), [(60, False), (88, False), (90, True), (nan, False)])
def test_a_yearly_rate_needs_three_months(days, has_rate):
    (row,) = rows_of(visits(0, days / 365.25), [link(0.99)])
    assert row.percent == pytest.approx(-1) and isnan(row.percent_per_year) != has_rate


@given(st.lists(st.floats(0.8, 1.2), min_size=3, max_size=6))
def test_the_steps_multiply_to_the_whole_span(ratios):
    *each, whole = rows_of(visits(*range(len(ratios))), list(map(link, ratios)))
    assert (whole.from_session, whole.to_session) == ("ses-1", f"ses-{len(ratios)}")
    assert np.prod([1 + row.percent / 100 for row in each]) == pytest.approx(1 + whole.percent / 100)


def test_a_stranger_between_two_visits_leaves_their_change_alone():
    stranger = Link(PairChange(0.3, np.eye(4)))
    *each, whole = rows_of(visits(0, 1, 2), [stranger, stranger, link(0.96)])
    assert all(isnan(row.percent) and isnan(row.noise_percent) and row.caution == WITHHELD for row in each)
    assert [row.flag for row in each] == ["", ""] and whole.percent == pytest.approx(-4)


def test_occupancy_follows_from_the_direct_changes():
    (row,) = rows_of(visits(0, 1), [link(0.81)], "hippocampal_occupancy")
    before, after = 7 / 0.9, 7 * 0.9
    assert row.percent == pytest.approx(100 * (after / (after + 1) / (before / (before + 1)) - 1))


def test_noise_grows_with_poor_and_with_coarse_scans():
    good, poor, coarse = (rows_of(visits(0, 1), [link(1, *own)])[0] for own in ((0.2, 1), (0.6, 1), (0.2, 2)))
    assert 2 < good.noise_percent < min(poor.noise_percent, coarse.noise_percent) / 1.1


@pytest.mark.parametrize(
    ("percent", "ageing", "flag"),
    [
        (-2.9, nan, "normal"),
        (-3.1, nan, "low"),
        (-12, -10, "normal"),
        (-14, -10, "low"),
        (2, -10, "normal"),
        (4, -1, "high"),
    ],
)
def test_a_flag_needs_more_than_noise_and_ageing(percent, ageing, flag):
    assert flag_change(percent, 3.0, ageing) == flag


def test_the_norms_slope_is_that_of_the_true_curve(tmp_path):
    people = healthy(60)
    people["hippocampus"] = people.icv / 1500 * (10 - 0.04 * people.age) * np.random.default_rng(0).normal(1, 0.003, 60)
    processed_cohort(tmp_path, people)
    cohort = load_cohort(settings_for(tmp_path))
    slopes = norm_slopes(run_norms(cohort, None, tmp_path, "linear", False)[OWN].model, cohort)
    assert slopes(70)["hippocampus"] == pytest.approx(-100 * 0.04 / 7.2, rel=0.05)


@pytest.mark.parametrize(("sharpness", "flag"), [(0.71, "high"), (nan, "high"), (0.66, "normal")])
def test_a_blurred_scans_thicker_cortex_is_not_flagged(sharpness, flag):
    cortex = THICKNESS.measure("cortex")
    points = [Timepoint("ses-1", 0, 70, {cortex: 2.43}, 0.71), Timepoint("ses-2", 1, 71, {cortex: 2.58}, sharpness)]
    assert rows_of(points, [link(1.0)], cortex.name)[0].flag == flag


@pytest.mark.parametrize(
    ("years", "ratio", "flag"),
    [(10, 0.95, ""), (nan, 0.95, ""), (10, 0.99, "normal"), (1, 0.95, "low"), (10, 0.8, "low"), (10, 1.05, "high")],
)
def test_a_change_that_unknown_ageing_could_explain_has_no_flag_but_a_larger_one_has(years, ratio, flag):
    assert rows_of(visits(0, years), [link(ratio)], ageing=lambda _: {})[0].flag == flag


@pytest.mark.parametrize(
    ("name", "slope", "flag"),
    [("left_precuneus", -0.6, "normal"), ("left_insula", -0.1, "low"), ("left_postcentral", -0.2, "low")],
)
def test_a_parcel_without_a_norm_ages_as_its_lobe(name, slope, flag):
    points = [replace(point, values={VOLUME.measure(name): 10.0}) for point in visits(0, 10)]
    lost = Link(PairChange(0.99, np.eye(4), {name: log(0.94)}, 1.0, 0.2, 1.0))
    slopes = {"left_parietal_gm": -0.6, "cortical_gm": -0.1, "left_postcentral": -0.2}
    (row,) = rows_of(points, [lost], name, lambda _: slopes)
    assert (row.expected_percent_per_year, row.flag) == (slope, flag)
