import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_app.imaging.volume import Grid, Volume, apply_matrix, bounding_box
from tests.heads import AFFINES

NUMBERED = np.arange(1, 4 * 5 * 6 + 1).reshape(4, 5, 6)


def place_of(volume, value):
    return apply_matrix(volume.affine, np.argwhere(volume.data == value))


@given(AFFINES, st.integers(1, NUMBERED.size))
def test_reorienting_moves_no_voxel_in_the_world(matrix, value):
    volume = Volume(NUMBERED, matrix)
    assert nib.aff2axcodes(volume.reoriented().affine) == ("R", "A", "S")
    np.testing.assert_allclose(place_of(volume.reoriented(), value), place_of(volume, value), atol=1e-9)


@given(AFFINES)
def test_placing_undoes_cropping_and_reorienting(matrix):
    volume = Volume(NUMBERED, matrix)
    part = volume.reoriented().crop((slice(1, 3), slice(0, 4), slice(2, 4)))
    np.testing.assert_array_equal(part.placed_on(volume.grid).data, NUMBERED * np.isin(NUMBERED, part.data))


@given(AFFINES, st.floats(0.4, 5))
def test_another_spacing_covers_the_same_field_of_view(matrix, spacing):
    old = Grid((9, 10, 11), matrix)
    new = old.with_spacing(spacing)
    np.testing.assert_allclose(new.centre, old.centre, atol=1e-9)
    assert new.voxel_ml == pytest.approx(spacing**3 / 1000)
    spare = new.spacing * new.shape - old.spacing * old.shape
    assert (spare > -0.01).all() and (spare < spacing).all()


def test_a_bounding_box_stops_at_the_arrays_edge():
    assert bounding_box(np.equal(NUMBERED, NUMBERED[0, 2, 5]), 1) == (slice(0, 2), slice(1, 4), slice(4, 6))
