"""The Python API, for notebooks: see docs/api.md. Nothing here writes a file unless it is asked to."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import pandas as pd
from nibabel.nifti1 import Nifti1Image

from bids_app.anatomy.pipeline import measure_anatomy
from bids_app.anatomy.result import Anatomy
from bids_app.dataset.headers import interpret
from bids_app.dataset.images import read_header, read_volume
from bids_app.errors import DataError, UsageError
from bids_app.imaging.quality import Quality
from bids_app.imaging.volume import Volume
from bids_app.settings import BiasMethod, Engine
from bids_app.steps.perfusion import quantify_asl
from bids_app.steps.table_norms import TableNorms, fit_table, score_table

__all__ = ["AslResult", "T1wResult", "TableNorms", "fit_table", "measure_asl", "measure_t1w", "score_table"]


@dataclass(frozen=True, eq=False)
class T1wResult:
    """`volumes` is indexed by name, with `volume_ml` and `percent_icv`; NaN where a volume cannot be trusted."""

    volumes: pd.DataFrame
    quality: Quality
    anatomy: Anatomy  # the maps as arrays, and the transforms

    def image(self, name: Literal["corrected", "icv_mask", "gm", "wm", "csf", "labels", "modulated_gm"]) -> Nifti1Image:
        """A map on the scan's own grid; `modulated_gm` is in the template's space."""
        volume = getattr(self.anatomy, name)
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
    """Measure one T1w scan, as the participant level does. Raises `DataError` if it is no T1w image of a brain."""
    if registration not in get_args(Engine) or bias not in get_args(BiasMethod):
        raise UsageError(f"registration must be one of {get_args(Engine)}, and bias one of {get_args(BiasMethod)}.")
    volume, doubts = _read(image)
    anatomy = measure_anatomy(volume, registration, bias)
    volume_ml = pd.Series(anatomy.volumes_ml).rename_axis("name")
    table = pd.DataFrame({"volume_ml": volume_ml, "percent_icv": 100 * volume_ml / volume_ml["icv"]})
    return T1wResult(table, anatomy.quality.with_warnings(doubts), anatomy)


def measure_asl(
    path: Path | str, t1w: T1wResult | None = None, *, m0_scale: float | None = None, asl_constants: str = "consensus"
) -> AslResult:
    """Quantify one `*_asl.nii[.gz]` of a BIDS dataset. Without `t1w`, the template stands in for the anatomy."""
    if t1w and t1w.quality.status == "fail":
        raise DataError("The T1w scan failed QC, so its tissue maps cannot be used. Leave it out to use the template.")
    found, regions = quantify_asl(path, t1w.anatomy if t1w else None, m0_scale=m0_scale, asl_constants=asl_constants)
    table = pd.DataFrame(map(vars, regions.values()), pd.Index(regions, name="name"))
    cbf, gm_cbf, wm_cbf = map(_as_image, (found.cbf, found.gm_cbf, found.wm_cbf))
    transit_time = _as_image(found.att) if found.att else None
    return AslResult(table, found.quality, found.absolute, cbf, gm_cbf, wm_cbf, transit_time)


def _read(image: Nifti1Image | Path | str) -> tuple[Volume, tuple[str, ...]]:
    if isinstance(image, Path | str):
        return read_volume(Path(image)), read_header(Path(image)).doubts
    if not isinstance(image, Nifti1Image):
        raise UsageError(f"Give a path or a NIfTI image, not {type(image).__name__}.")
    image.update_header()
    name = Path(image.get_filename() or "The image")
    header = interpret(image.header, name)
    if header.volumes > 1:
        raise DataError(f"{name} holds {header.volumes} volumes where one is expected. Give one of them.")
    data = image.get_fdata(caching="unchanged", dtype=np.float32)
    return Volume(data.reshape(header.grid.shape), header.grid.affine), header.doubts


def _as_image(volume: Volume) -> Nifti1Image:
    image = Nifti1Image(volume.data.astype(np.uint8) if volume.data.dtype == bool else volume.data, volume.affine)
    image.header.set_xyzt_units("mm")
    return image
