from dataclasses import replace

import numpy as np
import pytest

from bids_app.imaging.volume import Volume
from bids_app.simulate import head as heads
from bids_app.simulate import scanner
from bids_app.simulate.people import StudyPlan, brain_of, recruit
from bids_app.simulate.phantom import load_phantom
from bids_app.simulate.thickness import true_thickness
from bids_app.templates.structures import LABELS, STRUCTURES

VISIT = recruit(StudyPlan(1, 0))[0]


@pytest.fixture(scope="module")
def head():
    return heads.make_head(VISIT, 1.0, VISIT.passing())


def test_the_truth_counts_the_labels(head):
    labels, (volumes, flows) = head.labels(), head.truth()
    assert volumes["icv"] == pytest.approx(np.count_nonzero(labels.data) / 1000)
    assert volumes["hippocampus"] == pytest.approx(np.isin(labels.data, (17, 53)).sum() / 1000)
    assert volumes["total_gm"] + volumes["total_wm"] + volumes["total_csf"] == pytest.approx(volumes["icv"])
    assert volumes["icv"] == pytest.approx(head.brain.icv_ml, rel=0.08)
    assert "left_lateral_ventricle" not in flows


def test_the_left_hippocampus_is_on_the_left(head):
    labels = head.labels()
    left, right = (labels.affine[0, :3] @ np.argwhere(labels.data == n).mean(axis=0) for n in (17, 53))
    assert right - left > 30


def test_loss_and_growth_are_of_the_size_asked_for(monkeypatch):
    def volumes(**changes):
        monkeypatch.setattr(heads, "brain_of", lambda visit: replace(brain_of(visit), **changes))
        return heads.make_head(VISIT, 2.0, VISIT.passing()).truth()[0]

    before = volumes(loss=np.zeros(len(STRUCTURES)), ventricle_growth=1.0)
    after = volumes(loss=0.25 * np.array([s.name == "left_hippocampus" for s in STRUCTURES]), ventricle_growth=2.0)
    change = {name: after[name] / before[name] for name in before}
    assert change["left_hippocampus"] == pytest.approx(0.75, abs=0.04)
    assert change["right_hippocampus"] == pytest.approx(1, abs=0.04)
    assert change["left_lateral_ventricle"] == pytest.approx(2, rel=0.15)
    assert change["icv"] == pytest.approx(1, abs=0.005)


def test_the_phantom_has_every_structure():
    present = np.unique(load_phantom().codes.data // (2 * heads.LEVELS))
    assert set(heads.NUMBERS[present]) == {0, *LABELS.values()}


def test_the_t1w_shows_the_labels(head):
    t1w, labels = scanner.scan_t1w(head, scanner.Site(), np.random.default_rng(0)), head.labels()
    np.testing.assert_allclose(t1w.affine, labels.affine)
    fluid, grey, white = (np.median(t1w.data[labels.data == number]) for number in (4, 17, 2))
    assert (fluid / white, grey / white) == pytest.approx((0.2, 0.64), abs=0.08)


def test_the_consensus_equation_recovers_the_flow(head, monkeypatch):
    """Alsop 2015, equation 1, where the whole brain has one flow."""
    monkeypatch.setattr(scanner, "BETWEEN_VOLUMES", 0.0)
    uniform = replace(head, brain=replace(head.brain, flow=np.full(len(STRUCTURES), 50.0)))
    series, m0 = scanner.scan_asl(uniform, scanner.Site(), np.random.default_rng(0))
    middle = np.s_[20:34, 22:42, 15:25]
    signal = (series.data[middle][..., ::2] - series.data[middle][..., 1::2]).mean() / m0.data[middle].mean()
    flow = 6000 * 0.9 * signal * np.exp(2.0 / 1.65) / (2 * 0.72 * 1.65 * (1 - np.exp(-1.8 / 1.65)))
    assert flow == pytest.approx(50, rel=0.01)


@pytest.mark.parametrize("mm", [2.0, 3.5])
def test_the_true_thickness_of_a_shell_is_its_width(mm):
    radius = np.linalg.norm(np.indices((50, 50, 50)) - 24.3, axis=0)
    labels = np.select([radius < 16, radius < 16 + mm], [2, LABELS["left_insula"]], 24).astype(np.int16)
    assert true_thickness(Volume(labels, np.eye(4)))["left_insula"] == pytest.approx(mm, abs=0.1)


def test_a_follow_up_has_truly_changed(head):
    visit = replace(VISIT, age=VISIT.age + 2, years=2.0, session=2)
    later = heads.make_head(visit, 1.0, VISIT.passing())  # in another pose, the lattice adds its own small change
    before, after = head.truth()[0], later.truth()[0]
    percent = {name: 100 * (after[name] / before[name] - 1) for name in before}
    # docs/simulation.md: each year, the ventricles gain 2.7% and grey matter loses 0.4% of what it once had.
    assert percent["icv"] == pytest.approx(0, abs=0.05)
    assert percent["cortical_gm"] == pytest.approx(-0.9, abs=0.25)
    assert percent["hippocampus"] == pytest.approx(-0.9, abs=0.6)
    assert percent["left_lateral_ventricle"] == pytest.approx(5.5, abs=1.5)
    assert 0.98 < later.thickness()["cortex"] / head.thickness()["cortex"] < 0.998
