"""Who is tested when. `classes` gives each row's class from 0, or -1 for someone who is never tested."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bids_app.classification.features import People

FOLDS = 4
REPEATS = 50  # Bron, "Analysis and Statistics"
# The split moves a large cohort's AUC little. This many scores pin the mean over repeats to about 0.002.
ENOUGH_SCORES, MIN_REPEATS = 40_000, 5
HOLDOUT_DRAWS = 1000
MIN_TRAINING_CLASS = 2  # one to leave out in the inner loop, and one to learn from


@dataclass(frozen=True, eq=False)
class Fold:
    """The rows to `test`, and all those `left_out` of training. Nobody is tested twice in one `repeat`."""

    test: np.ndarray
    left_out: np.ndarray
    repeat: int = 0

    @cached_property
    def is_tested(self) -> np.ndarray:
        """Which of those who are left out are tested."""
        return np.isin(self.left_out, self.test)


def make_folds(scheme: str, classes: np.ndarray, people: People, seed: int, repeats: int = REPEATS) -> list[Fold]:
    """Return the folds of `loo`, `repeated`, `holdout` or `site`, less any that would leave a class too small to train
    on. A large cohort needs fewer `repeats`, and gets fewer.
    """
    random = np.random.default_rng(seed)
    members = [np.flatnonzero(classes == label) for label in range(classes.max() + 1)]
    if scheme == "loo":
        folds = _leave_one_out(members, random)
    elif scheme == "repeated":
        repeats = min(repeats, max(math.ceil(ENOUGH_SCORES / np.count_nonzero(classes >= 0)), MIN_REPEATS))
        folds = [fold for repeat in range(repeats) for fold in _stratified(members, random, repeat)]
    elif scheme == "holdout":
        folds = [_matched_half(members, people, random)]
    else:
        sites = np.unique(people.site[(classes >= 0) & (people.site != "")])
        folds = [_whole_sites(people.site == site, classes) for site in sites]
    return [fold for fold in folds if _trainable(fold, classes)]


def fewer_folds(scheme: str, folds: list[Fold], classes: np.ndarray, people: People, seed: int) -> list[Fold]:
    """Return a cheaper cross-validation of the same kind, which tests nobody twice, for the test against chance."""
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
    """Return a fold for each person.

    A partner from each other class stays out too, to be compared with, and so that every fold trains on the same
    counts. Partners are drawn at random, and take equal turns.
    """
    folds = []
    for own in members:
        partners = [own if rows is own else np.resize(random.permutation(rows), len(own)) for rows in members]
        folds += [Fold(np.array([row]), out) for row, out in zip(own, np.column_stack(partners), strict=True)]
    return folds


def _stratified(members: list[np.ndarray], random: np.random.Generator, repeat: int) -> list[Fold]:
    dealt = np.concatenate([random.permutation(rows) for rows in members])
    tests = [np.sort(dealt[start::FOLDS]) for start in range(FOLDS)]
    return [Fold(test, test, repeat) for test in tests]


def _matched_half(members: list[np.ndarray], people: People, random: np.random.Generator) -> Fold:
    """Return, of many random ways to test half of each class, the one whose halves are most alike in age and sex.

    The halves are matched as wholes. Matching within each class would copy any chance difference between the classes
    from the training half to the test half, where it would pass for accuracy.
    """
    everyone = np.concatenate(members)
    age = np.nan_to_num(people.age - np.nan_to_num(people.age[everyone]).mean())
    traits = np.column_stack([age, abs(age), people.sex[:, None] == np.unique(people.sex)])
    traits = (traits - traits[everyone].mean(axis=0)) / np.maximum(traits[everyone].std(axis=0), 1e-9)
    halves = (
        np.concatenate([random.permutation(rows)[: len(rows) // 2] for rows in members]) for _ in range(HOLDOUT_DRAWS)
    )
    test = np.sort(min(halves, key=lambda half: np.linalg.norm(traits[half].sum(axis=0))))
    return Fold(test, test)


def _whole_sites(at_sites: np.ndarray, classes: np.ndarray) -> Fold:
    return Fold(np.flatnonzero(at_sites & (classes >= 0)), np.flatnonzero(at_sites))
