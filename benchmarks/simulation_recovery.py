"""How closely the participant level recovers the truth of a simulated cohort.

Usage: python benchmarks/simulation_recovery.py BIDS_DIR OUTPUT_DIR [--each 20]
after morphoflow-simulate and the participant level, with one session a person.
"""

import argparse
from pathlib import Path

import pandas as pd

VOLUMES = ("hippocampus", "left_amygdala", "temporal_gm", "total_gm", "total_wm", "left_lateral_ventricle", "icv")
FLOWS = ("total_gm", "left_precuneus", "left_posterior_cingulate", "left_frontal_gm")


def measured(output_dir, people, pattern, column):
    tables = {person: next(output_dir.glob(f"{person}/{pattern}")) for person in people}
    return pd.DataFrame({person: pd.read_table(path, index_col="name")[column] for person, path in tables.items()}).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bids_dir", type=Path)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("--each", type=int, default=20, help="people of each group")
    given = parser.parse_args()
    people = pd.read_table(given.bids_dir / "participants.tsv").groupby("group").head(given.each).participant_id
    print("| Measure | People | Correlation | Mean error | SD of the error |\n|---|---|---|---|---|")
    for kind, names, datatype, column in (("volumes", VOLUMES, "anat", "volume_ml"), ("cbf", FLOWS, "perf", "cbf_pvc")):
        truth = pd.read_table(given.bids_dir / f"derivatives/truth/{kind}.tsv", index_col="participant_id").loc[people]
        found = measured(given.output_dir, people, f"{datatype}/*_seg-structures_{kind}.tsv", column)
        for name in names:
            error, r = found[name] / truth[name] - 1, found[name].corr(truth[name])
            print(f"| `{name}`, `{column}` | {error.count()} | {r:.3f} | {error.mean():+.1%} | {error.std():.1%} |")


if __name__ == "__main__":
    main()
