"""`<src>_qc.json`: a scan's verdict, and the record of how its results were made.

It is removed before any other output of the scan is replaced and comes back after the last, so results count only while
it is there.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from bids_app import __version__
from bids_app.choices import BiasMethod, Engine
from bids_app.dataset.scan import MAIN_SUFFIXES, Scan, derivative
from bids_app.errors import DataError, MissingInputError
from bids_app.io.files import plain, read_json, require_file, sha256
from bids_app.io.typed import LARGEST_STORED, restore
from bids_app.quantities import method_versions

FORMAT_VERSION = 1
QC_FILE = "qc.json"
SCORE_FILES = ("zscores.tsv", "zscores.json", "predictions.tsv", "predictions.json")

log = logging.getLogger(__name__)


class _Input(TypedDict):
    Stamp: list[int]
    SHA256: str


class _Extras(TypedDict, total=False):
    parcellation: dict[str, Any]


class _Choices(TypedDict, total=False):
    registration: Engine
    bias: BiasMethod


class _Provenance(TypedDict):
    FormatVersion: int
    Version: str
    Methods: NotRequired[dict[str, str]]
    Parameters: dict[str, str | float | bool | None]
    Extras: NotRequired[_Extras]
    Inputs: dict[str, _Input]
    Outputs: dict[str, int]


class _Protocol(TypedDict, total=False):
    MagneticFieldStrength: float | None
    VoxelSize: list[float]
    PostLabelingDelay: list[float | None]


class _Content(TypedDict):
    """The fields of a QC file besides its metrics, each of which is a number, a flag or null."""

    Status: Literal["pass", "warn", "fail"]
    Reasons: list[str]
    Provenance: _Provenance
    Acquisition: NotRequired[_Protocol]
    SkullStripped: NotRequired[bool]
    Segmentations: NotRequired[list[str]]
    NotMeasured: NotRequired[dict[str, str]]
    AbsoluteFlow: NotRequired[bool]
    TissueMaps: NotRequired[str]
    T1w: NotRequired[str | None]


# The fields without which an output cannot be read.
_NEEDED_BY = {
    "seg-structures_dseg.nii.gz": {"SkullStripped", "Segmentations", "VoxelSize"},
    "cbf.nii.gz": {"T1w", "ArterialSpinLabelingType", "PostLabelingDelay", "Pairs", "OutlierPairs"},
}


@dataclass(frozen=True, eq=False)
class Job:
    """A scan to process, and all that its results depend on."""

    scan: Scan
    prefix: Path
    inputs: tuple[Path, ...]  # files of the dataset
    parameters: Mapping[str, Any]  # options that change the numbers
    extras: Mapping[str, Any]  # options that only add outputs
    basis: Path | None = None  # the prefix of the results that it builds on, as an ASL scan does on a T1w scan's

    def made_by(self) -> dict[str, Any]:
        """Return the versions and options that a result of this job records."""
        versions = {
            "FormatVersion": FORMAT_VERSION,
            "Version": __version__,
            "Methods": method_versions(self.scan.suffix),
        }
        return plain({**versions, "Parameters": self.parameters, "Extras": self.extras})

    def provenance(self) -> dict[str, Any]:
        inputs = {self._name(path): {"Stamp": _stamp(path), "SHA256": sha256(path)} for path in self.inputs}
        return {**self.made_by(), "Inputs": inputs}

    def is_done(self, any_method: bool = False) -> bool:
        """Tell whether complete results from these inputs, options and (unless `any_method`) methods are there."""
        record, wanted = read_record(self.prefix), self.made_by()
        return (
            record is not None
            and (any_method or record.methods == wanted["Methods"])
            and all(record.provenance.get(key) == wanted[key] for key in ("Parameters", "Extras"))
            and self._describes(record)
        )

    def has_results(self) -> bool:
        """Tell whether complete results from these inputs are there, by whatever options and methods."""
        record = read_record(self.prefix)
        return record is not None and self._describes(record)

    def _describes(self, record: "Record") -> bool:
        same_files = set(record.provenance["Inputs"]) == set(map(self._name, self.inputs))
        return record.complete and same_files and record.outdated(self.scan.root) is None

    def _name(self, path: Path) -> str:
        return path.relative_to(self.scan.root).as_posix()


@dataclass(frozen=True, eq=False)
class Record:
    """The record of one scan's results: its output `prefix`, and the content of its QC file as `qc`."""

    prefix: Path
    qc: Mapping[str, Any]

    @property
    def stem(self) -> str:
        return self.prefix.name

    @property
    def participant(self) -> str:
        """The participant's label, without `sub-`."""
        return self.stem.split("_")[0].removeprefix("sub-")

    @property
    def session(self) -> str | None:
        """The session's label, without `ses-`."""
        folder = self.prefix.parents[1].name
        return folder.removeprefix("ses-") if folder.startswith("ses-") else None

    @property
    def datatype(self) -> str:
        """The scan's folder, such as `anat`."""
        return self.prefix.parent.name

    @property
    def suffix(self) -> str:
        """The BIDS suffix of the raw scan, such as `T1w`."""
        return self.stem.partition("_mod-")[2] or MAIN_SUFFIXES[self.datatype]

    @property
    def status(self) -> str:
        return self.qc["Status"]

    @property
    def reasons(self) -> list[str]:
        return self.qc["Reasons"]

    @property
    def provenance(self) -> Mapping[str, Any]:
        return self.qc["Provenance"]

    @property
    def parameters(self) -> Mapping[str, Any]:
        """The options that change the numbers."""
        return self.provenance["Parameters"]

    @property
    def methods(self) -> Mapping[str, str]:
        """The version of each method behind the numbers. Up to 0.2.0, every method had the release's version."""
        released = dict.fromkeys(
            ["volume"] if self.datatype == "anat" else ["volume", "flow"], self.provenance["Version"]
        )
        return self.provenance.get("Methods", released)

    @property
    def acquisition(self) -> Mapping[str, Any]:
        return self.qc.get("Acquisition", {})

    @property
    def complete(self) -> bool:
        """Whether the scan has outputs, which it lacks if an error stopped it. A complete scan may still fail QC."""
        return bool(self.provenance["Outputs"])

    @property
    def usable(self) -> bool:
        """Whether the scan has outputs that did not fail QC."""
        return self.complete and self.status != "fail"

    def outdated(self, bids_dir: Path) -> str | None:
        """Return why these results can no longer be trusted, or None.

        Inputs that DataLad has dropped count as unchanged.
        """
        for name, known in self.provenance["Inputs"].items():
            path = bids_dir / name
            if not path.exists() and not path.is_symlink():
                return f"{name} was removed from the dataset after processing"
            if path.exists() and _stamp(path) != known["Stamp"] and sha256(path) != known["SHA256"]:
                return f"{name} was changed after processing"
        for name, size in self.provenance["Outputs"].items():
            path = self.prefix.parent / Path(name).name
            if path.stat().st_size != size if path.exists() else not path.is_symlink():
                return f"the output {name} was changed or removed"
        return None


def read_record(prefix: Path) -> Record | None:
    """Read the record of the scan with this output prefix. Returns None if there is none, or only a damaged one."""
    path = derivative(prefix, QC_FILE)
    try:
        qc = read_json(path)
        if (version := restore(int, qc["Provenance"]["FormatVersion"])) == FORMAT_VERSION:
            qc = restore(_Content, qc)
            restore(_Choices, qc["Provenance"]["Parameters"])
            outputs, stated = qc["Provenance"]["Outputs"], {*qc, *qc.get("Acquisition", ())}
            if not all(fields <= stated for end, fields in _NEEDED_BY.items() if f"{prefix.name}_{end}" in outputs):
                raise ValueError("a field is missing")
            return Record(prefix, qc | {name: _metric(qc[name]) for name in qc if name not in _Content.__annotations__})
    except MissingInputError:
        return None
    except (DataError, KeyError, TypeError, ValueError):
        _warn_of_damage(path)
        return None
    raise DataError(
        f"{path} has format {version}, and this morphoflow reads format {FORMAT_VERSION}. "
        "Upgrade morphoflow, or use another output folder."
    )


def _metric(value: Any) -> float | None:
    return value if isinstance(value, int | float) and abs(value) <= LARGEST_STORED else None


@cache  # a run reads each record many times
def _warn_of_damage(path: Path) -> None:
    log.warning("%s is damaged, so its scan counts as not processed. The participant level makes it again.", path)


def find_records(output_dir: Path, participant: str = "*") -> list[Record]:
    """Read the records of one person (a label without `sub-`) or of everyone, in order of their paths."""
    ending = f"_{QC_FILE}"
    patterns = (
        f"sub-{participant}/{session}{kind}/sub-*{ending}" for session in ("", "ses-*/") for kind in MAIN_SUFFIXES
    )
    paths = sorted(path for pattern in patterns for path in output_dir.glob(pattern))
    records = (read_record(path.with_name(path.name.removesuffix(ending))) for path in paths)
    return [record for record in records if record]


def remove_scores(prefix: Path) -> bool:
    """Remove what `--reference` added to a scan's results, and tell whether there was any."""
    found = [path for name in SCORE_FILES if (path := derivative(prefix, name)).exists() or path.is_symlink()]
    for path in found:
        path.unlink(missing_ok=True)
    return bool(found)


def _stamp(path: Path) -> list[int]:
    """Return a file's size and times.

    While they stay the same, so does its content: no tool can set the change time back.
    """
    status = require_file(path)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def tool_name(records: Sequence[Record]) -> str:
    """Name morphoflow with the releases that made these results."""
    return f"morphoflow {' or '.join(dict.fromkeys(record.provenance['Version'] for record in records))}"
