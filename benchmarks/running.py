"""What a run costs besides the science: start-up in a large dataset, a run with nothing to do, and disk space.

python -m benchmarks.running ../shared/data/ds000011/sub-01/anat/sub-01_T1w.nii.gz
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from benchmarks.timing import MORPHOFLOW, cost_of

REPEATS = 3


def seconds(*arguments: object) -> float:
    return cost_of(MORPHOFLOW, *arguments).seconds


def add_people(bids: Path, t1w: Path, people: range) -> None:
    for number in people:
        (bids / f"sub-{number}/anat").mkdir(parents=True)
        (bids / f"sub-{number}/anat/sub-{number}_T1w.nii.gz").hardlink_to(t1w)


def copy_results(out: Path, people: range) -> None:
    """Give these people the results of sub-0, whose scan they share."""
    for number in people:
        (out / f"sub-{number}/anat").mkdir(parents=True)
        for path in (out / "sub-0/anat").glob("sub-*"):
            copy = out / f"sub-{number}/anat" / path.name.replace("sub-0", f"sub-{number}")
            if path.name.endswith("_qc.json"):
                copy.write_text(path.read_text().replace("sub-0", f"sub-{number}"))
            else:
                copy.hardlink_to(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("t1w", type=Path)
    t1w = parser.parse_args().t1w.resolve()
    with tempfile.TemporaryDirectory() as folder:
        bids, out = Path(folder, "bids"), Path(folder, "out")
        run = [bids, out, "participant", "--no-report"]
        one = [*run, "--participant-label", "0"]
        t1w = Path(shutil.copyfile(t1w, Path(folder, t1w.name)))
        add_people(bids, t1w, range(10))
        (bids / "dataset_description.json").write_text(json.dumps({"Name": "Many", "BIDSVersion": "1.10.0"}))
        seconds(*one)
        megabytes = sum(path.stat().st_size for path in out.glob("sub-0/anat/*")) / 1e6
        rows = {"`--version`": ["--version"], "One person of 10, up to date": one}
        times = {name: min(seconds(*arguments) for _ in range(REPEATS)) for name, arguments in rows.items()}
        add_people(bids, t1w, range(10, 2000))
        copy_results(out, range(1, 2000))
        times["All of 2,000 people, up to date"] = seconds(*run)
        add_people(bids, t1w, range(2000, 10_000))
        times["One person of 10,000, up to date"] = min(seconds(*one) for _ in range(REPEATS))
    print("| Run | Seconds |\n|---|---|", *(f"| {name} | {value:.2f} |" for name, value in times.items()), sep="\n")
    print(f"\nThe scan's outputs take {megabytes:.1f} MB.")


if __name__ == "__main__":
    main()
