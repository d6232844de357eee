"""Measured against true volumes and flow, on a simulated cohort that both levels have processed.

morphoflow-simulate sim --controls 20 --patients 20
morphoflow sim out participant && morphoflow sim out group
python -m benchmarks.simulated_truth sim out
"""

import argparse
from pathlib import Path

import pandas as pd

# Each measure, and the table and column of its truth.
MEASURES = {
    **{name: ("volumes", name) for name in ("hippocampus", "temporal_gm", "total_gm", "left_lateral_ventricle", "icv")},
    **{f"{name}_cbf_pvc": ("cbf", name) for name in ("total_gm", "left_precuneus", "left_posterior_cingulate")},
    "total_gm_cbf": ("cbf", "total_gm"),
}


def first_scans(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t").drop_duplicates("participant_id").set_index("participant_id")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bids_dir", type=Path)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("--each", type=int, default=20, help="How many controls, and how many with AD.")
    arguments = parser.parse_args()
    measured = first_scans(arguments.output_dir / "group" / "measures.tsv")
    measured = measured[measured.group.isin(["CN", "AD"])].groupby("group").head(arguments.each)
    print(f"{measured.group.value_counts().to_dict()}\n\n| Measure | r | Measured / true |\n|---|---|---|")
    for name, (table, column) in MEASURES.items():
        truth = first_scans(arguments.bids_dir / "derivatives" / "truth" / f"{table}.tsv")[column]
        print(f"| `{name}` | {measured[name].corr(truth):.3f} | {(measured[name] / truth).mean():.2f} |")


if __name__ == "__main__":
    main()
