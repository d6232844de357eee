"""Local executors."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from bids_app.errors import MorphoflowError
from bids_app.running.logs import EXIT_TRY_AGAIN, MEMORY_REMEDY, start_logging
from bids_app.running.resources import limit_threads, tune_memory

Result = TypeVar("Result")


class WorkerKilledError(MorphoflowError):
    """A worker ended in the middle of a task."""

    exit_code = EXIT_TRY_AGAIN

    def __str__(self) -> str:
        return f"Its worker was killed, most likely for want of memory. {MEMORY_REMEDY}"


class InlineExecutor(Executor):
    """An executor that runs each task at once in the calling thread, which spares the start-up of a second process."""

    def submit(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        future: Future[Result] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


class IsolatedProcesses(Executor):
    """An executor of `size` processes, each a pool of its own, so that a killed worker fails only the task it held."""

    def __init__(self, size: int, threads: int) -> None:
        self.size = size
        self._threads = threads
        self._drivers = ThreadPoolExecutor(size)
        self._pools: dict[int, ProcessPoolExecutor] = {}
        # Workers end when this pipe closes, which it also does when this process is killed.
        self._lifeline, self._held_end = multiprocessing.Pipe(duplex=False)

    def submit(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        return self._drivers.submit(self._run, function, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """End the workers now. Whoever still wanted a result has waited for it."""
        self._drivers.shutdown(wait=False, cancel_futures=True)
        self._held_end.close()
        self._drivers.shutdown()
        for pool in self._pools.values():
            pool.shutdown()

    def _run(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
        driver = threading.get_ident()
        if driver not in self._pools:
            # A fork would inherit this process's thread limits, and locks that other threads hold.
            context = multiprocessing.get_context("spawn")
            self._pools[driver] = ProcessPoolExecutor(1, context, _start_worker, (self._threads, self._lifeline))
        try:
            return self._pools[driver].submit(function, *args, **kwargs).result()
        except BrokenProcessPool:
            self._pools.pop(driver).shutdown()
            raise WorkerKilledError from None


def _start_worker(threads: int, lifeline: Connection) -> None:
    def end_with_parent() -> None:
        wait([lifeline])
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=end_with_parent, daemon=True).start()
    limit_threads(threads)
    tune_memory()
    start_logging()
