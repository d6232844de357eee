"""The dual of a support vector machine, solved on a Gram matrix from a warm start.

The unknowns are signed coefficients, ``sign * alpha``. Each lies between 0 and its person's signed `bound`
(``sign * C * weight``). They sum to zero at each site, which gives each site an intercept of its own. A person whose
bound is 0 takes no part, so the folds of a cross-validation share one matrix. The method is LIBSVM's, site after site:
two coefficients at a time, chosen by their second-order gain (Fan, Chen and Lin, JMLR 2005).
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
    gram: np.ndarray,
    active: np.ndarray,
    edges: np.ndarray,
    bounds: np.ndarray,
    values: np.ndarray,
    gradient: np.ndarray,
    target: float,
) -> int:
    """Improve the `active` people's `values` in place until they violate less than `target`. Returns the steps.

    The sites, which lie between the `edges`, take a step each in turn.
    """
    size, sites = len(active), len(edges) - 1
    low, high = np.minimum(bounds, 0.0), np.maximum(bounds, 0.0)
    diagonal = np.array([gram[person, person] for person in active])
    rows, places = np.empty((size, size)), np.zeros(size + 1, np.int64)
    steps = settled = site = 0
    while settled < sites and steps < ROUND_STEPS_PER_PERSON * size:
        site, settled = site + 1 if site + 1 < sites else 0, settled + 1
        start, end, rising = edges[site], edges[site + 1], NOBODY
        for n in range(start, end):
            k: Any = np.uint64(n)  # an index that cannot be negative lets the loop vectorise
            key = _ranked(gradient[k], n)
            rising = max(rising, key if values[k] < high[k] else NOBODY)
        if rising == NOBODY:
            continue
        i = rising & POSITION_MASK
        row_i = _row(gram, active, rows, places, i)
        top, own, falling, violators = gradient[i], diagonal[i], NOBODY, 0
        for n in range(start, end):
            k = np.uint64(n)
            gap = top - gradient[k]
            key = _ranked(gap * gap / max(own + diagonal[k] - 2 * row_i[k], MIN_CURVATURE), n)
            can_fall = values[k] > low[k]
            falling = max(falling, key if can_fall & (gap > 0) else NOBODY)
            violators += can_fall & (gap > target)
        if violators == 0:
            continue
        j, steps, settled = falling & POSITION_MASK, steps + 1, 0
        row_j = _row(gram, active, rows, places, j)
        ideal = (top - gradient[j]) / max(own + diagonal[j] - 2 * row_i[j], MIN_CURVATURE)
        change = min(ideal, high[i] - values[i], values[j] - low[j])
        values[i], values[j] = _move(values[i], change, low[i], high[i]), _move(values[j], -change, low[j], high[j])
        for n in range(size):
            gradient[n] -= change * (row_i[n] - row_j[n])
    return steps + 1


@kernel
def _intercept_range(
    bounds: np.ndarray, coefficients: np.ndarray, scores: np.ndarray, members: np.ndarray
) -> tuple[float, float]:
    """Return the least and the most that the intercept of one site's `members` can be.

    They meet, or leave room between them, at the optimum.
    """
    least, most = -np.inf, np.inf
    for k in members:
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
    gram: np.ndarray, bounds: np.ndarray, sites: np.ndarray, coefficients: np.ndarray, tolerance: float
) -> tuple[np.ndarray, bool]:
    """Solve a problem for each row of `bounds` (problems, people), in place in that row of `coefficients`.

    `gram` is (people, people) float64, and `sites` holds codes from 0. A start has the signs of its bounds and sums to
    zero at each site, at any scale: the solution at another C, or balanced bounds themselves. Returns everyone's scores
    ``coefficients @ gram``, and whether all converged.
    """
    scores = coefficients @ gram  # one pass over the matrix for all
    by_site, edges = np.argsort(sites, kind="stable"), np.append(0, np.cumsum(np.bincount(sites)))
    return scores, _descend_all(gram, bounds, by_site, edges, coefficients, scores, tolerance)


@kernel
def _descend_all(
    gram: np.ndarray,
    bounds: np.ndarray,
    by_site: np.ndarray,
    edges: np.ndarray,
    coefficients: np.ndarray,
    scores: np.ndarray,
    tolerance: float,
) -> bool:
    """Run the solver of `solve`, up to the first problem that does not converge. The `scores` are kept up to date."""
    for problem in range(len(bounds)):
        own_bounds, own, own_scores = bounds[problem], coefficients[problem], scores[problem]
        _best_multiple(own_bounds, own, own_scores)
        budget = STEPS_PER_PERSON * len(own)
        while True:
            active, active_edges, violation = _violators(own_bounds, own, own_scores, by_site, edges)
            if violation < tolerance:
                break
            if budget <= 0:
                return False
            values, limits, target = own[active], own_bounds[active], max(ROUND_GAIN * violation, tolerance / 2)
            budget -= _round(gram, active, active_edges, limits, values, np.sign(limits) - own_scores[active], target)
            for k, person in enumerate(active):
                if values[k] != own[person]:
                    _add_scaled(own_scores, gram[person], values[k] - own[person])
                    own[person] = values[k]
    return True


@kernel
def _violators(
    bounds: np.ndarray, coefficients: np.ndarray, scores: np.ndarray, by_site: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the people who violate optimality, site by site; where each site's begin; and the worst violation."""
    found, found_edges, count, violation = np.empty(len(bounds), np.int64), np.zeros_like(edges), 0, -np.inf
    for site in range(len(edges) - 1):
        members = by_site[edges[site] : edges[site + 1]]
        least, most = _intercept_range(bounds, coefficients, scores, members)
        for k in members:
            gradient = np.sign(bounds[k]) - scores[k]
            found[count] = k
            count += ((coefficients[k] < max(bounds[k], 0.0)) & (gradient > most)) | (
                (coefficients[k] > min(bounds[k], 0.0)) & (gradient < least)
            )
        found_edges[site + 1], violation = count, max(violation, least - most)
    return found[:count], found_edges, violation
