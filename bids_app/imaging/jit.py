"""Decorators for Numba kernels, with a disk cache that cannot go stale.

Numba stamps a cached kernel with its own file alone, although it compiles in the functions and constants of others.
Here the stamp covers every module of the package that the file imports, directly or not.
"""

import hashlib
import logging
import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.runtime import rtsys
from threadpoolctl import threadpool_limits

from bids_app.imaging.threads import threaded_map

Part = tuple[int, int]

PACKAGE_PARENT = Path(__file__).parents[2]
PACKAGE_IMPORT = re.compile(r"^from (bids_app[\w.]*) import (\([^)]*|.*)", re.MULTILINE)
# LLVM's fast-math flags, but none that assume there is no NaN or infinity. Only with `REORDERING` do sums vectorise.
FAST_MATH, REORDERING = {"nsz", "contract", "afn"}, {"arcp", "reassoc"}
EVERY_KERNEL: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
PARTS_PER_HELPER = 5  # a thread that wakes late, or whose parts are slow, then holds up no other
OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH


@cache
def _sources(path: Path) -> frozenset[str]:
    text = path.read_text(encoding="utf-8")
    imported = [  # a name may come from a module, through a package's `__init__`, or be a module itself
        PACKAGE_PARENT / f"{module.replace('.', '/')}{ending}.py"
        for module, names in PACKAGE_IMPORT.findall(text)
        for ending in ("", "/__init__", *(f"/{name}" for name in re.findall(r"\w+", names)))
    ]
    return frozenset([text]).union(*(_sources(module) for module in imported if module.is_file()))


class _TemporaryLocator:
    """The cache of a read-only install whose user has no writable home: a private folder among the temporary files."""

    def __init__(self, function: Callable[..., Any], source: str) -> None:
        self._line = function.__code__.co_firstlineno
        self._root = Path(tempfile.gettempdir()) / f"morphoflow-kernels-{os.getuid()}"
        self._folder = self._root / hashlib.sha256(os.fsencode(Path(source).parent)).hexdigest()[:16]

    @classmethod
    def from_function(cls, function: Callable[..., Any], source: str) -> Self:
        locator = cls(function, source)
        locator.ensure_cache_path()
        return locator

    def ensure_cache_path(self) -> None:
        self._root.mkdir(mode=stat.S_IRWXU, exist_ok=True)
        status = self._root.lstat()  # Numba runs what it finds there, so nobody else may have put it there
        if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & OTHERS_WRITE:
            raise PermissionError(f"{self._root} is not this user's alone.")
        self._folder.mkdir(exist_ok=True)

    def get_cache_path(self) -> str:
        return str(self._folder)

    def get_disambiguator(self) -> str:
        return str(self._line)


class _PackageCacheImpl(CompileResultCacheImpl):
    _locator_classes = [*CompileResultCacheImpl._locator_classes, _TemporaryLocator]  # noqa: RUF012

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = hashlib.sha256("".join(sorted(_sources(Path(function.__code__.co_filename)))).encode()).digest()
        self.locator.get_source_stamp = lambda: stamp


class _PackageCache(FunctionCache):
    _impl_class = _PackageCacheImpl

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # Numba would also import its whole compiler, which takes a tenth of a second
        with self._guard_against_spurious_io_errors():
            compiled = self._load_overload(signature, context)
        if compiled is None:
            _explain_the_wait()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a home over its quota costs the next run time, and nothing else
            super().save_overload(signature, compiled)


@cache
def _explain_the_wait() -> None:
    logging.getLogger(__name__).info("Compiling for this machine. That takes up to a minute, the first time only.")


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher: Any = numba.njit(nogil=True, **EVERY_KERNEL, **options)(function)
    with suppress(OSError):  # with nowhere to keep it, each process compiles the kernel for itself
        dispatcher._cache = _PackageCache(function)
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that runs on the calling thread, and may reorder its sums."""
    return _compile(function, fastmath=FAST_MATH | REORDERING)


def parallel_kernel(function: Callable[..., Any]) -> Callable[..., None]:
    """Compile a function that works on `range(*part)`. Call it with a count in place of `part`; threads share that.

    Numba's own `prange` takes over twice as long to compile, and its idle threads spin. No sum may run across parts,
    or it would vary with the number of threads.
    """
    compiled = _compile(function, fastmath=FAST_MATH)

    @wraps(function)
    def in_parts(count: int, *arguments: Any) -> None:
        parts = max(min(count, 1 + PARTS_PER_HELPER * (numba.get_num_threads() - 1)), 1)
        ends = [int(count) * part // parts for part in range(parts + 1)]
        threaded_map(lambda part: compiled(part, *arguments), pairwise(ends))

    return in_parts


@contextmanager
def serial_blas() -> Iterator[None]:
    """Limit BLAS to one thread, for work that alternates kernels with small products: its idle threads spin."""
    with threadpool_limits(1, "blas"):
        yield


def inline(function: Callable[..., Any]) -> Any:
    """Compile a small function into each kernel that calls it."""
    return numba.njit(forceinline=True, fastmath=FAST_MATH, **EVERY_KERNEL)(function)
