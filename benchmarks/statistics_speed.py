"""The speed of the statistics: by voxel beside nilearn's `permuted_ols`, and by region in a large table.

python -m benchmarks.statistics_speed voxel BIDS_DIR RESULTS_DIR
python -m benchmarks.statistics_speed region

Both run on one thread. By voxel, the two programs get the same people, voxels and covariates, and set-up is taken out.
"""

from bids_app.running.resources import limit_threads

limit_threads(1)

import argparse
import resource
import time
from collections.abc import Callable
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from benchmarks.statistics_null import smoothed_grey
from bids_app.api.statistics import analyse_table
from bids_app.cohort.cohort import OWN
from bids_app.group import load_cohort
from bids_app.settings import Settings
from bids_app.statistics.model import LinearModel
from bids_app.statistics.voxelwise import voxelwise_test


def cpu_seconds(work: Callable[[int], object], count: int) -> float:
    start = time.process_time()
    work(count)
    return time.process_time() - start


def by_voxel(bids_dir: Path, results: Path) -> None:
    from nilearn.maskers import NiftiMasker
    from nilearn.mass_univariate import permuted_ols

    cohort = load_cohort(Settings(bids_dir, results, "group"))
    values, mask = smoothed_grey(cohort, results, Settings.smoothing_mm)
    group = np.random.default_rng(0).permutation(np.arange(len(cohort)) % 2).astype(float)
    covariates = np.column_stack([cohort.covariates["age"], cohort.covariates["sex"] == "F", cohort.sources[OWN].icv])
    masker = NiftiMasker(nib.Nifti1Image(mask.data.astype(np.uint8), mask.affine)).fit()
    model, blocks = LinearModel.of(np.arange(len(cohort)), group, covariates), np.array_split(values, 40, axis=1)

    def ours(count: int) -> None:
        voxelwise_test(model, blocks, mask, least_mean=-np.inf, smoothing_mm=0, draws=count, seed=0)

    def nilearn(count: int) -> None:
        permuted_ols(group[:, None], values, covariates, n_perm=count, masker=masker, tfce=True, random_state=0)

    each = {}
    for work, few, many in ((ours, 128, 1152), (nilearn, 2, 22)):
        work(few)
        each[work] = (cpu_seconds(work, many) - cpu_seconds(work, few)) / (many - few)
    print(f"{len(cohort)} people, {values.shape[1]:,} voxels. CPU ms for each permutation:")
    print(f"ours {1000 * each[ours]:.2f}, nilearn {1000 * each[nilearn]:.0f}: {each[nilearn] / each[ours]:.0f} times")


def by_region(people: int = 5000, measures: int = 300) -> None:
    random = np.random.default_rng(0)
    described = {
        "participant_id": range(people),
        "diagnosis": random.choice(["CN", "AD"], people),
        "age": random.uniform(55, 90, people),
        "sex": random.choice(["F", "M"], people),
        "site": random.choice(list("abcde"), people),
        "icv": random.normal(1500, 100, people),
    }
    for name, missing in (("complete", 0), ("each measure lacking another 2% of the people", 0.02)):
        values = np.where(random.random((people, measures)) < missing, np.nan, random.normal(8, 1, (people, measures)))
        table = pd.DataFrame(described | {f"region{index}_volume": own for index, own in enumerate(values.T)})
        seconds = cpu_seconds(
            lambda count, table=table: analyse_table(table, permutations=count), Settings.permutations
        )
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{people:,} people by {measures} measures, {name}: {seconds:.1f} CPU s, peak so far {peak_mb:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("by", choices=["voxel", "region"])
    parser.add_argument("folders", type=Path, nargs="*")
    given = parser.parse_args()
    by_voxel(*given.folders) if given.by == "voxel" else by_region()


if __name__ == "__main__":
    main()
