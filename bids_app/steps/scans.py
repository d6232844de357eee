"""Bringing every scan's results up to date, whatever happens to the others."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from bids_app.dataset.anatomy import StoredAnatomy
from bids_app.dataset.images import read_header
from bids_app.dataset.records import Job, read_record
from bids_app.dataset.results import ResultWriter, produce, record_failure
from bids_app.dataset.scan import Scan
from bids_app.errors import DataError, MorphoflowError
from bids_app.running.failures import Failures
from bids_app.running.logs import describe
from bids_app.running.resources import BYTES_PER_MB, allowed_threads
from bids_app.running.tasks import Workers
from bids_app.settings import Settings
from bids_app.steps.jobs import References, asl_job, t1w_job, usable_t1ws

# A task's peak memory, as measured: the libraries and the template, and then so much for each value of the scan.
BASE_MB = 600
BYTES_PER_VALUE = 45
ATLAS_MB = 600

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScanRunner:
    settings: Settings
    references: References
    workers: Workers
    failures: Failures
    _measured: list[Scan] = field(default_factory=list)

    def measure_anatomy(self, scans: Sequence[Scan]) -> None:
        jobs = [t1w_job(scan, self.settings, self.references) for scan in scans]
        self._measured.extend(self._update(jobs, _anatomy, "T1w scans"))

    def measure_perfusion(self, scans: Sequence[Scan]) -> None:
        t1ws, jobs = usable_t1ws(self._measured if scans else (), self.settings), []
        for scan in scans:
            try:
                jobs.append(asl_job(scan, t1ws[scan.participant], self.settings, self.references))
            except MorphoflowError as error:
                self.failures.add(scan.path.name, error)
        self._update(jobs, _perfusion, "ASL scans")

    def _update(self, jobs: list[Job], step: Callable[..., None], title: str) -> list[Scan]:
        """Run the jobs that are not done, and return the scans that now have results."""
        pending = [job for job in jobs if self.settings.force or not job.is_done()]
        if jobs:
            log.info("%s: %d to process, %d up to date", title, len(pending), len(jobs) - len(pending))
        task = partial(_produce, step=step, settings=self.settings, references=self.references)
        failed = set()
        for job, future in self.workers.attempt(task, pending, title, self._memory_mb(pending)):
            if error := future.exception():
                failed.add(job)
                self.failures.add(job.scan.path.name, error)
                record_failure(job, describe(error))
            else:
                self._announce(job)
        for job in jobs:
            if job not in failed and (record := read_record(job.prefix)) and record.status == "fail":
                self.failures.add(job.scan.path.name, DataError(f"Failed QC. {' '.join(record.reasons)}"), quietly=True)
        return [job.scan for job in jobs if job not in failed]

    def _announce(self, job: Job) -> None:
        if record := read_record(job.prefix):
            log.info("%s: %s. %s", job.scan.path.name, record.status, " ".join(record.reasons))

    def _memory_mb(self, jobs: list[Job]) -> int:
        values = 0
        for job in jobs:
            with suppress(MorphoflowError, OSError):  # its task will report that
                header = read_header(job.scan.path)
                values = max(values, math.prod(header.grid.shape) * header.volumes)
        needed = BASE_MB + values * BYTES_PER_VALUE // BYTES_PER_MB + (ATLAS_MB if self.references.atlases else 0)
        if jobs and needed > self.settings.mem_mb and not self.settings.scheduler:
            log.warning("The largest scan may need %d MB on its own, and %d are allowed.", needed, self.settings.mem_mb)
        return needed


def warn_of_bad_sidecars(scans: Sequence[Scan], settings: Settings) -> None:
    """Name the new ASL scans that are going to fail now, rather than after hours of T1w scans."""
    for scan in scans:
        record = read_record(scan.prefix(settings.output_dir))
        if not (record and record.complete):
            from bids_app.steps.perfusion import check_asl

            try:
                check_asl(scan, settings)
            except MorphoflowError as error:
                log.warning("%s will fail. %s", scan.path.name, error)


def _produce(job: Job, step: Callable[..., None], settings: Settings, references: References) -> None:
    path = job.scan.path
    twin = path.with_suffix("") if path.suffix == ".gz" else path.with_name(f"{path.name}.gz")
    if twin.exists():
        raise DataError(f"{path} and {twin.name} would have the same outputs. Remove one.")
    (settings.output_dir / f"sub-{job.scan.participant}.html").unlink(missing_ok=True)  # it is about to be stale
    produce(job, partial(step, settings=settings, references=references), allowed_threads())


# The science is imported by the process that runs it, and not at all when there is nothing to do.
def _anatomy(out: ResultWriter, settings: Settings, references: References) -> None:
    from bids_app.steps.anatomy import process_t1w

    process_t1w(out, settings, references)


def _perfusion(out: ResultWriter, settings: Settings, references: References) -> None:
    from bids_app.steps.perfusion import process_asl

    anatomy = StoredAnatomy(out.job.t1w.prefix(settings.output_dir)) if out.job.t1w else None
    process_asl(out, anatomy, settings, references.spaces, references.parcellations)
