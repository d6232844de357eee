"""One term of a linear model, fitted to many measures at once, with a standard error that allows unequal variances."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

CONFIDENCE = 0.95
ROUNDING = 1e-7  # a share of a column's length below which nothing is left of it
MIN_DEGREES_OF_FREEDOM = 3
FEW_EFFECTIVE_PEOPLE = 8  # below this, Student's distribution with the residual degrees of freedom is too narrow


class Obstacle(Enum):
    """Why a term cannot be estimated."""

    SMALL_GROUP = auto()
    FEW_PEOPLE = auto()
    CONSTANT = auto()
    CONFOUNDED = auto()
    ONE_PERSON = auto()


@dataclass(frozen=True, eq=False)
class Estimates:
    """A term's coefficient in each measure, its HC3 standard error, and the SD of the residuals. Each is (measures,).

    They are NaN for a measure that the covariates determine.
    """

    estimate: np.ndarray
    error: np.ndarray
    residual_sd: np.ndarray
    degrees_of_freedom: int

    @property
    def t(self) -> np.ndarray:
        return self.estimate / self.error

    @property
    def p(self) -> np.ndarray:
        return 2 * stdtr(self.degrees_of_freedom, -np.abs(self.t))

    @property
    def margin(self) -> np.ndarray:
        """Half the width of the confidence interval."""
        return stdtrit(self.degrees_of_freedom, (1 + CONFIDENCE) / 2) * self.error


@dataclass(frozen=True, eq=False)
class LinearModel:
    """A weighted least-squares model of the people at `rows`.

    `basis` (people, columns) is orthonormal, and spans the design with each row multiplied by its `root_weights`. Its
    last column is the part of the term that the covariates do not explain, which had the length `term_length`.
    """

    rows: np.ndarray
    basis: np.ndarray
    term_length: float
    root_weights: np.ndarray

    @classmethod
    def of(
        cls, rows: np.ndarray, term: np.ndarray, covariates: np.ndarray, weights: np.ndarray | None = None
    ) -> "LinearModel | Obstacle":
        """Build the model of `term` (people,) given `covariates` (people, columns) and a constant.

        Covariates may repeat each other. Someone whom they fit exactly, such as the only person at a site, says
        nothing about the term and is left out.
        """
        if len(rows) < MIN_DEGREES_OF_FREEDOM + 2:
            return Obstacle.FEW_PEOPLE
        if not np.ptp(term):
            return Obstacle.CONSTANT
        root = np.ones(len(rows)) if weights is None else np.sqrt(weights / weights.mean())
        varying = covariates[:, np.ptp(covariates, axis=0) > 0]
        columns = np.column_stack([root, root[:, None] * (varying - varying.mean(axis=0)) / varying.std(axis=0)])
        left, lengths, _ = np.linalg.svd(columns, full_matrices=False)
        nuisance = left[:, lengths > ROUNDING * lengths[0]]
        if len(rows) - nuisance.shape[1] - 1 < MIN_DEGREES_OF_FREEDOM:
            return Obstacle.FEW_PEOPLE
        if not (kept := _leverage(nuisance) < 1 - ROUNDING).all():
            return cls.of(rows[kept], term[kept], covariates[kept], None if weights is None else weights[kept])
        centred = root * (term - term.mean())
        own = centred - nuisance @ (nuisance.T @ centred)
        if (length := float(np.linalg.norm(own))) < ROUNDING * np.linalg.norm(centred):
            return Obstacle.CONFOUNDED
        basis = np.column_stack([nuisance, own / length])
        return cls(rows, basis, length, root) if _leverage(basis).max() < 1 - ROUNDING else Obstacle.ONE_PERSON

    @property
    def degrees_of_freedom(self) -> int:
        return self.basis.shape[0] - self.basis.shape[1]

    @cached_property
    def variance_weights(self) -> np.ndarray:
        """What each squared residual adds to the variance of the last coefficient: HC3 of MacKinnon and White, 1985."""
        return (self.basis[:, -1] / (1 - _leverage(self.basis))) ** 2

    @property
    def effective_people(self) -> float:
        """The number of people that the standard error rests on, by Kish's formula. A small group makes it small."""
        return float(self.variance_weights.sum() ** 2 / (self.variance_weights**2).sum())

    def fit(self, values: np.ndarray) -> Estimates:
        """Fit each column of `values` (people, measures), which holds the model's `rows`."""
        weighted = self.root_weights[:, None] * values
        coefficients = self.basis.T @ weighted
        squares = (weighted - self.basis @ coefficients) ** 2
        total = squares.sum(axis=0)
        varies = np.where(total > ROUNDING**2 * (coefficients**2).sum(axis=0), 1.0, np.nan)
        return Estimates(
            varies * coefficients[-1] / self.term_length,
            varies * np.sqrt(self.variance_weights @ squares) / self.term_length,
            varies * np.sqrt(total / self.degrees_of_freedom),
            self.degrees_of_freedom,
        )

    def null_residuals(self, values: np.ndarray) -> np.ndarray:
        """Return the residuals (people, measures) of the covariates alone, with the variance that fitting took away."""
        nuisance, weighted = self.basis[:, :-1], self.root_weights[:, None] * values
        return (weighted - nuisance @ (nuisance.T @ weighted)) / np.sqrt(1 - _leverage(nuisance))[:, None]


def _leverage(basis: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", basis, basis)
