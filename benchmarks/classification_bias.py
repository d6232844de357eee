"""Are the AUC and the balanced accuracy right? Each against what the folds' classifiers reach on fresh people.

python -m benchmarks.classification_bias [--cohorts 500] [--repeats 50] [--schemes ...] [--save FILE]

The cohorts are simulated, with four sites that do not differ. Classifiers are linear and the features' distributions
known, so the performance on fresh people has a closed form.
"""

import argparse
from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from bids_app.classification.classifier import Classifier, decision_values, fit_classifiers
from bids_app.classification.features import BASELINE, BRON, Channel, FeatureSet, People
from bids_app.classification.folds import REPEATS, make_folds
from bids_app.classification.metrics import performance
from bids_app.classification.scores import FoldScores
from bids_app.classification.validation import Problem
from bids_app.cohort.roc import auc, auc_variance, score_interval

SIZES = ((20, 20), (50, 20), (100, 100))  # negatives, positives
SIGNALS = ("none", "weak binary", "strong")
SCHEMES = ("repeated", "loo", "holdout", "site")
SITES, FEATURES = 4, 5
BINARY_SHARES = np.array([0.37, 0.63])  # of ones, among negatives and positives: an AUC of 0.63
SHIFTS = {"none": np.zeros(FEATURES), "strong": np.full(FEATURES, 2 / np.sqrt(FEATURES))}  # 2 SD in all: 0.92


def simulate(sizes: tuple[int, int], signal: str, seed: int) -> Problem:
    """Draw a cohort. The binary feature is the sex, by which a holdout is also matched."""
    random = np.random.default_rng([seed, *sizes, SIGNALS.index(signal)])
    classes = random.permutation(np.repeat([0, 1], sizes))
    female = random.random(len(classes)) < (BINARY_SHARES[classes] if signal == "weak binary" else 0.5)
    site, nothing = random.integers(SITES, size=len(classes)).astype(str), np.full(len(classes), "")
    people = People(random.uniform(55, 85, len(classes)), np.where(female, "F", "M"), site, nothing, classes == 0)
    if signal in SHIFTS:
        values, preprocessing = random.normal(size=(len(classes), FEATURES)) + np.outer(classes, SHIFTS[signal]), BRON
    else:
        values, preprocessing = female[:, None].astype(float), BASELINE
    features = FeatureSet("", "", preprocessing, {"gm": Channel([values])}, values.shape[1])
    return Problem(features, people, 2 * classes - 1)


def on_fresh_people(classifier: Classifier, signal: str) -> tuple[float, float]:
    """Return the AUC and the balanced accuracy in the population."""
    part = classifier.parts["gm"]
    slopes = classifier.slope * part.weights * part.scales
    at_zero = classifier.log_odds(classifier.intercept) - slopes @ part.means
    if signal in SHIFTS:
        spread, shift = np.linalg.norm(slopes) + 1e-300, slopes @ SHIFTS[signal]
        return ndtr(shift / spread / np.sqrt(2)), (ndtr((at_zero + shift) / spread) + ndtr(-at_zero / spread)) / 2
    zero, one = np.round([at_zero, at_zero + slopes[0]], 6)
    gain = np.diff(BINARY_SHARES)[0] / 2
    return 0.5 + gain * np.sign(one - zero), 0.5 + gain * (int(one > 0) - int(zero > 0))


def measure(problem: Problem, signal: str, scheme: str, seed: int, repeats: int) -> dict[str, float]:
    """Cross-validate one cohort. Returns its metrics, with the folds' mean on fresh people."""
    folds = make_folds(scheme, (problem.signs > 0).astype(int), problem.people, seed, repeats)
    fitted = [own["gm"] for own in fit_classifiers(problem.features, [problem.training(f.left_out) for f in folds])]
    requests = [(classifier, fold.left_out) for classifier, fold in zip(fitted, folds, strict=True)]
    decisions = decision_values(problem.features, problem.people, requests)
    log_odds = np.concatenate([one.log_odds(values) for one, values in zip(fitted, decisions, strict=True)])
    fresh = np.mean([on_fresh_people(classifier, signal) for classifier in fitted], axis=0)
    scores = FoldScores.of(folds, expit(log_odds.clip(-30, 30)), problem.signs)
    return performance(scores, scheme) | pooled(scores) | {"auc_fresh": fresh[0], "balanced_accuracy_fresh": fresh[1]}


def pooled(scores: FoldScores) -> dict[str, float]:
    """Return the usual alternative: the AUC of one mean probability a person, at twice the variance under folds."""
    truth = scores.by_person(scores.truth) > 0
    area, sizes = (
        auc(scores.by_person(scores.probability), truth),
        (truth.sum(keepdims=True), (~truth).sum(keepdims=True)),
    )
    low, high = score_interval(area, auc_variance, *sizes, 1 + scores.fold.any())
    return {"pooled": area, "pooled_width": high - low}


def summary(table: pd.DataFrame) -> Iterator[str]:
    each = "Fresh | Covered | Width"
    yield f"| Scheme | People | Signal | AUC | {each} | Balanced accuracy | {each} | Pooled AUC | Width |"
    yield "|---" * 13 + "|"
    for key, own in table.groupby(["scheme", "people", "signal"], sort=False):
        cells = list(key)
        for name in ("auc", "balanced_accuracy"):
            low, high, fresh = (own[f"{name}_{part}"] for part in ("low", "high", "fresh"))
            covered = fresh.between(low, high).mean()
            cells += [f"{own[name].mean():.3f}", f"{fresh.mean():.3f}", f"{covered:.1%}", f"{(high - low).mean():.3f}"]
        yield f"| {' | '.join(cells)} | {own.pooled.mean():.3f} | {own.pooled_width.mean():.3f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--repeats", type=int, default=REPEATS)
    parser.add_argument("--schemes", nargs="+", default=SCHEMES)
    parser.add_argument("--save", help="a TSV file for every cohort's result")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.cohorts)
    table = pd.DataFrame(
        {"scheme": scheme, "people": f"{sizes[0]} + {sizes[1]}", "signal": signal, "seed": seed}
        | measure(simulate(sizes, signal, seed), signal, scheme, seed, arguments.repeats)
        for scheme, sizes, signal, seed in product(arguments.schemes, SIZES, SIGNALS, seeds)
    )
    if arguments.save:
        table.to_csv(arguments.save, sep="\t", index=False)
    print("\n".join(summary(table)))


if __name__ == "__main__":
    main()
