import numpy as np
from hypothesis import given

from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, apply_matrix, scaling
from tests.heads import AFFINES, affine, triples, wave, wavy

GRID = Grid((41, 41, 41), scaling(2.0, -40))
POINTS = np.random.default_rng(0).uniform(-25, 25, (200, 3))


@given(AFFINES, AFFINES)
def test_matrices_compose_on_the_named_side(own, other):
    def formula(points):
        return apply_matrix(own, points) + wave(points)

    transform, before = wavy(GRID, own), apply_matrix(np.linalg.inv(other), POINTS)
    np.testing.assert_allclose(transform.after(other)(before), formula(POINTS), atol=0.01)
    np.testing.assert_allclose(transform.then(other)(POINTS), apply_matrix(other, formula(POINTS)), atol=0.03)


@given(AFFINES)
def test_two_fields_compose(matrix):
    once = POINTS + wave(POINTS)
    twice = wavy(GRID).followed_by(wavy(GRID, matrix), GRID)
    np.testing.assert_allclose(twice(POINTS), apply_matrix(matrix, once) + wave(once), atol=0.05)


@given(triples(-100, 100), triples(-100, 100), triples(0.8, 1.25))
def test_the_inverse_leads_back(degrees, shift, sizes):
    forward = wavy(GRID).then(affine(degrees, shift, sizes))
    back = forward.inverse(Grid.around(forward(POINTS), 2.0, 4.0))
    np.testing.assert_allclose(back(forward(POINTS)), POINTS, atol=0.06)


@given(AFFINES)
def test_the_jacobian_is_the_determinant_of_the_derivative(matrix):
    slopes = 3 / 20 * np.cos(Transform().on_grid(GRID) / 20)
    expected = np.linalg.det(matrix) * (1 + slopes.prod(axis=-1))
    np.testing.assert_allclose(wavy(GRID).then(matrix).jacobian(GRID), expected, rtol=1e-3)
