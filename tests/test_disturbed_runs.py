"""Whatever disturbs a run, its results in the end equal an undisturbed run's, byte for byte."""

import os
import resource
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

from bids_app.derivatives.records import find_records
from tests.datasets import BIN, COMMAND, morphoflow, results, wait_until

QUICK = ["--anat-only", "--no-report"]


@pytest.fixture
def arguments(processed_study, tmp_path):
    return [processed_study / "bids", tmp_path / "out", "participant"]


@pytest.fixture
def undisturbed_anatomy(processed_study):
    return results(processed_study / "out", "anat")


@contextmanager
def started(*command):
    """A process in a group of its own, as in a terminal, which does not outlive the block."""
    with subprocess.Popen(
        list(map(str, command)),
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_kill_and_ctrl_c_leave_no_worker_and_nothing_false(arguments, tmp_path, undisturbed_anatomy):
    stages = [
        ("out/sub-001/anat/.*.lock", lambda run: os.killpg(run.pid, signal.SIGINT), 130),  # computing
        ("out/sub-001/anat/*.nii.gz", lambda run: run.kill(), -signal.SIGKILL),  # writing
        ("out/sub-001/anat/sub-001_qc.json", lambda run: run.terminate(), -signal.SIGTERM),  # between scans
    ]
    for sign, disturb, status in stages:
        (tmp_path / stages[-1][0]).unlink(missing_ok=True)  # on a busy machine, the scan can end before the kill lands
        with started(*COMMAND, *arguments, *QUICK, "--nprocs", 1) as run:
            wait_until(lambda: any(tmp_path.glob(sign)))  # noqa: B023
            workers = psutil.Process(run.pid).children(recursive=True)
            disturb(run)
            assert workers and run.wait() == status
            wait_until(lambda: not any(map(is_running, workers)), 20)  # noqa: B023
        left = {name: content for name, content in results(tmp_path / "out").items() if "/." not in name}
        assert left.items() <= undisturbed_anatomy.items()
        assert all(record.outdated(arguments[0]) is None for record in find_records(tmp_path / "out"))
    assert morphoflow(*arguments, *QUICK).returncode == 0
    assert results(tmp_path / "out") == undisturbed_anatomy


def test_a_disk_that_fills_up_leaves_no_result(arguments, tmp_path):
    run = morphoflow(
        *arguments,
        *QUICK,
        *("--participant-label", "001"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000)),
    )
    assert run.returncode == 74
    assert ".nii.gz" in run.stderr.splitlines()[-1]
    assert list(results(tmp_path / "out")) == ["sub-001/anat/sub-001_qc.json"]
    assert [record.complete for record in find_records(tmp_path / "out")] == [False]


def test_the_run_that_compiles_gives_the_numbers_of_later_ones(arguments, tmp_path):
    environment, found = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "compiled")}, []
    for compiles in (True, False):
        run = morphoflow(*arguments, "--participant-label", "001", "--no-report", "--force", env=environment)
        assert (run.returncode, "Compiling" in run.stderr) == (0, compiles)
        found.append(results(tmp_path / "out"))
    assert found[0] == found[1]


def test_array_jobs_share_an_output_folder(arguments, tmp_path, undisturbed_anatomy):
    with ExitStack() as stack:
        jobs = [
            stack.enter_context(started(*COMMAND, *arguments, *QUICK, "--nprocs", 1, "--participant-label", label))
            for label in ("001", "002", "001")
        ]
        assert [job.wait() for job in jobs] == [0, 0, 0]
    assert results(tmp_path / "out") == undisturbed_anatomy
    assert (tmp_path / "out/logs/CITATION.md").read_text()


def test_two_runs_on_one_person_share_the_work(arguments, tmp_path, processed_study):
    one = [*COMMAND, *arguments, "--nprocs", 1, "--participant-label", "001"]
    with started(*one) as first, started(*one) as second:
        record = wait_until(lambda: next(tmp_path.glob("out/sub-001/anat/sub-001_qc.json"), None))
        written = record.stat().st_mtime_ns
        assert (first.wait(), second.wait()) == (0, 0)
    assert record.stat().st_mtime_ns == written
    assert results(tmp_path / "out").items() == {i for i in results(processed_study / "out").items() if "001" in i[0]}


def test_a_dask_cluster_that_loses_a_worker_gives_the_local_results(arguments, tmp_path, processed_study):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address, dask = f"tcp://127.0.0.1:{port}", BIN / "dask"
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [dask, "worker", address, *loopback, "--nthreads", 1, "--no-nanny", "--local-directory", tmp_path]
    with (
        started(dask, "scheduler", "--port", port, *loopback),
        started(*worker) as doomed,
        started(*COMMAND, *arguments, "--scheduler", address) as run,
    ):
        wait_until(lambda: any(tmp_path.glob("out/sub-*/anat/.*.lock")))  # so the doomed worker holds a scan
        with started(*worker):
            wait_until(lambda: any(tmp_path.glob("out/sub-*/anat/*.nii.gz")))
            doomed.kill()
            assert run.wait(300) == 0
    assert results(tmp_path / "out") == results(processed_study / "out")
    assert len(list(tmp_path.glob("out/sub-*.html"))) == 2


def test_a_run_killed_while_it_measures_flow_or_reports_is_made_good(arguments, tmp_path, processed_study):
    out, one = tmp_path / "out", ["--participant-label", "001"]
    for sign in ("sub-001/perf/*.nii.gz", ".sub-001.html.lock"):
        with started(*COMMAND, *arguments, *one) as run:
            wait_until(lambda: any(out.glob(sign)))  # noqa: B023
            run.kill()
        assert not (out / "sub-001.html").exists()
    assert morphoflow(*arguments, *one).returncode == 0
    assert results(out).items() == {item for item in results(processed_study / "out").items() if "sub-001" in item[0]}
    assert (out / "sub-001.html").read_text().rstrip().endswith("</html>")
    assert not list(out.rglob(".partial-*"))
