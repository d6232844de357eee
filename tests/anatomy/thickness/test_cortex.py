import numpy as np
import pytest
from scipy.special import ndtr

from benchmarks.thickness_phantoms import Phantom
from bids_app.anatomy.thickness.cortex import trace_cortex
from bids_app.anatomy.thickness.profiles import pial_depth
from bids_app.anatomy.thickness.surface import Surface
from bids_app.imaging.volume import Volume


@pytest.mark.parametrize("shape", ["shell", "folds"])
@pytest.mark.parametrize("gap_mm", [0, 0.6, 3])
@pytest.mark.parametrize("mm", [1.5, 2.5, 4])
def test_shells_and_folds(shape, gap_mm, mm):
    assert Phantom(shape, mm, gap_mm).measured_mm() == pytest.approx(mm, abs=0.15)


@pytest.mark.parametrize("options", [{"grey": 0.8, "noise": 0.02}, {"voxel_mm": (1.0, 1.2, 1.5)}])
def test_other_contrasts_and_voxels(options):
    assert Phantom("folds", 2.5, 0.6, **options).measured_mm() == pytest.approx(2.5, abs=0.15)


def depths_between(first_mm, gap_mm, second_mm):
    """Cast a ray from each of two flat banks. CSF is 0, grey matter 1 and white matter 2."""
    edges = 5.2 + np.cumsum([0, first_mm, gap_mm, second_mm])
    profile = 2 + ndtr((np.arange(40)[:, None] - edges) / 0.6) @ [-1, -1, 1, 1]
    image = Volume(np.tile(np.float32(profile)[:, None, None], (1, 3, 3)), np.eye(4))
    white = Surface(np.float32([[edges[0], 1, 1], [edges[3], 1, 1]]), np.float32([[1, 0, 0], [-1, 0, 0]]))
    return pial_depth(image, white, np.float32([1, 1]), np.float32([1.5, 1.5]))


def test_unequal_banks_are_told_apart_by_less_than_a_voxel_of_fluid():
    np.testing.assert_allclose(depths_between(2.0, 0.6, 3.2), [2.0, 3.2], atol=0.15)


def test_grey_without_end_and_a_speck_in_white_matter_are_no_cortex():
    assert np.isnan([depths_between(10, 0, 10), depths_between(0.3, 0, 0.3)]).all()


def test_a_scan_without_cortex_or_contrast_gives_nothing():
    image, wm, labels = Phantom("shell", 2.5, 3).maps()
    assert trace_cortex(image, wm.with_data(0 * wm.data), labels) is None
    assert trace_cortex(image.with_data(2 - image.data), wm, labels) is None
