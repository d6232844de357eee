"""An ASL scan's files: its context table, its M0 and its images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bids_app.dataset.scan import Scan
from bids_app.dataset.sidecar import Sidecar
from bids_app.errors import DataError, MissingInputError
from bids_app.imaging.volume import Volume
from bids_app.io.images import read_header, read_series
from bids_app.io.sheets import column_key
from bids_app.io.tables import read_table
from bids_app.perfusion.acquisition import Acquisition, Rescaling
from bids_app.perfusion.inputs.m0 import choose_m0
from bids_app.perfusion.inputs.sidecar import describe_acquisition

VOLUME_TYPES = ("control", "label", "m0scan", "deltam", "cbf", "noRF", "n/a")
MAX_CONTEXT_BYTES = 1_000_000
MAX_VOXELS = 8_000_000  # in one volume: a whole head at 1 mm
FEWEST_SLICES = 3


@dataclass(frozen=True, eq=False)
class AslScan:
    """A checked scan whose voxels have not been read."""

    scan: Scan
    acquisition: Acquisition
    m0: Scan | None

    def read_images(self) -> tuple[Volume, Volume | None]:
        """Read the series and its separate M0, each (x, y, z, volumes).

        Both are on one scale, where that is known. Values that are not finite count as no signal.
        """
        separate = self.m0 if self.acquisition.m0.source == "separate" else None
        series = _read(self.scan.path, self.acquisition.rescaling)
        return series, _read(separate.path, self.acquisition.m0.rescaling) if separate else None


def open_asl(scan: Scan) -> AslScan:
    """Check the headers, the context table and the sidecars, which takes no time to speak of."""
    if scan.context is None:
        raise MissingInputError(
            f"{scan.path} has no {scan.stem}_aslcontext.tsv. Write one, with a column volume_type and a row a volume."
        )
    shape, count = _checked_size(scan.path)
    types = read_context(scan.context)
    if len(types) != count:
        raise DataError(
            f"{scan.context} lists {len(types)} volumes, but {scan.path.name} has {count}. Give a row each."
        )
    sidecar = Sidecar(scan.path, scan.metadata)
    m0 = choose_m0(scan) if sidecar.text("M0Type") in ("", "separate") or "m0scan" not in types else None
    separate = (Sidecar(m0.path, m0.metadata), _checked_size(m0.path)[1]) if m0 else None
    return AslScan(scan, describe_acquisition(sidecar, types, shape, separate), m0)


def read_context(path: Path) -> list[str]:
    """Read the type of each volume, spelt as in BIDS."""
    if path.is_file() and path.stat().st_size > MAX_CONTEXT_BYTES:
        raise DataError(f"{path} is larger than the limit of {MAX_CONTEXT_BYTES:,} bytes. It needs one row a volume.")
    table = read_table(path, key=("volume_type",))
    column = table.require("volume_type")
    spellings = {column_key(name): name for name in VOLUME_TYPES}
    types = []
    for row, text in enumerate(table.text(column)):
        if (name := spellings.get(column_key(text or "n/a"))) is None:
            raise table.fault(row, column, f"'{text[:60]}' is not one of {', '.join(VOLUME_TYPES)}")
        types.append(name)
    return types


def _checked_size(path: Path) -> tuple[tuple[int, ...], int]:
    header = read_header(path)
    shape = header.grid.shape
    if np.prod(shape) > MAX_VOXELS or min(shape) < FEWEST_SLICES:
        raise DataError(
            f"{path} has volumes of {' x '.join(map(str, shape))} voxels. An ASL volume needs {FEWEST_SLICES} slices "
            f"or more, and {MAX_VOXELS:,} voxels at most. Give the scan as it was acquired."
        )
    return shape, header.volumes


def _read(path: Path, rescaling: Rescaling) -> Volume:
    series = read_series(path)
    if rescaling != Rescaling():
        series = series.with_data(series.data * np.float32(rescaling.slope) + np.float32(rescaling.intercept))
    for index in range(series.data.shape[3]):
        if not np.isfinite(series.data[..., index]).all():
            return series.with_data(np.nan_to_num(series.data, nan=0, posinf=0, neginf=0))
    return series
