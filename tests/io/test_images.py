import gzip
import resource
from functools import partial

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from bids_app.errors import DataError, MissingInputError
from bids_app.imaging.volume import Volume
from bids_app.io.images import read_header, read_series, read_volume, write_image
from tests.datasets import make_dataset, morphoflow, t1w_name

DATA = np.arange(8 * 9 * 10, dtype=np.float32).reshape(8, 9, 10)
AFFINE = nib.affines.from_matvec(Rotation.from_rotvec([0.1, 0.2, 0.3]).as_matrix() * [-2, 3, 4], [5, -6, 7])
SHEARED = AFFINE @ nib.affines.from_matvec([[1, 0.2, 0], [0, 1, 0], [0, 0, 1]])


def image(data=DATA, sform=AFFINE, qform=AFFINE, units="mm", kind=nib.Nifti1Image, endianness="<", dtype=None):
    made = kind(data, None, kind.header_class(endianness=endianness), dtype=dtype or data.dtype)
    made.header.set_sform(sform, int(sform is not None))
    made.header.set_qform(qform, int(qform is not None))
    made.header.set_xyzt_units(units)
    return made


def saved(tmp_path, made, name="image.nii.gz"):
    made.to_filename(tmp_path / name)
    return tmp_path / name


def in_units(factor):
    affine = np.diag([factor, factor, factor, 1]) @ AFFINE
    return {"sform": affine, "qform": affine}


AS_CONVERTERS_LEAVE_THEM = {
    "plain": {},
    "nifti2": {"kind": nib.Nifti2Image},
    "big-endian": {"endianness": ">"},
    "scaled integers": {"dtype": np.int16},
    "fourth axis": {"data": DATA[..., None]},
    "qform alone": {"sform": None},
    "sform alone": {"qform": None},
    "metres": {"units": "meter", **in_units(1e-3)},
    "microns": {"units": "micron", **in_units(1e3)},
    "no units": {"units": "unknown"},
}


@pytest.mark.parametrize("name", ["image.nii", "image.nii.gz"])
@pytest.mark.parametrize("form", AS_CONVERTERS_LEAVE_THEM)
def test_every_form_reads_the_same_and_outputs_keep_its_geometry(tmp_path, form, name):
    path = saved(tmp_path, image(**AS_CONVERTERS_LEAVE_THEM[form]), name)
    volume = read_volume(path)
    np.testing.assert_allclose(volume.data, DATA, atol=0.01)
    np.testing.assert_allclose(volume.affine, AFFINE, atol=1e-4)
    assert volume.data.dtype == np.float32
    assert read_header(path).warnings == ()

    write_image(tmp_path / "out.nii.gz", volume, like=read_header(path))
    np.testing.assert_allclose(nib.load(tmp_path / "out.nii.gz").affine, nib.load(path).affine, rtol=1e-6)
    np.testing.assert_allclose(read_volume(tmp_path / "out.nii.gz").affine, AFFINE, atol=1e-4)


@pytest.mark.parametrize("sform_code", ["scanner", "aligned"])
@pytest.mark.parametrize(
    "form",
    [
        *AS_CONVERTERS_LEAVE_THEM.values(),
        {"qform": nib.affines.from_matvec(np.eye(3), [30, 0, 0]) @ AFFINE},
        {"units": "meter"},
    ],
)
def test_itk_places_an_output_where_we_do(tmp_path, form, sform_code):
    import ants

    source = image(**form)
    if source.header["sform_code"]:
        source.header.set_sform(source.header.get_sform(), sform_code)
    path = saved(tmp_path, source)
    write_image(tmp_path / "out.nii.gz", read_volume(path), like=read_header(path))
    read = ants.image_read(str(tmp_path / "out.nii.gz"))
    in_lps = nib.affines.from_matvec(read.direction * read.spacing, read.origin)
    np.testing.assert_allclose(np.diag([-1, -1, 1, 1]) @ in_lps, AFFINE, atol=1e-3)


def test_shear_is_kept(tmp_path):
    volume = read_volume(saved(tmp_path, image(sform=SHEARED, qform=None)))
    write_image(tmp_path / "out.nii.gz", volume)
    written = nib.load(tmp_path / "out.nii.gz")
    np.testing.assert_allclose(written.affine, SHEARED, atol=1e-5)
    assert written.header["qform_code"] == 0


def test_the_sform_wins_a_disagreement_which_is_reported(tmp_path):
    header = read_header(saved(tmp_path, image(qform=nib.affines.from_matvec(np.eye(3), [30, 0, 0]) @ AFFINE)))
    np.testing.assert_allclose(header.grid.affine, AFFINE, atol=1e-5)
    assert "30 mm" in header.warnings[0]


def test_millimetres_marked_as_metres_are_recovered_and_reported(tmp_path):
    header = read_header(saved(tmp_path, image(units="meter")))
    np.testing.assert_allclose(header.grid.affine, AFFINE, atol=1e-5)
    assert "read as mm" in header.warnings[0]


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"sform": None, "qform": None}, "left and right are unknown"),
        ({"qform": np.diag([-1, 1, 1, 1]) @ AFFINE}, "mirror images"),
        ({"sform": np.diag([2, 2, 0, 1]), "qform": None}, "no 3D grid"),
        ({"units": "unknown", **in_units(1e-3)}, "units"),
        ({"data": DATA[:, :, 0]}, "2D"),
        ({"data": DATA[:, :1]}, "2D"),
        ({"data": DATA[:0]}, "empty"),
        ({"data": np.stack([DATA, DATA], axis=-1)}, "2 volumes"),
        ({"data": DATA.astype(np.complex64)}, "magnitude"),
    ],
)
def test_unusable_images_are_refused_by_name_and_cause(tmp_path, form, cause):
    with pytest.raises(DataError, match=f"image.nii.gz.*{cause}"):
        read_volume(saved(tmp_path, image(**form)))


@pytest.mark.parametrize("name", ["image.nii", "image.nii.gz"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.5, 0.999])
def test_a_truncated_file_is_named(tmp_path, name, kept):
    path = saved(tmp_path, image(), name)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(DataError, match=f"{name} is (truncated|empty|not a NIfTI)"):
        read_volume(path)


def test_a_flipped_bit_fails_the_checksum(tmp_path):
    content = bytearray(gzip.compress(image(np.zeros((64, 64, 64), np.float32)).to_bytes(), compresslevel=0))
    content[-100] ^= 1
    (tmp_path / "image.nii.gz").write_bytes(content)
    with pytest.raises(DataError, match="damaged"):
        read_volume(tmp_path / "image.nii.gz")


def test_an_unfetched_file_suggests_datalad(tmp_path):
    (tmp_path / "image.nii.gz").symlink_to(".git/annex/objects/absent")
    with pytest.raises(MissingInputError, match="datalad get"):
        read_volume(tmp_path / "image.nii.gz")


@pytest.mark.parametrize(
    ("shape", "cause"), [((30000,) * 3, "limits"), ((64, 64, 64, 30000), "limits"), ((650,) * 3, "truncated")]
)
def test_a_huge_claim_is_refused_before_anything_is_allocated(tmp_path, shape, cause):
    header = image(sform=np.eye(4), qform=None).header
    header.set_data_shape(shape)
    header.set_data_offset(352)
    bids = make_dataset(tmp_path / "bids", {t1w_name("01"): gzip.compress(header.binaryblock + bytes(1000))})
    cap = partial(resource.setrlimit, resource.RLIMIT_AS, (2**30, 2**30))
    run = morphoflow(bids, tmp_path / "out", "participant", "--nprocs", 2, preexec_fn=cap)
    assert run.returncode == 65
    assert cause in run.stderr.splitlines()[-1]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=400)
@given(changes=st.dictionaries(st.integers(0, 351), st.integers(0, 255), min_size=1, max_size=12))
def test_any_damage_to_a_header_reads_or_is_refused(tmp_path, changes):
    content = bytearray(image().to_bytes())
    for position, value in changes.items():
        content[position] = value
    (tmp_path / "image.nii").write_bytes(content)
    try:
        assert np.isfinite(read_series(tmp_path / "image.nii").affine).all()
    except DataError as error:
        assert "image.nii" in str(error)


@given(scale=st.floats(1e-3, 1e4), levels=st.sampled_from([200, 30_000, 1e6]), low=st.sampled_from([0, -100]))
def test_scaled_integers_are_within_half_a_step_and_keep_zero(tmp_path, scale, levels, low):
    data, step = (DATA + low) * np.float32(scale), float(DATA.max() * scale / levels)
    write_image(tmp_path / "out.nii.gz", Volume(data, AFFINE), step)
    written = nib.load(tmp_path / "out.nii.gz")
    assert written.get_data_dtype().kind in "iu"
    np.testing.assert_allclose(written.get_fdata(), data, atol=step / 2, rtol=1e-6)
    assert (written.get_fdata()[data == 0] == 0).all()


def test_series_and_missing_values_survive(tmp_path):
    series = np.stack([DATA, np.where(DATA > 5, DATA, np.nan)], axis=-1)
    write_image(tmp_path / "out.nii.gz", Volume(series, AFFINE))
    np.testing.assert_array_equal(read_series(tmp_path / "out.nii.gz").data, series)
