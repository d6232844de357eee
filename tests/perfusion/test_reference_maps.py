"""Our equations against maps that were made independently of them, from real scans."""

import numpy as np
import pytest

from bids_app.dataset.discovery import Selection
from bids_app.io.images import read_volume
from bids_app.modalities import find_scans
from bids_app.perfusion.calibration import recovered_share
from bids_app.perfusion.constants import choose_constants
from bids_app.perfusion.inputs.series import open_asl
from bids_app.perfusion.maps import quantify


def plain_flow(root, pairs=slice(None), correct_m0=True):
    """Flow and transit time with no motion correction, outlier rejection or smoothing, and the brain's mask."""
    asl = open_asl(find_scans(Selection(root))[-1])
    acquisition, data = asl.acquisition, asl.read_images()[0].data.astype(float)
    constants, timings = choose_constants(acquisition), acquisition.timings
    means = np.stack([(data[..., t.controls] - data[..., t.labels])[..., pairs].mean(axis=-1) for t in timings], -1)
    brain = reference(root, "desc-brain_mask") > 0
    flow = quantify(means, np.ones(len(timings)), acquisition, constants.model, brain)
    share = recovered_share(acquisition.m0.recovery[0], constants.tissue_t1) if correct_m0 else 1
    return flow.uncalibrated * share / data[..., acquisition.m0.volumes].mean(axis=-1), flow.transit, brain


def reference(root, name, folder="reference"):
    return read_volume(root / "derivatives" / folder / "sub-01" / "perf" / f"sub-01_{name}.nii.gz").data


@pytest.mark.parametrize("name", ["ds000240", "xa30", "pasl", "multipld"])
def test_reference_maps_are_reproduced(shared_data, name):
    root = shared_data / "asl" / name
    cbf, _, brain = plain_flow(root)
    np.testing.assert_allclose(cbf[brain], reference(root, "cbf")[brain], rtol=2e-5, atol=2e-3)


def test_the_scanners_own_map_is_reproduced(shared_data):
    root = shared_data / "asl" / "xa30"
    cbf, _, brain = plain_flow(root, pairs=slice(1, None), correct_m0=False)
    compared = brain & (np.abs(cbf) < 300)  # the scanner's map saturates
    assert np.percentile(np.abs(cbf - reference(root, "cbf", "scanner"))[compared], 99) < 0.2
