"""Calibration of the norms on healthy people whom they have not seen: fit on a random half, score the other.

python -m benchmarks.norms_calibration ../shared/data/tables/fcon1000.tsv
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.api import fit_table

SPLITS = 20
STRUCTURES = {
    "hippocampus": ["Left-Hippocampus", "Right-Hippocampus"],
    "amygdala": ["Left-Amygdala", "Right-Amygdala"],
    "thalamus": ["Left-Thalamus-Proper", "Right-Thalamus-Proper"],
    "cortex": ["lhCortexVol", "rhCortexVol"],
    "lateral_ventricles": ["Left-Lateral-Ventricle", "Right-Lateral-Ventricle"],
}


def held_out(table: pd.DataFrame, model: str, new_sites: bool) -> pd.DataFrame:
    """A row for each split, person and measure. With `new_sites`, the halves are made of whole sites."""
    parts = []
    units = table.site if new_sites else table.index.to_series()
    for split in range(SPLITS):
        names = units.unique()
        fitted = units.isin(np.random.default_rng(split).permutation(names)[: len(names) // 2])
        scored = fit_table(table[fitted], model=model).score(table[~fitted])
        long = pd.DataFrame({"z": scored.zscores.stack(), "flagged": scored.flagged.stack()})
        parts.append(long.rename_axis(["participant_id", "measure"]).reset_index().assign(split=split))
    return pd.concat(parts).join(table[["age", "eTIV"]], on="participant_id")


def summary(scores: pd.DataFrame) -> list[str]:
    each = scores.groupby(["measure", "split"]).agg(mean=("z", "mean"), sd=("z", "std"), flagged=("flagged", "mean"))
    means = each.groupby("measure").mean().loc[list(STRUCTURES)]
    return [f"{row['mean']:+.2f} / {row.sd:.2f} / {100 * row.flagged:.1f}%" for _, row in means.iterrows()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    source = pd.read_csv(parser.parse_args().table, sep="\t", index_col="participant_id")
    sums = {name: source[sides].sum(axis=1) for name, sides in STRUCTURES.items()}
    table = source[["age", "sex", "site", "eTIV"]].assign(**sums)
    small, large = table.eTIV.quantile([1 / 3, 2 / 3])
    print("Mean z / SD of z / share flagged\n")
    print("| Model | People | " + " | ".join(name.replace("_", " ").capitalize() for name in STRUCTURES) + " |")
    print("|---" * (2 + len(STRUCTURES)) + "|")
    for model in ("auto", "linear"):
        scores = held_out(table, model, new_sites=False)
        groups = {
            "all": scores,
            "over 60": scores[scores.age > 60],
            "small heads": scores[scores.eTIV <= small],
            "middle heads": scores[scores.eTIV.between(small, large, inclusive="right")],
            "large heads": scores[scores.eTIV > large],
            "unseen sites": held_out(table, model, new_sites=True),
        }
        for name, group in groups.items():
            print(f"| `{model}` | {name} | " + " | ".join(summary(group)) + " |")


if __name__ == "__main__":
    main()
