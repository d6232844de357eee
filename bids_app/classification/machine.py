"""One calibrated support vector machine from a training fold's Gram matrix, with C chosen by an inner loop."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bids_app.classification.probability import fit_logistic
from bids_app.classification.sites import balanced_weights, deal, within_sites
from bids_app.classification.svm import TOLERANCE, solve
from bids_app.cohort.roc import auc
from bids_app.errors import DataError

COSTS = (1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3)
MIN_GAIN = 0.002  # of inner AUC, for a larger C to be worth its time and its risk
MAX_PAIRED_PEOPLE = 100  # up to here the inner loop leaves out one person of the smaller class at a time
INNER_FOLDS = 4
INNER_TOLERANCE = 1e-3


class UnconvergedError(DataError):
    """A fit did not converge, and no other can stand in for it."""

    def __str__(self) -> str:
        return (
            "A support vector machine did not converge. "
            "Look for duplicated scans or extreme values, or choose other --features."
        )


@dataclass(frozen=True, eq=False)
class Machine:
    """A support vector machine in its dual form, with its calibration.

    The decision value is ``gram @ coefficients + shifts[site]``, and its log odds ``slope * decision + offset``. A
    shift gives back the disease that a site lost with its mean. `variance` is that of held-out scores within classes.
    """

    coefficients: np.ndarray
    shifts: np.ndarray
    variance: float
    cost: float
    slope: float
    offset: float


def fit_machine(
    gram: np.ndarray, positive: np.ndarray, sites: np.ndarray, hard_margin: bool = False, replicating: float = 1.0
) -> Machine:
    """Fit to the people of `gram` (people, people), whose features have a mean of zero at each site.

    `sites` holds codes from 0. Each class needs two or more people, and each site both classes. If the features were
    selected on these people, only the share `replicating` of the held-out difference between the classes is real.
    """
    signs = np.where(positive, 1.0, -1.0)
    labels, weights = within_sites(signs, sites), balanced_weights(signs, sites)
    for cost, held_out in reversed(list(_better_costs(gram, signs, sites, hard_margin))):
        bounds = cost * len(signs) * weights[None]
        coefficients = bounds.copy()
        if solve(gram, bounds, sites, coefficients, TOLERANCE)[1]:
            apparent = labels @ held_out / (labels @ labels)
            noise, separation = held_out - apparent * labels, apparent * replicating
            shifts = separation * (np.bincount(sites, positive) / np.bincount(sites) - 0.5)
            slope, offset = fit_logistic(noise + separation * signs / 2, weights)
            return Machine(coefficients[0], shifts, noise @ noise / (len(signs) - len(shifts)), cost, slope, offset)
    raise UnconvergedError


def natural_cost(squared_lengths: np.ndarray) -> float:
    """Return the C at which the margin begins to bind: about one over the mean squared length of a
    person's features.
    """
    mean = float(squared_lengths.mean())
    return max(1 / mean, COSTS[0]) if mean > 0 else COSTS[0]


def inner_folds(positive: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Assign each person to an inner fold. Every fold holds both classes, and the sites, in like proportions.

    Leaving out one person alone would tip the training classes against them.
    """
    smaller = min(positive.sum(), (~positive).sum())
    return deal(positive, sites, smaller if len(positive) <= MAX_PAIRED_PEOPLE else min(smaller, INNER_FOLDS))


def _better_costs(
    gram: np.ndarray, signs: np.ndarray, sites: np.ndarray, hard_margin: bool
) -> Iterator[tuple[float, np.ndarray]]:
    """Walk C upwards with warm starts. Yield each C that beats those before it, with its held-out scores.

    The walk ends at the hard margin, past which nothing changes; at a fit that does not converge; or, once past the
    natural C, when the inner AUC stops improving. For a hard margin, larger is always better.
    """
    people, folds = np.arange(len(signs)), inner_folds(signs > 0, sites)
    weights = balanced_weights(np.where(folds == np.arange(folds.max() + 1)[:, None], 0.0, signs), sites)
    coefficients = weights.copy()
    best, patient_until = -np.inf, natural_cost(np.diagonal(gram)) * (1 - 1e-6)
    for cost in COSTS:
        # Each inner fit bears the whole fold's cost, so that its scores have the scale of the final fit's.
        bounds = cost * len(signs) * weights
        scores, converged = solve(gram, bounds, sites, coefficients, INNER_TOLERANCE)
        if not converged:
            return
        held_out = scores[folds, people]
        separated = np.all((np.abs(coefficients) < np.abs(bounds)) | (bounds == 0))
        quality = auc(held_out, signs > 0, sites)
        if hard_margin or quality > best + MIN_GAIN:
            best = quality
            yield (COSTS[-1] if hard_margin and separated else cost), held_out
        elif cost >= patient_until:
            return
        if separated:
            return
