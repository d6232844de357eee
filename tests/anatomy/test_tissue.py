import numpy as np
import pytest

from bids_app.anatomy.bias import estimate_bias
from bids_app.anatomy.tissue import (
    USUAL_SHARPNESS,
    TissueContrast,
    classify_tissue,
    fluid_intensity,
    measure_contrast,
    sample_scan,
)
from bids_app.imaging.resample import coarsen, resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume
from bids_app.templates.builtin import load_template


@pytest.mark.parametrize("noise", [2, 4])
def test_layers_of_known_thickness_are_measured(noise):
    profile = np.tile(np.repeat([20.0, 45, 70, 85, 100, 85, 70, 45], [3, 1, 6, 1, 10, 1, 6, 1]), 2)
    data = profile[:, None, None] + np.random.default_rng(0).normal(0, noise, (len(profile), 40, 40))
    contrast = TissueContrast(
        fluid=20, grey=70, border=85, white=100, white_sd=noise, sharpness_by_axis=(USUAL_SHARPNESS,) * 3
    )
    found = classify_tissue(Volume(data.astype(np.float32), np.eye(4)), np.ones(data.shape, bool), contrast)
    shares = [found.gm.data.mean(), found.wm.data.mean()]
    np.testing.assert_allclose(shares, np.array([14, 11]) / 29, atol=0.02)


@pytest.mark.parametrize(("fluid", "grey"), [(10, 60), (35, 80), (30, 90)])
def test_the_tissues_are_read_even_where_the_histogram_has_one_mode(fluid, grey):
    template = load_template()
    kinds = [template.gm.data > 0.5, template.wm.data > 0.5]
    data = np.select(kinds, [grey, 100], fluid) + np.random.default_rng(0).normal(0, 4, template.gm.grid.shape)
    found = measure_contrast(sample_scan(template.gm.with_data(data.astype(np.float32)), Transform(), template))
    expected = [fluid, grey, 100, 4]
    np.testing.assert_allclose([found.fluid, found.grey, found.white, found.white_sd], expected, atol=1.2)
    assert 0.4 < (found.border - grey) / (100 - grey) < 0.7


def test_a_blanked_patch_is_not_taken_for_csf():
    data = np.full((40, 40, 40), 100, np.float32)
    data[5:15, 5:15, 5:15], data[25:35, 25:35, 25:35] = 20, 0
    assert fluid_intensity(data, np.ones(data.shape, bool)) == 20


@pytest.mark.parametrize(("dip", "error"), [(0, 0.005), (0.5, 0.012)])
def test_a_known_bias_field_is_recovered(dip, error):
    template = load_template()
    clean = coarsen(template.t1w, 2.0)
    x, y, z = np.moveaxis(Transform().on_grid(clean.grid) / 80, -1, 0)
    truth = np.exp(0.2 * x - 0.15 * y**2 + 0.1 * x * z)
    truth *= 1 - dip * np.exp(-((x - 0.6) ** 2 + (y + 0.3) ** 2 + (z + 0.3) ** 2) / 0.4**2)
    before, after = (
        resample(estimate_bias(image, Transform(), template, "polynomial"), clean.grid, fill=None).data
        for image in (clean, clean.with_data(clean.data * truth))
    )
    brain = resample(template.wm, clean.grid).data > 0.5
    assert np.log(after / before / truth)[brain].std() < error
