import nibabel as nib
import pytest

from benchmarks.known_change import warped
from bids_app.api.change import measure_change
from bids_app.api.scans import measure_t1w
from bids_app.errors import UsageError
from bids_app.imaging.transform import Transform
from tests.heads import affine


def test_change_between_a_result_and_an_image(head):
    first = measure_t1w(nib.Nifti1Image(head.scan.data, head.scan.affine))
    moved = warped(head.scan, Transform(affine((2, -1, 1), (1, 0.5, 0))))
    later = nib.Nifti1Image(moved.data, moved.affine)
    change = measure_change([first, later], [70, 72], expected_percent_per_year={"brain": -0.4})
    brain = change.table.set_index("name").loc["brain"]
    assert (brain.from_session, brain.to_session, brain.years, brain.flag) == ("ses-1", "ses-2", 2, "normal")
    assert abs(brain.percent) < 0.2 and brain.expected_percent_per_year == -0.4
    assert change.percent_map.shape == head.scan.data.shape


@pytest.mark.parametrize(
    ("scans", "years"), [("one.nii", None), (["a"], None), (["a", "b"], [1]), (["a", "b"], [2, 1]), (["a", "b"], "12")]
)
def test_wrong_arguments_are_refused_before_any_scan_is_read(scans, years):
    with pytest.raises(UsageError, match="must be"):
        measure_change(scans, years)
