"""What a NIfTI header says about size and geometry, checked before any voxel is read."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Header, unit_codes

from bids_app.errors import DataError
from bids_app.imaging.volume import Grid, Volume, scaling

MAX_VOXELS = 300_000_000  # in one volume: a whole head at 0.4 mm
MAX_VOLUMES = 2_000
MAX_VALUES = 1_000_000_000  # in a series
EXTENT_MM = (10, 1_000)  # the longest side of any image of a head
MIN_AXIS_INDEPENDENCE = 0.1  # the volume of a voxel over the product of its edges
FORMS_AGREE_MM = 1.0
GEOMETRY_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "xyzt_units"),
)
MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIFTI_UNITS_METER and _MICRON; others are mm or unknown


@dataclass(frozen=True, eq=False)
class Header:
    """A checked NIfTI header.

    `grid` is in mm. `warnings` are sentences on what had to be decided about the geometry.
    """

    nifti: Nifti1Header
    grid: Grid
    volumes: int
    warnings: tuple[str, ...]

    def geometry(self) -> Nifti1Header:
        """Return a blank header that places an image as this one was read.

        ITK takes voxel sizes from `pixdim`, believes the unit, and may prefer the qform, so all are made to agree.
        """
        header = Nifti1Header()
        header.set_data_shape(self.grid.shape)
        for name in GEOMETRY_FIELDS:
            header[name] = self.nifti[name]
        header["pixdim"][:4] = self.nifti["pixdim"][:4]
        stored = header.get_best_affine()
        if header["sform_code"]:
            header.set_qform(stored, int(header["qform_code"]))
        if np.allclose(Grid(self.grid.shape, stored).spacing, self.grid.spacing, rtol=0.01):
            header["xyzt_units"] = header["xyzt_units"] // 8 * 8 + unit_codes.code["mm"]
        return header


def interpret(nifti: Nifti1Header, path: Path) -> Header:
    shape, volumes = _shape(nifti, path)
    if nifti.get_data_dtype().kind not in "iuf":
        raise DataError(f"{path} holds {nifti.get_value_label('datatype')} values. Give the magnitude image.")
    affine, unit_warnings = _in_mm(_orientation(nifti, path), nifti, shape, path)
    grid = Grid(shape, affine)
    return Header(nifti, grid, volumes, unit_warnings + _compare_forms(nifti, grid, path))


def _shape(nifti: Nifti1Header, path: Path) -> tuple[tuple[int, ...], int]:
    shape = tuple(int(n) for n in nifti.get_data_shape())
    text = " x ".join(map(str, shape))
    if not shape or min(shape) < 1:
        raise DataError(f"{path} is empty: its size is {text or 0}. Convert it from DICOM again.")
    if len(shape) < 3 or min(shape[:3]) == 1:
        raise DataError(f"{path} is a 2D image ({text}). Give the whole volume; it may have been saved slice by slice.")
    voxels, volumes = math.prod(shape[:3]), math.prod(shape[3:])
    if voxels > MAX_VOXELS or volumes > MAX_VOLUMES or voxels * volumes > MAX_VALUES:
        raise DataError(
            f"{path} claims a size of {text}. The limits are {MAX_VOXELS:,} voxels, {MAX_VOLUMES:,} volumes and "
            f"{MAX_VALUES:,} values in all. Check its header, or crop it."
        )
    return shape[:3], volumes


def _orientation(nifti: Nifti1Header, path: Path) -> np.ndarray:
    if not nifti["sform_code"] and not nifti["qform_code"]:
        raise DataError(
            f"{path} has no orientation (its qform and sform codes are 0), so left and right are unknown. "
            "Convert it from DICOM again, for example with dcm2niix."
        )
    affine = nifti.get_best_affine()
    edges = np.linalg.norm(affine[:3, :3], axis=0)
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine[:3, :3])) <= MIN_AXIS_INDEPENDENCE * edges.prod():
        raise DataError(f"{path} has an orientation matrix that describes no 3D grid. Convert it from DICOM again.")
    return affine


def _in_mm(
    affine: np.ndarray, nifti: Nifti1Header, shape: tuple[int, ...], path: Path
) -> tuple[np.ndarray, tuple[str, ...]]:
    factor = MM_PER_UNIT.get(int(nifti["xyzt_units"]) % 8, 1.0)
    extent = (Grid(shape, affine).spacing * shape).max()
    if EXTENT_MM[0] <= extent * factor <= EXTENT_MM[1]:
        return scaling(factor) @ affine, ()
    if EXTENT_MM[0] <= extent <= EXTENT_MM[1]:  # the units are a thousand apart, so only one can fit a head
        return affine, (f"The header's unit would make the image {extent * factor:g} mm wide, so it was read as mm.",)
    raise DataError(
        f"{path} is {extent * factor:g} mm wide by its header, which is no image of a head. "
        "Correct its voxel sizes or their units."
    )


def _compare_forms(nifti: Nifti1Header, grid: Grid, path: Path) -> tuple[str, ...]:
    """Return a warning if the qform and the sform differ.

    The sform wins, as in nibabel, unless they are mirror images.
    """
    if not (nifti["sform_code"] and nifti["qform_code"]):
        return ()
    sform, qform = nifti.get_sform(), nifti.get_qform()
    if np.linalg.det(sform) * np.linalg.det(qform) < 0:
        raise DataError(
            f"{path} has a qform and an sform that are mirror images, so left and right are unknown. "
            "Convert it from DICOM again, or set the code of the wrong one to 0."
        )
    by_qform = Grid(grid.shape, grid.affine @ np.linalg.inv(sform) @ qform)
    apart = np.linalg.norm(by_qform.corners - grid.corners, axis=1).max()
    if apart > FORMS_AGREE_MM:
        return (f"The header's qform and sform differ by up to {apart:.0f} mm. The sform was used.",)
    return ()


def new_geometry(volume: Volume, space: str | None = None) -> Nifti1Header:
    """Return a blank header that places an image which has no source header to follow.

    `space` is the BIDS label of the space that its world coordinates are in, or None for the scanner's.
    """
    code = "scanner" if space in (None, "T1w") else "mni" if str(space).startswith("MNI152") else "template"
    header = Nifti1Header()
    header.set_data_shape(volume.data.shape)
    header.set_xyzt_units("mm", "sec")
    header.set_sform(volume.affine, code)
    header.set_qform(volume.affine, code)
    if not np.allclose(header.get_qform(), volume.affine, atol=1e-3):  # a qform cannot hold shear
        header["qform_code"] = 0
    return header
