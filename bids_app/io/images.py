"""NIfTI files to volumes and back. Voxels stay in the file's own order."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip, isal_zlib
from nibabel.nifti1 import Nifti1Image
from nibabel.nifti2 import Nifti2Header, Nifti2Image
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from bids_app.errors import DataError
from bids_app.imaging.volume import Volume
from bids_app.io.files import require_file, write_bytes
from bids_app.io.headers import Header, interpret, new_geometry

MAX_DEFLATE_RATIO = 1032  # zlib's "Technical Details"
GZIP_LEVEL = 0  # ISA-L's fastest. Its levels 1 and 2 hash an address, so that one file in a thousand gets other bytes.
_DAMAGE: tuple[Any, ...] = (
    EOFError,
    OSError,
    ValueError,
    OverflowError,
    isal_zlib.error,
    HeaderDataError,
    WrapStructError,
)


class DamagedImageError(DataError):
    """The file is cut short or damaged, as against holding an image that cannot be used."""


def read_header(path: Path) -> Header:
    with _opened(path) as (_, header):
        return header


def read_slope(path: Path) -> float:
    """Read the factor by which the header scales the stored values."""
    with _opened(path) as (image, _):
        return float(image.dataobj.slope)


def read_volume(path: Path, dtype: Any = np.float32, part: Callable[[Volume], Volume] | None = None) -> Volume:
    """Read a 3D image, with its scaling applied and its affine in mm."""
    if (count := read_header(path).volumes) > 1:
        raise DataError(f"{path} holds {count} volumes where one is expected. Save each as a file of its own.")
    series = read_series(path, dtype, part)
    return series.with_data(series.data[..., 0])


def read_series(path: Path, dtype: Any = np.float32, part: Callable[[Volume], Volume] | None = None) -> Volume:
    """Read an image as (x, y, z, volumes), even if it has one volume. `dtype=None` keeps the stored or scaled type.

    `part` cuts out what is wanted, before the rest is converted.
    """
    with _opened(path) as (image, header):
        stored, slope, intercept = image.dataobj.get_unscaled(), image.dataobj.slope, image.dataobj.inter
        image.dataobj.file_like.read(1)  # gzip checks its checksum only at the end
    whole = Volume(stored.reshape((*header.grid.shape, header.volumes), order="F"), header.grid.affine)
    wanted = part(whole) if part else whole
    stored = wanted.data
    if (slope, intercept) != (1, 0):
        stored = stored * np.float32(slope)  # nibabel's own scaling would go through float64
        stored += intercept
    return wanted.with_data(stored.astype(dtype or stored.dtype.newbyteorder("="), copy=False))


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Header]]:
    size, zipped = require_file(path).st_size, path.suffix == ".gz"
    with igzip.open(path) if zipped else path.open("rb") as file:
        try:
            start = file.read(Nifti2Header.sizeof_hdr)
            kinds: list[Any] = [k for k in (Nifti1Image, Nifti2Image) if k.header_class.may_contain_header(start)]
            if not kinds:
                cause = "not a NIfTI image" if size else "empty"
                raise DamagedImageError(f"{path} is {cause}. Copy or convert it again.")
            image = kinds[0].from_file_map(kinds[0].make_file_map({"image": file}), mmap=False)
            header = interpret(image.header, path)
            needed = image.dataobj.offset + np.prod(image.shape) * image.get_data_dtype().itemsize
            if needed > size * (MAX_DEFLATE_RATIO if zipped else 1):
                raise EOFError(f"{size:,} bytes cannot hold the {needed:,} that its header announces")
            yield image, header
        except _DAMAGE as error:
            cause = " ".join(str(error).split())
            raise DamagedImageError(f"{path} is truncated or damaged ({cause}). Copy or convert it again.") from error


def write_image(
    path: Path,
    volume: Volume,
    step: float | None = None,
    like: Header | None = None,
    intent: str = "none",
    space: str | None = None,
) -> None:
    """Write a `.nii.gz` atomically; the same volume always gives the same bytes.

    Masks are stored as bytes, integers as they are, and floats as float32. With a `step`, values (which must be
    finite) are stored as scaled integers: the nearest multiples of it, so that zero stays zero. With `like`, the header
    of the image that the volume was cut from, it gets that grid and geometry, so that any viewer overlays the two.
    Otherwise the header is marked as in `space`, which by default is the one that the file's name gives.
    """
    stored = volume.with_data(_stored(volume.data, step))
    if like is not None and not _on_grid(stored, like):
        stored = stored.placed_on(like.grid)
    geometry = like.geometry() if like else new_geometry(stored, space or space_in(path.name))
    image = Nifti1Image(stored.data, None, geometry, dtype=stored.data.dtype)
    image.header.set_slope_inter(step or 1, 0)
    image.header.set_intent(intent)
    write_bytes(path, igzip.compress(image.to_bytes(), GZIP_LEVEL, mtime=0))


def space_in(name: str) -> str | None:
    """Return the space that a BIDS name puts an image in. A transform's field lies in the space that it leads to."""
    found = re.search(r"(?:^|_)(?:space|to)-([a-zA-Z0-9+]+)", name)
    return found[1] if found else None


def _on_grid(volume: Volume, header: Header) -> bool:
    return volume.grid.shape == header.grid.shape and bool(abs(volume.affine - header.grid.affine).max() < 1e-3)


def _stored(data: np.ndarray, step: float | None) -> np.ndarray:
    if step is None and data.dtype.kind == "f":
        return data.astype(np.float32, copy=False)
    if step is not None:
        data = data / np.float32(step)
        np.rint(data, out=data)
    low, high = data.min(), data.max()
    fitting = (kind for kind in (np.uint8, np.int16) if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max)
    return data.astype(next(fitting, np.int32), copy=False)
