import pytest

from bids_app.derivatives.records import find_records
from bids_app.report.change import follow
from bids_app.report.scan_result import Pair, ScanResult, Value
from tests.cohorts import PCASL, T1W, cohort_of, process


def steps_of(folder, scans):
    """`scans` maps what follows `sub-1_` to years, a volume on each side, and a field strength."""
    for name, (_, volume, tesla) in scans.items():
        volumes = {"left_amygdala": volume, "right_amygdala": volume}
        process(folder, f"sub-1_{name}", volumes, Acquisition=T1W | {"MagneticFieldStrength": tesla})
    results = zip(find_records(folder / "out"), scans.values(), strict=True)
    return follow([ScanResult(record, years=years).readings[0] for record, (years, *_) in results], ["amygdala"])


def test_change_is_in_percent_a_year_since_the_session_before(tmp_path):
    first, second, third = steps_of(tmp_path, {"ses-a": (0, 2, 3), "ses-b": (2, 1.8, 3), "ses-c": (2.5, 1.71, 3)})
    assert (first.amounts, first.before) == ([4], None)
    assert (second.changes, third.changes) == (pytest.approx([-5]), pytest.approx([-10]))
    assert (second.years, third.years) == (2, 0.5)


@pytest.mark.parametrize(("names", "years"), [(("ses-a_run-1", "ses-a_run-2"), 0), (("ses-a", "ses-b"), float("nan"))])
def test_without_an_interval_change_is_no_rate(tmp_path, names, years):
    _, again = steps_of(tmp_path, {names[0]: (0, 2, 3), names[1]: (years, 2.02, 3)})
    assert (again.changes, again.years) == (pytest.approx([1]), None)


def test_another_field_strength_is_named_as_the_group_level_names_it(tmp_path):
    _, same, other = steps_of(tmp_path, {"ses-a": (0, 2, 3), "ses-b": (1, 1.9, 2.89), "ses-c": (2, 1.5, 1.5)})
    assert (same.differences, other.differences) == ([], ["MagneticFieldStrength 2.89, then 1.5"])


@pytest.mark.parametrize(
    ("change", "alike"),
    [
        ({"LabelingDuration": [1.4]}, False),
        ({"BackgroundSuppression": True}, False),
        ({"PostLabelingDelay": [1.82]}, True),
    ],
)
def test_flows_are_compared_exactly_where_the_group_level_pools_them(tmp_path, change, alike):
    for session, acquisition in {"a": PCASL, "b": PCASL | change}.items():
        process(tmp_path, f"sub-1_ses-{session}", {"total_gm": 50}, asl=True, Acquisition=acquisition)
    _, second = follow([ScanResult(record).readings[0] for record in find_records(tmp_path / "out")], ["total_gm"])
    pooled = len(set(cohort_of(tmp_path, {}).sources["morphoflow"].protocols["flow"])) == 1
    assert (second.before is not None) == pooled == alike


def test_asymmetry_is_left_minus_right_over_their_mean():
    assert Pair("hippocampus", Value(2.7), Value(3.3)).asymmetry == pytest.approx(-20)
