"""Writing the `anat/` outputs of a T1w scan. `stored` reads them back."""

import logging
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from bids_app.anatomy.outputs.stored import ICV_MASK, PREPROC
from bids_app.anatomy.result import Anatomy
from bids_app.dataset.scan import Scan
from bids_app.dataset.sidecar import Sidecar
from bids_app.derivatives.results import ResultWriter
from bids_app.errors import DataError
from bids_app.imaging.volume import Volume

PROBABILITY_LEVELS = 255
PROBABILITY_STEP = float(np.nextafter(np.float32(1 / PROBABILITY_LEVELS), np.float32(0)))  # so that none exceeds 1
MODULATED_STEP = 1 / 1024
INTENSITY_LEVELS = 1000  # up to the head's median: steps of 0.1% are far below any scan's noise, and compress well
MAX_STORED = 2**30
ACQUISITION_NUMBERS = ("MagneticFieldStrength", "RepetitionTime", "EchoTime", "InversionTime")
ESTIMATED_ICV = "The scan is skull-stripped, so the intracranial volume is an estimate."
SEQUENCE_FIELDS = (
    *("SequenceName", "ScanningSequence", "PulseSequenceName", "PulseSequenceType", "PulseSequenceDetails"),
    *("SeriesDescription", "ProtocolName"),
)

log = logging.getLogger(__name__)


def write_maps(out: ResultWriter, anatomy: Anatomy) -> None:
    """Write the corrected image, the mask and the tissue maps, on the scan's grid."""
    corrected = {"Description": "Bias corrected.", "Units": "arbitrary", "SkullStripped": anatomy.skull_stripped}
    out.image(PREPROC, anatomy.corrected, corrected, intensity_step(anatomy.corrected))
    out.image(ICV_MASK, anatomy.icv_mask, {"Description": "The intracranial mask.", "Type": "ROI", **_icv(anatomy)})
    # Rounding the running sum keeps the three maps' sum at exactly 1.
    grey, brain = (
        np.rint(share * PROBABILITY_LEVELS).astype(np.uint8)
        for share in (anatomy.gm.data, anatomy.gm.data + anatomy.wm.data)
    )
    icv_mask = anatomy.icv_mask.data * np.uint8(PROBABILITY_LEVELS)
    for name, levels in {"GM": grey, "WM": brain - grey, "CSF": icv_mask - brain}.items():
        sidecar = {"Description": f"The share of each voxel that is {name}.", "Units": "fraction"}
        tissue = anatomy.gm.with_data(levels * np.float32(PROBABILITY_STEP))
        out.image(f"label-{name}_probseg", tissue, sidecar, PROBABILITY_STEP)


def intensity_step(image: Volume) -> float:
    """Return the size of the steps in which an image of any intensity scale is stored as integers."""
    sample = abs(image.data[::4, ::4, ::4])
    bright = sample[sample > sample.mean()]
    typical = np.median(bright) if bright.size else 1.0
    peak = max(image.data.max(), -image.data.min())
    # Bright outliers are stored in wider integers, rather than at the brain's cost.
    return float(max(typical / INTENSITY_LEVELS, peak / MAX_STORED))


def write_segmentation(
    out: ResultWriter,
    name: str,
    labels: Volume,
    regions: Mapping[str, tuple[int, ...]],
    volumes_ml: Mapping[str, Mapping[str, float]],
    anatomy: Anatomy,
    description: str,
) -> None:
    """Write a label image, its table of names, and its volumes. `volumes_ml` holds columns, each by row name."""
    single = {members[0]: row for row, members in reversed(list(regions.items())) if len(members) == 1}
    out.image(f"seg-{name}_dseg", labels, {"Description": description})
    out.table(f"seg-{name}_dseg", {"index": sorted(single), "name": [single[label] for label in sorted(single)]}, {})

    columns = {column: np.array(list(values.values()), float) for column, values in volumes_ml.items()}
    volume = columns.pop("volume_ml")
    table = {"name": list(volumes_ml["volume_ml"]), "volume_ml": volume}
    table |= {"percent_icv": 100 * volume / anatomy.volumes_ml["icv"], **columns}
    meanings = {
        "name": {"Description": "The region. `Regions` gives the labels that it sums."},
        "volume_ml": {"Description": "Its volume; n/a if it could not be measured.", "Units": "mL"},
        "percent_icv": {"Description": "Its share of the intracranial volume.", "Units": "%"},
        "gm_ml": {"Description": "The grey matter within it.", "Units": "mL"},
    }
    sidecar = {"Description": description, **{column: meanings[column] for column in table}}
    out.table(f"seg-{name}_volumes", table, {**sidecar, **_icv(anatomy), "Regions": regions})


def acquisition(out: ResultWriter) -> dict[str, Any]:
    """Return the scan's acquisition parameters for its QC file. A value that is absent, or no number, is None."""
    scan = out.job.scan
    sidecar, found = Sidecar(scan.path, scan.metadata), dict.fromkeys(ACQUISITION_NUMBERS)
    for name in ACQUISITION_NUMBERS:
        try:
            found[name] = sidecar.number(name, 0, np.inf)
        except DataError as error:
            log.warning("%s It is ignored.", error)
    return {
        **found,
        **{name: sidecar.get(name) for name in ("Manufacturer", "ManufacturersModelName")},
        "MP2RAGE": _is_mp2rage(scan, sidecar),
        "VoxelSize": out.header.grid.spacing.round(3),
    }


def _is_mp2rage(scan: Scan, sidecar: Sidecar) -> bool:
    """Tell whether the scan's name or its sidecar shows an MP2RAGE. Siemens marks its image as UNI in ImageType."""
    named = "mp2rage" in f"{scan.entities.get('acquisition', '').lower()} {sidecar.text(*SEQUENCE_FIELDS)}"
    return named or scan.raw_suffix == "UNIT1" or "uni" in re.findall("[a-z]+", sidecar.text("ImageType"))


def _icv(anatomy: Anatomy) -> dict[str, Any]:
    note = {"Note": ESTIMATED_ICV} if anatomy.skull_stripped else {}
    return {"IntracranialVolumeEstimated": anatomy.skull_stripped, **note}
