"""What `benchmarks.interfaces` times: a job, and what the makers of jobs are given."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

LARGE = 10  # a large input is this many times the small one
OUT = "OUTPUT_DIR"  # stands for a new folder in each run


class Job(NamedTuple):
    title: str
    inputs: Path  # the one folder that the container may read
    command: Sequence[object]
    call: str = ""  # of the API, if it has one for this
    earlier: Path | None = None  # results that the output folder starts with
    variables: Mapping[str, str] = {}
    on_dask: bool = False


class Bench(NamedTuple):
    data: Path
    work: Path
    factors: Sequence[int]  # 1 for the small inputs, and `LARGE`

    @property
    def head(self) -> Path:
        """A real whole head, at 1 mm."""
        return self.data / "heads/sub-ds240/anat/sub-ds240_T1w.nii.gz"

    def dataset(self, name: str) -> Path:
        """Make a BIDS dataset that has no scans yet."""
        (folder := self.work / name).mkdir()
        shutil.copyfile(self.data / "heads/dataset_description.json", folder / "dataset_description.json")
        return folder


def morphoflow(title: str, bids_dir: Path, *options: object, **more: object) -> Job:
    """Return a job of the main command. `options` begin with the level."""
    return Job(title, bids_dir, ["morphoflow", bids_dir, OUT, *options], **more)
