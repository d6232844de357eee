"""How often is any family-wise p under 0.05, in real people put into groups at random?

python -m benchmarks.statistics_null BIDS_DIR RESULTS_DIR [--draws 200] [--by region voxel]

RESULTS_DIR holds the participant level's results of healthy people with ages, such as those of `ixi`.
"""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from bids_app.cohort.cohort import OWN, Cohort
from bids_app.cohort.inputs import MapKind, store_maps
from bids_app.cohort.voxels import ALPHA
from bids_app.group import load_cohort
from bids_app.imaging.volume import Volume, scaling
from bids_app.running.resources import Limits, tune_memory
from bids_app.settings import Settings
from bids_app.statistics.design import Adjustment
from bids_app.statistics.options import StatisticsOptions
from bids_app.statistics.regional import LEVEL, Outcome, regional_test
from bids_app.statistics.run.voxels import LEAST_MEAN, statistics_space
from bids_app.statistics.terms import Term
from bids_app.statistics.voxelwise import Lattice, voxelwise_test

SMALL_SHARE = 31 / 131
# The share of people in the first group, the factor on its residuals, and its log odds for each SD of age.
CONDITIONS = {
    "two halves": (0.5, 1.0, 0.0),
    "100 against 31": (SMALL_SHARE, 1.0, 0.0),
    "and residuals times 1.5": (SMALL_SHARE, 1.5, 0.0),
    "and tied to age": (SMALL_SHARE, 1.0, 2.0),
    "and both": (SMALL_SHARE, 1.5, 2.0),
}


def smoothed_grey(cohort: Cohort, results: Path, smoothing_mm: float) -> tuple[np.ndarray, Volume]:
    """Everyone's voxels on the permutations' lattice, where the smallest p of a map lies, and that lattice."""
    space, kind = statistics_space(), MapKind("gm", smoothing_mm)
    lattice = Lattice.of(space.mask, smoothing_mm)
    with tempfile.TemporaryDirectory() as scratch:
        wanted = [[kind]] * len(cohort)
        store = store_maps(results, cohort.scans, wanted, space, Path(scratch), lambda tasks, _: (t() for t in tasks))
        values = np.hstack(list(store[kind]))[:, lattice.points[space.mask.data]]
    every = (slice(None, None, lattice.step),) * 3
    return values, Volume(space.mask.data[every], space.mask.affine @ scaling(lattice.step, np.zeros(3)))


def groups(cohort: Cohort, values: np.ndarray, condition: str, draws: int) -> Iterator[tuple[Term, np.ndarray]]:
    share, factor, tie = CONDITIONS[condition]
    age, size = cohort.covariates["age"], cohort.sources[OWN].icv
    age = (age - age.mean()) / age.std()
    design = np.column_stack([age**0, age, age**2, cohort.covariates["sex"] == "F", size / size.mean()])
    residuals = (values - design @ np.linalg.lstsq(design, np.nan_to_num(values))[0]).astype(values.dtype)
    for draw in range(draws):
        random = np.random.default_rng([list(CONDITIONS).index(condition), draw, 1])
        first = np.argsort(np.argsort(-tie * age + random.logistic(size=len(age)))) < round(share * len(age))
        term = Term("A:B", 1.0 * first, np.ones(len(age), bool), sides=("A", "B"))
        yield term, values + residuals * ((factor - 1) * first[:, None]).astype(values.dtype)


def by_region(cohort: Cohort, condition: str, draws: int, permutations: int) -> Iterator[float]:
    table = cohort.sources[OWN]
    for seed, (term, values) in enumerate(groups(cohort, table.values, condition, draws)):
        options = StatisticsOptions(permutations=permutations, seed=seed, smoothing_mm=0, limits=Limits(1, 0))
        drawn = replace(cohort, sources={OWN: replace(table, values=values)})
        yield min(effect.p_fwe for effect in regional_test(Outcome(LEVEL, drawn), OWN, term, options).effects)


def by_voxel(cohort: Cohort, grey: np.ndarray, mask: Volume, condition: str, draws: int, count: int) -> Iterator[float]:
    for seed, (term, values) in enumerate(groups(cohort, grey, condition, draws)):
        model = Adjustment.of(cohort, term, term.known, cohort.sources[OWN].icv).model()
        blocks = np.array_split(values[model.rows], 40, axis=1)
        _, p = voxelwise_test(model, blocks, mask, least_mean=LEAST_MEAN["gm"], smoothing_mm=0, draws=count, seed=seed)
        yield np.nanmin(p.data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bids_dir", type=Path)
    parser.add_argument("results_dir", type=Path)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--by", nargs="+", default=["region", "voxel"])
    parser.add_argument("--conditions", nargs="+", default=list(CONDITIONS), choices=CONDITIONS)
    # With 20 k - 1 samples, "p at most 0.05" has exactly the level 0.05.
    parser.add_argument("--permutations", type=int, nargs=2, default=(999, 19), metavar=("REGION", "VOXEL"))
    given = parser.parse_args()
    tune_memory()
    cohort = load_cohort(Settings(given.bids_dir, given.results_dir, "group"))
    grey = smoothed_grey(cohort, given.results_dir, Settings.smoothing_mm) if "voxel" in given.by else None
    for by in given.by:
        for condition in given.conditions:
            if by == "region":
                p = list(by_region(cohort, condition, given.draws, given.permutations[0]))
            else:
                p = list(by_voxel(cohort, *grey, condition, given.draws, given.permutations[1]))
            share = np.mean(np.array(p) <= ALPHA + 1e-6)
            print(f"{len(cohort)} people, by {by}, {condition}: {share:.1%} of {given.draws}", flush=True)


if __name__ == "__main__":
    main()
