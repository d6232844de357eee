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
from functools import cache
from pathlib import Path
from typing import Any, Self

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from threadpoolctl import threadpool_limits

PACKAGE_PARENT = Path(__file__).parents[2]
PACKAGE_IMPORT = re.compile(r"^from (bids_app[\w.]*) import (\([^)]*|.*)", re.MULTILINE)
# LLVM's fast-math flags, but none that assume there is no NaN or infinity. Only with `REORDERING` do sums vectorise.
FAST_MATH, REORDERING = {"nsz", "contract", "afn"}, {"arcp", "reassoc"}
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
        compiled = super().load_overload(signature, context)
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
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(OSError):  # with nowhere to keep it, each process compiles the kernel for itself
        dispatcher._cache = _PackageCache(function)
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that runs on the calling thread."""
    return _compile(function, fastmath=FAST_MATH | REORDERING)


def parallel_kernel(function: Callable[..., Any]) -> Any:
    """Compile a function whose `prange` loop, and nothing else, is shared between threads.

    A `prange` sum varies with the thread count: sum fixed blocks instead, in float64. Operations keep their order, or
    the run that compiles such a kernel would round differently from those that load it.
    """
    only_prange = dict.fromkeys(("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil"), False)
    return _compile(function, fastmath=FAST_MATH, parallel={**only_prange, "fusion": False, "prange": True})


@contextmanager
def serial_blas() -> Iterator[None]:
    """Limit BLAS to one thread, for work that alternates kernels with small products: idle BLAS
    threads starve Numba's.
    """
    with threadpool_limits(1, "blas"):
        yield


def inline(function: Callable[..., Any]) -> Any:
    """Compile a small function into each kernel that calls it."""
    return numba.njit(forceinline=True, error_model="numpy", fastmath=FAST_MATH)(function)
