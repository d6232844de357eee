"""Time the norms: the whole command on a real and on a very large table, and the fit beside statsmodels.

python -m benchmarks.norms_speed ../shared/data/tables/fcon1000.tsv
"""

import argparse
import timeit
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

from benchmarks.timing import MORPHOFLOW, cost_of
from bids_app.cohort.cohort import Cohort
from bids_app.group import load_cohort
from bids_app.io.tables import write_table
from bids_app.norms.fit import fit_norms
from bids_app.settings import Settings

PEER_MEASURES = 5  # statsmodels fits this many, and its time is scaled to all


def write_large_table(path: Path, people: int = 50_000, measures: int = 200) -> None:
    rng = np.random.default_rng(0)
    age, site = rng.uniform(20, 90, people), rng.integers(20, size=people)
    icv = 1.5e6 * np.exp(rng.normal(0, 0.09, people))
    columns = {"participant_id": [f"sub-{index:06}" for index in range(people)], "age": age}
    columns |= {"sex": rng.choice(["F", "M"], people), "site": site, "icv": icv}
    for index in range(measures):
        noise = rng.normal(0, 0.03, 20)[site] + rng.normal(0, 0.1, people)
        columns[f"volume{index}"] = 0.003 * icv * np.exp(noise - age / 200)
    write_table(path, columns, digits=6)


def run_command(table: Path, scratch: Path) -> str:
    (scratch / "bids").mkdir(exist_ok=True)
    cost = cost_of(MORPHOFLOW, scratch / "bids", scratch / table.stem, "group", "--measures", table, "--no-report")
    return f"{cost.seconds:.1f} | {cost.cpu_seconds:.1f} | {cost.peak_mb:.0f}"


def seconds(function: Callable[[], object], repeat: int) -> float:
    return min(timeit.repeat(function, number=1, repeat=repeat))


def compare_fits(cohort: Cohort, repeat: int) -> None:
    table = cohort.sources["measures"]
    frame = pd.DataFrame({**cohort.covariates, "icv": table.icv})
    x = sm.add_constant(np.column_stack([frame.age, frame.sex == "M"]))
    shares = [table.column(name) / table.icv for name in table.names if name != table.head_size][:PEER_MEASURES]
    mixed = "np.log(y) ~ cr(age, df=4, constraints='center') + cr(np.log(icv), df=2, constraints='center') + sex"
    one_site = replace(cohort, covariates={name: cohort.covariates[name] for name in ("age", "sex")})
    peers = [
        (
            "auto",
            cohort,
            "`mixedlm`, no skew or spread",
            lambda y: smf.mixedlm(mixed, frame.assign(y=y), groups="site").fit(),
        ),
        (
            "linear",
            cohort,
            "`mixedlm`",
            lambda y: smf.mixedlm("y ~ age + sex", frame.assign(y=100 * y), groups="site").fit(),
        ),
        ("linear", one_site, "`ols`, by formula", lambda y: smf.ols("y ~ age + sex", frame.assign(y=y)).fit().scale),
        ("linear", one_site, "`OLS`, on ready arrays", lambda y: sm.OLS(y, x).fit().scale),
    ]
    for model, people, peer, fit in peers:
        fitted = len({name for family in fit_norms(people, table, model).families for name in family.scope.measures})
        ours = seconds(partial(fit_norms, people, table, model), repeat)
        theirs = np.mean([seconds(partial(fit, y), repeat) for y in shares]) * fitted
        name = f"`{model}`{', no sites' * (people is one_site)}"
        print(f"| {len(cohort):,} x {fitted} | {name} | {ours:.4f} | {peer} | {theirs:.3f} | {theirs / ours:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    real = parser.parse_args().table.resolve()
    warnings.simplefilter("ignore")  # statsmodels' convergence warnings
    with TemporaryDirectory() as folder:
        scratch, large = Path(folder), Path(folder) / "50000x200.tsv"
        write_large_table(large)
        print("| Whole command, `--no-report` | Seconds | CPU seconds | Peak MB |\n|---|---|---|---|")
        for table in (real, large):
            print(f"| {table.name} | {run_command(table, scratch)} |", flush=True)
        print(f"\nstatsmodels is timed on {PEER_MEASURES} measures, and scaled to all.\n")
        print("| People x measures | Fit | Seconds | statsmodels loop | Seconds | Ratio |\n|---|---|---|---|---|---|")
        for table, repeat in ((real, 3), (large, 1)):
            compare_fits(load_cohort(Settings(scratch, scratch, "group", measures=table)), repeat)


if __name__ == "__main__":
    main()
