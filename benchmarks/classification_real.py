"""Classifiers on real FreeSurfer volumes: autism in ABIDE I, and made-up groups of healthy young adults.

python -m benchmarks.classification_real ../shared/data/tables [--draws 20]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.api import classify_table

# For each of the largest sites, how many people are called controls, and how many patients.
MADE_UP = {"51 + 21 at one site": [(51, 21)], "80% and 20% of two sites": [(10, 40), (40, 10)]}
YOUNG = (18, 30)


def performance(table: pd.DataFrame | Path, contrast: str, *schemes: str) -> pd.DataFrame:
    return classify_table(table, contrast=contrast, features="measures", cv=schemes, permutations=0).performance


def made_up(young: pd.DataFrame, sizes: list[tuple[int, int]], seed: int) -> pd.DataFrame:
    return pd.concat(
        young[young.site == site].sample(sum(counts), random_state=seed).assign(group=np.repeat(["CN", "AD"], counts))
        for site, counts in zip(young.site.value_counts().index, sizes, strict=False)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--draws", type=int, default=20)
    arguments = parser.parse_args()
    autism = performance(arguments.tables / "abide1.tsv", "autism:control", "repeated", "site")
    print(autism[["features", "cv", "n", "auc", "auc_low", "auc_high"]].round(3).to_string(index=False), flush=True)
    healthy = pd.read_table(arguments.tables / "fcon1000.tsv")
    for name, sizes in MADE_UP.items():
        tables = (made_up(healthy[healthy.age.between(*YOUNG)], sizes, seed) for seed in range(arguments.draws))
        areas = pd.Series([performance(one, "AD:CN", "repeated").set_index("features").auc.measures for one in tables])
        print(f"{name}: mean AUC {areas.mean():.3f}, with a standard error of {areas.sem():.3f}", flush=True)


if __name__ == "__main__":
    main()
