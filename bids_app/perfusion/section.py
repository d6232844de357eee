"""What the reports show of an ASL scan: its pictures, its metrics and its method. A `width` is in pixels."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NotRequired, TypedDict

import numpy as np

from bids_app.dataset.scan import derivative
from bids_app.derivatives.records import Record, tool_name
from bids_app.figures import colours
from bids_app.figures.backdrop import THREE_PLANES, Backdrop, Layout
from bids_app.figures.finished import ColourBar, Picture
from bids_app.figures.slices import AXIAL, Canvas
from bids_app.figures.words import listed
from bids_app.imaging.volume import Volume
from bids_app.io.images import read_volume
from bids_app.io.tables import read_rows
from bids_app.io.typed import read_matrix, read_typed
from bids_app.perfusion import quality

AXIAL_ROW: Layout = [{AXIAL: (-22, -4, 12, 28, 44, 58)}]
TOP_FLOW, TOP_RELATIVE_FLOW = 100.0, 2.0
CONSTANTS = {
    "LabelingEfficiency": "labelling efficiency",
    "BloodT1": "blood T1",
    "PartitionCoefficient": "partition coefficient",
}
METHODS_HEADING = "Blood flow"
METRICS = {  # entries of the QC file, each with its heading and decimals
    "SNR": ("Signal to noise", 1),
    "GreyMatterCBF": ("Grey matter flow, uncorrected", 0),
    "GreyWhiteRatio": ("Grey over white flow", 2),
    "SpatialCoV": ("Spatial CoV", 2),
    "MeanFramewiseDisplacement": ("Mean motion (mm)", 2),
    "OutlierPairs": ("Pairs left out", 0),
    "Alignment": ("Alignment", 2),
    "Coverage": ("Coverage", 2),
}
# What draws no warning: a range, or a function of the QC file that gives one. Signal to noise has none, since it
# depends on the sequence and its length: five sound real scans had 7 to 25.
USUAL = {
    "GreyMatterCBF": quality.USUAL_FLOW,
    "GreyWhiteRatio": (quality.LEAST_GREY_WHITE_RATIO, None),
    "SpatialCoV": (None, quality.MOST_SPATIAL_COV),
    "MeanFramewiseDisplacement": (None, quality.MOST_FRAMEWISE_MM),
    "OutlierPairs": lambda qc: (0, int(quality.MOST_OUTLIERS * (qc.get("Pairs") or 0))),
    "Alignment": (quality.DOUBTFUL_ALIGNMENT, None),
    "Coverage": (quality.LEAST_COVERAGE, None),
}


class _Constant(TypedDict):
    Value: float
    Units: NotRequired[str]


class _Constants(TypedDict, total=False):
    LabelingEfficiency: _Constant
    BloodT1: _Constant
    PartitionCoefficient: _Constant


def picture_count(record: Record) -> int:
    return 2


def pictures(record: Record, head: Backdrop, width: int) -> list[Picture]:
    """Draw the pictures by which a reader judges the result."""
    path, absolute = partial(derivative, record.prefix), record.qc.get("AbsoluteFlow", True)
    to_asl = np.linalg.inv(read_matrix(path("aslref.json"), "ToAnatomyRAS"))
    flow = read_volume(path("cbf.nii.gz" if absolute else "desc-relative_cbf.nii.gz"))
    return [
        flow_picture(head, flow, to_asl, absolute, width),
        alignment_picture(head, read_volume(path("aslref.nii.gz")), to_asl, width),
    ]


def motion(record: Record) -> list[dict[str, Any]]:
    """Read the head's motion for `section.html`. Volumes that the scanner has subtracted have none."""
    path = derivative(record.prefix, "desc-motion_timeseries.tsv")
    columns = ("framewise_displacement", "outlier")
    return read_rows(path, "volume", numbers=columns, required=columns)


def flow_picture(head: Backdrop, flow: Volume, to_asl: np.ndarray, absolute: bool, width: int) -> Picture:
    """Draw flow over the anatomy. `to_asl` maps the backdrop's world points to those of `flow`."""
    montage = head.montage(AXIAL_ROW, width)
    canvas, in_asl = head.canvas(montage), montage.moved(to_asl)
    known = in_asl.sample(flow.with_data(np.isfinite(flow.data)))
    shown = (known > 0.5) & (montage.sample(head.gm) + montage.sample(head.wm) > 0.3)
    values = in_asl.sample(flow.with_data(np.nan_to_num(flow.data)))[shown] / known[shown]
    top, units = (TOP_FLOW, "mL/100 g/min") if absolute else (TOP_RELATIVE_FLOW, "grey matter's mean is 1")
    canvas.paint(shown, colours.shades(colours.VIRIDIS, values / top), opacity=0.85)
    caption = (
        "Before partial volume correction. Flow should follow the cortex; fluid, and parts not measured, stay grey."
    )
    bar = ColourBar(f"Flow ({units})", np.linspace(0, top, 5), colours.VIRIDIS)
    return Picture("Blood flow", caption, canvas.jpeg(), bar=bar, key=True)


def alignment_picture(head: Backdrop, reference: Volume, to_asl: np.ndarray, width: int) -> Picture:
    montage = head.montage(THREE_PLANES, width)
    icv_mask = head.icv_mask(montage)
    canvas = Canvas(montage, montage.moved(to_asl).sample(reference), icv_mask)
    canvas.outline(icv_mask, colours.SKY, head.smoothing_mm)
    canvas.outline(montage.sample(head.wm) > 0.5, colours.ORANGE)
    legend = {"Intracranial cavity": colours.SKY, "White matter": colours.ORANGE}
    return Picture("Alignment", "The ASL scan's own image, under the anatomy's outlines.", canvas.jpeg(), legend)


def methods(records: Sequence[Record]) -> Iterator[str]:
    """Yield the sentences of the methods text for these results."""
    protocols = [record.qc["Acquisition"] for record in records]
    kinds = (f"{p.get('MRAcquisitionType', '')} {p['ArterialSpinLabelingType']}".strip() for p in protocols)
    yield f"ASL scans ({listed(kinds)}) were processed with {tool_name(records)}, following Bron et al., 2014."
    if any(record.qc.get("MaxDisplacement") is not None for record in records):
        yield "Series of controls and labels were corrected for motion, and outlying pairs were left out."
    sidecars = (derivative(record.prefix, "seg-structures_cbf.json") for record in records)
    stated = (read_typed(path, _Constants, "Constants", {}) for path in sidecars if path.exists())
    if constants := [used for used in stated if used.keys() >= CONSTANTS.keys()]:
        yield f"Flow came from the single-compartment model (Alsop et al., 2015), with {_constants(constants)}."
    if any(len(protocol["PostLabelingDelay"]) > 1 for protocol in protocols):
        yield "With several delays, arterial transit time was fitted too (Woods et al., 2024)."
    if not all(record.qc.get("AbsoluteFlow", True) for record in records):
        yield "Scans without an M0 gave flow relative to grey matter."
    anatomies = ("the T1-weighted scan" if record.qc["T1w"] else "the template" for record in records)
    yield (
        f"Each scan was registered to {listed(anatomies, 'or')}, whose tissue maps served to correct for partial "
        "volume by local linear regression (Asllani et al., 2008)."
    )


def _constants(used: Sequence[Mapping[str, Any]]) -> str:
    def span(name: str) -> str:
        entries = [constants[name] for constants in used]
        low, high = (extreme(entry["Value"] for entry in entries) for extreme in (min, max))
        return f"{listed((f'{low:.3g}', f'{high:.3g}'), 'to')} {entries[0].get('Units', '')}".strip()

    return listed(f"a {words} of {span(name)}" for name, words in CONSTANTS.items())
