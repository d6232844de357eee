"""What the classifiers find in a simulated cohort, from the tables of a finished group run.

python -m benchmarks.classification_simulated OUTPUT_DIR [--contrast AD:CN]
"""

import argparse
from pathlib import Path

import pandas as pd

LISTED_REGIONS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("--contrast", default="AD:CN")
    arguments = parser.parse_args()

    def read(name: str) -> pd.DataFrame:
        table = pd.read_csv(arguments.output_dir / "group" / name, sep="\t")
        return table[table.contrast == arguments.contrast]

    areas = read("performance.tsv").query("cv == 'repeated'").pivot_table("auc", "features", "modality", sort=False)
    print(f"| Features | {' | '.join(areas.columns)} |\n|{'---|' * (len(areas.columns) + 1)}")
    for features, row in areas.iterrows():
        print(f"| {features} | {' | '.join(f'{area:.2f}'.replace('nan', '') for area in row)} |")

    print("\n| p-map | Regions with most voxels at p < 0.05 (%) | Median region (%) |\n|---|---|---|")
    for (features, modality), own in read("maps/significant_voxels.tsv").groupby(["features", "modality"], sort=False):
        shares = own.groupby(own.name.str.replace("^(left|right)_", "", regex=True)).percent_significant.mean()
        listed = ", ".join(f"{name} {share:.0f}" for name, share in shares.nlargest(LISTED_REGIONS).items())
        print(f"| {features}, {modality} | {listed} | {shares.median():.0f} |")


if __name__ == "__main__":
    main()
