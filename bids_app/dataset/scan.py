"""One raw scan, and the names of what is derived from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bids_app.io.files import read_json

# The outputs of these scans are named by the stem alone. Those of any other suffix in the folder add `mod-<suffix>`.
MAIN_SUFFIXES = {"anat": "T1w", "perf": "asl"}
# Images that count as a scan of another suffix, in a session that has none. UNIT1 is MP2RAGE's T1-weighted image.
STAND_INS = {"UNIT1": "T1w"}


@dataclass(frozen=True, eq=False)
class Scan:
    """A raw image in the dataset at `root`. Its name and sidecars come from `path`, never from a link's target."""

    root: Path
    path: Path
    entities: Mapping[str, str]  # by pybids' long names, spelt as in the file name
    sidecars: tuple[Path, ...] = ()  # the most general first
    context: Path | None = None  # ASL: its aslcontext.tsv
    m0_scans: tuple["Scan", ...] = ()  # ASL: the m0scan images in its folder

    @property
    def participant(self) -> str:
        """The participant's label, without `sub-`."""
        return self.entities["subject"]

    @property
    def session(self) -> str | None:
        """The session's label, without `ses-`."""
        return self.entities.get("session")

    @property
    def raw_suffix(self) -> str:
        """The BIDS suffix in the file's name."""
        return self.path.name.rpartition("_")[2].partition(".")[0]

    @property
    def suffix(self) -> str:
        """The kind of scan as a BIDS suffix, such as `T1w`, `asl` or `m0scan`. That of a `UNIT1` image is `T1w`."""
        return STAND_INS.get(self.raw_suffix, self.raw_suffix)

    @property
    def stem(self) -> str:
        """The file name without suffix and extension, which starts the name of each output."""
        return self.path.name.rpartition("_")[0]

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The sidecars, merged by BIDS' inheritance principle. They are read, and can fail, on first use."""
        return {key: value for path in self.sidecars for key, value in read_json(path).items()}

    @property
    def files(self) -> tuple[Path, ...]:
        """Every input that the results of this scan may depend on."""
        context = (self.context,) if self.context else ()
        return (self.path, *self.sidecars, *context, *(path for m0 in self.m0_scans for path in m0.files))

    def prefix(self, output_dir: Path) -> Path:
        """Return what the path of each output starts with, such as `OUTPUT_DIR/sub-X/ses-Y/anat/<stem>`."""
        name = (
            self.stem if MAIN_SUFFIXES.get(self.path.parent.name) == self.suffix else f"{self.stem}_mod-{self.suffix}"
        )
        return output_dir / self.path.parent.relative_to(self.root) / name


def derivative(prefix: Path, ending: str) -> Path:
    """Return the path of the output of a scan whose name has this ending, as in `derivative(prefix, "qc.json")`."""
    return prefix.with_name(f"{prefix.name}_{ending}")
