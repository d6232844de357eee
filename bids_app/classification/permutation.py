"""Permutation tests: of a classifier against chance, and of each of its weights.

A test is exact only if real and permuted labels are treated alike. So features are prepared here without the labels
(no t-test, and age slopes from every training person), and C is fixed. A large table takes the least-squares form of
the machine, which finds nearly the same direction there and needs no solver.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bids_app.classification.classifier import fit_grams, joined
from bids_app.classification.correction import Correction, Training, fit_correction
from bids_app.classification.folds import Fold
from bids_app.classification.machine import INNER_TOLERANCE, UnconvergedError, natural_cost
from bids_app.classification.options import MAX_CHANCE_PERMUTATIONS
from bids_app.classification.probability import from_log_odds
from bids_app.classification.sites import balanced_weights, within_sites
from bids_app.classification.svm import solve
from bids_app.classification.validation import Problem
from bids_app.cohort.roc import auc
from bids_app.imaging.jit import kernel

ENOUGH_EXCEEDANCES = 50  # a test stops here, with p known to about 14% (Besag and Clifford, Biometrika 1991)
BATCH = 100
MAX_HINGE_PEOPLE = 500  # of a table with fewer features than people
TIE = 1e-5  # statistics that differ by less than this share are equal
PRODUCT_VALUES = 2**20  # null weights held at a time


@dataclass(frozen=True, eq=False)
class Significance:
    """Two-sided p for each feature: by itself, and against the largest null weight of all. NaN where it is not used."""

    p: np.ndarray
    p_fwe: np.ndarray


def chance_p(problem: Problem, folds: Sequence[Fold], permutations: int, seed: int) -> dict[str, float]:
    """Return each modality's permutation p for its AUC over `folds`, which test nobody twice.

    Labels are shuffled, and people compared, within each test fold and site, so that all keep their class counts.
    """
    rows = np.flatnonzero(problem.signs)
    tests = [np.flatnonzero(np.isin(rows, fold.test)) for fold in folds]
    tested = np.concatenate(tests)
    trainings = [_blind(problem.training(fold.left_out)) for fold in folds]
    prepared = {name: _prepare(problem, name, trainings, rows)[0] for name in problem.features.channels}
    fit, join = (_fit_least_squares, np.hstack) if _is_large_table(problem) else (_fit_hinge, joined)
    by_fold = {
        modality: [join([prepared[name][n] for name in names]) for n in range(len(folds))]
        for modality, names in problem.features.machines.items()
    }
    cells = np.zeros(len(rows), int)
    if problem.training().corrects_sites:
        cells = np.unique(problem.people.scanner[rows], return_inverse=True)[1] * (len(folds) + 1)
    for number, test in enumerate(tests, start=1):
        cells[test] += number
    learners = [(np.isin(rows, training.rows), training.site_codes[rows].clip(min=0)) for training in trainings]

    def statistics(signs: np.ndarray) -> dict[str, np.ndarray]:
        scores = {
            modality: np.hstack(
                [
                    fit(matrix, signs * learns, sites)[0][:, test]
                    for matrix, (learns, sites), test in zip(own, learners, tests, strict=True)
                ]
            )
            for modality, own in by_fold.items()
        }
        return {
            modality: np.array([auc(*pair, cells[tested]) for pair in zip(values, signs[:, tested] > 0, strict=True)])
            for modality, values in from_log_odds(scores).items()
        }

    real = statistics(problem.signs[None, rows].astype(float))
    if np.isnan(list(real.values())).any():
        return dict.fromkeys(real, np.nan)
    reached = {modality: np.zeros(0, bool) for modality in real}
    strata = _members(cells)
    for signs in _shuffles(problem.signs[rows], strata, min(permutations, MAX_CHANCE_PERMUTATIONS), seed):
        for modality, null in statistics(signs).items():
            reached[modality] = np.append(reached[modality], null >= real[modality] * (1 - TIE))
        if all(hits.sum() >= ENOUGH_EXCEEDANCES for hits in reached.values()):
            break
    return {modality: _sequential_p(hits) for modality, hits in reached.items()}


def fixed_prediction_p(probability: np.ndarray, truth: np.ndarray, permutations: int, seed: int) -> float:
    """Return the p of an AUC from a classifier that was fitted elsewhere, so that only the labels need shuffling."""
    batches = _shuffles(truth, [np.arange(len(truth))], min(permutations, MAX_CHANCE_PERMUTATIONS), seed)
    null = np.array([auc(probability, labels > 0) for batch in batches for labels in batch])
    return _sequential_p(null >= auc(probability, truth) * (1 - TIE))


def weight_significance(problem: Problem, modality: str, permutations: int, seed: int) -> Significance:
    """Test the weights of one channel's machine, fitted to everyone, by shuffling labels within sites.

    Weights are divided by the sum of the dual coefficients. A real effect widens the margin and so shrinks every raw
    weight, which would hide it; for a hard margin this is Gaonkar's margin-aware statistic.
    """
    channel, training = problem.features.channels[modality], _blind(problem.training())
    (matrix,), (corrections,) = _prepare(problem, modality, [training], training.rows)
    fit = _fit_least_squares if _is_large_table(problem) else _fit_hinge
    real, sites = problem.signs[training.rows].astype(float), training.own_sites
    labels = [real[None], *_shuffles(real, _members(sites), permutations, seed)]
    coefficients = np.vstack([fit(matrix, signs, sites)[1] for signs in labels], dtype=corrections[0].means.dtype)
    coefficients /= np.abs(coefficients).sum(axis=1, keepdims=True)
    largest, sizes, counts = np.zeros(len(coefficients)), [], []
    for block, correction in zip(channel.blocks(), corrections, strict=True):
        prepared = correction.apply(block, training, training.rows)
        size, count = np.abs(coefficients[0] @ prepared) * (1 - TIE), np.ones(prepared.shape[1], np.int32)
        step = max(PRODUCT_VALUES // max(prepared.shape[1], 1), 1)
        for start in range(1, len(coefficients), step):
            _tally(coefficients[start : start + step] @ prepared, size, count, largest[start : start + step])
        sizes.append(correction.spread(size))
        counts.append(correction.spread(count * (correction.scales > 0)))
    count = np.concatenate(counts)
    exceeded = len(coefficients) - np.searchsorted(np.sort(largest[1:]), np.concatenate(sizes))
    tested = (count > 0) & (permutations > 0)
    return Significance(*(np.where(tested, hits / len(coefficients), np.nan) for hits in (count, exceeded)))


def _blind(training: Training) -> Training:
    return replace(training, controls=training.rows)


def _is_large_table(problem: Problem) -> bool:
    features = problem.features
    return bool(features.columns) and int(np.count_nonzero(problem.signs)) > max(MAX_HINGE_PEOPLE, 2 * features.size)


def _prepare(
    problem: Problem, name: str, trainings: Sequence[Training], rows: np.ndarray
) -> tuple[list[np.ndarray], list[list[Correction]]]:
    """Return each fold's Gram matrix among `rows`, or their features if the table is large; and its corrections."""
    channel = problem.features.channels[name]
    preprocessing = replace(problem.features.preprocessing, select=False, scale=True)
    if not _is_large_table(problem):
        return fit_grams(channel, preprocessing, trainings, rows)
    ((table, support),) = channel.supported_blocks()
    fitted = [fit_correction(table, support, channel.min_support, preprocessing, own)[0] for own in trainings]
    return [one.apply(table, own, rows) for one, own in zip(fitted, trainings, strict=True)], [[one] for one in fitted]


def _members(codes: np.ndarray) -> list[np.ndarray]:
    return [np.flatnonzero(codes == code) for code in np.unique(codes)]


def _shuffles(labels: np.ndarray, strata: list[np.ndarray], count: int, seed: int) -> Iterator[np.ndarray]:
    """Yield batches (permutations, people) of the labels, shuffled within each stratum."""
    random = np.random.default_rng([seed, len(strata)])
    for start in range(0, count, BATCH):
        batch = np.tile(labels.astype(float), (min(BATCH, count - start), 1))
        for stratum in strata:
            batch[:, stratum] = random.permuted(batch[:, stratum], axis=1)
        yield batch


def _fit_hinge(gram: np.ndarray, signs: np.ndarray, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit at a fixed C to each row of `signs`, which all leave out the same people. Returns scores and coefficients."""
    training = signs[0] != 0
    bounds = natural_cost(np.diagonal(gram)[training]) * training.sum() * balanced_weights(signs, sites)
    coefficients = bounds.copy()
    scores, converged = solve(gram, bounds, sites, coefficients, INNER_TOLERANCE)
    if not converged:
        raise UnconvergedError
    return scores, coefficients


def _fit_least_squares(features: np.ndarray, signs: np.ndarray, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Do what `_fit_hinge` does, with a squared loss, from features (people, features) that are centred by site."""
    training, labels = signs[0] != 0, within_sites(signs, sites)
    own = features[training]
    ridge = np.eye(own.shape[1]) / (2 * natural_cost((own**2).sum(axis=1)))
    scores = np.linalg.solve(own.T @ own + ridge, (labels @ features).T).T @ features.T
    return scores, (labels - scores) * training


def _sequential_p(reached: np.ndarray) -> float:
    """Return the sequential p from whether each permutation did as well as the real labels, or NaN
    if there was none.
    """
    hits = np.flatnonzero(reached)
    if len(hits) >= ENOUGH_EXCEEDANCES:
        return ENOUGH_EXCEEDANCES / float(hits[ENOUGH_EXCEEDANCES - 1] + 1)
    return (len(hits) + 1) / (len(reached) + 1) if len(reached) else np.nan


@kernel
def _tally(null: np.ndarray, real: np.ndarray, counts: np.ndarray, largest: np.ndarray) -> None:
    """Count the rows of `null` that reach `real` in size, and raise `largest` to each row's greatest size."""
    for n in range(len(null)):
        row, records = null[n], np.int32(0)
        record = null.dtype.type(largest[n])
        for k in range(len(row)):
            counts[k] += abs(row[k]) >= real[k]
            records += abs(row[k]) > record
        if records:  # rare after the first blocks, and a maximum does not vectorise
            largest[n] = np.abs(row).max()
