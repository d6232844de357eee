"""The dual of a support vector machine, solved on a Gram matrix from a warm start.

The unknowns are signed coefficients, ``sign * alpha``. Each lies between 0 and its person's signed `bound`
(``sign * C * class weight``), and they sum to zero. A person whose bound is 0 takes no part, so the folds of a
cross-validation share one matrix. The method is LIBSVM's: two coefficients at a time, chosen by their second-order
gain (Fan, Chen and Lin, JMLR 2005).
"""

from typing import Any

import numpy as np

from bids_app.imaging.jit import inline, kernel

TOLERANCE = 1e-4  # largest violation of optimality, in units of the margin; LIBSVM's default is 1e-3
STEPS_PER_PERSON = 2000  # a fit that needs more counts as unconverged
ROUND_STEPS_PER_PERSON = 8
ROUND_GAIN = 0.1  # a round on the violating people ends when it has cut the violation to this share
MIN_CURVATURE = 1e-12  # LIBSVM's tau, for duplicated people
ROUNDING = 1e-9  # a coefficient within this share of a bound is on it
POSITION_MASK = 2**20 - 1
SIGNLESS_MASK = 2**63 - 1
NOBODY = -(2**63)


@inline
def _ranked(value: float, position: int) -> int:
    """Return an integer that sorts as `value` does and ends in `position`: its maximum is an argmax that vectorises."""
    bits: Any = np.float64(value).view(np.int64)
    return ((bits ^ ((bits >> 63) & SIGNLESS_MASK)) & ~POSITION_MASK) | position


@inline
def _add_scaled(total: np.ndarray, row: np.ndarray, factor: float) -> None:
    for k in range(len(total)):
        total[k] += factor * row[k]


@inline
def _move(value: float, change: float, low: float, high: float) -> float:
    moved, slack = value + change, ROUNDING * abs(change)
    return high if moved >= high - slack else low if moved <= low + slack else moved


@inline
def _row(gram: np.ndarray, active: np.ndarray, rows: np.ndarray, places: np.ndarray, i: int) -> np.ndarray:
    """Return row `i` of the active people's Gram matrix. It is copied on first use, since few rows are ever used.

    `places` counts from 1, and its last entry is the number of rows that are there.
    """
    if not places[i]:
        places[-1] += 1
        places[i] = places[-1]
        source, target = gram[active[i]], rows[places[i] - 1]
        for k in range(len(active)):
            target[k] = source[np.uint64(active[k])]
    return rows[places[i] - 1]


@kernel
def _round(
    gram: np.ndarray, active: np.ndarray, bounds: np.ndarray, values: np.ndarray, gradient: np.ndarray, target: float
) -> int:
    """Improve the `active` people's `values` in place until they violate less than `target`. Returns the steps."""
    size = len(active)
    low, high = np.minimum(bounds, 0.0), np.maximum(bounds, 0.0)
    diagonal = np.array([gram[person, person] for person in active])
    rows, places = np.empty((size, size)), np.zeros(size + 1, np.int64)
    for step in range(ROUND_STEPS_PER_PERSON * size):
        rising = NOBODY
        for k in range(size):
            key = _ranked(gradient[k], k)
            rising = max(rising, key if values[k] < high[k] else NOBODY)
        i = rising & POSITION_MASK
        row_i = _row(gram, active, rows, places, i)
        top, own, falling, violators = gradient[i], diagonal[i], NOBODY, 0
        for k in range(size):
            gap = top - gradient[k]
            key = _ranked(gap * gap / max(own + diagonal[k] - 2 * row_i[k], MIN_CURVATURE), k)
            can_fall = values[k] > low[k]
            falling = max(falling, key if can_fall & (gap > 0) else NOBODY)
            violators += can_fall & (gap > target)
        if rising == NOBODY or violators == 0:
            return step + 1
        j = falling & POSITION_MASK
        row_j = _row(gram, active, rows, places, j)
        ideal = (top - gradient[j]) / max(own + diagonal[j] - 2 * row_i[j], MIN_CURVATURE)
        change = min(ideal, high[i] - values[i], values[j] - low[j])
        values[i], values[j] = _move(values[i], change, low[i], high[i]), _move(values[j], -change, low[j], high[j])
        for k in range(size):
            gradient[k] -= change * (row_i[k] - row_j[k])
    return ROUND_STEPS_PER_PERSON * size


@kernel
def _intercept_range(bounds: np.ndarray, coefficients: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """Return the least and the most that the intercept can be.

    They meet, or leave room between them, at the optimum.
    """
    least, most = -np.inf, np.inf
    for k in range(len(bounds)):
        gradient = np.sign(bounds[k]) - scores[k]
        least = max(least, gradient if coefficients[k] < max(bounds[k], 0.0) else -np.inf)
        most = min(most, gradient if coefficients[k] > min(bounds[k], 0.0) else np.inf)
    return least, most


@kernel
def _best_multiple(bounds: np.ndarray, coefficients: np.ndarray, scores: np.ndarray) -> None:
    """Scale a start, and its scores, to its best multiple within the bounds."""
    room = np.inf
    for k in range(len(bounds)):
        if coefficients[k] != 0:
            room = min(room, bounds[k] / coefficients[k])
    if room < np.inf:
        factor = min(room, np.abs(coefficients).sum() / max((coefficients * scores).sum(), 1e-300))
        for k in range(len(bounds)):
            coefficients[k] = _move(0.0, factor * coefficients[k], min(bounds[k], 0.0), max(bounds[k], 0.0))
            scores[k] *= factor


def solve(
    gram: np.ndarray, bounds: np.ndarray, coefficients: np.ndarray, tolerance: float
) -> tuple[np.ndarray, float, bool]:
    """Turn a start into the solution, in place. `gram` is (people, people) float64; the vectors are (people,).

    The start has the signs of `bounds` and sums to zero, at any scale: zeros, the solution at another C, or balanced
    `bounds` themselves. Returns everyone's score ``gram @ coefficients``, the intercept, and whether it converged.
    """
    (scores,) = coefficients[None] @ gram
    return scores, *_descend(gram, bounds, coefficients, scores, tolerance)


@kernel
def _descend(
    gram: np.ndarray, bounds: np.ndarray, coefficients: np.ndarray, scores: np.ndarray, tolerance: float
) -> tuple[float, bool]:
    """Run the solver of `solve`. `scores` are those of the start, and are updated with the coefficients."""
    _best_multiple(bounds, coefficients, scores)
    budget = STEPS_PER_PERSON * len(bounds)
    candidates = np.empty(len(bounds), np.int64)
    while True:
        least, most = _intercept_range(bounds, coefficients, scores)
        if least - most < tolerance or budget <= 0:
            return (least + most) / 2, least - most < tolerance
        count = 0
        for k in range(len(bounds)):
            gradient = np.sign(bounds[k]) - scores[k]
            candidates[count] = k
            count += ((coefficients[k] < max(bounds[k], 0.0)) & (gradient > most)) | (
                (coefficients[k] > min(bounds[k], 0.0)) & (gradient < least)
            )
        active = candidates[:count]
        values, own_bounds = coefficients[active], bounds[active]
        target = max(ROUND_GAIN * (least - most), tolerance / 2)
        budget -= _round(gram, active, own_bounds, values, np.sign(own_bounds) - scores[active], target)
        for k, person in enumerate(active):
            if values[k] != coefficients[person]:
                _add_scaled(scores, gram[person], values[k] - coefficients[person])
                coefficients[person] = values[k]


@kernel
def balanced_bounds(signs: np.ndarray, total: float) -> np.ndarray:
    """Return signed bounds that give each class half of `total`, which is C times the number of people.

    `signs` is +1, -1, or 0 for someone left out.
    """
    positives, negatives = (signs > 0).sum(), (signs < 0).sum()
    return np.array([sign * total / (2 * (positives if sign > 0 else negatives)) for sign in signs])


@kernel
def midpoint(scores: np.ndarray, bounds: np.ndarray) -> float:
    """Return the score halfway between the means of the two classes, given balanced `bounds`.

    At small C the intercept hangs on the two most extreme people, or on rounding. This origin does neither, so scores
    measured from it can be pooled across folds.
    """
    return (scores * np.abs(bounds)).sum() / np.abs(bounds).sum()


@kernel
def solve_many(
    gram: np.ndarray, signs: np.ndarray, total: float, coefficients: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Solve one class-balanced problem for each row of `signs` (problems, people), from that row of `coefficients`.

    Returns everyone's scores about the midpoint (problems, people), and whether each problem converged. It stops at
    the first that does not.
    """
    for problem in range(len(signs)):
        if not coefficients[problem].any():
            _add_scaled(coefficients[problem], balanced_bounds(signs[problem], total), 1.0)
    scores, converged = coefficients @ gram, np.zeros(len(signs), np.bool_)  # one pass over the matrix for all
    for problem in range(len(signs)):
        bounds, own = balanced_bounds(signs[problem], total), scores[problem]
        _, converged[problem] = _descend(gram, bounds, coefficients[problem], own, tolerance)
        if not converged[problem]:
            break
        own -= midpoint(own, bounds)
    return scores, converged
