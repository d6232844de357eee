"""Two scans of a simulated head, between which the change is known."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.known_change import rescanned, shrinking, true_percent, warped
from bids_app.anatomy.pipeline import measure_anatomy
from bids_app.change.pair import METHOD_VERSION
from bids_app.change.pipeline import measure_pair
from bids_app.change.scans import AtlasLabels, VisitScan
from bids_app.imaging.arrays import dilated
from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume, bounding_box
from bids_app.simulate.head import make_head
from bids_app.simulate.people import PlannedVisit
from bids_app.simulate.scanner import Site, scan_t1w
from bids_app.templates.builtin import load_template
from bids_app.templates.structures import LABELS, both_sides
from tests.heads import affine

POSE = affine((4, -2, 3), (2.3, -1.2, 0.7))


def visit(anatomy, seed, warp=None, pose=None):
    """The head after a warp, in a new pose and with new bias and noise. Its labels follow it."""
    pose = np.eye(4) if pose is None else pose
    moved, image = (warp or Transform()).after(pose), anatomy.corrected
    white = np.median(anatomy.brain.data[anatomy.wm.data > 0.95])
    labels = resample(anatomy.labels, image.reoriented().grid, moved, order=0)
    return VisitScan(
        rescanned(warped(image, moved), white, np.random.default_rng(seed)),
        labels.crop(bounding_box(labels.data > 0, 1)),
        anatomy.template_to_scan.then(np.linalg.inv(pose)),
        skull_stripped=False,
    )


def percent(pair, name):
    return 100 * np.expm1(pair.log_ratios[name])


@pytest.fixture(scope="module")
def first(anatomy):
    return visit(anatomy, 1, pose=affine((-2, 1, 1), (0.4, 0.9, -0.6)))


@pytest.fixture(scope="module")
def atrophy(anatomy, first):
    labels = anatomy.labels
    masks = {
        "left_hippocampus": labels.with_data(labels.data == LABELS["left_hippocampus"]),
        "right_lateral_ventricle": labels.with_data(labels.data == LABELS["right_lateral_ventricle"]),
    }
    warp = shrinking(labels.with_data(sum(k * m.data for k, m in zip((0.12, -0.15), masks.values(), strict=True))), 1.5)
    scans = [
        replace(scan, atlases={"own": AtlasLabels(scan.labels, {"horns": both_sides("lateral_ventricle")[1:]})})
        for scan in (first, visit(anatomy, 2, warp, POSE))
    ]
    return scans, measure_pair(*scans), {name: true_percent(warp, mask) for name, mask in masks.items()}


def test_a_known_change_is_seen_where_it_is(atrophy):
    (first, _), pair, truths = atrophy
    assert {name: percent(pair, name) for name in truths} == pytest.approx(truths, rel=0.15)
    assert abs(percent(pair, "right_hippocampus")) < 1.5
    assert percent(pair, "own_horns") == pytest.approx(percent(pair, "right_lateral_ventricle"))
    inside = {name: pair.percent_map.data[first.labels.data == LABELS[name]].mean() for name in truths}
    assert inside["left_hippocampus"] < -3 and inside["right_lateral_ventricle"] > 3


def test_change_between_two_copies_without_noise_is_no_artefact(anatomy):
    scan, mask = VisitScan.of(anatomy), anatomy.labels.with_data(anatomy.labels.data == LABELS["left_hippocampus"])
    warp = shrinking(mask.with_data(0.1 * mask.data), 1.5)
    pair = measure_pair(scan, replace(scan, image=warped(scan.image, warp)))
    assert percent(pair, "left_hippocampus") == pytest.approx(true_percent(warp, mask), rel=0.15)


def test_tissue_that_turns_into_fluid_is_lost_although_nothing_moves():
    scans, truths = [], []
    for session, years in ((1, 0.0), (2, 4.0)):
        planned = PlannedVisit(0, 1, "AD", "F", 0, 70 + years, 1.0, session, years)
        head = make_head(planned, 1.4, random := planned.passing())
        scan = VisitScan.of(measure_anatomy(scan_t1w(head, Site.numbered(0), random)))
        scans.append(replace(scan, atlases={"own": AtlasLabels(scan.labels, {"both": both_sides("hippocampus")})}))
        truths.append(head.truth()[0])
    pair = measure_pair(*scans)
    for name in ("brain", "temporal_gm", "hippocampus"):
        assert percent(pair, name) == pytest.approx(100 * (truths[1][name] / truths[0][name] - 1), rel=0.25)
    assert percent(pair, "own_both") == pytest.approx(percent(pair, "hippocampus"), rel=0.02)


def test_the_other_order_gives_the_inverse(atrophy):
    scans, pair, _ = atrophy
    back = measure_pair(*scans[::-1])
    assert {name: -ratio for name, ratio in back.log_ratios.items()} == pytest.approx(pair.log_ratios, abs=2e-4)


def test_the_skull_corrects_a_drift_in_scale_and_nothing_else_does(anatomy, first):
    stretched = visit(anatomy, 3, pose=POSE @ affine(sizes=(1, 1 / 1.01, 1)))
    pair = measure_pair(first, stretched)
    assert pair.skull_ratio == pytest.approx(1.01, abs=0.002)
    assert abs(percent(pair, "brain")) < 0.2

    def stripped(scan):
        kept = resample(scan.labels.with_data(dilated(scan.labels.data > 0)), scan.image.grid, order=0).data
        return replace(scan, image=scan.image.with_data(scan.image.data * kept), skull_stripped=True)

    pair = measure_pair(stripped(first), stripped(stretched))
    assert percent(pair, "brain") == pytest.approx(1, abs=0.2)
    assert np.isnan([pair.skull_ratio, pair.log_ratios["icv"], pair.log_ratios["total_csf"]]).all()


def test_a_head_of_the_same_size_with_other_folds_is_refused_unless_overruled(anatomy, first):
    field = anatomy.corrected.grid.with_spacing(3.0)
    ripple = Volume(5 * np.sin(np.roll(Transform().on_grid(field), 1, axis=-1) / 5), field.affine)
    other = visit(anatomy, 4, Transform(displacement=ripple))
    refused = measure_pair(first, other)
    assert not refused.alike and not refused.measured and refused.percent_map is None
    assert measure_pair(first, other, same_person=True).measured


def test_the_methods_numbers_are_those_of_its_version():
    """The scans follow from the template by formula, so that nothing else moves the numbers."""
    template, random = load_template(), np.random.default_rng(0)
    grid = template.t1w.grid.with_spacing(2.4)
    loss = resample(template.gm, grid)
    scans = [
        VisitScan(
            rescanned(resample(template.t1w, grid, warp), 40, random),
            resample(template.labels, grid, warp, order=0),
            Transform(np.linalg.inv(warp.matrix)),
            skull_stripped=False,
        )
        for warp in (Transform(), shrinking(loss.with_data(0.03 * loss.data), 2.0).after(POSE))
    ]
    pair = measure_pair(*scans)
    now = {name: round(float(percent(pair, name)), 3) for name in ("brain", "cortical_gm", "hippocampus", "total_csf")}
    pinned = json.loads((Path(__file__).parents[1] / "method_numbers" / "change.json").read_text())
    remedy = f"Give a changed method a new version in change/pair.py, and pin it in change.json: {json.dumps(now)}"
    assert now == pytest.approx(pinned.get(METHOD_VERSION), abs=0.02), remedy
