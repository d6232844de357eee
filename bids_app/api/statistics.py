"""Group differences and associations with scores, from a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from bids_app.api import checks
from bids_app.api.tables import TableLike, as_frame, cohort_options, table_cohort
from bids_app.change.rates import cohort_rates
from bids_app.cohort.cohort import Exclusion
from bids_app.errors import DataError
from bids_app.running.resources import Limits, available_memory_mb
from bids_app.settings import Settings
from bids_app.statistics.options import StatisticsOptions
from bids_app.statistics.outputs import effect_columns
from bids_app.statistics.run.step import check_statistics, run_statistics


@dataclass(frozen=True)
class TableStatistics:
    """What `analyse_table` found. `statistics` has the columns of the group level's `statistics.tsv`."""

    statistics: pd.DataFrame
    excluded: pd.DataFrame
    notes: tuple[str, ...]


def analyse_table(
    table: TableLike,
    participants: TableLike | None = None,
    *,
    test: str | Sequence[str] = (),
    group_column: str | None = None,
    control: str | None = None,
    covariates: Sequence[str] = (),
    measure_columns: str | Sequence[str] = (),
    units: Mapping[str, str] | None = None,
    contrast: str | Sequence[str] = (),
    conversion: str | Sequence[str] = (),
    permutations: int = Settings.permutations,
    seed: int = Settings.seed,
    nprocs: int = 1,
) -> TableStatistics:
    """Test which measures differ between groups, or go with a score, with the models and results of the command.

    Parameters
    ----------
    table : DataFrame or path
        A row for each scan: a column or index `participant_id`, perhaps `session_id`, and the measures.
        It is read as `--measures` reads a table. With repeat visits, yearly rates are tested too.
    participants : DataFrame or path, optional
        The ages, diagnoses, scores and other covariates, if `table` does not hold them.
    test : str or list of str, optional
        The columns to test, such as ``["diagnosis", "MMSE"]``. By default, the diagnosis.
    group_column, control : str, optional
        The column of diagnoses and its healthy value. By default they are found, if that is unambiguous.
    covariates : str or list of str, optional
        The columns to allow for. By default age; and sex, site and field strength where they vary.
    measure_columns : str or list of str, optional
        Exactly these columns, or glob patterns, are measures. By default, those whose names say that they are.
    units : dict, optional
        The units of columns, such as ``{"entorhinal_thickness": "mm"}``. Only volumes are adjusted for head size.
    contrast : str or list of str, optional
        The groups to compare, as ``"AD:CN"`` or ``"AD+FTD:CN"``. By default, every pair.
    conversion : str or list of str, optional
        Converters against non-converters, as ``"MCI:AD:36"``.
    permutations : int, default 5000
        The number of permutations, and of wild bootstrap samples, for family-wise p values.
    seed : int, default 0
        The seed of both.
    nprocs : int, default 1
        The number of threads. The results do not depend on it.

    Returns
    -------
    TableStatistics
        For each term and measure, the estimate with its interval, the effect size, and p values.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> random = np.random.default_rng(0)
    >>> table = pd.DataFrame({"participant_id": range(60), "diagnosis": ["CN", "CN", "AD"] * 20})
    >>> table["age"], table["icv"] = random.uniform(60, 80, 60), random.normal(1500, 100, 60)
    >>> table["hippocampus"] = random.normal(7, 0.4, 60) - 2 * (table.diagnosis == "AD")
    >>> found = analyse_table(table).statistics.set_index("measure").loc["hippocampus"]
    >>> found.term, round(found.estimate), bool(found.p_fwe < 0.001)
    ('AD:CN', -2, True)
    """
    options = StatisticsOptions(
        test=checks.names("test", test),
        contrast=checks.names("contrast", contrast),
        conversion=checks.names("conversion", conversion),
        permutations=checks.whole_number("permutations", permutations),
        seed=checks.whole_number("seed", seed),
        smoothing_mm=Settings.smoothing_mm,
        limits=Limits(checks.whole_number("nprocs", nprocs, least=1), available_memory_mb()),
    )
    reading = cohort_options(group_column, control, covariates, test=options.test, measure_columns=measure_columns)
    cohort = table_cohort(table, participants, reading, units)
    if not (terms := check_statistics(cohort, options)):
        raise DataError(
            "There is nothing to test. Add a column of diagnoses with two groups, or name a column with test."
        )
    found = run_statistics(cohort, cohort_rates(cohort), terms, options)
    if not found.regional:
        raise DataError(f"Nothing could be tested. {' '.join(found.notes)}")
    frame = pd.DataFrame(effect_columns(found.regional))
    return TableStatistics(frame, as_frame(cohort.excluded, Exclusion), (*cohort.notes, *found.notes))
