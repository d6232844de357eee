"""How much of the machine this process may use. Imports nothing heavy, so it can run before NumPy starts."""

import atexit
import ctypes
import gc
import math
import os
import platform
import re
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
OWN_STATUS = Path("/proc/self/status")
BYTES_PER_MB = 2**20
LARGEST_LIBRARY_MB = 200  # LLVM
OBJECTS_BETWEEN_COLLECTIONS = 50_000
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # malloc.h
# The first is set only with --cpus-per-task. The last has a count for each node, as in `4(x2),3`.
SLURM_CPU_VARIABLES = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE")
MB_PER_UNIT = {"K": 2**-10, "M": 1, "G": 2**10, "T": 2**20}
THREAD_VARIABLES = (
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)


class Limits(NamedTuple):
    """The CPUs and megabytes that a run may use, or the address of a Dask cluster to use instead."""

    nprocs: int
    mem_mb: int
    scheduler: str | None = None


def available_cpus() -> int:
    """Return the CPUs that the affinity mask, the cgroup quota and Slurm all allow."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _cgroups("cpu"):
        quota_and_period = _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota_and_period) == 2:
            limits.append(math.ceil(quota_and_period[0] / quota_and_period[1]))
    return min(*limits, _slurm_cpus() or limits[0])


def available_memory_mb() -> int:
    """Return the memory that the machine, the cgroup and Slurm all allow."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroups("memory"):
        limits += _numbers(folder, "memory.max", "memory.limit_in_bytes")
    own_mb = min(limits) // BYTES_PER_MB
    allocated_mb = _slurm_mb("SLURM_MEM_PER_NODE") or _slurm_mb("SLURM_MEM_PER_CPU") * _slurm_cpus()
    return min(own_mb, allocated_mb or own_mb)


def limit_threads(count: int) -> None:
    """Cap the thread pools of the libraries that this process has yet to import."""
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(count)))


def allowed_threads() -> int:
    """Return the number of threads that `limit_threads` last set in this process, or else that of the CPUs."""
    return int(os.environ.get(THREAD_VARIABLES[0]) or available_cpus())


def tune_memory() -> None:
    """Spend less time on managing memory. For processes of our own: it is not for a library to do this."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)  # imports make many objects, and little garbage
    atexit.register(gc.freeze)
    if platform.libc_ver()[0] == "glibc":  # reuse freed arrays, rather than have the kernel clear new pages for each
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_ARENA_MAX, 1)  # whichever thread freed them
        libc.mallopt(M_TRIM_THRESHOLD, 512 * BYTES_PER_MB)


def import_nibabel_alone() -> None:
    """Import nibabel without pydicom, which it would load for DICOM headers alone. That spares a tenth of a second."""
    if "pydicom" not in sys.modules:
        sys.modules["pydicom"] = None  # type: ignore[assignment]  # makes its import fail
        import nibabel  # noqa: F401

        del sys.modules["pydicom"]


@contextmanager
def memory_faults() -> Iterator[None]:
    """Raise `MemoryError` for a library or a thread that found no room under `ulimit -v`, which some schedulers set."""
    try:
        yield
    except (ImportError, OSError, RuntimeError) as error:
        if not getattr(error, "errno", None) and not isinstance(error, ModuleNotFoundError) and _near_address_limit():
            raise MemoryError from error
        raise


def _near_address_limit() -> bool:
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    peak_kb = re.search(r"VmPeak:\s*([0-9]+)", OWN_STATUS.read_text()) if OWN_STATUS.exists() else None
    return bool(peak_kb and 0 < limit < 1024 * int(peak_kb[1]) + LARGEST_LIBRARY_MB * BYTES_PER_MB)


def _slurm_cpus() -> int:
    """Return the CPUs that Slurm gave this task, or else this job on this node; 0 outside Slurm.

    By default Slurm only says what it gave, and confines nothing.
    """
    for name in SLURM_CPU_VARIABLES:
        if found := re.match(r"[1-9][0-9]*", os.environ.get(name, "")):
            return int(found[0])
    return 0


def _slurm_mb(name: str) -> int:
    """Read an amount of memory as `--mem` takes it. 0 is no limit, as it is for Slurm."""
    found = re.fullmatch(r"([0-9]+)([KMGT]?)B?", os.environ.get(name, "").upper())
    return math.ceil(int(found[1]) * MB_PER_UNIT[found[2] or "M"]) if found else 0


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield our cgroup (version 1 or 2) and those above it: Slurm puts its limit on the job, not on the task."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (CGROUP_ROOT / controllers / folder for folder in (own, *own.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """Read the numbers in those cgroup files that exist. `max` and `-1` stand for no limit, and are left out."""
    words = [
        word for name in names if os.access(folder / name, os.R_OK) for word in (folder / name).read_text().split()
    ]
    return [int(word) for word in words if word.isdigit()]
