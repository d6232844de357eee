"""The cost of a command, with every library held to a number of threads."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from bids_app.running.resources import THREAD_VARIABLES

MORPHOFLOW = Path(sys.executable).with_name("morphoflow")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float  # of the largest process


def cost_of(*command: object, threads: int | None = None, **variables: str) -> Cost:
    limits = dict.fromkeys(THREAD_VARIABLES, str(threads)) if threads else {}
    Path("/proc/self/clear_refs").write_text("5")  # or the child would inherit this process's peak memory
    words, start = list(map(str, command)), time.perf_counter()
    process = subprocess.Popen(words, env=os.environ | limits | variables, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), words)
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def apptainer(image: Path, bids_dir: Path, output_dir: Path) -> list[object]:
    """The command in a fresh container, up to its level."""
    mounts = f"{bids_dir.resolve()}:/bids:ro,{output_dir}:/out"
    return ["apptainer", "run", "--no-privs", "--containall", "--bind", mounts, image, "/bids", "/out"]
