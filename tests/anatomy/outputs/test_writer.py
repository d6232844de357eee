import pytest

from bids_app.anatomy.outputs.writer import acquisition
from bids_app.dataset.discovery import Selection
from bids_app.derivatives.records import Job
from bids_app.derivatives.results import ResultWriter
from bids_app.modalities import find_scans
from tests.datasets import make_dataset


@pytest.mark.parametrize(
    ("name", "fields", "expected"),
    [
        ("UNIT1", {}, True),
        ("acq-MP2RAGE_T1w", {}, True),
        ("T1w", {"ImageType": ["DERIVED", "PRIMARY", "M", "ND", "UNI"]}, True),
        ("T1w", {"SeriesDescription": "t1_mp2rage_sag"}, True),
        ("T1w", {"SeriesDescription": "MPRAGE", "ImageType": ["ORIGINAL", "UNIFORM"]}, False),
    ],
)
def test_the_acquisition_tells_an_mp2rage_and_shows_a_faulty_field(tmp_path, caplog, name, fields, expected):
    fields = fields | {"ManufacturersModelName": "Prisma", "EchoTime": "3 ms"}
    stem = f"sub-01/anat/sub-01_{name}"
    (scan,) = find_scans(Selection(make_dataset(tmp_path, {f"{stem}.nii": None, f"{stem}.json": fields})))
    found = acquisition(ResultWriter(Job(scan, tmp_path, (), {}, {}), None))
    assert (found["MP2RAGE"], found["ManufacturersModelName"], found["EchoTime"]) == (expected, "Prisma", None)
    assert "'3 ms'" in caplog.text
