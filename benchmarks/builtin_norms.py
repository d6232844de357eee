"""Do the built-in norms hold, for each kind of measure?

    python -m benchmarks.builtin_norms IXI_BIDS IXI_OUTPUT NOMIS_TSV [--other BIDS OUTPUT] [--altered BIDS OUTPUT]

It cross-validates the fit, without the variance between scanners. `--other` scores healthy people from another scanner.
`--altered` scores copies of some heads, each a session named after what was done to it, beside a session `same`.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.cohort.cohort import OWN
from bids_app.norms.scoring import score_new
from scripts.fit_builtin_norms import HELD, KINDS, Published, fit, read_controls

FOLDS = 10
EVERY_KIND = tuple(KINDS)


def scored(norms, cohort):
    """Return the z-scores and the flags, with a column for each measure."""
    table = cohort.sources[OWN]
    scores = score_new(norms, cohort, table)
    return (pd.DataFrame(part, columns=table.names) for part in (scores.z, scores.flagged))


def by_kind(summarise):
    return pd.DataFrame({kind: summarise(list(names)) for kind, (_, names) in KINDS.items()}).T.round(2).to_string()


def cross_validate(cohort, published):
    folds = np.argsort(np.argsort(cohort.covariates["age"])) % FOLDS
    parts = []
    for fold in range(FOLDS):
        training = replace(cohort, groups=np.where(folds == fold, "", cohort.groups))
        parts.append([part[folds == fold] for part in scored(fit(training, published, EVERY_KIND, False), cohort)])
    z, flagged = (pd.concat(part).sort_index() for part in zip(*parts, strict=True))
    flagged, ages = 100 * flagged.where(z.notna()).astype(float), cohort.covariates["age"]

    def summary(names):
        return {
            "flagged %": np.nanmean(flagged[names]),
            "over 60": np.nanmean(flagged[names][ages >= 60]),
            "mean z over 70": np.nanmean(z[names][ages >= 70]),
            "SD": np.nanstd(z[names]),
        }

    shipped = summary([name for kind in HELD for name in KINDS[kind][1]])
    print(f"Cross-validation\n{by_kind(summary)}\nShipped: {pd.Series(shipped).round(2).to_dict()}")


def other_scanner(norms, cohort):
    z, flagged = scored(norms, cohort)

    def summary(names):
        means = z[names].mean()
        return {
            "mean z": means.mean(),
            "worst measure": means[means.abs().idxmax()],
            "RMS z": np.sqrt(np.nanmean(z[names] ** 2)),
            "flagged %": 100 * flagged[names].mean(axis=None),
        }

    print(f"\nAnother scanner, {len(cohort)} people\n{by_kind(summary)}")


def altered(norms, cohort):
    z, _ = scored(norms, cohort)
    z.index = pd.MultiIndex.from_tuples([(scan.session[4:], scan.participant) for scan in cohort.scans])
    shifts = z.sub(z.loc["same"], level=1).drop("same", level=0).groupby(level=0).mean()
    print("\nThe mean shift in z, as the RMS over a kind's measures")
    print(by_kind(lambda names: (shifts[names] ** 2).mean(axis=1) ** 0.5))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("bids_dir", "output_dir", "nomis_tsv"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--other", nargs=2, type=Path, action="append", default=[])
    parser.add_argument("--altered", nargs=2, type=Path)
    arguments = parser.parse_args()
    cohort, published = read_controls(arguments.bids_dir, arguments.output_dir), Published(arguments.nomis_tsv)
    cross_validate(cohort, published)
    norms = fit(cohort, published, EVERY_KIND)
    for folders in arguments.other:
        other_scanner(norms, read_controls(*folders))
    if arguments.altered:
        altered(norms, read_controls(*arguments.altered))


if __name__ == "__main__":
    main()
