"""Who is tested when. `classes` gives each row's class from 0, or -1 for someone who is never tested."""

from dataclasses import dataclass

import numpy as np

from bids_app.cohort.classification.features import People

FOLDS = 4
REPEATS = 50  # Bron, "Analysis and Statistics"
MIN_TRAINING_CLASS = 2  # one to leave out in the inner loop, and one to learn from


@dataclass(frozen=True, eq=False)
class Fold:
    """The rows to `test`, and all those `left_out` of training. Nobody is tested twice in one `repeat`."""

    test: np.ndarray
    left_out: np.ndarray
    repeat: int = 0


def make_folds(scheme: str, classes: np.ndarray, people: People, seed: int, repeats: int = REPEATS) -> list[Fold]:
    """The folds of `loo`, `repeated`, `holdout` or `site`, less any that would leave a class too small to train on."""
    random = np.random.default_rng(seed)
    members = [np.flatnonzero(classes == label) for label in range(classes.max() + 1)]
    if scheme == "loo":
        folds = _leave_one_out(members, random)
    elif scheme == "repeated":
        folds = [fold for repeat in range(repeats) for fold in _stratified(members, random, repeat)]
    elif scheme == "holdout":
        folds = [_matched_half(members, people, random)]
    else:
        sites = np.unique(people.site[(classes >= 0) & (people.site != "")])
        folds = [_whole_sites(people.site == site, classes) for site in sites]
    return [fold for fold in folds if _trainable(fold, classes)]


def fewer_folds(scheme: str, folds: list[Fold], classes: np.ndarray, people: People, seed: int) -> list[Fold]:
    """A cheaper cross-validation of the same kind, which tests nobody twice: for a test against chance."""
    if scheme in ("loo", "repeated"):
        return make_folds("repeated", classes, people, seed, repeats=1)
    if len(folds) <= FOLDS:
        return folds
    by_size = sorted(folds, key=lambda fold: -len(fold.test))
    tests = [np.concatenate([fold.test for fold in by_size[start::FOLDS]]) for start in range(FOLDS)]
    merged = [_whole_sites(np.isin(people.site, people.site[test]), classes) for test in tests]
    return merged if all(_trainable(fold, classes) for fold in merged) else folds


def _trainable(fold: Fold, classes: np.ndarray) -> bool:
    remaining = np.delete(classes, fold.left_out)
    return bool(np.bincount(remaining[remaining >= 0], minlength=classes.max() + 1).min() >= MIN_TRAINING_CLASS)


def _leave_one_out(members: list[np.ndarray], random: np.random.Generator) -> list[Fold]:
    """A random person of each other class stays out too, or the training counts would betray the one who is tested."""
    return [
        Fold(np.array([row]), np.array([row if rows is own else random.choice(rows) for rows in members]))
        for own in members
        for row in own
    ]


def _stratified(members: list[np.ndarray], random: np.random.Generator, repeat: int) -> list[Fold]:
    dealt = np.concatenate([random.permutation(rows) for rows in members])
    tests = [np.sort(dealt[start::FOLDS]) for start in range(FOLDS)]
    return [Fold(test, test, repeat) for test in tests]


def _matched_half(members: list[np.ndarray], people: People, random: np.random.Generator) -> Fold:
    """Pair each person with the next of their class by sex and age, and test one of each pair."""
    halves = []
    for rows in members:
        ordered = rows[np.lexsort((random.random(len(rows)), people.age[rows], people.sex[rows]))]
        pairs = len(rows) // 2
        halves.append(ordered[2 * np.arange(pairs) + random.integers(2, size=pairs)])
    test = np.sort(np.concatenate(halves))
    return Fold(test, test)


def _whole_sites(at_sites: np.ndarray, classes: np.ndarray) -> Fold:
    return Fold(np.flatnonzero(at_sites & (classes >= 0)), np.flatnonzero(at_sites))
