"""Images scaled as dcm2niix's notes on Philips define it, which must come back as their floating-point values."""

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_app.dataset.discovery import Selection
from bids_app.imaging.volume import Volume
from bids_app.modalities import find_scans
from bids_app.perfusion.inputs.series import open_asl
from tests.perfusion.phantom import GRID, PAIRS, PCASL, write_scan

FLAG = "UsePhilipsFloatNotDisplayScaling"
STORED = np.arange(64, dtype=np.int16).reshape(4, 4, 4, 1) + 100
OLD, NEW = ({"ConversionSoftwareVersion": f"v1.0.{date}"} for date in (20201102, 20210317))
SERIES, M0 = (2.0, 0.0, 0.010), (3.5, 0.0, 0.008)


def write(root, name, factors, values, fields, in_header=False):
    """Write an image of one kind of `values`, and return its floating-point values."""
    rescale, intercept, scale = factors
    world = (0.7 * rescale, 3.0)
    slope, offset = {"DV": (rescale, intercept), "WV": world, "FP": (1 / scale, intercept / rescale / scale)}[values]
    fields = {"PhilipsRescaleSlope": rescale, "PhilipsRescaleIntercept": intercept, "PhilipsScaleSlope": scale} | fields
    if fields.pop("world", None):
        fields |= {"PhilipsRWVSlope": world[0], "PhilipsRWVIntercept": world[1]}
    image = Volume((STORED * slope + offset).astype(np.float32), GRID.affine)
    path = write_scan(root, image, ["deltam"], PCASL | {"M0Type": "Separate"} | fields, f"sub-01_{name}")
    if in_header:
        stored = nib.Nifti1Image(STORED, GRID.affine)
        stored.header.set_slope_inter(slope, offset)
        stored.to_filename(path)
    return (STORED * rescale + intercept) / (rescale * scale)


def opened(root):
    return open_asl(find_scans(Selection(root))[0])


CONVERSIONS = [
    ("DV", {FLAG: 0}, False),
    ("DV", {FLAG: 0, "world": True} | NEW, False),
    ("FP", {FLAG: 1} | OLD, False),
    ("FP", {FLAG: 1, "world": True} | NEW, False),
    ("WV", {FLAG: 1, "world": True} | OLD, False),
    ("WV", {FLAG: 0, "world": True} | OLD, False),
    ("WV", {FLAG: 1, "world": True}, True),
    ("FP", {FLAG: 1, "world": True}, True),
    ("DV", {}, True),
]
FACTORS = st.tuples(st.floats(0.5, 9), st.floats(-20, 20), st.floats(1e-4, 0.05))


@given(st.sampled_from(CONVERSIONS), st.sampled_from(CONVERSIONS), FACTORS, FACTORS)
def test_every_conversion_gives_floating_point_values(tmp_path, of_series, of_m0, series_factors, m0_factors):
    expected = write(tmp_path, "asl", series_factors, *of_series), write(tmp_path, "m0scan", m0_factors, *of_m0)
    asl = opened(tmp_path)
    assert not asl.acquisition.m0.why_relative
    for image, values in zip(asl.read_images(), expected, strict=True):
        np.testing.assert_allclose(image.data, values, rtol=1e-5)


@pytest.mark.parametrize(
    "fields",
    [
        {FLAG: 0, "PhilipsScaleSlope": None},
        {FLAG: 0, "PhilipsScaleSlope": 0},
        {FLAG: 0, "PhilipsRescaleSlope": "3,5"},
        {FLAG: 1, "world": True},  # by a converter of unknown age
        {},
        {"PhilipsScaleSlope": None, "PhilipsRescaleSlope": None},  # stripped, beside a series that needs rescaling
    ],
)
def test_a_scale_that_cannot_be_known_is_not_guessed(tmp_path, fields):
    write(tmp_path, "asl", SERIES, "DV", {FLAG: 0})
    write(tmp_path, "m0scan", M0, "DV", fields)
    assert "sub-01_m0scan.nii.gz does not say" in opened(tmp_path).acquisition.m0.why_relative


@pytest.mark.parametrize(
    ("types", "fields", "absolute"),
    [
        (PAIRS, {FLAG: 0}, True),  # one file has one scale
        (PAIRS, {FLAG: 0, "PhilipsScaleSlope": [1, 2, 2, 2, 2]}, False),
        (PAIRS[1:], {FLAG: 0, "M0Type": "Estimate", "M0Estimate": 900}, False),
        (PAIRS[1:], {FLAG: 1, "M0Type": "Estimate", "M0Estimate": 900}, True),
    ],
)
def test_an_m0_that_is_no_separate_image(tmp_path, types, fields, absolute):
    write_scan(tmp_path, Volume(np.ones((4, 4, 4, len(types))), GRID.affine), types, PCASL | fields)
    assert (not opened(tmp_path).acquisition.m0.why_relative) == absolute
