"""Every kind of scan that the participant level processes is declared here, as a plain record."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

from bids_app.dataset.discovery import Selection, discover
from bids_app.dataset.scan import Scan
from bids_app.derivatives.model import HEAD_EXTENTS
from bids_app.derivatives.protocols import as_text, field_strength
from bids_app.derivatives.records import Record

ASL_PROTOCOL_FIELDS = (
    "ArterialSpinLabelingType",
    "MRAcquisitionType",
    "PostLabelingDelay",
    "LabelingDuration",
    "BackgroundSuppression",
)


@dataclass(frozen=True, kw_only=True)
class Modality:
    """A kind of scan, by its BIDS `suffix` and the `datatype` folder that holds it.

    `subject` names the package that processes it. That has a module `run`, with `process(out, references)` and, if it
    `needs` another scan, `check(scan)`; and a module `section` for the reports. Both are imported only when used.
    """

    suffix: str
    datatype: str
    title: str
    subject: str
    needs: str | None = None  # the suffix of the scan whose results it builds on, if the person has one
    options: tuple[str, ...]  # the settings that change its numbers, and that a cohort must share
    protocol_options: tuple[str, ...] = ()  # those that may differ, since they are a part of the protocol
    protocol: Callable[[Record], str]  # the same text for two scans whose values can be compared

    @property
    def run(self) -> ModuleType:
        return import_module(f"bids_app.{self.subject}.run")

    @property
    def section(self) -> ModuleType:
        return import_module(f"bids_app.{self.subject}.section")


def _t1w_protocol(record: Record) -> str:
    """Tell whole heads from skull-stripped scans, whose head size is an estimate on another scale."""
    return HEAD_EXTENTS[bool(record.qc.get("SkullStripped"))]


def _asl_protocol(record: Record) -> str:
    """Describe all that makes flows incomparable when it differs.

    Saved models hold this text, so its form must stay.
    """
    parts = {name: as_text(record.acquisition.get(name), decimals=1) for name in ASL_PROTOCOL_FIELDS}
    parts |= {name: as_text(record.parameters.get(name)) for name in ASL.protocol_options}
    parts |= {
        "field strength": field_strength(record) or "unknown",
        "tissue maps": as_text(record.qc.get("TissueMaps")),
    }
    return ", ".join(f"{name} {value}" for name, value in parts.items())


T1W = Modality(
    suffix="T1w",
    datatype="anat",
    title="T1w",
    subject="anatomy",
    options=("registration", "bias"),
    protocol=_t1w_protocol,
)
ASL = Modality(
    suffix="asl",
    datatype="perf",
    title="ASL",
    subject="perfusion",
    needs=T1W.suffix,
    options=T1W.options,
    protocol_options=("m0_scale", "asl_constants"),
    protocol=_asl_protocol,
)
MODALITIES = (T1W, ASL)  # each comes after the one that it needs


def modality_of(scan: Scan | Record) -> Modality:
    return next(modality for modality in MODALITIES if modality.suffix == scan.suffix)


def find_scans(selection: Selection) -> list[Scan]:
    """Find the selected raw scans of every modality, session by session."""
    return discover(selection, {modality.suffix: modality.datatype for modality in MODALITIES})


def comparable(first: Record, second: Record) -> bool:
    """Tell whether two results of one modality can be compared: their methods, options and protocols are the same."""
    protocol = modality_of(first).protocol
    return (first.methods, first.parameters, protocol(first)) == (second.methods, second.parameters, protocol(second))
