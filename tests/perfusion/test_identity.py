"""An ASL scan with its own T1w scan, and with a stranger's."""

from dataclasses import replace

import numpy as np

from bids_app.api import measure_asl, measure_t1w
from bids_app.imaging.resample import resample
from bids_app.perfusion.alignment import TargetAnatomy
from bids_app.perfusion.pipeline import measure_perfusion
from tests.heads import wavy
from tests.perfusion import phantom


def test_a_simulated_strangers_anatomy_fails():
    own = phantom.head()
    warp = wavy(own.gm.grid)
    warp = replace(warp, displacement=warp.displacement.with_data(np.float32(2) * warp.displacement.data))
    other = TargetAnatomy(*(resample(image, image.grid, warp) for image in (own.t1w, own.gm, own.wm, own.csf)))
    (reason,) = measure_perfusion(phantom.simple_series(), phantom.describe(), other).quality.failures
    assert "another person's" in reason


def test_a_real_scan_tells_its_own_t1w_from_a_strangers(shared_data):
    own, other = (
        measure_t1w(shared_data / "asl" / name / "sub-01/anat/sub-01_T1w.nii.gz") for name in ("ds000240", "xa30")
    )
    scan = shared_data / "asl/ds000240/sub-01/perf/sub-01_asl.nii.gz"
    assert measure_asl(scan, own).quality.status == "pass"
    assert "another person's" in measure_asl(scan, other).quality.failures[0]
