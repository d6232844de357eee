"""`<src>_qc.json`: a scan's verdict, and the record of how its results were made.

It is removed before any other output of the scan changes and written after the last, so results count only while it
is there.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bids_app import __version__
from bids_app.dataset.files import plain, read_json, require_file, sha256
from bids_app.dataset.scan import Scan, derivative
from bids_app.errors import DataError, MorphoflowError

FORMAT_VERSION = 1
QC_FILE = "qc.json"
SCORE_FILES = ("zscores.tsv", "zscores.json", "predictions.tsv", "predictions.json")


@dataclass(frozen=True, eq=False)
class Job:
    """A scan to process, and all that its results depend on."""

    scan: Scan
    prefix: Path
    inputs: tuple[Path, ...]  # files of the dataset
    parameters: Mapping[str, Any]  # options that change the numbers
    extras: Mapping[str, Any]  # options that only add outputs
    t1w: Scan | None = None  # the anatomy of an ASL scan

    def provenance(self) -> dict[str, Any]:
        inputs = {self._name(path): {"Stamp": _stamp(path), "SHA256": sha256(path)} for path in self.inputs}
        return {**self._recipe(), "Inputs": inputs}

    def is_done(self) -> bool:
        """Whether complete results from these inputs, options and version are there."""
        record = read_record(self.prefix)
        return (
            record is not None
            and record.complete
            and all(record.provenance.get(key) == value for key, value in self._recipe().items())
            and set(record.provenance["Inputs"]) == set(map(self._name, self.inputs))
            and record.outdated(self.scan.root) is None
        )

    def _recipe(self) -> dict[str, Any]:
        made_by = {"FormatVersion": FORMAT_VERSION, "Version": __version__}
        return plain({**made_by, "Parameters": self.parameters, "Extras": self.extras})

    def _name(self, path: Path) -> str:
        return path.relative_to(self.scan.root).as_posix()


@dataclass(frozen=True, eq=False)
class Record:
    """The content of one QC file, as `qc`."""

    prefix: Path
    qc: Mapping[str, Any]

    @property
    def stem(self) -> str:
        return self.prefix.name

    @property
    def participant(self) -> str:
        """The label, without `sub-`."""
        return self.stem.split("_")[0].removeprefix("sub-")

    @property
    def session(self) -> str | None:
        """The label, without `ses-`."""
        folder = self.prefix.parents[1].name
        return folder.removeprefix("ses-") if folder.startswith("ses-") else None

    @property
    def datatype(self) -> str:
        """`anat` or `perf`."""
        return self.prefix.parent.name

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
    def method(self) -> dict[str, Any]:
        """The version and the options that change numbers. Only results that agree in these can be pooled."""
        return {"version": self.provenance["Version"], **self.provenance["Parameters"]}

    @property
    def complete(self) -> bool:
        """False if an error stopped the scan, which then has no other output. A complete scan may still fail QC."""
        return bool(self.provenance["Outputs"])

    def outdated(self, bids_dir: Path) -> str | None:
        """Why these results can no longer be trusted, or None. Inputs that DataLad has dropped count as unchanged."""
        for name, known in self.provenance["Inputs"].items():
            path = bids_dir / name
            if not path.exists() and not path.is_symlink():
                return f"{name} was removed from the dataset after processing"
            if path.exists() and _stamp(path) != known["Stamp"] and sha256(path) != known["SHA256"]:
                return f"{name} was changed after processing"
        for name, size in self.provenance["Outputs"].items():
            path = self.prefix.with_name(Path(name).name)
            if path.stat().st_size != size if path.exists() else not path.is_symlink():
                return f"the output {name} was changed or removed"
        return None


def read_record(prefix: Path) -> Record | None:
    """The record of the scan with this output prefix; None if there is none, or only a damaged one."""
    path = derivative(prefix, QC_FILE)
    try:
        qc = read_json(path)
        version = qc["Provenance"]["FormatVersion"]
    except (MorphoflowError, KeyError, TypeError):
        return None
    if version != FORMAT_VERSION:
        raise DataError(
            f"{path} has format {version}, and this morphoflow reads format {FORMAT_VERSION}. "
            "Upgrade morphoflow, or use another output folder."
        )
    whole = {"Status", "Reasons"} <= set(qc) and {"Version", "Parameters", "Inputs", "Outputs"} <= set(qc["Provenance"])
    return Record(prefix, qc) if whole else None


def find_records(output_dir: Path, participant: str = "*") -> list[Record]:
    """The records of one person (a label without `sub-`) or of everyone, in order of their paths."""
    ending = f"_{QC_FILE}"
    patterns = (
        f"sub-{participant}/{session}{kind}/sub-*{ending}" for session in ("", "ses-*/") for kind in ("anat", "perf")
    )
    paths = sorted(path for pattern in patterns for path in output_dir.glob(pattern))
    records = (read_record(path.with_name(path.name.removesuffix(ending))) for path in paths)
    return [record for record in records if record]


def has_scores(prefix: Path) -> bool:
    return any(derivative(prefix, name).exists() for name in SCORE_FILES)


def remove_scores(prefix: Path) -> None:
    """Remove what `--reference` added to a scan's results."""
    for name in SCORE_FILES:
        derivative(prefix, name).unlink(missing_ok=True)


def _stamp(path: Path) -> list[int]:
    """While this is the same, the content is, and need not be hashed again. No tool can set the change time back."""
    status = require_file(path)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
