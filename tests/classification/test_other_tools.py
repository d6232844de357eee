"""Feature sets from tables whose columns have other tools' names."""

import numpy as np
import pytest

from bids_app.api import classify_table
from tests.cohorts import healthy


@pytest.fixture(scope="module")
def people():
    table = healthy(48).assign(group=["CN", "CN", "AD"] * 16)
    return table.assign(hippocampus=table.hippocampus * np.where(table.group == "AD", 0.7, 1))


def probabilities(table, features, **options):
    found = classify_table(table, features=features, cv="holdout", permutations=0, **options).predictions
    return found.probability[found.features == features]


@pytest.mark.parametrize(
    ("left", "right", "scale"),
    [
        ("Left-Hippocampus", "Right-Hippocampus", 1000),
        ("left hippocampus", "right hippocampus", 1000),
        ("lHip", "rHip", 1),
    ],
)
def test_the_hippocampus_is_classified_under_any_name(people, left, right, scale):
    halves = {left: 0.4 * scale * people.hippocampus, right: 0.6 * scale * people.hippocampus}
    theirs = probabilities(people.drop(columns="hippocampus").assign(**halves), "hippocampus")
    np.testing.assert_allclose(theirs, probabilities(people, "hippocampus"), atol=1e-6)


def test_named_columns_are_the_measures(people):
    renamed = people.rename(columns={"hippocampus": "roi 1", "ventricles": "roi 2"})
    theirs = probabilities(renamed, "measures", measure_columns="roi*")
    np.testing.assert_allclose(theirs, probabilities(people, "measures"), atol=1e-6)


@pytest.mark.parametrize("name", ["{h}h_{parcel}_thickness", "{side}_{parcel}_thickness", "{h}{parcel}"])
def test_thickness_is_classified_under_any_name_and_without_the_volumes(people, name):
    random, ill = np.random.default_rng(0), people.group == "AD"
    thickness = {
        name.format(h=side[0], side=side, parcel=parcel): random.normal(2.6 - 0.1 * ill, 0.1)
        for parcel in ("entorhinal", "fusiform", "precuneus")
        for side in ("left", "right")
    }
    alone = people.drop(columns=["hippocampus", "ventricles"]).assign(**thickness)
    beside_volumes = people.assign(**thickness, lh_insula_volume=random.normal(7000 - 2000 * ill, 300))
    found = probabilities(beside_volumes, "thickness")
    assert len(found) > 0
    np.testing.assert_allclose(found, probabilities(alone, "measures"), atol=1e-6)
