import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bids_app.imaging.filters import smooth
from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, apply_matrix, scaling
from bids_app.registration.study import StudyTemplate, brain_in_study, study_to_template, without_pose

GRID = Grid((41, 41, 41), scaling(1.5, -30.0))
WORLD = Transform().on_grid(GRID)
POINTS = np.random.default_rng(0).uniform(-15, 15, (200, 3))


def bulge(mm):
    vectors = np.zeros((*GRID.shape, 3), np.float32)
    vectors[..., 0] = mm * np.exp(-(WORLD**2).sum(axis=-1) / 300)
    return Volume(vectors, GRID.affine)


def posed(transform, seed):
    random, matrix = np.random.default_rng(seed), np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.random(rng=random).as_matrix(), random.uniform(-50, 50, 3)
    return transform.then(matrix)


def test_the_space_is_the_mean_shape_however_the_heads_lay():
    shapes = [Transform(scaling(size), bulge(mm)) for size, mm in [(0.8, 4), (0.9, -1), (1.0, 3)]]
    to_template = study_to_template((without_pose(posed(own, n), GRID) for n, own in enumerate(shapes)), GRID)
    in_template = to_template(POINTS)
    assert np.mean([shape(in_template) for shape in shapes], axis=0) == pytest.approx(POINTS, abs=0.1)


def test_registering_to_the_mean_image_mends_a_poor_start():
    texture = smooth(Volume(np.random.default_rng(0).random(GRID.shape, np.float32), GRID.affine), 2.0)
    mean = texture.with_data(texture.data - texture.data.min())
    scan = resample(mean, GRID, Transform(scaling(1.0, np.array([1.5, 0, 0]))), fill=None)
    found = StudyTemplate(mean, Transform()).to_scan(scan, Transform())(POINTS)
    assert np.linalg.norm(found - apply_matrix(scaling(1.0, np.array([-1.5, 0, 0])), POINTS), axis=1).mean() < 0.4


def test_a_brighter_scan_weighs_no_more_in_the_mean_image():
    ball = (np.linalg.norm(WORLD, axis=-1) < 20).astype(np.float32)
    dim, bright = (
        brain_in_study(Volume(gain * ball, GRID.affine), Transform(), Transform(), GRID) for gain in (1, 900)
    )
    assert dim == pytest.approx(bright, abs=1e-5)
