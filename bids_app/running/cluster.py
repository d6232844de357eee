"""A Dask cluster as a `concurrent.futures` executor."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from typing import Any, TypeVar

from bids_app import __version__
from bids_app.errors import UsageError
from bids_app.running.logs import start_logging

Result = TypeVar("Result")

CONNECT_SECONDS = 10

log = logging.getLogger(__name__)
# A Dask worker runs its tasks on threads, and neither Numba's own thread pool nor Matplotlib may be shared so.
_one_task_at_a_time = threading.Lock()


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
        log.info("Dask at %s has %d workers; tasks wait until there is one", address, len(client.nthreads()))
        # Tasks write files, so Dask must not answer one from memory.
        yield _Guarded(client.get_executor(pure=False))


class _Guarded(Executor):
    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def submit(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        return self._executor.submit(_on_worker, __version__, function, *args, **kwargs)


def _on_worker(version: str, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    import numba
    from distributed import get_worker
    from threadpoolctl import threadpool_limits

    if version != __version__:
        raise UsageError(f"A Dask worker has morphoflow {__version__}, not {version}. Install the same on all.")
    start_logging()
    threads = min(get_worker().state.nthreads, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    with _one_task_at_a_time, threadpool_limits(threads):
        numba.set_num_threads(threads)
        return function(*args, **kwargs)
