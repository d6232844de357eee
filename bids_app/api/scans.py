"""Measure one T1w scan or one ASL scan, in memory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import pandas as pd
from nibabel.nifti1 import Nifti1Image

from bids_app.anatomy.pipeline import measure_anatomy
from bids_app.anatomy.result import Anatomy
from bids_app.anatomy.thickness.measure import Thickness, measure_thickness
from bids_app.api import checks
from bids_app.choices import BiasMethod, ConstantSet, Engine
from bids_app.dataset.discovery import Selection
from bids_app.dataset.scan import Scan
from bids_app.errors import DataError, UsageError
from bids_app.imaging.quality import Quality
from bids_app.imaging.volume import Volume
from bids_app.io.files import require_file
from bids_app.io.headers import interpret
from bids_app.io.images import read_header, read_volume
from bids_app.modalities import find_scans
from bids_app.perfusion.inputs.series import open_asl
from bids_app.perfusion.regions import RegionalFlows
from bids_app.perfusion.run import measure_scan, target_anatomy
from bids_app.running.extras import check_ants

MapName = Literal["corrected", "icv_mask", "gm", "wm", "csf", "labels", "modulated_gm", "thickness"]


@dataclass(frozen=True, eq=False)
class T1wResult:
    """The tables are indexed by name, and hold NaN where a value cannot be trusted."""

    volumes: pd.DataFrame  # `volume_ml` and `percent_icv`
    quality: Quality
    anatomy: Anatomy  # the maps as arrays, and the transforms
    _thickness: Thickness

    @property
    def thickness(self) -> pd.DataFrame:
        """The cortical thickness of each region, as `thickness_mm`."""
        return pd.Series(self._thickness.regions_mm, name="thickness_mm").rename_axis("name").to_frame()

    @property
    def thickness_reasons(self) -> tuple[str, ...]:
        """Why any thickness is NaN."""
        return self._thickness.reasons

    def image(self, name: MapName) -> Nifti1Image:
        """Return one map on the scan's own grid or, for `modulated_gm`, in the template's space."""
        checks.one_of("name", name, get_args(MapName))
        volume = self._thickness.image if name == "thickness" else getattr(self.anatomy, name)
        if volume is None:
            raise DataError(f"This scan has no thickness image. {' '.join(self.thickness_reasons)}")
        return _as_image(volume if name == "modulated_gm" else volume.placed_on(self.anatomy.corrected.grid))


@dataclass(frozen=True, eq=False)
class AslResult:
    """The images lie on the ASL scan's grid, with NaN where nothing was measured."""

    regions: pd.DataFrame  # indexed by name, with the columns of `_cbf.tsv`
    quality: Quality
    absolute: bool  # if not, there was no usable M0, and the images are relative to grey matter
    cbf: Nifti1Image
    gm_cbf: Nifti1Image
    wm_cbf: Nifti1Image
    transit_time: Nifti1Image | None


def measure_t1w(
    image: Nifti1Image | Path | str, *, registration: Engine = "native", bias: BiasMethod = "polynomial"
) -> T1wResult:
    """Measure the brain in one T1w scan, as the participant level does.

    Parameters
    ----------
    image : Nifti1Image or path
        A 3D scan of the whole head, or a skull-stripped one, in any orientation.
    registration : {"native", "ants"}, default "native"
        Our own nonlinear registration, or ANTsPy's SyN.
    bias : {"polynomial", "n4"}, default "polynomial"
        Our own bias correction, or ANTsPy's N4.

    Returns
    -------
    T1wResult
        The volumes, the cortical thickness, the verdict of quality control, and the maps.

    Raises
    ------
    DataError
        If the image is no T1w scan of a brain.

    Examples
    --------
    >>> t1w = measure_t1w("study/sub-001/anat/sub-001_T1w.nii.gz")
    >>> bool(4 < t1w.volumes.volume_ml["hippocampus"] < 10)
    True
    """
    checks.one_of("registration", registration, get_args(Engine))
    checks.one_of("bias", bias, get_args(BiasMethod))
    check_ants(registration, bias)
    volume, warnings = _read(image)
    anatomy = measure_anatomy(volume, registration, bias)
    volume_ml = pd.Series(anatomy.volumes_ml).rename_axis("name")
    table = pd.DataFrame({"volume_ml": volume_ml, "percent_icv": 100 * volume_ml / volume_ml["icv"]})
    return T1wResult(table, anatomy.quality.with_warnings(warnings), anatomy, measure_thickness(anatomy))


def measure_asl(
    path: Path | str,
    t1w: T1wResult | None = None,
    *,
    m0_scale: float | None = None,
    asl_constants: ConstantSet = "consensus",
) -> AslResult:
    """Quantify blood flow in one ASL scan, as the participant level does.

    Parameters
    ----------
    path : path
        An `*_asl.nii[.gz]` in a BIDS dataset, which gives its sidecars and its M0.
    t1w : T1wResult, optional
        The same person's anatomy. Without it the template stands in, and atrophy reads as low flow.
    m0_scale : float, optional
        A vendor's factor on the M0 image.
    asl_constants : {"consensus", "ge"}, default "consensus"
        The constants of the consensus paper, or those of GE's own maps.

    Returns
    -------
    AslResult
        The flow of each region, the verdict of quality control, and the maps.

    Examples
    --------
    >>> flow = measure_asl("study/sub-001/perf/sub-001_asl.nii.gz")
    >>> bool(30 < flow.regions.cbf_pvc["total_gm"] < 100)
    True
    """
    checks.one_of("asl_constants", asl_constants, get_args(ConstantSet))
    checks.between("m0_scale", m0_scale, 0, np.inf)
    if not isinstance(t1w, T1wResult | None):
        raise UsageError(f"t1w must be what measure_t1w returns, not {type(t1w).__name__}.")
    if t1w and t1w.quality.status == "fail":
        raise DataError("The T1w scan failed QC, so its tissue maps cannot be used. Leave it out to use the template.")
    asl, (head, labels) = open_asl(_asl_scan_at(Path(path).absolute())), target_anatomy(t1w.anatomy if t1w else None)
    found = measure_scan(asl, head, asl_constants, m0_scale)
    regions = RegionalFlows(found, head.gm, head.wm).of_structures(labels)
    table = pd.DataFrame(map(vars, regions.values()), pd.Index(regions, name="name"))
    cbf, gm_cbf, wm_cbf = map(_as_image, (found.cbf, found.gm_cbf, found.wm_cbf))
    transit_time = _as_image(found.att) if found.att else None
    return AslResult(table, found.quality, found.absolute, cbf, gm_cbf, wm_cbf, transit_time)


def _asl_scan_at(path: Path) -> Scan:
    require_file(path)
    for person in (folder for folder in path.parents[1:3] if folder.name.startswith("sub-")):
        for scan in find_scans(Selection(person.parent, (person.name.removeprefix("sub-"),))):
            if scan.path == path and scan.suffix == "asl":
                return scan
    raise UsageError(f"{path} is not an ASL scan of a BIDS dataset, such as sub-01/perf/sub-01_asl.nii.gz.")


def _read(image: Nifti1Image | Path | str) -> tuple[Volume, tuple[str, ...]]:
    if isinstance(image, Path | str):
        return read_volume(Path(image)), read_header(Path(image)).warnings
    if not isinstance(image, Nifti1Image):
        raise UsageError(f"Give a path or a NIfTI image, not {type(image).__name__}.")
    image.update_header()
    name = Path(image.get_filename() or "The image")
    header = interpret(image.header, name)
    if header.volumes > 1:
        raise DataError(f"{name} holds {header.volumes} volumes where one is expected. Give one of them.")
    data = image.get_fdata(caching="unchanged", dtype=np.float32)
    return Volume(data.reshape(header.grid.shape), header.grid.affine), header.warnings


def _as_image(volume: Volume) -> Nifti1Image:
    image = Nifti1Image(volume.data.astype(np.uint8) if volume.data.dtype == bool else volume.data, volume.affine)
    image.header.set_xyzt_units("mm")
    return image
