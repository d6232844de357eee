import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from bids_app.anatomy import section
from bids_app.figures import colours
from bids_app.figures.backdrop import Backdrop
from bids_app.figures.slices import AXIAL, CORONAL, SAGITTAL, Cut, Montage
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume, apply_matrix, scaling
from bids_app.norms.section.person import score_picture
from bids_app.perfusion.section import alignment_picture, flow_picture

AFFINE = scaling(2.0, -99.0)
POINTS = apply_matrix(AFFINE, np.moveaxis(np.indices((100, 100, 100)), 0, -1))
RADIUS = np.linalg.norm(POINTS, axis=-1)
LOW, HIGH = np.full(3, -80.0), np.full(3, 80.0)


def ball(t1w):
    """A head whose cavity is a ball of 70 mm, with a hippocampus on each side."""
    near = np.linalg.norm(abs(POINTS) - (25, 0, 0), axis=-1) < 10
    labels = (near * np.where(POINTS[..., 0] < 0, 17, 53)).astype(np.int16)
    tissue = (RADIUS < 70).astype(np.float32)
    maps = (t1w.astype(np.float32), RADIUS < 70, tissue, 0 * tissue, labels)
    return Backdrop(*(Volume(data, AFFINE) for data in maps), Transform())


RAMP = ball(POINTS @ (1, 2, 3))


def pixels(jpeg):
    return np.asarray(Image.open(io.BytesIO(jpeg))).astype(float)


@pytest.mark.parametrize("axis", [AXIAL, CORONAL])
def test_the_mark_r_is_on_the_persons_right(axis):
    montage = Montage.of([[Cut(axis, 0.0, LOW, HIGH)] * 2], 400)
    sides = [(text, np.sign(montage.points[y, x, 0])) for x, y, _, text in montage.marks]
    assert sides == [("R", 1), ("L", -1)] * 2
    assert montage.points[0, 0, 1 if axis == AXIAL else 2] > 0  # the front, or the top, is up


def test_a_sagittal_slice_names_its_side():
    assert [Cut(SAGITTAL, x, LOW, HIGH).marks[0] for x in (-30, 2, 30)] == ["Left", "Midline", "Right"]


@given(st.tuples(*[st.floats(-40, 40)] * 3))
def test_a_tilted_head_is_drawn_straight(degrees):
    pose = scaling(1.0, np.array([10.0, -20.0, 5.0]))
    pose[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    maps = (RAMP.t1w, RAMP.icv, RAMP.gm, RAMP.wm, RAMP.labels)
    heads = RAMP, Backdrop(*(Volume(one.data, pose @ AFFINE) for one in maps), Transform(pose))
    straight, tilted = (head.montage([{AXIAL: (0,), CORONAL: (5,)}], 100).sample(head.t1w) for head in heads)
    np.testing.assert_allclose(tilted, straight, atol=0.05)


def test_nothing_beyond_a_thin_margin_is_drawn():
    """Whatever lies more than 10 mm outside the cavity, where a face would, changes no byte."""

    def drawn(outside):
        image = np.where(RADIUS > 80, outside, 1 + (POINTS[..., 0] > 0))
        head, asl = ball(image), Volume(image.astype(np.float32), AFFINE)
        every = [
            *section.segmentation_pictures(head, 400),
            section.hippocampus_picture(head, 400),
            section.template_picture(head, 400),
            section.atlas_picture(head, head.labels, "own", 400),
            flow_picture(head, asl, np.eye(4), True, 400),
            alignment_picture(head, asl, np.eye(4), 400),
        ]
        return [picture.jpeg for picture in every]

    assert drawn(0) == drawn(2)


def test_the_intracranial_picture_shows_the_skull_and_no_face():
    def drawn(bright):
        return section.intracranial_picture(ball(np.where(RADIUS < 70, 1, 2 * bright)), 600).jpeg

    _, y, z = np.moveaxis(POINTS, -1, 0)
    nothing = drawn(RADIUS < 0)
    assert drawn((RADIUS > 76) & (RADIUS < 80) & (z > 20)) != nothing  # the vault
    assert drawn((RADIUS > 80) & (y > -20) & (z < -5)) == nothing  # the eyes, nose and mouth
    assert drawn((RADIUS > 80) & (z < -20)) == nothing  # the ears
    assert drawn(RADIUS > 90) == nothing


def test_flow_has_the_colour_of_its_bar_and_its_side():
    """75 on the right; the left is unknown, and stays grey."""
    flow = Volume(np.where(POINTS[..., 0] > 0, 75, np.nan).astype(np.float32), AFFINE)
    picture = flow_picture(ball(0 * RADIUS), flow, np.eye(4), True, 600)
    row = pixels(picture.jpeg)[50]
    assert (*picture.bar.ticks[[0, -1]], picture.bar.scale) == (0, 100, colours.VIRIDIS)
    assert row[130] == pytest.approx(0.85 * np.array([0x5E, 0xC9, 0x62]), abs=6)
    assert row[170] == pytest.approx(np.zeros(3), abs=6)


def test_a_low_score_is_blue_on_its_own_side():
    image = pixels(score_picture({"left_hippocampus": -2.0, "right_hippocampus": 2.0}, "", 1000).jpeg)
    blueness = (image[..., 2] - image[..., 0])[:, :180]  # the first slice cuts both; the patient's left is on the right
    assert np.nonzero(blueness > 80)[1].min() > 90 > np.nonzero(blueness < -80)[1].max()
