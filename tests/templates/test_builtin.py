import numpy as np
import pytest

from bids_app.imaging.volume import apply_matrix
from bids_app.templates.builtin import load_template
from bids_app.templates.structures import LABELS, both_sides


def test_the_labels_are_those_of_the_table_and_fill_the_cavity():
    template = load_template()
    assert set(np.unique(template.labels.data)) == {0, *LABELS.values()}
    np.testing.assert_array_equal(template.labels.data > 0, template.icv.data)


@pytest.mark.parametrize("name", ["hippocampus", "lateral_ventricle", "precuneus", "cerebellum_cortex"])
def test_left_mirrors_right_and_has_negative_x(name):
    labels = load_template().labels
    left, right = (apply_matrix(labels.affine, np.argwhere(labels.data == number)) for number in both_sides(name))
    assert left[:, 0].max() < 0 <= right[:, 0].min()
    assert len(left) == pytest.approx(np.count_nonzero(right[:, 0] > 0), rel=0.01)
