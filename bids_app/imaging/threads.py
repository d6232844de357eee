"""Sharing work between threads. It pays for kernels and for NumPy's large operations, which release Python's lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

import numba

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _helpers(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads - 1, initializer=numba.set_num_threads, initargs=(threads,))


os.register_at_fork(after_in_child=_helpers.cache_clear)  # a fork copies no thread but its own


def together(*tasks: Callable[[], Any]) -> list[Any]:
    """Run the tasks on as many threads as `numba.set_num_threads` allows, and return their results in order.

    The caller works too, so it never waits for a free thread, and a task may itself call `together`.
    """
    threads = numba.get_num_threads()
    if threads == 1 or len(tasks) < 2:
        return [task() for task in tasks]
    futures: list[Future[Any]] = [Future() for _ in tasks]
    waiting = deque(zip(tasks, futures, strict=True))
    with suppress(RuntimeError):  # there is no room for a thread, or Python is ending and waits for this one
        for _ in range(min(threads, len(tasks)) - 1):
            _helpers(threads).submit(_work, waiting)
    _work(waiting)
    wait(futures)
    return [future.result() for future in futures]


def _work(waiting: deque[tuple[Callable[[], Any], Future[Any]]]) -> None:
    while True:
        try:
            task, future = waiting.popleft()
        except IndexError:
            return
        try:
            future.set_result(task())
        except Exception as error:
            future.set_exception(error)


def threaded_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    return together(*(partial(function, item) for item in items))
