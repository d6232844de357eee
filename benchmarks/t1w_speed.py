"""The whole command on one T1w scan: beside SAMSEG on one thread, and on two threads.

    python -m benchmarks.t1w_speed BIDS_DIR LABEL [--samseg PEER_ENV/bin/run_samseg]

SAMSEG (`pip install --pre samseg`) needs an environment of its own, and about ten minutes.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import MORPHOFLOW, cost_of

REPEATS = 3
# Runs the command twice in one process and times the second: reading, measuring and writing, with no start-up.
WARM = """
import os, sys, time
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[sys.argv.index("--nprocs") + 1])])
from bids_app.cli import main
main(sys.argv[1:])
start = time.perf_counter()
main(sys.argv[1:])
print(time.perf_counter() - start)
"""


def warm_seconds(*arguments: object) -> float:
    command = [sys.executable, "-c", WARM, *map(str, arguments), "--no-report"]
    return float(subprocess.run(command, check=True, capture_output=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bids_dir", type=Path)
    parser.add_argument("label")
    parser.add_argument("--samseg", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out")
        run = [arguments.bids_dir, out, "participant", "--participant-label", arguments.label, "--force", "--nprocs"]
        cost_of(MORPHOFLOW, *run, 1)  # compiles, if nothing has yet
        ours = sorted(cost_of(MORPHOFLOW, *run, 1) for _ in range(REPEATS))[REPEATS // 2]
        megabytes = sum(path.stat().st_size for path in out.rglob("sub-*") if path.is_file()) / 1e6
        print(f"morphoflow: {ours.cpu_seconds:.1f} CPU s, peak {ours.peak_mb:.0f} MB, outputs {megabytes:.1f} MB")
        one, two = np.min([[warm_seconds(*run, threads) for threads in (1, 2)] for _ in range(REPEATS)], axis=0)
        print(
            f"No start-up or report: {one:.2f} s on one thread, {two:.2f} s on two: {one / two:.2f} times", flush=True
        )
        if arguments.samseg:
            t1w = next(arguments.bids_dir.glob(f"sub-{arguments.label}/**/*_T1w.nii*"))
            peer = cost_of(arguments.samseg, "-i", t1w, "-o", Path(folder, "samseg"), "--threads", 1, threads=1)
            ratio = peer.cpu_seconds / ours.cpu_seconds
            print(f"SAMSEG: {peer.cpu_seconds:.0f} CPU s, peak {peer.peak_mb:.0f} MB: {ratio:.1f} times as long")


if __name__ == "__main__":
    main()
