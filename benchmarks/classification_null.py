"""Does anything leak? Every scheme and feature set on cohorts whose groups do not differ.

python -m benchmarks.classification_null [--cohorts 100]
"""

import argparse

import numpy as np
import pandas as pd

from tests.classification.cohorts import analyse_null

CONDITIONS = {
    "16 + 16": ({"CN": 16, "AD": 16}, 1),
    "24 + 10": ({"CN": 24, "AD": 10}, 1),
    "two scans": ({"CN": 16, "AD": 16}, 2),
}
SCHEMES = ["loo", "repeated", "holdout", "site"]
REPEATS = 3
ALPHA = 0.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=100)
    parser.add_argument("--schemes", nargs="+", default=SCHEMES)
    parser.add_argument("--save", help="a TSV file for every result")
    arguments = parser.parse_args()
    rows, voxels = [], []
    for number, (condition, (sizes, scans)) in enumerate(CONDITIONS.items()):
        for seed in range(number * arguments.cohorts, (number + 1) * arguments.cohorts):
            results, tests = analyse_null(sizes, seed, scans, arguments.schemes, REPEATS)
            rows += [{"cohorts": condition, **result.key._asdict(), **result.performance} for result in results]
            voxels.append((np.mean(tests.p <= ALPHA), tests.p_fwe.min() <= ALPHA))
    table = pd.DataFrame(rows)
    if arguments.save:
        table.to_csv(arguments.save, sep="\t", index=False)
    table["rejects"] = table.p_chance <= ALPHA
    table["covers"] = (table.auc_low <= 0.5) & (table.auc_high >= 0.5)

    print("| Cohorts | Scheme | Mean AUC | By set | By set and modality | `p_chance` ≤ 0.05 | Interval holds 0.5 |")
    print("|---|---|---|---|---|---|---|")
    for (condition, scheme), own in table.groupby(["cohorts", "cv"], sort=False):
        means = [own.groupby(columns).auc.mean() for columns in (["features"], ["features", "modality"])]
        ranges = " | ".join(f"{mean.min():.3f} to {mean.max():.3f}" for mean in means)
        shares = f"{own.rejects.mean():.1%} | {own.covers.mean():.1%}"
        print(f"| {condition} | {scheme} | {own.auc.mean():.3f} | {ranges} | {shares} |")
    share, family_wise = np.mean(voxels, axis=0)
    print(f"\nVoxels at p ≤ 0.05: {share:.1%}. Cohorts with any voxel at corrected p ≤ 0.05: {family_wise:.1%}.")


if __name__ == "__main__":
    main()
