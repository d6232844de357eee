"""What is no T1w scan of a whole brain gets no volume."""

import numpy as np
import pytest
from scipy import ndimage

from bids_app.anatomy.pipeline import measure_anatomy
from bids_app.errors import DataError
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume, bounding_box, scaling
from bids_app.templates.structures import labels_of


def painted(head, fluid, grey, white):
    kinds = [np.isin(head.labels.data, labels_of(*kind)) for kind in (("csf", "ventricle"), ("white",))]
    inside = np.select(kinds, [fluid, white], grey) + np.random.default_rng(0).normal(0, 10, head.labels.data.shape)
    return head.scan.with_data(np.where(head.labels.data > 0, inside, head.scan.data))


def noise(head):
    return head.scan.with_data(np.random.default_rng(0).rayleigh(10, head.scan.grid.shape))


def ball(head):
    radius = np.linalg.norm(Transform().on_grid(head.scan.grid) - head.scan.grid.centre, axis=-1)
    return head.scan.with_data(noise(head).data + 500 * (radius < 80))


def above(head, first_slice):
    nx, ny, nz = head.scan.grid.shape
    return head.scan.crop((slice(0, nx), slice(0, ny), slice(first_slice, nz)))


def with_header(matrix):
    return lambda head: Volume(head.scan.data, matrix @ head.scan.affine)


CASES = {
    "T2w": (lambda head: painted(head, 900, 450, 300), "T2w or FLAIR"),
    "FLAIR": (lambda head: painted(head, 60, 500, 400), "T2w or FLAIR"),
    "half a brain": (lambda head: above(head, head.scan.grid.shape[2] // 2), "whole head"),
    "noise": (noise, ""),
    "phantom": (ball, ""),
    "back to front": (with_header(np.diag([1.0, -1, 1, 1])), "orientation"),
    "upside down": (with_header(np.diag([1.0, 1, -1, 1])), "orientation"),
    "swapped axes": (with_header(np.eye(4)[[0, 2, 1, 3]]), "orientation|voxel size"),
    "half the voxel size": (with_header(scaling(0.5)), "voxel size"),
    "stretched": (with_header(scaling(np.array([1, 0.65, 0.65]))), "voxel size"),
}


@pytest.mark.parametrize("case", CASES)
def test_it_fails_with_its_reason(head, case):
    make, reason = CASES[case]
    with pytest.raises(DataError, match=reason or None):
        found = measure_anatomy(make(head))
        if found.quality.status == "fail" and np.isnan(list(found.volumes_ml.values())).all():
            raise DataError(" ".join(found.quality.failures))


def test_what_the_field_of_view_cuts_is_not_given(head, anatomy):
    cerebellum = bounding_box(head.labels.data == 8)[2]
    found = measure_anatomy(above(head, cerebellum.start + 10))
    assert found.quality.status == "warn"
    assert np.isnan([found.volumes_ml[name] for name in ("left_cerebellum", "icv", "total_gm")]).all()
    assert found.volumes_ml["hippocampus"] == pytest.approx(anatomy.volumes_ml["hippocampus"], rel=0.03)


def nodding(data):
    """A third of k-space is acquired with the head turned."""
    still, turned = (np.fft.fft(pose, axis=1) for pose in (data, ndimage.rotate(data, 6, (1, 2), False, order=1)))
    moved = np.abs(np.fft.fftfreq(data.shape[1]) - 0.15) < 0.11
    return np.abs(np.fft.ifft(np.where(moved[:, None], turned, still), axis=1))


def enhanced(head):
    rim = (head.labels.data == 24) & (np.random.default_rng(0).random(head.scan.grid.shape) < 0.2)
    return np.where(rim, 1.6 * white_of(head), head.scan.data)


def white_of(head):
    return np.median(head.scan.data[head.labels.data == 2])


DAMAGE = {
    "motion": lambda head: nodding(head.scan.data) * (head.scan.data > 0.1 * white_of(head)),  # with no air to judge
    "saturated": lambda head: np.minimum(head.scan.data, 0.95 * white_of(head)),
    "contrast agent": enhanced,
    "thick slices": lambda head: ndimage.uniform_filter1d(head.scan.data, 4, axis=2),
    "few different intensities": lambda head: np.rint(head.scan.data * 12 / white_of(head)),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damage_to_the_intensities_is_named(head, anatomy, cause):
    found = measure_anatomy(head.scan.with_data(DAMAGE[cause](head)))
    assert anatomy.quality.status == "pass" and cause in " ".join(found.quality.reasons)
    for name in ("icv", "total_gm", "hippocampus"):
        assert not abs(found.volumes_ml[name] / anatomy.volumes_ml[name] - 1) > 0.1
