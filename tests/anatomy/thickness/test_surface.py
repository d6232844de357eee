import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_app.anatomy.thickness.surface import Surface, areas_mm2, isosurface, shortest_distance
from bids_app.imaging.volume import Volume, scaling
from tests.heads import triples


@given(triples(0.8, 1.5), triples(13, 14), st.floats(7, 10))
def test_a_sphere_has_its_radius_normals_and_area(spacing, centre, radius):
    points = np.moveaxis(np.indices((34, 34, 34)), 0, -1) * spacing
    field = Volume(-np.linalg.norm(points - centre, axis=-1).astype(np.float32), scaling(np.array(spacing)))
    surface = isosurface(field, -radius, np.ones(field.grid.shape, bool), field)
    np.testing.assert_allclose((surface.points - centre) / radius, surface.normals, atol=0.02)
    assert areas_mm2(surface, np.array(spacing)).sum() == pytest.approx(4 * np.pi * radius**2, rel=0.05)


@given(st.integers(0, 1000))
def test_the_shortest_distance_is_that_of_a_full_search(seed):
    random = np.random.default_rng(seed)
    normals = random.normal(size=(300, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    surface, depth = (
        Surface(np.float32(random.uniform(0, 12, (300, 3))), np.float32(normals)),
        random.uniform(0, 9, 300),
    )
    distances = np.linalg.norm(surface.at(depth)[:, None] - surface.points, axis=-1)
    expected = np.where(normals @ normals.T > 0.5, distances, np.inf).min(axis=1)
    np.testing.assert_allclose(shortest_distance(surface, depth, surface), expected, atol=1e-4)
