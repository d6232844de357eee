"""Cross-validated classifiers, from a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from bids_app.api import checks
from bids_app.api.tables import TableLike, as_frame, cohort_options, table_cohort
from bids_app.choices import CV_SCHEMES, feature_set_names
from bids_app.classification.contrasts import choose_contrasts
from bids_app.classification.options import ClassifierOptions
from bids_app.classification.outputs.maps import map_tables
from bids_app.classification.outputs.tables import TABLES, evaluation_tables
from bids_app.classification.run.fitting import classify_cohort
from bids_app.cohort.cohort import Exclusion
from bids_app.errors import DataError
from bids_app.running.resources import Limits, available_memory_mb
from bids_app.settings import Settings


@dataclass(frozen=True)
class TableClassifiers:
    """What `classify_table` found. Each frame has the columns of the group level's table of that name.

    A table that the command would not write, such as `multiclass` for two groups, is an empty frame.
    """

    performance: pd.DataFrame
    predictions: pd.DataFrame
    scores: pd.DataFrame
    comparisons: pd.DataFrame
    multiclass: pd.DataFrame
    confusion: pd.DataFrame
    region_weights: pd.DataFrame
    unclassified: pd.DataFrame
    excluded: pd.DataFrame
    notes: tuple[str, ...]


def classify_table(
    table: TableLike,
    participants: TableLike | None = None,
    *,
    group_column: str | None = None,
    control: str | None = None,
    covariates: Sequence[str] = (),
    measure_columns: str | Sequence[str] = (),
    units: Mapping[str, str] | None = None,
    contrast: str | Sequence[str] = (),
    conversion: str | Sequence[str] = (),
    features: str | Sequence[str] = (),
    cv: str | Sequence[str] = Settings.cv,
    permutations: int = Settings.permutations,
    seed: int = Settings.seed,
    prevalence: float | None = None,
    nprocs: int = 1,
) -> TableClassifiers:
    """Cross-validate linear support vector machines on a table, with the folds and results of the command.

    Parameters
    ----------
    table : DataFrame or path
        A row for each scan: a column or index `participant_id`, perhaps `session_id`, and the measures.
        It is read as `--measures` reads a table.
    participants : DataFrame or path, optional
        The ages, diagnoses and other covariates, if `table` does not hold them.
    group_column, control : str, optional
        The column of diagnoses and its healthy value. By default they are found, if that is unambiguous.
    covariates : str or list of str, optional
        The columns to allow for. By default age; and sex, site and field strength where they vary.
    measure_columns : str or list of str, optional
        Exactly the columns that are measures, as names or glob patterns. By default, those whose names say so, and
        those in `units`.
    units : dict, optional
        The units of columns, such as ``{"entorhinal_thickness": "mm"}``. Only volumes are divided by head size.
    contrast : str or list of str, optional
        The groups to tell apart, as ``"AD:CN"`` or ``"AD+FTD:CN"``. By default, every pair.
    conversion : str or list of str, optional
        Converters against non-converters, as ``"MCI:AD:36"``.
    features : str or list of str, optional
        The feature sets, as `--features`. By default, all that the table allows.
    cv : str or list of str, default "repeated"
        The cross-validation schemes: "repeated", "loo", "holdout" or "site".
    permutations : int, default 5000
        The number of label permutations for p values.
    seed : int, default 0
        The seed of folds and permutations.
    prevalence : float, optional
        The share of patients that probabilities assume. By default, both sides are equally likely.
    nprocs : int, default 1
        The number of worker processes. With more than one, a script needs the guard ``if __name__ == "__main__"``.

    Returns
    -------
    TableClassifiers
        The performance of each classifier, each person's predictions and scores, and the weights of the features.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> random = np.random.default_rng(0)
    >>> table = pd.DataFrame({"participant_id": range(60), "diagnosis": ["CN", "CN", "AD"] * 20})
    >>> table["age"], table["icv"] = random.uniform(60, 80, 60), random.normal(1500, 100, 60)
    >>> table["hippocampus"] = random.normal(7, 0.4, 60) - 2 * (table.diagnosis == "AD")
    >>> found = classify_table(table, contrast="AD:CN", features="measures", permutations=99)
    >>> bool(found.performance.set_index("features").auc["measures"] > 0.9)
    True
    """
    options = ClassifierOptions(
        contrast=checks.names("contrast", contrast),
        conversion=checks.names("conversion", conversion),
        features=checks.names("features", features, feature_set_names()),
        cv=checks.names("cv", cv, CV_SCHEMES) or Settings.cv,
        permutations=checks.whole_number("permutations", permutations),
        seed=checks.whole_number("seed", seed),
        prevalence=checks.between("prevalence", prevalence, 0, 1),
        limits=Limits(checks.whole_number("nprocs", nprocs, least=1), available_memory_mb()),
    )
    reading = cohort_options(group_column, control, covariates, measure_columns=measure_columns)
    cohort = table_cohort(table, participants, reading, units)
    if not (contrasts := choose_contrasts(cohort, options.contrast, options.conversion)):
        raise DataError("Classifiers need two or more groups. Add a column of diagnoses, or name it with group_column.")
    found = classify_cohort(contrasts, cohort, options)
    if not found.results:
        raise DataError(f"No classifier could be evaluated. {' '.join(found.notes)}")
    tables = evaluation_tables(found, cohort.scans, [result.predictions for result in found.results])
    frames = {name: pd.DataFrame(dict(own.columns)) for name, own in (*tables.items(), *map_tables(found.maps))}
    frames["scores"] = frames["scores"].astype({"repeat": int, "fold": int})
    return TableClassifiers(
        **{name: frames.get(name, pd.DataFrame()) for name in (*TABLES, "region_weights")},
        excluded=as_frame(cohort.excluded, Exclusion),
        notes=(*found.alerts, *cohort.notes, *found.notes),
    )
