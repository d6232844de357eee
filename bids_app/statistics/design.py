"""Who is in the test of a term, and what it is adjusted for."""

from dataclasses import dataclass

import numpy as np

from bids_app.cohort.cohort import Cohort
from bids_app.statistics.model import LinearModel, Obstacle
from bids_app.statistics.terms import Term

AGE, AGE_SQUARED, SITE = "age", "age squared", "site"
DIAGNOSIS, HEAD_SIZE, PROTOCOL = "diagnosis", "head size", "protocol"
MIN_SIDE = 4  # people: fewer say next to nothing of their group's variance
# Brains do not age along a straight line. Over many decades, a group of the oldest would be credited with the bend.
CURVED_AGE_SD_YEARS, CURVED_AGE_PEOPLE = 12.0, 30


@dataclass(frozen=True, eq=False)
class Adjustment:
    """A `term` and the `covariates` of its test, for each row of a cohort. `rows` holds one scan of each person."""

    term: Term
    rows: np.ndarray
    covariates: dict[str, np.ndarray]
    weights: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        term: Term,
        measured: np.ndarray,
        head_size: np.ndarray | None = None,
        protocols: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> "Adjustment":
        """Choose each person's first scan that is `measured` and has the term and every numeric covariate.

        Those who lack a category, such as the site, form a level of their own.
        """
        site = {SITE: cohort.categories[SITE]} if SITE in cohort.categories else {}
        wanted = {**cohort.covariates, **site, HEAD_SIZE: head_size, PROTOCOL: protocols}
        covariates = {name: values for name, values in wanted.items() if values is not None and name != term.column}
        usable = measured & term.known & ~cohort.unfitted
        if term.column is not None and len(set(cohort.groups[usable].tolist()) - {""}) > 1:
            covariates[DIAGNOSIS] = cohort.groups
        for name, values in list(covariates.items()):
            if values.dtype.kind == "f" and np.isfinite(values[measured]).any():
                usable &= np.isfinite(values)
            elif values.dtype.kind == "f":
                del covariates[name]
        rows = np.flatnonzero(cohort.first_scans(usable) & np.isfinite(term.values))
        covariates = {name: values for name, values in covariates.items() if len(np.unique(values[rows])) > 1}
        ages = covariates.get(AGE)
        if ages is not None and len(rows) >= CURVED_AGE_PEOPLE and ages[rows].std() > CURVED_AGE_SD_YEARS:
            covariates = {AGE: ages, AGE_SQUARED: ages**2} | covariates
        return cls(term, rows, covariates, weights)

    def model(self, present: np.ndarray | None = None) -> LinearModel | Obstacle:
        """Build the model of the `rows`, or of those of them that are `present`."""
        rows = self.rows if present is None else self.rows[present]
        columns = np.column_stack(
            [np.empty((len(rows), 0)), *(_columns(own[rows]) for own in self.covariates.values())]
        )
        if self._too_few(rows):
            return Obstacle.SMALL_GROUP
        model = LinearModel.of(
            rows, self.term.values[rows], columns, None if self.weights is None else self.weights[rows]
        )
        return Obstacle.SMALL_GROUP if isinstance(model, LinearModel) and self._too_few(model.rows) else model

    def side_sizes(self, rows: np.ndarray) -> tuple[int, int]:
        """Count the people on the positive and the negative side."""
        return int((self.term.values[rows] == 1).sum()), int((self.term.values[rows] == 0).sum())

    def explain(self, obstacle: Obstacle, present: np.ndarray | None = None) -> str:
        """Say why `model` met this obstacle."""
        rows, covariates = self.rows if present is None else self.rows[present], ", ".join(self.covariates) or "none"
        if obstacle is Obstacle.SMALL_GROUP:
            (positive, negative), sizes = self.term.sides or ("", ""), self.side_sizes(rows)
            return (
                f"each side needs {MIN_SIDE} people who can be compared with others, "
                f"and {positive} has {sizes[0]} and {negative} has {sizes[1]} in all"
            )
        return {
            Obstacle.FEW_PEOPLE: f"{len(rows)} people have it and a result, too few for a model with its "
            f"covariates ({covariates})",
            Obstacle.CONSTANT: "everyone has the same value",
            Obstacle.CONFOUNDED: f"it follows entirely from the covariates ({covariates}), so its effect is unknown",
            Obstacle.ONE_PERSON: f"given the covariates ({covariates}), it rests on one person",
        }[obstacle]

    def _too_few(self, rows: np.ndarray) -> bool:
        return self.term.sides is not None and min(self.side_sizes(rows)) < MIN_SIDE


def _columns(values: np.ndarray) -> np.ndarray:
    return values if values.dtype.kind == "f" else values[:, None] == np.unique(values)[1:]
