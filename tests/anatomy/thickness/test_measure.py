from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from bids_app.anatomy.thickness.measure import measure_thickness
from bids_app.anatomy.thickness.regions import PARCEL_NAMES, thickness_rows
from bids_app.api import measure_t1w
from bids_app.simulate.head import make_head
from bids_app.simulate.people import StudyPlan, recruit
from bids_app.simulate.scanner import Site, scan_t1w
from bids_app.templates.structures import LABELS

PARCELS = list(PARCEL_NAMES)


@pytest.fixture(scope="module")
def person():
    """What the API makes of a simulated 1.2 mm scan, and its true thickness."""
    (visit,) = recruit(StudyPlan(0, 1))
    head = make_head(visit, 1.2, visit.passing())
    scan = scan_t1w(head, Site(), visit.passing())
    return measure_t1w(nib.Nifti1Image(scan.data, scan.affine)), pd.Series(head.thickness())


def test_a_simulated_head_has_its_true_thickness(person):
    result, truth = person
    found = result.thickness.thickness_mm
    assert list(found.index) == list(truth.index) and not result.thickness_reasons
    assert found["cortex"] == pytest.approx(truth["cortex"], abs=0.15)
    assert np.corrcoef(found[PARCELS], truth[PARCELS])[0, 1] > 0.8


def test_the_image_lies_in_the_cortex_and_agrees_with_the_table(person):
    result = person[0]
    image, labels = (result.image(name).get_fdata() for name in ("thickness", "labels"))
    assert not image[labels < 1000].any() and np.mean(image[labels > 1000] > 0) > 0.9
    means = [np.median(image[(labels == LABELS[name]) & (image > 0)]) for name in PARCELS[::4]]
    assert np.corrcoef(means, result.thickness.thickness_mm[PARCELS[::4]])[0, 1] > 0.85


def test_a_parcel_that_is_cut_off_has_no_thickness(person):
    anatomy = person[0].anatomy
    found = measure_thickness(replace(anatomy, volumes_ml={**anatomy.volumes_ml, "left_fusiform": np.nan}))
    missing = {name for name, mm in found.regions_mm.items() if np.isnan(mm)}
    assert missing == {"left_fusiform", "left_temporal_gm", "ad_signature"}
    assert found.reasons == ("The scan cuts off left_fusiform.",)
    assert not found.image.data[anatomy.labels.data == LABELS["left_fusiform"]].any()


@pytest.mark.parametrize("brightness", [0.2, 0.6], ids=["cavity", "oedema"])
def test_a_parcel_that_is_mostly_lesion_has_no_thickness(person, brightness):
    result, name = person[0], "right_supramarginal"
    anatomy, parcel = result.anatomy, result.image("labels").get_fdata() == LABELS[name]
    front = np.indices(parcel.shape, sparse=True)[1] <= np.percentile(np.argwhere(parcel)[:, 1], 70)
    white = np.median(anatomy.brain.data[anatomy.wm.data > 0.9])
    spoilt = np.where(ndimage.binary_dilation(parcel & front, iterations=4), brightness * white, anatomy.corrected.data)
    found = measure_thickness(replace(anatomy, corrected=anatomy.corrected.with_data(np.float32(spoilt))))
    assert np.isnan(found.regions_mm[name]) and name in found.reasons[0]
    assert found.regions_mm["left_cortex"] == pytest.approx(result.thickness.thickness_mm["left_cortex"], rel=0.005)


def test_coarse_voxels_give_the_reason_and_no_number(anatomy):
    found = measure_thickness(anatomy)
    assert np.isnan(list(found.regions_mm.values())).all() and found.image is None
    assert found.reasons == ("Voxels of 2 mm are too coarse for thickness; the limit is 1.5 mm.",)


def test_lobes_are_weighted_by_area_and_the_signature_is_not():
    thickness, area = dict.fromkeys(PARCELS, 2.0), dict.fromkeys(PARCELS, 1.0)
    rows = thickness_rows(thickness | {"left_entorhinal": 4.0}, area | {"left_entorhinal": 2.0})
    assert (rows["left_temporal_gm"], rows["right_temporal_gm"], rows["ad_signature"]) == (20 / 8, 2, 18 / 8)
    assert rows["left_cortex"] == 68 / 32 and len(rows) == 62 + 8 + 4
