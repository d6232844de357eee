"""Age norms and scores, from a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd

from bids_app.api import checks
from bids_app.api.tables import SOURCE, TableLike, as_frame, cohort_options, table_cohort
from bids_app.choices import ModelName
from bids_app.cohort.cohort import Cohort, ColumnReading, Exclusion
from bids_app.norms.cautions import in_words
from bids_app.norms.detection import Detection
from bids_app.norms.run.reference import Reference
from bids_app.norms.run.step import score_cohort, with_findings
from bids_app.norms.scored import SourceNorms
from bids_app.norms.store import write_norms
from bids_app.quantities import Direction


@dataclass(frozen=True)
class TableNorms:
    """Fitted norms, and a table's scores against them, as `fit_table` and `score_table` return them.

    Frames of scores have a column for each measure, and are indexed by participant, and by session if there are any.
    """

    cohort: Cohort
    norms: SourceNorms

    @property
    def zscores(self) -> pd.DataFrame:
        """The normal deviate of each value. A control's comes from a fit without that person."""
        return self._frame(self.norms.scores.z)

    @property
    def centiles(self) -> pd.DataFrame:
        """The percentage of comparable healthy people who have less."""
        return self._frame(self.norms.scores.centile)

    @property
    def flagged(self) -> pd.DataFrame:
        """Whether each value lies in the abnormal tenth of the norms."""
        return self._frame(self.norms.scores.flagged)

    @property
    def cautions(self) -> pd.Series:
        """The reasons to trust each row's scores less, or an empty string."""
        cautions = [in_words(self.norms.scores.cautions_of(row)) for row in range(len(self.cohort))]
        return pd.Series(cautions, self._index(), name="caution")

    @property
    def detection(self) -> pd.DataFrame:
        """How well each measure alone tells each group from the controls, as in `group/detection.tsv`."""
        return as_frame(self.norms.detection, Detection)

    @property
    def excluded(self) -> pd.DataFrame:
        """Each person or value that was left out, with the reason."""
        return as_frame(self.cohort.excluded, Exclusion)

    @property
    def columns(self) -> pd.DataFrame:
        """How each column of the table was read, as in `group/columns.tsv`."""
        return as_frame(self.cohort.columns, ColumnReading)

    @property
    def notes(self) -> tuple[str, ...]:
        """Findings about the table and its norms, which the command would log as warnings."""
        return self.cohort.notes

    def limits(self, centile: float) -> pd.DataFrame:
        """Return the value at a `centile` (0 to 100) for a new healthy person like each row, in the table's units."""
        checks.between("centile", centile, 0, 100)
        return self._frame(self.norms.limits(centile))

    def score(
        self,
        table: TableLike,
        *,
        adapt_site: bool = False,
        control: str | None = None,
        units: Mapping[str, str] | None = None,
    ) -> "TableNorms":
        """Score other people against these norms.

        Parameters
        ----------
        table : DataFrame or path
            Their measures and covariates, under the names that the norms were fitted with.
        adapt_site : bool, default False
            Whether to fit an offset for each new site from its controls.
        control : str, optional
            The healthy value of the table's column of diagnoses, if that is ambiguous.
        units : dict, optional
            The units of columns. By default, a column has the units that it had in the fit.

        Returns
        -------
        TableNorms
            Their scores, with the norms as adapted.
        """
        reference = Reference(Path("(in memory)"), {SOURCE: self.norms.model})
        options = reference.cohort_options(cohort_options(control=control), adapt_site)
        return _scored(table_cohort(table, None, options, units), reference, adapt=adapt_site)

    def save(self, folder: Path | str) -> None:
        """Write the norms into a `folder`, as a model that `--reference` and `score_table` take."""
        write_norms(Path(folder), {SOURCE: self.norms.model})

    def _frame(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, self._index(), list(self.norms.table.names))

    def _index(self) -> pd.Index:
        index = pd.MultiIndex.from_tuples([s.key for s in self.cohort.scans], names=["participant_id", "session_id"])
        return index if any(scan.session for scan in self.cohort.scans) else index.droplevel("session_id")


def fit_table(
    table: TableLike,
    participants: TableLike | None = None,
    *,
    group_column: str | None = None,
    control: str | None = None,
    covariates: Sequence[str] = (),
    model: ModelName = "auto",
    measure_columns: str | Sequence[str] = (),
    units: Mapping[str, str] | None = None,
    abnormal: Mapping[str, Direction] | None = None,
) -> TableNorms:
    """Fit age norms to a table's controls, and score every row.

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
    model : {"auto", "linear", "lognormal", "spline"}, default "auto"
        The form of the norms, as `--norm-model`.
    measure_columns : str or list of str, optional
        Exactly the columns that are measures, as names or glob patterns. By default, those whose names say so, and
        those in `units` or `abnormal`.
    units : dict, optional
        The units of columns, such as ``{"depth": "mm"}``. Only volumes are divided by head size.
    abnormal : dict, optional
        The side of a column that is flagged: "low", "high" or "both". By default, high for fluid and low for the rest.

    Returns
    -------
    TableNorms
        The norms, with `zscores`, `centiles` and `flagged` for each row.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> random = np.random.default_rng(0)
    >>> table = pd.DataFrame({"participant_id": range(60), "diagnosis": ["CN", "CN", "AD"] * 20})
    >>> table["age"], table["icv"] = random.uniform(60, 80, 60), random.normal(1500, 100, 60)
    >>> table["hippocampus"] = random.normal(7, 0.4, 60) - 2 * (table.diagnosis == "AD")
    >>> norms = fit_table(table, units={"hippocampus": "mL"})
    >>> bool(norms.flagged.loc["sub-2", "hippocampus"])
    True
    """
    checks.one_of("model", model, get_args(ModelName))
    options = cohort_options(group_column, control, covariates, measure_columns=measure_columns)
    return _scored(table_cohort(table, participants, options, units, abnormal), None, model)


def score_table(
    table: TableLike,
    reference: Path | str,
    participants: TableLike | None = None,
    *,
    units: Mapping[str, str] | None = None,
) -> TableNorms:
    """Score a table's rows against a saved model. Nothing is fitted, and nobody is assumed healthy.

    Parameters
    ----------
    table : DataFrame or path
        A row for each scan: a column or index `participant_id`, perhaps `session_id`, and the measures.
        It is read as `--measures` reads a table.
    reference : path
        A folder from `TableNorms.save`, or the `group/model` of a run with `--measures`.
    participants : DataFrame or path, optional
        The ages, diagnoses and other covariates, if `table` does not hold them.
    units : dict, optional
        The units of columns, such as ``{"entorhinal_thickness": "mm"}``. Only volumes are divided by head size.

    Returns
    -------
    TableNorms
        The saved norms, with the scores of each row.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> random = np.random.default_rng(0)
    >>> table = pd.DataFrame({"participant_id": range(60), "diagnosis": ["CN", "CN", "AD"] * 20})
    >>> table["age"], table["icv"] = random.uniform(60, 80, 60), random.normal(1500, 100, 60)
    >>> table["hippocampus"] = random.normal(7, 0.4, 60) - 2 * (table.diagnosis == "AD")
    >>> fit_table(table).save("model")
    >>> patient = pd.DataFrame({"participant_id": ["new"], "age": [70], "icv": [1500], "hippocampus": [5.0]})
    >>> bool(score_table(patient, "model").centiles.loc["sub-new", "hippocampus"] < 1)
    True
    """
    saved = Reference.read(Path(reference))
    return _scored(table_cohort(table, participants, saved.cohort_options(cohort_options()), units), saved)


def _scored(cohort: Cohort, reference: Reference | None, model: ModelName = "auto", adapt: bool = False) -> TableNorms:
    norms = score_cohort(cohort, reference, model, adapt=adapt)
    return TableNorms(with_findings(cohort, norms), norms[SOURCE])
