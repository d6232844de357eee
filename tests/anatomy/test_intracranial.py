import numpy as np
import pytest

from bids_app.anatomy.intracranial import intracranial_mask, outer_skull, signed_distance_in_scan
from bids_app.anatomy.normalisation import TemplateFit
from bids_app.anatomy.rays import intracranial_rays
from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import scaling
from bids_app.templates.builtin import load_template

BRAIN, BONE, MARROW, SCALP = 0.7, 0.1, 0.6, 1.0


def layered(skull_mm, marrow=BONE, scalp=SCALP):
    """The template's cavity, in a skull that ends at the same height everywhere."""
    signed_distance = load_template().signed_distance
    layers = [0, 1.5, skull_mm - 1.5, skull_mm, skull_mm + 7]
    return signed_distance.with_data(
        np.float32([BRAIN, BONE, marrow, BONE, scalp, 0])[np.searchsorted(layers, signed_distance.data)]
    )


@pytest.mark.parametrize(
    ("skull_mm", "marrow", "scalp"), [(4, BONE, SCALP), (9, BONE, SCALP), (8, MARROW, SCALP), (7, BONE, 0.35)]
)
def test_the_outside_of_the_skull_is_found_past_marrow_and_under_a_dim_scalp(skull_mm, marrow, scalp):
    rays = intracranial_rays(load_template().signed_distance)
    found = outer_skull(rays, layered(skull_mm, marrow, scalp), Transform(), np.full(len(rays.feet), 5.0))
    vault = rays.feet[:, 2] > 0
    assert np.percentile(found[vault], [5, 95]) == pytest.approx(skull_mm, abs=1.0)  # a voxel


def test_a_hole_in_the_skull_is_bridged():
    rays, head = intracranial_rays(load_template().signed_distance), layered(7)
    face = Transform().on_grid(head.grid)[..., 1] > 10
    defaced = head.with_data(np.where(face & (load_template().signed_distance.data > 1), 0, head.data))
    found = outer_skull(rays, defaced, Transform(), np.full(len(rays.feet), 5.0))
    assert np.median(found[rays.feet[:, 1] > 30]) == pytest.approx(7, abs=1.0)


def test_the_mesh_encloses_the_volume_that_the_voxels_count():
    template, larger = load_template(), Transform(scaling(1.1, 30.0))
    rays = intracranial_rays(template.signed_distance)
    enclosed = rays.enclosed_ml(larger, np.zeros(len(rays.feet)))
    assert enclosed == pytest.approx(template.icv.data.sum() / 1000 * 1.1**3, rel=0.005)


@pytest.mark.parametrize("brain_share", [1.0, 0.92, 0.85])
def test_the_cavity_follows_the_skull_and_not_the_brain(brain_share):
    template, size = load_template(), np.cbrt(brain_share)
    shrink = scaling(size, (1 - size) * np.array([0, -20, 10]))
    fit, head = TemplateFit(Transform(np.linalg.inv(shrink)), Transform(shrink)), template.t1w
    signed_distance = head.with_data(signed_distance_in_scan(head.grid, fit.scan_to_template, template))
    emptied = np.where(template.icv.data, head.data[template.labels.data == 4].mean(), head.data)
    scan = head.with_data(
        np.where(signed_distance.data < 0, resample(head, head.grid, fit.scan_to_template).data, emptied)
    )
    icv_mask = intracranial_mask(scan, signed_distance, fit, template)
    assert icv_mask.sum() == pytest.approx(template.icv.data.sum(), rel=0.01)
