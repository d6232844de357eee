from pathlib import Path

import pytest

from bids_app.derivatives.protocols import differences, nominal_field, stated_protocol, unusual_acquisitions
from bids_app.derivatives.records import Record
from bids_app.imaging.acquisition import differing_fields


@pytest.mark.parametrize(
    ("field", "first", "second", "differ"),
    [
        ("Manufacturer", "Philips", "PHILIPS Medical Systems", False),
        ("Manufacturer", "Philips", "Siemens", True),
        ("Manufacturer", "Philips", "", False),
        ("VoxelSize", [1.2, 1, 1], [1, 1.02, 1.2], False),
        ("VoxelSize", [1.2, 1, 1], [1, 1, 1], True),
        ("PostLabelingDelay", [1.8], [1.8, 2.2], True),
        ("ManufacturersModelName", "Prisma", [[1, 2], [3]], True),
    ],
)
def test_visits_cohorts_and_models_agree_on_what_differs(field, first, second, differ):
    a, b = (Record(Path(name), {"Acquisition": {field: value}}) for name, value in (("a", first), ("b", second)))
    assert bool(list(differences(a, b))) == differ
    assert bool(list(unusual_acquisitions([a, b], "T1w"))) == differ
    assert bool(differing_fields(stated_protocol(a), stated_protocol(b))) == differ


def test_any_number_has_a_nominal_field_strength():
    assert [nominal_field(tesla) for tesla in (2.89, 1.494, 3, 0.55, -1)] == ["3T", "1.5T", "3T", "0.55T", ""]
    assert nominal_field(1e308).endswith("T")
