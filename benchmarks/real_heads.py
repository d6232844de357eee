"""Head size and tissue on the IXI heads, and the grey matter of another scanner against theirs.

    python -m benchmarks.real_heads IXI IXI_OUTPUT [OTHER OTHER_OUTPUT]

Each pair is a BIDS dataset with ages, and its participant-level output. IXI has `derivatives/icv.tsv`.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd

from scripts.training import SET_ASIDE


def read_cohort(bids: Path, output: Path) -> pd.DataFrame:
    rows = {}
    for path in sorted(output.glob("sub-*/anat/*_seg-structures_volumes.tsv")):
        verdict = json.loads(next(path.parent.glob("*_qc.json")).read_text())
        volumes = pd.read_csv(path, sep="\t", index_col="name")["volume_ml"]
        rows[path.parts[-3]] = {**volumes, "status": verdict["Status"]}
    return pd.DataFrame.from_dict(rows, "index").join(pd.read_csv(bids / "participants.tsv", sep="\t", index_col=0))


def terms(people: pd.DataFrame) -> np.ndarray:
    return np.c_[np.ones(len(people)), people["age"], people["age"] ** 2, people["sex"] == "M"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    bids, output, *other = parser.parse_args().folders
    ixi = read_cohort(bids, output).join(pd.read_csv(bids / "derivatives/icv.tsv", sep="\t", index_col=0))
    print(ixi["status"].value_counts().to_dict())
    for name, people in {"All": ixi, "Set aside": ixi[::SET_ASIDE], "Seen": ixi.drop(ixi.index[::SET_ASIDE])}.items():
        error = 100 * np.log(people["icv"] / people["reference_ml"])
        print(
            f"{name} ({len(people)}): median {error.median():+.1f}%, SD {error.std():.2f}%, worst "
            f"{(error - error.median()).abs().max():.1f}%, {np.polyfit(people['age'], error, 1)[0]:+.3f}% a year"
        )
    for measure in ("brain", "total_gm"):
        for size in ("icv", "reference_ml"):
            design = np.c_[terms(ixi), np.log(ixi[size])]
            squares = np.linalg.lstsq(design, np.log(ixi[measure]))[1][0]
            print(
                f"Residual SD of {measure} given {size}: {100 * np.sqrt(squares / (len(ixi) - design.shape[1])):.1f}%"
            )
    if other:
        people = read_cohort(*other)
        for measure in ("total_gm", "total_wm", "brain", "hippocampus"):
            curve = np.linalg.lstsq(terms(ixi), np.log(ixi[measure] / ixi["icv"]))[0]
            offset = np.log(people[measure] / people["icv"]) - terms(people) @ curve
            print(f"{measure} over head size, against IXI at the same age and sex: {100 * offset.mean():+.1f}%")


if __name__ == "__main__":
    main()
