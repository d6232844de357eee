"""What is tested: the contrasts between diagnoses, and the columns of `--test`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from bids_app.classification.contrasts import Contrast
from bids_app.cohort.cohort import Cohort
from bids_app.errors import UsageError

MOST_LEVELS = 6  # of a category, every pair of which is tested


@dataclass(frozen=True, eq=False)
class Term:
    """What a model tests, for each row of a cohort.

    `values` are a score, or 1 and 0 on the positive and the negative of two `sides`, and NaN for everyone else. A
    person is tested at their first scan that is `known`. `column` is None for a contrast between diagnoses.
    """

    name: str
    values: np.ndarray
    known: np.ndarray
    column: str | None = None
    sides: tuple[str, str] | None = None

    def take(self, rows: np.ndarray) -> "Term":
        return replace(self, values=self.values[rows], known=self.known[rows])

    def units(self, of_measure: str) -> str:
        """Return the units of an estimate."""
        step = "year" if self.column == "age" else f"unit of {self.column}"
        return of_measure if self.sides else f"{of_measure} per {step}".strip()


def contrast_term(cohort: Cohort, contrast: Contrast) -> Term:
    signs = contrast.signs(cohort, np.arange(len(cohort)))
    values = np.where(signs == 0, np.nan, signs > 0)
    return Term(contrast.name, values, cohort.groups != "", sides=contrast.sides)


def column_terms(column: str, values: np.ndarray) -> Iterator[Term]:
    """Yield a numeric column as it is, or each pair of a category's levels as the later minus the earlier."""
    if values.dtype.kind == "f":
        yield Term(column, np.where(np.isfinite(values), values, np.nan), np.isfinite(values), column)
        return
    levels = sorted(set(values.tolist()) - {""})
    if not 2 <= len(levels) <= MOST_LEVELS:
        raise UsageError(
            f"--test {column} needs a column of numbers, or of 2 to {MOST_LEVELS} categories. It holds text, with "
            f"{len(levels)} different values among the people who were measured. Correct the column, or test another."
        )
    for negative, positive in combinations(levels, 2):
        sides = np.select([values == positive, values == negative], [1.0, 0.0], np.nan)
        yield Term(f"{column}={positive}:{negative}", sides, values != "", column, (positive, negative))
