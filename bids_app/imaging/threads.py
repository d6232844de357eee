"""Sharing work between threads. It pays for kernels and for NumPy's large operations, which release Python's lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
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

    The caller works too, and waits only for tasks that have begun. So a task may itself call `together`.
    """
    threads, waiting, results = numba.get_num_threads(), deque(enumerate(tasks)), {}

    def work() -> None:
        try:
            while next_task := _pop(waiting):
                results[next_task[0]] = next_task[1]()
        finally:
            waiting.clear()  # after a failure, nothing more begins

    helpers = [_helpers(threads).submit(work) for _ in range(min(threads, len(tasks)) - 1)]
    try:
        work()
    finally:
        failures = [helper.exception() for helper in helpers if not helper.cancel()]
    for failure in filter(None, failures):
        raise failure
    return [results.pop(index) for index in range(len(tasks))]


def _pop(waiting: deque[Item]) -> Item | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def threaded_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    return together(*(partial(function, item) for item in items))
