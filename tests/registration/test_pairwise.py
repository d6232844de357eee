import numpy as np
import pytest
from hypothesis import given, settings

from bids_app.imaging.resample import coarsen, resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume, apply_matrix
from bids_app.registration.linear import register_linear
from bids_app.registration.pairwise import PAIR_LEVELS, deformation
from bids_app.templates.builtin import load_template
from tests.heads import affine, triples, wave, wavy
from tests.registration.brains import align


@pytest.fixture(scope="module")
def brain():
    template = load_template()
    return coarsen(template.t1w.with_data(template.t1w.data * template.icv.data), 2.0)


def tissue_points(brain):
    return apply_matrix(brain.affine, np.argwhere(brain.data > 50)[::50])


def distances(first, second):
    return np.linalg.norm(first - second, axis=1)


@settings(max_examples=4)
@given(triples(-20, 20), triples(-150, 150), triples(0.85, 1.1))
def test_an_affine_is_found_wherever_the_header_puts_the_head(brain, degrees, shift, sizes):
    truth, points = affine(degrees, shift, sizes), tissue_points(brain)
    found = align(brain, Volume(brain.data, truth @ brain.affine))
    assert distances(apply_matrix(found, points), apply_matrix(truth, points)).max() < 0.6


def test_mutual_information_aligns_opposite_contrasts_rigidly(brain):
    truth, points = affine((5, -4, 3), (4, 3, -5)), tissue_points(brain)
    other = Volume(np.where(brain.data > 5, 130 - brain.data, 0), truth @ brain.affine)
    found = register_linear(brain, other, "rigid").matrix
    np.testing.assert_allclose(found[:3, :3] @ found[:3, :3].T, np.eye(3), atol=1e-9)
    assert distances(apply_matrix(found, points), apply_matrix(truth, points)).max() < 0.5


@pytest.mark.parametrize(("engine", "error_mm"), [("native", 0.5), ("ants", 1.0)])
def test_a_known_deformation_is_recovered_without_a_fold(brain, engine, error_mm):
    pose, points = affine((10, 0, -20), (30, 0, 5)), tissue_points(brain)
    fixed, moving = resample(brain, brain.grid, wavy(brain.grid)), Volume(brain.data, pose @ brain.affine)
    found = deformation(engine)(fixed, moving, Transform(pose), brain.grid, PAIR_LEVELS[:2])
    assert np.median(distances(found(points), apply_matrix(pose, points + wave(points)))) < error_mm
    assert found.jacobian(brain.grid).min() > 0
