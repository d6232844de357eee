"""The whole command on T1w scans: each beside SAMSEG on one thread, on two threads, and as a further head of a batch.

    python -m benchmarks.t1w_speed T1W [T1W ...] [--samseg PEER_ENV/bin/run_samseg]

The first scan is also timed with compiling. SAMSEG (`pip install --pre samseg`) needs an environment of its own,
and about six minutes a head.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import MORPHOFLOW, Cost, cost_of

REPEATS, BATCH = 2, 4
FIRST_ALONE = ("--participant-label", 0)


def write_dataset(folder: Path, t1w: Path) -> None:
    """Write a study in which everyone has this scan, and an age for the built-in norms."""
    people = [f"sub-{number}" for number in range(BATCH)]
    for person in people:
        (folder / person / "anat").mkdir(parents=True)
        shutil.copyfile(t1w, folder / person / "anat" / f"{person}_T1w{''.join(t1w.suffixes)}")
    (folder / "dataset_description.json").write_text('{"Name": "Speed", "BIDSVersion": "1.10.0"}')
    (folder / "participants.tsv").write_text("participant_id\tage\tsex\n" + "".join(f"{p}\t30\tF\n" for p in people))


def rounds(work: Path) -> list[tuple[Cost, Cost, Cost]]:
    """Time one head on one thread and on two, and the batch, each into a new folder."""

    def run(threads: int, *options: object) -> Cost:
        with tempfile.TemporaryDirectory(dir=work) as out:
            return cost_of(MORPHOFLOW, work / "bids", out, "participant", "--nprocs", threads, *options)

    return [(run(1, *FIRST_ALONE), run(2, *FIRST_ALONE), run(1)) for _ in range(REPEATS)]


def measure(t1w: Path, work: Path, samseg: Path | None) -> None:
    """Print medians of runs before and after the peer's, since a shared machine's speed drifts."""
    write_dataset(work / "bids", t1w)
    before = rounds(work)
    peer = samseg and cost_of(samseg, "-i", t1w, "-o", work / "samseg", "--threads", 1, threads=1)
    runs = np.array(before + rounds(work))
    one, two, batch = (Cost(*costs) for costs in np.median(runs, axis=0))
    further = (batch.cpu_seconds - one.cpu_seconds) / (BATCH - 1)
    print(
        f"{t1w.name}: {one.cpu_seconds:.1f} CPU s (of {np.round(runs[:, 0, 1], 1)}), peak {one.peak_mb:.0f} MB; "
        f"a further head {further:.1f} CPU s; "
        f"two threads {two.seconds:.1f} s, or {one.seconds / two.seconds:.2f} times as fast",
        flush=True,
    )
    if peer:
        ratios = [f"{peer.cpu_seconds / ours:.0f} times" for ours in (one.cpu_seconds, further)]
        print(f"  SAMSEG: {peer.cpu_seconds:.0f} CPU s, peak {peer.peak_mb:.0f} MB: {'; '.join(ratios)}", flush=True)


def first_run(work: Path) -> None:
    """Time the run that finds no compiled kernels, on the dataset that `measure` left."""
    command = (MORPHOFLOW, work / "bids", work / "first", "participant", *FIRST_ALONE)
    print(f"  With compiling: {cost_of(*command, NUMBA_CACHE_DIR=str(work / 'kernels')).seconds:.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scans", type=Path, nargs="+")
    parser.add_argument("--samseg", type=Path)
    arguments = parser.parse_args()
    for t1w in arguments.scans:
        with tempfile.TemporaryDirectory() as work:
            measure(t1w, Path(work), arguments.samseg)
            if t1w == arguments.scans[0]:
                first_run(Path(work))


if __name__ == "__main__":
    main()
