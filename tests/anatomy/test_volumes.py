from types import SimpleNamespace

import numpy as np
import pytest

from bids_app.anatomy.volumes import atlas_volumes
from bids_app.imaging.volume import Volume, scaling

REGIONS = {"inner": (1,), "edge": (2,), "absent": (3,), "lobe": (1, 3)}


@pytest.mark.parametrize(
    ("own_rows", "expected"),
    [([1, 1], [8, 2, np.nan, 8]), ([1, np.nan], [8, np.nan, np.nan, np.nan]), ([np.nan] * 2, [np.nan] * 4)],
    ids=["whole brain", "cut off", "unmeasurable"],
)
def test_what_cannot_be_measured_is_missing(own_rows, expected):
    labels = Volume(np.zeros((6, 6, 6), np.int16), scaling(10.0))  # voxels of 1 mL
    labels.data[2:4, 2:4, 2:4], labels.data[2, 2, :2] = 1, 2
    grey = labels.with_data(np.full((6, 6, 6), 0.25, np.float32))
    anatomy = SimpleNamespace(corrected=grey, gm=grey, volumes_ml=dict(enumerate(own_rows)))
    volumes = atlas_volumes(labels, REGIONS, anatomy)
    np.testing.assert_allclose(list(volumes.whole_ml.values()), expected)
    np.testing.assert_allclose(list(volumes.grey_ml.values()), np.array(expected) / 4)
