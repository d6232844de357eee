import numba
import numpy as np
import pytest
from scipy import ndimage

from bids_app.anatomy.pipeline import measure_anatomy
from bids_app.imaging.filters import smooth
from bids_app.imaging.resample import coarsen, resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume
from bids_app.io.images import read_volume
from tests.heads import affine, dice, simulated

MAIN = ("icv", "total_gm", "total_wm", "hippocampus", "left_lateral_ventricle")


def main_volumes(anatomy):
    return {name: anatomy.volumes_ml[name] for name in MAIN}


def on_scan(volume, head):
    return volume.placed_on(head.scan.grid).data


def test_the_structures_are_found_where_the_simulator_put_them():
    head = simulated(1.0)
    anatomy = measure_anatomy(head.scan)
    assert anatomy.quality.status == "pass" and not anatomy.skull_stripped
    labels = on_scan(anatomy.labels, head)
    for number in (17, 53, 10, 49, 11, 12, 4, 43, 16):
        assert dice(labels == number, head.labels.data == number) > 0.8
    assert dice(labels > 0, head.labels.data > 0) > 0.95


def test_tissues_sum_to_the_intracranial_volume(anatomy):
    volumes = anatomy.volumes_ml
    np.testing.assert_allclose(anatomy.gm.data + anatomy.wm.data + anatomy.csf.data, anatomy.icv_mask.data, atol=1e-5)
    in_mask = anatomy.icv_mask.data.sum() * anatomy.icv_mask.grid.voxel_ml
    assert volumes["total_gm"] + volumes["total_wm"] + volumes["total_csf"] == pytest.approx(in_mask, rel=1e-5)


def test_the_brain_is_its_grey_and_white_matter(anatomy):
    in_maps = (anatomy.gm.data + anatomy.wm.data).sum() * anatomy.gm.grid.voxel_ml
    assert anatomy.volumes_ml["brain"] == pytest.approx(in_maps, rel=1e-4)


def test_modulation_conserves_grey_matter(anatomy):
    modulated = anatomy.modulated_gm
    assert modulated.data.sum() * modulated.grid.voxel_ml == pytest.approx(anatomy.volumes_ml["total_gm"], rel=0.01)


def test_axis_order_and_handedness_change_nothing(head, anatomy):
    stored = head.scan.reoriented(np.array([[0, 0, -1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]]))
    assert np.linalg.det(stored.affine) < 0
    found = measure_anatomy(stored)
    assert found.volumes_ml == pytest.approx(anatomy.volumes_ml, rel=0.005)
    assert found.corrected.grid.shape == stored.grid.shape


def test_a_lesion_on_the_left_is_measured_on_the_left(head, anatomy):
    x = Transform().on_grid(head.scan.grid)[..., 0]
    lesion = np.isin(head.labels.data, (17, 53)) & (x < 0)
    lesion &= np.cumsum(lesion.sum(axis=(0, 2)))[:, None] < lesion.sum() / 2
    scan = head.scan.with_data(np.where(lesion, np.median(head.scan.data[head.labels.data == 4]), head.scan.data))
    found = measure_anatomy(scan.reoriented(np.diag([-1.0, 1, 1, 1]))).volumes_ml
    assert found["left_hippocampus"] < 0.75 * anatomy.volumes_ml["left_hippocampus"]
    assert found["right_hippocampus"] == pytest.approx(anatomy.volumes_ml["right_hippocampus"], rel=0.02)


def test_one_thread_and_two_give_the_same_numbers(head, anatomy):
    if (threads := numba.get_num_threads()) < 2:
        pytest.skip("needs two cores")
    numba.set_num_threads(1)
    try:
        assert measure_anatomy(head.scan).volumes_ml == anatomy.volumes_ml
    finally:
        numba.set_num_threads(threads)


def test_a_spoilt_copy_gives_the_same_volumes(head, anatomy):
    chance = np.random.default_rng(0).random(head.scan.grid.shape)
    data = head.scan.data * np.linspace(0.75e-3, 1.25e-3, head.scan.grid.shape[2])
    data = np.where(chance < 0.001, np.nan, np.where(chance > 0.999, 1e3, data - 0.3))
    found = measure_anatomy(Volume(data, affine((20, 10, 20), (60, -60, 50)) @ head.scan.affine))
    assert main_volumes(found) == pytest.approx(main_volumes(anatomy), rel=0.03)


def test_volumes_scale_with_the_head(head, anatomy):
    found = measure_anatomy(Volume(head.scan.data, affine(sizes=[1.05] * 3) @ head.scan.affine))
    assert found.volumes_ml["icv"] == pytest.approx(1.05**3 * anatomy.volumes_ml["icv"], rel=0.01)


def test_a_stripped_scan_says_that_its_head_size_is_an_estimate(head, anatomy):
    found = measure_anatomy(head.scan.with_data(head.scan.data * (head.labels.data > 0)))
    assert found.skull_stripped and found.quality.status == "warn" and "estimate" in found.quality.reasons[0]
    assert found.volumes_ml["hippocampus"] == pytest.approx(anatomy.volumes_ml["hippocampus"], rel=0.03)


def test_coarse_voxels_give_maps_but_no_volumes(head):
    found = measure_anatomy(coarsen(head.scan, 3.0))
    assert found.quality.status == "warn" and "too coarse" in found.quality.reasons[0]
    assert np.isnan(list(found.volumes_ml.values())).all()
    assert found.gm.data.sum() * found.gm.grid.voxel_ml == pytest.approx(head.volumes_ml["total_gm"], rel=0.2)


def test_very_fine_voxels_give_maps_on_their_own_grid_that_sum_to_the_volumes(head, anatomy):
    fine = resample(head.scan, head.scan.grid.with_spacing(np.array([2, 0.5, 1])))
    found = measure_anatomy(fine)
    assert main_volumes(found) == pytest.approx(main_volumes(anatomy), rel=0.05)
    gm, wm, csf, mask = (part.placed_on(fine.grid) for part in (found.gm, found.wm, found.csf, found.icv_mask))
    np.testing.assert_allclose(found.gm.grid.spacing, fine.grid.spacing)
    np.testing.assert_allclose(gm.data + wm.data + csf.data, mask.data, atol=1e-5)
    for name, share in {"total_gm": gm, "total_wm": wm, "icv": mask}.items():
        assert share.data.sum() * fine.grid.voxel_ml == pytest.approx(found.volumes_ml[name], rel=0.005)
    truth = resample(head.labels, fine.grid, order=0).data
    assert dice(found.labels.placed_on(fine.grid).data == 10, truth == 10) > 0.8


def test_a_lesion_beside_the_ventricles_is_not_grey_matter():
    head = simulated(1.0)
    labels, data = head.labels.data, head.scan.data
    near, cortex = (ndimage.distance_transform_edt(~part) for part in (np.isin(labels, (4, 43)), labels > 1000))
    lesion = np.isin(labels, (2, 41)) & (near < 6) & (cortex > 4)
    lesion &= np.arange(labels.shape[2]) > np.median(np.nonzero(labels == 4)[2])
    found = measure_anatomy(head.scan.with_data(np.where(lesion, np.median(data[labels == 11]), data)))
    assert lesion.sum() > 10_000 and on_scan(found.gm, head)[lesion].mean() < 0.15


def test_the_engines_of_ants_agree_with_ours(head, anatomy):
    found = measure_anatomy(head.scan, registration="ants", bias="n4")
    assert found.quality.status == "pass"
    assert main_volumes(found) == pytest.approx(main_volumes(anatomy), rel=0.06)


def test_an_old_brain_agrees_with_its_manual_labels(shared_data):
    def read(pattern):
        return read_volume(next((shared_data / "miccai2012").glob(pattern)))

    manual = read("derivatives/manual/sub-1125/**/*_dseg.nii.gz")
    labels = measure_anatomy(read("sub-1125/**/*_T1w.nii.gz")).labels.placed_on(manual.grid).data
    assert min(dice(labels == ours, manual.data == theirs) for ours, theirs in ((17, 48), (53, 47))) > 0.8
    assert min(dice(labels == ours, manual.data == theirs) for ours, theirs in ((11, 37), (50, 36))) > 0.85
    assert min(dice(labels == ours, manual.data == theirs) for ours, theirs in ((4, 52), (43, 51))) > 0.9


def test_paler_grey_matter_changes_no_main_volume(shared_data):
    scan = read_volume(shared_data / "heads/sub-aomic/anat/sub-aomic_T1w.nii.gz")
    clean = measure_anatomy(scan)
    gm, labels = (own.placed_on(scan.grid).data for own in (clean.gm, clean.labels))
    step = np.median(scan.data[np.isin(labels, (2, 41))]) / np.median(scan.data[gm > 0.95]) - 1
    found = measure_anatomy(scan.with_data(scan.data * (1 + 0.4 * step * gm)))
    for name in ("icv", "total_gm", "hippocampus"):
        assert found.volumes_ml[name] == pytest.approx(clean.volumes_ml[name], rel=0.03)


def test_the_grey_map_keeps_the_blurred_edge_of_the_hippocampus():
    head = simulated(1.0)
    anatomy = measure_anatomy(smooth(head.scan, 0.7))
    labels, gm = on_scan(anatomy.labels, head), on_scan(anatomy.gm, head)
    image = anatomy.corrected.data
    grey, white = (np.median(image[np.isin(labels, numbers)]) for numbers in ((17, 53), (2, 41)))
    edge = ndimage.binary_dilation(np.isin(labels, (17, 53))) & np.isin(labels, (2, 41))
    half_grey = edge & (np.abs((image - grey) / (white - grey) - 0.5) < 0.15)
    assert half_grey.sum() > 100 and 0.35 < gm[half_grey].mean() < 0.75
    assert gm.sum() * head.scan.grid.voxel_ml == pytest.approx(anatomy.volumes_ml["total_gm"], rel=1e-4)
