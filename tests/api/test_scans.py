import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from bids_app.api import measure_asl, measure_t1w
from bids_app.errors import DataError, UsageError
from tests.datasets import t1w_name


def written(study, name):
    return pd.read_csv(study / "out/sub-001" / name, sep="\t", index_col="name")


@pytest.fixture(scope="module")
def t1w(processed_study):
    return measure_t1w(nib.load(processed_study / "bids" / t1w_name("001")))


def test_an_image_gives_what_the_command_writes(processed_study, t1w):
    table = written(processed_study, "anat/sub-001_seg-structures_volumes.tsv")
    pd.testing.assert_frame_equal(t1w.volumes, table, rtol=1e-5)
    labels = nib.load(processed_study / "out/sub-001/anat/sub-001_seg-structures_dseg.nii.gz")
    np.testing.assert_array_equal(t1w.image("labels").get_fdata(), labels.get_fdata())
    np.testing.assert_allclose(t1w.image("icv_mask").affine, labels.affine)


def test_flow_is_what_the_command_writes(processed_study, t1w):
    flow = measure_asl(processed_study / "bids/sub-001/perf/sub-001_asl.nii.gz", t1w)
    table = written(processed_study, "perf/sub-001_seg-structures_cbf.tsv")
    assert flow.absolute and flow.transit_time is None
    assert flow.regions.cbf_pvc["total_gm"] == pytest.approx(table.cbf_pvc["total_gm"], rel=0.005)


def test_bad_arguments_are_named():
    with pytest.raises(UsageError, match="not ndarray"):
        measure_t1w(np.ones((9, 9, 9)))
    with pytest.raises(UsageError, match="bias"):
        measure_t1w("scan.nii", bias="N3")
    with pytest.raises(DataError, match="2 volumes"):
        measure_t1w(nib.Nifti1Image(np.ones((50, 50, 50, 2)), np.eye(4)))
    with pytest.raises(DataError, match="no orientation"):
        measure_t1w(nib.Nifti1Image(np.ones((50, 50, 50)), None))
