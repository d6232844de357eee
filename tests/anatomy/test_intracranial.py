import numpy as np
import pytest

from bids_app.anatomy.intracranial import mask_within
from bids_app.anatomy.normalisation import TemplateFit
from bids_app.anatomy.pipeline import measure_anatomy
from bids_app.anatomy.rays import intracranial_rays
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import scaling
from bids_app.io.images import read_volume
from bids_app.templates.builtin import load_template


def test_the_mesh_encloses_the_volume_that_the_voxels_count():
    template, larger = load_template(), Transform(scaling(1.1, 30.0))
    rays = intracranial_rays(template.signed_distance)
    enclosed = rays.enclosed_ml(larger, np.zeros(len(rays.feet)))
    assert enclosed == pytest.approx(template.icv.data.sum() / 1000 * 1.1**3, rel=0.005)


@pytest.mark.parametrize("height_mm", [-1.0, 3.0])
def test_the_mask_fills_the_surface_that_the_rays_give(height_mm):
    template = load_template()
    rays = intracranial_rays(template.signed_distance)
    distances = height_mm + np.sin(rays.feet[:, 1] / 30)
    mask = mask_within(distances, template.signed_distance, TemplateFit(Transform(), Transform()), template)
    assert mask.sum() / 1000 == pytest.approx(rays.enclosed_ml(Transform(), distances), rel=0.01)


def test_a_real_head_that_was_set_aside_has_its_reference_volume(shared_data):
    scan = read_volume(shared_data / "ixi/sub-IXI013/anat/sub-IXI013_T1w.nii.gz")
    rows = [line.split("\t") for line in (shared_data / "ixi/derivatives/icv.tsv").read_text().splitlines()]
    dlmuse_ml = next(float(row[1]) for row in rows if row[0] == "sub-IXI013")
    assert measure_anatomy(scan).volumes_ml["icv"] == pytest.approx(dlmuse_ml, rel=0.02)
