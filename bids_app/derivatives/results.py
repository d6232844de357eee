"""Writing the results of one scan, so that they are complete and current or do not count."""

import re
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from bids_app import __version__
from bids_app.dataset.scan import derivative
from bids_app.derivatives.records import QC_FILE, Job, read_record, remove_scores
from bids_app.errors import MorphoflowError
from bids_app.imaging.quality import Quality
from bids_app.imaging.volume import Volume
from bids_app.io.files import PARTIAL_PREFIX, exclusive, partial_path, write_json
from bids_app.io.headers import Header
from bids_app.io.images import read_header, space_in, write_image
from bids_app.io.locks import locked
from bids_app.io.tables import write_table

# What follows `<src>_` in an output's name. Anything else there is a raw entity, and so belongs to another scan.
OWN_ENDING = r"((space|atlas|seg|label|desc|from)-.*|[^_-]+)"
TEMPLATE_URL = "https://github.com/templateflow/tpl-{}"


class BasisChangedError(MorphoflowError):
    """The results that a scan builds on were replaced by another run."""

    exit_code = 75  # worth retrying


class ResultWriter:
    """The writer of one scan's files and their sidecars. A `name` is what follows `<src>_`, without extension.

    Images are compressed on other threads, so a volume must not be changed after it is handed over. Every file has a
    hidden name until the scan's results are whole.
    """

    def __init__(self, job: Job, threads: ThreadPoolExecutor) -> None:
        self.job = job
        self._threads = threads
        self._writes: list[Future[None]] = []
        self._staged: dict[Path, Path] = {}  # where each output is until then
        self.qc: dict[str, Any] = {}

    @cached_property
    def header(self) -> Header:
        """The header of the raw scan."""
        return read_header(self.job.scan.path)

    def image(
        self, name: str, volume: Volume, sidecar: Mapping[str, Any], step: float | None = None, intent: str = "none"
    ) -> None:
        """Write an image as `write_image` does. One without `space-` or `from-` gets the raw scan's grid and header."""
        space = space_in(name)
        like, reference = None if space else self.header, {"SpatialReference": self._reference(space)} if space else {}
        path = self._with_sidecar(name, ".nii.gz", {**sidecar, **reference})
        self._writes.append(self._threads.submit(write_image, path, volume, step, like, intent))

    def table(self, name: str, columns: Mapping[str, Any], sidecar: Mapping[str, Any]) -> None:
        write_table(self._with_sidecar(name, ".tsv", sidecar), columns)

    def verdict(self, quality: Quality, details: Mapping[str, Any]) -> None:
        """Set the content of the QC file: the verdict, then the metrics, then `details`."""
        quality = quality.with_warnings(self.header.warnings)
        self.qc = {"Status": quality.status, "Reasons": quality.reasons, **quality.metrics, **details}

    def _wait(self) -> dict[str, int]:
        """Wait until every file is written, and return the size of each."""
        for write in self._writes:
            write.result()
        return {path.name: staged.stat().st_size for path, staged in self._staged.items()}

    def _reference(self, space: str) -> str:
        """Return the URI of the image or the template that defines a space."""
        if space != "T1w":
            return TEMPLATE_URL.format(space)
        image = derivative(self.job.basis or self.job.prefix, "desc-preproc_T1w.nii.gz")
        depth = len(self.job.scan.path.relative_to(self.job.scan.root).parts)
        return f"bids::{image.relative_to(self.job.prefix.parents[depth - 1]).as_posix()}"

    def _with_sidecar(self, name: str, extension: str, sidecar: Mapping[str, Any]) -> Path:
        """Write an output's sidecar, and return the path to write the output to."""
        job = self.job
        path, sidecar_path = (derivative(job.prefix, name + ending) for ending in (extension, ".json"))
        sources = [f"bids:raw:{p.relative_to(job.scan.root).as_posix()}" for p in job.inputs if p.suffix != ".json"]
        common = {"Sources": sources, "SoftwareVersion": __version__, "Parameters": job.parameters}
        staged = self._stage(path)
        if sidecar or sidecar_path not in self._staged:
            write_json(self._stage(sidecar_path), {**sidecar, **common})
        return staged

    def _stage(self, path: Path) -> Path:
        return self._staged.setdefault(path, partial_path(path))


def produce(
    job: Job, compute: Callable[[ResultWriter], None], threads: int, needed: Callable[[], bool] = lambda: True
) -> None:
    """Replace the scan's results with those that `compute` writes, once they are whole. It must call `verdict`.

    `needed` is asked when no other run is at work on the scan, since one may just have finished it.
    """
    with exclusive(job.prefix), locked(job.basis, shared=True) if job.basis else nullcontext():
        if not needed():
            return
        _check_basis(job)
        provenance = job.provenance()  # first, so that an input which changes while we work shows as changed
        _remove_unfinished(job.prefix)
        try:
            with ThreadPoolExecutor(threads) as pool:
                writer = ResultWriter(job, pool)
                compute(writer)
                outputs = writer._wait()
            qc = {**writer.qc, "Provenance": {**provenance, "Outputs": outputs}}
            write_json(writer._stage(derivative(job.prefix, QC_FILE)), qc)
            _replace_results(job.prefix, writer._staged)
        finally:
            _remove_unfinished(job.prefix)


def record_failure(job: Job, reason: str) -> None:
    """Leave a QC file that says why the scan has no results. The next run tries it again.

    Earlier results stay as they are if their inputs are unchanged. Otherwise their files stay, and no longer count.
    """
    qc = {"Status": "fail", "Reasons": [reason], "Provenance": {**job.made_by(), "Inputs": {}, "Outputs": {}}}
    with suppress(OSError), exclusive(job.prefix):  # the cause may be the disk itself; the run still reports it
        _remove_unfinished(job.prefix)
        if job.has_results():
            return
        remove_scores(job.prefix)
        path = derivative(job.prefix, QC_FILE)
        path.unlink(missing_ok=True)  # which a full disk still allows
        if _own_files(job.prefix):
            qc["Reasons"] = [reason, "The other files of this scan are from an earlier run, and are out of date."]
        write_json(path, qc)


def _check_basis(job: Job) -> None:
    if job.basis is None:
        return
    record = read_record(job.basis)
    if not (record and record.usable and record.parameters.items() <= job.parameters.items()):
        raise BasisChangedError(
            f"Another run has replaced the results of {job.basis}, which this scan builds on. "
            "Run the command again when that one has ended."
        )


def _replace_results(prefix: Path, staged: Mapping[Path, Path]) -> None:
    """Give the staged files their names, in their order. That takes no space, and next to no time."""
    derivative(prefix, QC_FILE).unlink(missing_ok=True)
    for path in set(_own_files(prefix)) - set(staged):
        path.unlink(missing_ok=True)
    for path, hidden in staged.items():
        hidden.replace(path)


def _remove_unfinished(prefix: Path) -> None:
    for path in _own_files(prefix, rf"({re.escape(PARTIAL_PREFIX)}\w+-)+"):
        path.unlink(missing_ok=True)


def _own_files(prefix: Path, start: str = "") -> list[Path]:
    """Return the scan's files; or with the pattern `start`, those whose names have that in front."""
    own = re.compile(rf"{start}{re.escape(prefix.name)}_{OWN_ENDING}")
    return [path for path in prefix.parent.iterdir() if own.fullmatch(path.name)]
