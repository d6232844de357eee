"""Bringing every scan's results up to date, whatever happens to the others."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bids_app.anatomy.inputs.references import References
from bids_app.dataset.scan import Scan
from bids_app.dataset.timeline import nearest_in_time
from bids_app.derivatives.records import Job, Record, read_record
from bids_app.derivatives.results import ResultWriter, produce, record_failure
from bids_app.errors import DataError, MorphoflowError
from bids_app.io.images import read_header
from bids_app.io.locks import locked
from bids_app.modalities import Modality, modality_of
from bids_app.running.failures import Failures
from bids_app.running.logs import EXIT_IO_ERROR, EXIT_TRY_AGAIN, describe, exit_code
from bids_app.running.resources import BYTES_PER_MB, allowed_threads
from bids_app.running.tasks import Workers
from bids_app.settings import Settings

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
    _bases: dict[tuple[str, str | None], list[Scan]] = field(
        default_factory=lambda: defaultdict(list)
    )  # by person, suffix
    _postponed: dict[Scan, BaseException] = field(default_factory=dict)  # nothing may build on them, nor stand in

    def measure(self, modality: Modality, scans: Sequence[Scan], any_method: bool = False) -> None:
        """Process those of a modality's scans whose results are not current. `any_method` keeps an older method's."""
        jobs = []
        for scan in scans:
            try:
                jobs.append(self._job(modality, scan))
            except MorphoflowError as error:
                self.failures.add(scan.path.name, error)
        self._update(jobs, f"{modality.title} scans", any_method)

    def _job(self, modality: Modality, scan: Scan) -> Job:
        basis, output_dir = (
            nearest_in_time(scan, self._bases[scan.participant, modality.needs]),
            self.settings.output_dir,
        )
        if basis and (cause := self._postponed.get(basis)):
            error = MorphoflowError(f"It builds on {basis.path.name}, which failed. Any earlier results are kept.")
            error.exit_code = exit_code(cause)
            raise error
        parameters = {name: getattr(self.settings, name) for name in (*modality.options, *modality.protocol_options)}
        inputs, extras = scan.files + (basis.files if basis else ()), self.references.identity()
        return Job(
            scan, scan.prefix(output_dir), inputs, parameters, extras, basis.prefix(output_dir) if basis else None
        )

    def _update(self, jobs: list[Job], title: str, any_method: bool) -> None:
        """Run the jobs that are not done, and note which scans others may build on."""
        pending = [job for job in jobs if self.settings.force or not job.is_done(any_method)]
        if jobs:
            log.info("%s: %d to process, %d up to date", title, len(pending), len(jobs) - len(pending))
        task = partial(_produce, self.settings.output_dir, self.references, self.settings.force, any_method)
        failed = set()
        for job, future in self.workers.attempt(task, pending, title, self._memory_mb(pending)):
            if error := future.exception():
                failed.add(job)
                self._note_failure(job, error, any_method)
            else:
                self._announce(job)
        for job in jobs:
            record = None if job.scan in self._postponed else _settled_record(job)
            if job.scan in self._postponed or (record and record.usable):
                self._bases[job.scan.participant, job.scan.suffix].append(job.scan)
            elif job not in failed:
                reasons = " ".join(record.reasons) if record else "Another run has removed its results."
                self.failures.add(job.scan.path.name, DataError(f"Failed QC. {reasons}"), quietly=True)

    def _note_failure(self, job: Job, error: BaseException, any_method: bool) -> None:
        """Record a job's failure. What builds on it waits, unless the scan itself is bad or is still up to date."""
        self.failures.add(job.scan.path.name, error)
        record_failure(job, describe(error))
        if job.has_results():
            log.warning("%s keeps its earlier results, since its inputs are unchanged.", job.scan.path.name)
            waits = not job.is_done(any_method)
        else:
            _remove_report(self.settings.output_dir, job)
            unrecorded = (record := read_record(job.prefix)) is not None and record.complete
            waits = unrecorded or exit_code(error) in (EXIT_IO_ERROR, EXIT_TRY_AGAIN)
        if waits:
            self._postponed[job.scan] = error

    def _announce(self, job: Job) -> None:
        if record := read_record(job.prefix):
            log.info("%s: %s", job.scan.path.name, " ".join([f"{record.status}.", *record.reasons]))

    def _memory_mb(self, jobs: list[Job]) -> int:
        values = 0
        for job in jobs:
            with suppress(MorphoflowError, OSError):  # its task will report that
                header = read_header(job.scan.path)
                values = max(values, math.prod(header.grid.shape) * header.volumes)
        needed = BASE_MB + values * BYTES_PER_VALUE // BYTES_PER_MB + (ATLAS_MB if self.references.atlases else 0)
        if jobs and needed > self.settings.mem_mb and not self.settings.scheduler:
            log.warning("The largest scan may need %d MB on its own, and --mem-mb is %d.", needed, self.settings.mem_mb)
        return needed


def warn_of_bad_inputs(scans: Sequence[Scan], settings: Settings) -> None:
    """Name the new scans of later modalities that are going to fail now, rather than after hours of T1w scans."""
    later = [scan for scan in scans if modality_of(scan).needs]
    for scan in later if len(scans) - len(later) > 1 else ():
        record = read_record(scan.prefix(settings.output_dir))
        if not (record and record.complete):
            try:
                modality_of(scan).run.check(scan)
            except MorphoflowError as error:
                log.warning("%s will fail. %s", scan.path.name, error)


def _settled_record(job: Job) -> Record | None:
    """Read a scan's record. If there is none, wait for any other run that is just replacing it."""
    if record := read_record(job.prefix):
        return record
    with suppress(OSError), locked(job.prefix, shared=True):
        return read_record(job.prefix)
    return None


def _remove_report(output_dir: Path, job: Job) -> None:
    (output_dir / f"sub-{job.scan.participant}.html").unlink(missing_ok=True)


def _produce(output_dir: Path, references: References, force: bool, any_method: bool, job: Job) -> None:
    def compute(out: ResultWriter) -> None:
        modality_of(job.scan).run.process(out, references=references)
        _remove_report(output_dir, job)  # it is about to be stale

    path = job.scan.path
    twin = path.with_suffix("") if path.suffix == ".gz" else path.with_name(f"{path.name}.gz")
    if twin.exists():
        raise DataError(f"{path} and {twin.name} would have the same outputs. Remove one.")
    produce(job, compute, allowed_threads(), needed=lambda: force or not job.is_done(any_method))
