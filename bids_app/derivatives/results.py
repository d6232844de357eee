"""Writing the results of one scan, so that they are complete and current or do not count."""

import re
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from bids_app import __version__
from bids_app.dataset.scan import derivative
from bids_app.derivatives.records import QC_FILE, Job
from bids_app.imaging.quality import Quality
from bids_app.imaging.volume import Volume
from bids_app.io.files import PARTIAL_PREFIX, exclusive, write_json
from bids_app.io.headers import Header
from bids_app.io.images import read_header, write_image
from bids_app.io.tables import write_table

# What follows `<src>_` in an output's name. Anything else there is a raw entity, and so belongs to another scan.
OWN_ENDING = r"((space|atlas|seg|label|desc|from)-.*|[^_-]+)"


class ResultWriter:
    """The writer of one scan's files and their sidecars. A `name` is what follows `<src>_`, without extension.

    Images are compressed on other threads, so a volume must not be changed after it is handed over.
    """

    def __init__(self, job: Job, threads: ThreadPoolExecutor) -> None:
        self.job = job
        self._threads = threads
        self._writes: list[Future[None]] = []
        self._paths: list[Path] = []
        self.qc: dict[str, Any] = {}

    @cached_property
    def header(self) -> Header:
        """The header of the raw scan."""
        return read_header(self.job.scan.path)

    def image(
        self, name: str, volume: Volume, sidecar: Mapping[str, Any], step: float | None = None, intent: str = "none"
    ) -> None:
        """Write an image as `write_image` does. One without `space-` or `from-` gets the raw scan's grid and header."""
        like = None if re.search(r"(^|_)(space|from)-", name) else self.header
        path = self._with_sidecar(name, ".nii.gz", sidecar)
        self._writes.append(self._threads.submit(write_image, path, volume, step, like, intent))

    def table(self, name: str, columns: Mapping[str, Any], sidecar: Mapping[str, Any]) -> None:
        write_table(self._with_sidecar(name, ".tsv", sidecar), columns)

    def verdict(self, quality: Quality, details: Mapping[str, Any]) -> None:
        """Set the content of the QC file: the verdict, then the metrics, then `details`."""
        quality = quality.with_warnings(self.header.warnings)
        self.qc = {"Status": quality.status, "Reasons": quality.reasons, **quality.metrics, **details}

    def wait(self) -> dict[str, int]:
        """Wait until every file is written, and return the size of each."""
        for write in self._writes:
            write.result()
        return {path.name: path.stat().st_size for path in self._paths}

    def _with_sidecar(self, name: str, extension: str, sidecar: Mapping[str, Any]) -> Path:
        job = self.job
        path, sidecar_path = (derivative(job.prefix, name + ending) for ending in (extension, ".json"))
        sources = [f"bids:raw:{p.relative_to(job.scan.root).as_posix()}" for p in job.inputs if p.suffix != ".json"]
        common = {"Sources": sources, "SoftwareVersion": __version__, "Parameters": job.parameters}
        if sidecar or sidecar_path not in self._paths:
            write_json(sidecar_path, {**sidecar, **common})
        self._paths += [path, sidecar_path]
        return path


def produce(job: Job, compute: Callable[[ResultWriter], None], threads: int) -> None:
    """Replace the scan's results with those that `compute` writes. It must call `verdict`."""
    with exclusive(job.prefix):
        provenance = job.provenance()  # first, so that an input which changes while we work shows as changed
        _remove_results(job.prefix)
        with ThreadPoolExecutor(threads) as pool:
            writer = ResultWriter(job, pool)
            compute(writer)
            outputs = writer.wait()
        write_json(derivative(job.prefix, QC_FILE), {**writer.qc, "Provenance": {**provenance, "Outputs": outputs}})


def record_failure(job: Job, reason: str) -> None:
    """Leave a QC file that says why the scan has no results. The next run tries it again."""
    qc = {"Status": "fail", "Reasons": [reason], "Provenance": {**job.made_by(), "Inputs": {}, "Outputs": {}}}
    path = derivative(job.prefix, QC_FILE)
    with suppress(OSError), exclusive(job.prefix):  # the cause may be the disk itself; the run still reports it
        if not path.exists():  # else the inputs could not even be read, and earlier results are untouched
            _remove_results(job.prefix)
            write_json(path, qc)


def _remove_results(prefix: Path) -> None:
    derivative(prefix, QC_FILE).unlink(missing_ok=True)
    own = re.compile(rf"({re.escape(PARTIAL_PREFIX)}\w+-)?{re.escape(prefix.name)}_{OWN_ENDING}")
    for path in prefix.parent.iterdir():
        if own.fullmatch(path.name):
            path.unlink()
