import pytest

from bids_app.dataset.records import find_records
from bids_app.report.change import RESCAN_ERROR_PERCENT, follow
from bids_app.report.scan_result import Pair, ScanResult, Value
from tests.cohorts import T1W, process


def steps_of(folder, scans):
    """`scans` maps what follows `sub-1_` to years, a volume on each side, and a field strength."""
    for name, (_, volume, tesla) in scans.items():
        volumes = {"left_amygdala": volume, "right_amygdala": volume}
        process(folder, f"sub-1_{name}", volumes, Acquisition=T1W | {"MagneticFieldStrength": tesla})
    results = zip(find_records(folder / "out"), scans.values(), strict=True)
    return follow([ScanResult(record, years=years) for record, (years, *_) in results], ["amygdala"])


def test_change_is_in_percent_a_year_since_the_session_before(tmp_path):
    first, second, third = steps_of(tmp_path, {"ses-a": (0, 2, 3), "ses-b": (2, 1.8, 3), "ses-c": (2.5, 1.71, 3)})
    assert (first.amounts, first.before) == ([4], None)
    assert (second.changes, third.changes) == (pytest.approx([-5]), pytest.approx([-10]))
    assert (second.error, third.error) == (RESCAN_ERROR_PERCENT / 2, RESCAN_ERROR_PERCENT * 2)


@pytest.mark.parametrize(("names", "years"), [(("ses-a_run-1", "ses-a_run-2"), 0), (("ses-a", "ses-b"), float("nan"))])
def test_without_an_interval_change_is_no_rate(tmp_path, names, years):
    _, again = steps_of(tmp_path, {names[0]: (0, 2, 3), names[1]: (years, 2.02, 3)})
    assert (again.changes, again.years) == (pytest.approx([1]), None)


def test_another_scanner_is_not_compared(tmp_path):
    first, other, back = steps_of(tmp_path, {"ses-a": (0, 2, 3), "ses-b": (1, 1.5, 1.5), "ses-c": (2, 1.9, 3)})
    assert other.before is None
    assert back.before is first.scan


def test_asymmetry_is_left_minus_right_over_their_mean():
    assert Pair("hippocampus", Value(2.7), Value(3.3)).asymmetry == pytest.approx(-20)
