"""`--space study`, from simulated scans to the templates that the command writes."""

import subprocess

import nibabel as nib
import numpy as np

from bids_app.imaging.volume import Volume, scaling
from bids_app.io.images import read_volume, write_image
from tests.cohorts import read
from tests.datasets import BIN, morphoflow, t1w_name

OPTIONS = ["--space", "study", "--cv", "holdout", "--features", "vbm", "--permutations", 0, "--no-report"]


def test_a_holdouts_template_never_sees_a_test_person(tmp_path):
    bids, out = tmp_path / "bids", tmp_path / "out"
    cohort = ["--controls", "4", "--patients", "4", "--voxel-mm", "2.4", "--anat-only"]
    subprocess.run([BIN / "morphoflow-simulate", bids, *cohort], check=True, capture_output=True)

    def templates():
        assert morphoflow(bids, out, "participant", "--no-report").returncode == 0
        morphoflow(bids, out, "group", "--control", "CN", *OPTIONS)  # four controls are too few for norms
        paths = (out / f"group/maps/space-study_desc-{name}_T1w.nii.gz" for name in ("all", "holdout1"))
        return [nib.load(path).get_fdata() for path in paths], set(read(tmp_path, "predictions").participant_id)

    (everyone, holdout), tested = templates()
    assert len(tested) == 4
    for person in tested:  # other heads in their place: the same ones, a tenth narrower
        scan = read_volume(bids / t1w_name(person[4:]))
        write_image(bids / t1w_name(person[4:]), Volume(scan.data, scaling(np.array([0.9, 1, 1])) @ scan.affine))
    (everyone_after, holdout_after), tested_after = templates()
    assert tested_after == tested
    assert np.abs(everyone_after - everyone).mean() > 0.01
    np.testing.assert_array_equal(holdout_after, holdout)
