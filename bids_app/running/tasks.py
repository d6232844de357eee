"""The one way to run tasks: in this process, on local worker processes, or on a Dask cluster."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, as_completed
from contextlib import ExitStack
from typing import Self, TypeVar

from bids_app.running.logs import progress
from bids_app.running.processes import InlineExecutor, IsolatedProcesses
from bids_app.running.resources import Limits, memory_faults

Item = TypeVar("Item")
Result = TypeVar("Result")

DEFAULT_TASK_MB = 1500  # the peak of a 1 mm head
PARENT_MB = 200
CLUSTER_TASKS_AHEAD = 256

log = logging.getLogger(__name__)


class Workers(ExitStack):
    """A pool that runs a function on many items within `--nprocs` and `--mem-mb`, or on `--scheduler`.

    Use it in a `with` block, which ends the workers. They start on first need and serve every later call that they fit.
    A lone item runs in this process, with all the threads. The function and the items must be picklable: use
    `functools.partial` of a module's function.
    """

    def __init__(self, limits: Limits) -> None:
        super().__init__()
        self._limits = limits
        self._pool: IsolatedProcesses | None = None
        self._cluster: Executor | None = None

    def __enter__(self) -> Self:
        if self._limits.scheduler:
            from bids_app.running.cluster import cluster_executor

            self._cluster = self.enter_context(cluster_executor(self._limits.scheduler))
        return self

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], title: str, task_mb: int = DEFAULT_TASK_MB
    ) -> Iterator[Result]:
        """Yield the results in order, holding only a few at a time. The first failure is raised."""
        executor = self._executor(len(items), task_mb)
        ahead = CLUSTER_TASKS_AHEAD if self._cluster else 2 * self._pool.size if executor is self._pool else 0
        waiting: deque[Future[Result]] = deque()
        with progress(title, len(items)) as advance:
            for count, item in enumerate(items, start=1):
                waiting.append(executor.submit(_run_task, function, item))
                while len(waiting) > (ahead if count < len(items) else 0):
                    result = waiting.popleft().result()
                    advance()
                    yield result

    def attempt(
        self, function: Callable[[Item], Result], items: Sequence[Item], title: str, task_mb: int = DEFAULT_TASK_MB
    ) -> Iterator[tuple[Item, Future[Result]]]:
        """Yield each item with its finished future, as they end. A failure, or a killed worker, stops no other."""
        executor = self._executor(len(items), task_mb, isolate=len(items) > 1)
        with progress(title, len(items)) as advance:
            futures = {executor.submit(_run_task, function, item): item for item in items}
            for future in as_completed(futures):
                advance()
                yield futures[future], future

    def _executor(self, count: int, task_mb: int, isolate: bool = False) -> Executor:
        if self._cluster:
            return self._cluster
        nprocs, mem_mb = self._limits.nprocs, self._limits.mem_mb
        size = min(count, nprocs, max(1, (mem_mb - PARENT_MB) // task_mb))
        if count == 0 or (self._pool is None and size == 1 and not isolate):
            return InlineExecutor()
        if self._pool is None or self._pool.size != size:
            if self._pool:
                self._pool.shutdown()
            self._pool = self.enter_context(IsolatedProcesses(size, threads=nprocs // size))
        return self._pool


def _run_task(function: Callable[[Item], Result], item: Item) -> Result:
    with memory_faults():
        return function(item)
