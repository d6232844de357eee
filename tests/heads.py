"""Simulated heads, and transforms of known form."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume, scaling
from bids_app.simulate.head import make_head
from bids_app.simulate.people import StudyPlan, recruit
from bids_app.simulate.scanner import Site, scan_t1w


class Simulated(NamedTuple):
    scan: Volume
    labels: Volume
    volumes_ml: dict


def simulated(voxel_mm, person=0):
    visit = recruit(StudyPlan(person + 1, 0))[person]
    random = visit.passing()
    head = make_head(visit, voxel_mm, random)
    scan = scan_t1w(head, Site(), random)
    return Simulated(scan, Volume(head.labels().data, scan.affine), head.truth()[0])


def dice(first, second):
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


def affine(degrees=(0, 0, 0), shift=(0, 0, 0), sizes=(1, 1, 1)):
    matrix = scaling(np.array(sizes), np.array(shift))
    matrix[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix() @ matrix[:3, :3]
    return matrix


def triples(low, high):
    return st.tuples(*[st.floats(low, high)] * 3)


AFFINES = st.builds(affine, triples(-100, 100), triples(-100, 100), triples(0.5, 3))


def wave(points, mm=3.0):
    """A smooth displacement with no folds: each component varies along the next axis."""
    return mm * np.sin(np.roll(points, 1, axis=-1) / 20)


def wavy(grid, matrix=None):
    field = Volume(wave(Transform().on_grid(grid)), grid.affine)
    return Transform(np.eye(4) if matrix is None else matrix, field)
