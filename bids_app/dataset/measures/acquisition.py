"""How scans were acquired: who differs from the cohort, and which ASL scans share a protocol."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bids_app.dataset.people.columns import nominal_field
from bids_app.dataset.records import Record

TOLERANCE = 0.05  # scanners round their times and voxel sizes differently from scan to scan
PROTOCOL_FIELDS = (
    "ArterialSpinLabelingType",
    "MRAcquisitionType",
    "PostLabelingDelay",
    "LabelingDuration",
    "BackgroundSuppression",
)
FLOW_OPTIONS = ("m0_scale", "asl_constants")


def field_strength(record: Record) -> str:
    return nominal_field(record.qc.get("Acquisition", {}).get("MagneticFieldStrength"))


def flow_protocol(record: Record) -> str:
    """All that makes flows incomparable when it differs, as text. Times are rounded to 0.1 s."""
    acquisition = record.qc.get("Acquisition", {})
    parts = {name: _show(acquisition.get(name), decimals=1) for name in PROTOCOL_FIELDS}
    parts |= {name: _show(record.method.get(name)) for name in FLOW_OPTIONS}
    parts |= {"field strength": field_strength(record) or "unknown", "tissue maps": _show(record.qc.get("TissueMaps"))}
    return ", ".join(f"{name} {value}" for name, value in parts.items())


def unusual_acquisitions(records: Sequence[Record]) -> Iterator[str]:
    """A sentence for each value of each field that differs from the commonest, with the scans that have it."""
    for datatype, modality in (("anat", "T1w"), ("perf", "ASL")):
        scans = {record.stem: record.qc.get("Acquisition", {}) for record in records if record.datatype == datatype}
        for name in dict.fromkeys(name for fields in scans.values() for name in fields):
            values = {stem: fields[name] for stem, fields in scans.items() if fields.get(name) is not None}
            if name == "VoxelSize":  # the order of the axes is no difference
                values = {stem: sorted(size) for stem, size in values.items()}
            if not values:
                continue
            shown = Counter(map(_show, values.values())).most_common(1)[0][0]
            usual = next(value for value in values.values() if _show(value) == shown)
            others = defaultdict(list)
            for stem, value in values.items():
                if not _alike(value, usual):
                    others[_show(value)].append(stem)
            for value, stems in others.items():
                yield f"{modality} {name} is {value}, where most scans have {shown}, in: {', '.join(stems)}."


def _alike(value: Any, usual: Any) -> bool:
    a, b = np.atleast_1d(value), np.atleast_1d(usual)
    if a.dtype.kind in "if" and b.dtype.kind in "if" and a.shape == b.shape:
        return bool(np.allclose(a, b, rtol=TOLERANCE, atol=0))
    return _show(value).casefold() == _show(usual).casefold()


def _show(value: Any, decimals: int = 5) -> str:
    if isinstance(value, list):
        return "/".join(_show(item, decimals) for item in value)
    return f"{round(value, decimals):.3g}" if type(value) in (int, float) else "unset" if value is None else str(value)
