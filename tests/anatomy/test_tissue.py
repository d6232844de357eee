import numpy as np
import pytest

from bids_app.anatomy.bias import estimate_bias
from bids_app.anatomy.tissue import BINS, classify_tissue, fluid_intensity, starting_means
from bids_app.imaging.resample import coarsen, resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume
from bids_app.templates.builtin import load_template


def histogram(*peaks):
    return sum(share * np.exp(-0.5 * ((np.arange(BINS) - mean) / sd) ** 2) / sd for mean, sd, share in peaks)


def test_three_modes_are_the_start():
    counts = histogram((40, 10, 0.12), (130, 12, 0.5), (200, 8, 0.38))
    np.testing.assert_allclose(starting_means(counts), [40, 130, 200], atol=2)


def test_one_mode_still_gives_three_means_in_order():
    fluid, grey, white = starting_means(histogram((130, 30, 1)))
    assert fluid + 20 < grey < white - 20


@pytest.mark.parametrize("noise", [2, 8])
def test_layers_of_known_thickness_are_measured(noise):
    profile = np.tile(np.repeat([20.0, 45, 70, 85, 100, 85, 70, 45], [3, 1, 6, 1, 10, 1, 6, 1]), 2)
    data = profile[:, None, None] + np.random.default_rng(0).normal(0, noise, (len(profile), 40, 40))
    found = classify_tissue(Volume(data.astype(np.float32), np.eye(4)), np.ones(data.shape, bool), 20.0)
    shares = [found.gm.data.mean(), found.wm.data.mean()]
    np.testing.assert_allclose(shares, np.array([14, 11]) / 29, atol=0.02)


def test_a_blanked_patch_is_not_taken_for_csf():
    data = np.full((40, 40, 40), 100, np.float32)
    data[5:15, 5:15, 5:15], data[25:35, 25:35, 25:35] = 20, 0
    assert fluid_intensity(Volume(data, np.eye(4)), np.ones(data.shape, bool)) == 20


def test_a_known_bias_field_is_recovered():
    template = load_template()
    clean = coarsen(template.t1w, 2.0)
    x, y, z = np.moveaxis(Transform().on_grid(clean.grid) / 80, -1, 0)
    truth = np.exp(0.2 * x - 0.15 * y**2 + 0.1 * x * z)
    before, after = (
        resample(estimate_bias(image, Transform(), template, "polynomial"), clean.grid, fill=None).data
        for image in (clean, clean.with_data(clean.data * truth))
    )
    brain = resample(template.wm, clean.grid).data > 0.5
    assert np.log(after / before / truth)[brain].std() < 0.005
