"""Norms and scores from a table, for notebooks. The table is read as `--measures` reads it, and no file is left."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from bids_app.cohort.cohort import Cohort, Exclusion
from bids_app.cohort.detection import Detection
from bids_app.cohort.norms.model import ModelName
from bids_app.dataset.saved_norms import write_norms
from bids_app.settings import Settings
from bids_app.steps.cohort import load_cohort
from bids_app.steps.cohort_tables import require_usable
from bids_app.steps.norms import SourceNorms, score_cohort, with_findings
from bids_app.steps.reference import Reference

SOURCE = "measures"
TableLike = pd.DataFrame | Path | str


@dataclass(frozen=True)
class TableNorms:
    """Norms, and a table's scores against them. Frames of scans are indexed by participant, and by session if any."""

    cohort: Cohort
    norms: SourceNorms

    @property
    def zscores(self) -> pd.DataFrame:
        return self._frame(self.norms.scores.z)

    @property
    def centiles(self) -> pd.DataFrame:
        return self._frame(self.norms.scores.centile)

    @property
    def flagged(self) -> pd.DataFrame:
        return self._frame(self.norms.scores.flagged)

    @property
    def cautions(self) -> pd.Series:
        return pd.Series(self.norms.scores.cautions, self._index(), name="caution")

    @property
    def detection(self) -> pd.DataFrame:
        return pd.DataFrame(map(vars, self.norms.detection), columns=list(Detection.__dataclass_fields__))

    @property
    def excluded(self) -> pd.DataFrame:
        return pd.DataFrame(map(vars, self.cohort.excluded), columns=list(Exclusion.__dataclass_fields__))

    @property
    def notes(self) -> tuple[str, ...]:
        return self.cohort.notes

    def limits(self, centile: float) -> pd.DataFrame:
        """The value at a centile (0 to 100) for a new healthy person like each row, in the table's units."""
        return self._frame(self.norms.limits(centile))

    def score(self, table: TableLike, *, adapt_site: bool = False, control: str | None = None) -> "TableNorms":
        """Score other people against these norms."""
        reference = Reference(Path("(in memory)"), {SOURCE: self.norms.model})
        return _run(table, None, reference, adapt_site=adapt_site, control=control)

    def save(self, folder: Path | str) -> None:
        """Write a model that `--reference` and `score_table` take."""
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
) -> TableNorms:
    """Fit norms to a table's controls and score every row. Age and diagnosis are in `table` or in `participants`."""
    options = {"group_column": group_column, "control": control, "covariates": tuple(covariates), "norm_model": model}
    return _run(table, participants, None, **options)


def score_table(table: TableLike, reference: Path | str, participants: TableLike | None = None) -> TableNorms:
    """Score a table's rows against a saved model. Nobody is assumed healthy."""
    return _run(table, participants, Reference.read(Path(reference)))


def _run(table: TableLike, participants: TableLike | None, reference: Reference | None, **options: Any) -> TableNorms:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        people = None if participants is None else _as_file(participants, folder / "people.tsv")
        measures = _as_file(table, folder / "table.tsv")
        settings = Settings(folder, folder, "group", participants=people, measures=measures, **options)
        cohort = reference.load_cohort(settings) if reference else load_cohort(settings)
    require_usable(cohort)
    norms = score_cohort(cohort, reference, settings.norm_model, adapt=settings.adapt_site)
    return TableNorms(with_findings(cohort, norms), norms[SOURCE])


def _as_file(table: TableLike, path: Path) -> Path:
    if not isinstance(table, pd.DataFrame):
        return Path(table)
    table.to_csv(path, sep="\t", index=any(table.index.names))
    return path
