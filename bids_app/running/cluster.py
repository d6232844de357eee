"""A Dask cluster as a `concurrent.futures` executor."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from bids_app import __version__
from bids_app.errors import MorphoflowError, UsageError
from bids_app.running.logs import Said, collected_warnings, repeat_warnings, start_logging
from bids_app.running.processes import WorkerKilledError

Result = TypeVar("Result")

CONNECT_SECONDS = 10

log = logging.getLogger(__name__)
# A Dask worker runs its tasks on threads, and neither Numba's own thread pool nor Matplotlib may be shared so.
_one_task_at_a_time = threading.Lock()


class ClusterLostError(MorphoflowError):
    exit_code = WorkerKilledError.exit_code


@contextmanager
def cluster_executor(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError('--scheduler needs Dask. Install morphoflow with its extra: pip install ".[dask]"') from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"--scheduler: no Dask scheduler answers at {address} ({error}).") from error
    with client:
        if count := len(client.nthreads()):
            log.info("Dask at %s has %d worker%s", address, count, "s" * (count > 1))
        else:
            log.info("Dask at %s has no workers yet; tasks wait until there is one", address)
        # Tasks write files, so Dask must not answer one from memory.
        yield _Cluster(client.get_executor(pure=False))


class _Cluster(Executor):
    """Dask's own executor, with its ways of failing told as ours."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def submit(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        ours: Future[Result] = Future()
        theirs = self._executor.submit(_on_worker, __version__, function, *args, **kwargs)
        theirs.add_done_callback(partial(_pass_on, ours))
        return ours


def _pass_on(ours: Future[Result], theirs: Future[tuple[Result, Said]]) -> None:
    from distributed import KilledWorker

    if theirs.cancelled():
        ours.set_exception(ClusterLostError("The Dask scheduler went away. Run the same command again."))
    elif isinstance(error := theirs.exception(), KilledWorker):  # only after Dask has tried other workers
        ours.set_exception(WorkerKilledError())
    elif error:
        repeat_warnings(getattr(error, "worker_warnings", []))
        ours.set_exception(error)
    else:
        result, said = theirs.result()
        repeat_warnings(said)
        ours.set_result(result)


def _on_worker(version: str, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> tuple[Result, Said]:
    """Run a task. Its warnings go back with its result or its error, since the user does not see a worker's log."""
    import numba
    from distributed import get_worker
    from threadpoolctl import threadpool_limits

    if version != __version__:
        raise UsageError(f"A Dask worker has morphoflow {__version__}, not {version}. Install the same on all.")
    start_logging()
    threads = min(get_worker().state.nthreads, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    with _one_task_at_a_time, threadpool_limits(threads), collected_warnings() as said:
        numba.set_num_threads(threads)
        try:
            return function(*args, **kwargs), said
        except Exception as error:
            vars(error)["worker_warnings"] = said
            raise
