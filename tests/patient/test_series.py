"""The choice of a series, among descriptions and timings as the three makers' scanners give them."""

import pytest

from bids_app.errors import DataError, UsageError
from bids_app.patient.series import Series, choose_series, is_3d_t1w


def series(
    description, echo=3, repetition=2300, flip=9, *, number=1, kind="ORIGINAL", slices=176, is_3d=True, agent=False
):
    started = f"2024010110{number:02}"
    return Series(
        number, description, [], slices, frozenset(kind.split()), is_3d, echo, repetition, flip, agent, started
    )


@pytest.mark.parametrize(
    "one",
    [
        series("t1_mprage_sag_p2_iso"),
        series("Sag IR-FSPGR BRAVO", 3.2, 8.2, 12),
        series("sT1W_3D_TFE", 4.6, 9.8, 8),
        series("t1_space_sag", 11, 600, 120),
        series("mp2rage_UNI_Images", flip=0, kind="DERIVED UNI"),
        series("", None, None, None),
    ],
    ids=str,
)
def test_t1w_volumes_are_known(one):
    assert is_3d_t1w(one)


@pytest.mark.parametrize(
    "one",
    [
        series("AAHead_Scout_32ch", 1.4, 3.2, 8, slices=128),
        series("TOF_3D_multi-slab", 3.4, 21, 18),
        series("t1_mprage_MPR_cor", kind="DERIVED MPR"),
        series("mp2rage_INV2"),
        series("Sag CUBE", 130, 6000, 90),
        series("Mag_Images", 20, 28, 15),
        series("3D balanced", 2.4, 5.4, 50),
        series("t1_fl2d_tra", 2.5, 250, 70, is_3d=False),
        series("t1_vibe_sella", slices=40),
        series("3D perfusion", 10.5, 4800, 111, slices=72),
    ],
    ids=str,
)
def test_other_series_are_not(one):
    assert not is_3d_t1w(one)


@pytest.mark.parametrize("after", ["T1 +C", "t1_mprage_post", "3D T1 Gd", "t1_mpr_KM", "T1 postcontrast", "CE_T1"])
@pytest.mark.parametrize("before", ["T1", "T1 pre-contrast", "t1_precontrast", "T1 w/o Gd", "t1_space"])
def test_the_scan_without_contrast_agent_is_chosen(before, after):
    assert choose_series([series(after, number=9), series(before, number=3)], "Scan 1", None).number == 3


def test_a_scan_after_the_injection_has_contrast_although_its_header_is_silent():
    exam = [series("perfusion", 30, 1500, 90, number=4, is_3d=False, agent=True), series("T1", number=5)]
    with pytest.raises(DataError, match="with contrast agent"):
        choose_series(exam, "Scan 1", None)
    assert choose_series(exam, "Scan 1", 5).number == 5


def test_several_that_fit_are_listed():
    with pytest.raises(UsageError, match=r"(?s)--series.*series 2, 'T1'.*series 3, 'T1 repeat'"):
        choose_series([series("T1 repeat", number=3), series("T1", number=2)], "Scan 1", None)
