"""One calibrated support vector machine from a training fold's Gram matrix, with C chosen by an inner loop."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bids_app.classification.probability import fit_logistic
from bids_app.classification.svm import TOLERANCE, balanced_bounds, midpoint, solve, solve_many
from bids_app.cohort.roc import auc
from bids_app.errors import DataError

COSTS = (1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3)
MIN_GAIN = 0.002  # of inner AUC, for a larger C to be worth its time and its risk
MAX_PAIRED_PEOPLE = 100  # up to here the inner loop leaves out one person of the smaller class at a time
INNER_FOLDS = 4
INNER_TOLERANCE = 1e-3


class UnconvergedError(DataError):
    """A fit did not converge, and no other can stand in for it."""

    def __init__(self) -> None:
        super().__init__(
            "A support vector machine did not converge. "
            "Look for duplicated scans or extreme values, or choose other --features."
        )


@dataclass(frozen=True, eq=False)
class Machine:
    """A support vector machine in its dual form, with its calibration.

    The decision value is ``gram @ coefficients + intercept``, and its log odds ``slope * decision + offset``.
    """

    coefficients: np.ndarray
    intercept: float
    cost: float
    slope: float
    offset: float


def fit_machine(gram: np.ndarray, positive: np.ndarray, hard_margin: bool = False) -> Machine:
    """Fit, with balanced class weights, to the people of `gram` (people, people). Each class needs two or more."""
    signs = np.where(positive, 1.0, -1.0)
    for cost, held_out in reversed(list(_better_costs(gram, signs, hard_margin))):
        bounds = balanced_bounds(signs, cost * len(signs))
        coefficients = bounds.copy()
        scores, intercept, converged = solve(gram, bounds, coefficients, TOLERANCE)
        if converged:
            slope, offset = fit_logistic(held_out, positive)
            return Machine(
                coefficients, intercept, cost, slope, offset - slope * (midpoint(scores, bounds) + intercept)
            )
    raise UnconvergedError


def natural_cost(squared_lengths: np.ndarray) -> float:
    """Return the C at which the margin begins to bind: about one over the mean squared length of a
    person's features.
    """
    mean = float(squared_lengths.mean())
    return max(1 / mean, COSTS[0]) if mean > 0 else COSTS[0]


def inner_folds(positive: np.ndarray) -> np.ndarray:
    """Assign each person to an inner fold. Every fold holds both classes in like proportions.

    Leaving out one person alone would tip the training classes against them.
    """
    smaller = min(positive.sum(), (~positive).sum())
    count = smaller if len(positive) <= MAX_PAIRED_PEOPLE else min(smaller, INNER_FOLDS)
    return (np.where(positive, np.cumsum(positive), np.cumsum(~positive)) - 1) % count


def _better_costs(gram: np.ndarray, signs: np.ndarray, hard_margin: bool) -> Iterator[tuple[float, np.ndarray]]:
    """Walk C upwards with warm starts. Yield each C that beats those before it, with its held-out scores.

    The walk ends at the hard margin, past which nothing changes; at a fit that does not converge; or, once past the
    natural C, when the inner AUC stops improving. For a hard margin, larger is always better.
    """
    people, folds = np.arange(len(signs)), inner_folds(signs > 0)
    problems = np.where(folds == np.arange(folds.max() + 1)[:, None], 0.0, signs)
    coefficients = np.zeros(problems.shape)
    best, patient_until = -np.inf, natural_cost(np.diagonal(gram)) * (1 - 1e-6)
    for cost in COSTS:
        # Each inner fit bears the whole fold's cost, so that its scores have the scale of the final fit's.
        scores, converged = solve_many(gram, problems, cost * len(signs), coefficients, INNER_TOLERANCE)
        if not converged.all():
            return
        held_out = scores[folds, people]
        separated = np.abs(coefficients).max() < cost / 2  # no bound is smaller
        quality = auc(held_out, signs > 0)
        if hard_margin or quality > best + MIN_GAIN:
            best = quality
            yield (COSTS[-1] if hard_margin and separated else cost), held_out
        elif cost >= patient_until:
            return
        if separated:
            return
