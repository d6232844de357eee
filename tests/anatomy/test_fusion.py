import numpy as np

from bids_app.anatomy.fusion import vote
from bids_app.imaging.volume import Volume


def atlas(edge):
    labels = np.where(np.indices((24, 8, 8))[0] < edge, 3, 7)
    return np.where(labels == 3, 1, 2).astype(np.float32), labels


def test_the_atlas_that_looks_like_the_scan_outvotes_two_that_do_not():
    image, truth = atlas(12)
    fused = vote(Volume(image, np.eye(4)), np.ones(truth.shape, bool), [atlas(16), atlas(16), atlas(12)])
    np.testing.assert_array_equal(fused, truth)


def test_a_misregistration_of_one_voxel_is_forgiven():
    image, truth = atlas(12)
    np.testing.assert_array_equal(vote(Volume(image, np.eye(4)), np.ones(truth.shape, bool), [atlas(13)]), truth)
