"""The scores that each fold's classifier gave to the people whom it did not see."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from bids_app.classification.folds import Fold

DECIMALS = 6  # of a score, both as it is measured and as it is written, so that users can repeat every metric


@dataclass(frozen=True, eq=False)
class FoldScores:
    """An entry for each person who stayed out of each fold.

    `row` is the person, and `log_odds` their score. `fold` counts from 0 through all the repeats. Whoever is not
    `tested` stayed out as a partner in leave-one-out.
    """

    row: np.ndarray
    truth: np.ndarray
    log_odds: np.ndarray
    fold: np.ndarray
    repeat: np.ndarray
    tested: np.ndarray

    @classmethod
    def of(cls, folds: Sequence[Fold], probability: np.ndarray, signs: np.ndarray) -> "FoldScores":
        """Arrange the probabilities of each fold's left-out people. Those whose sign is 0 are dropped."""
        row = np.concatenate([fold.left_out for fold in folds])
        number = np.repeat(np.arange(len(folds)), [len(fold.left_out) for fold in folds])
        repeat = np.array([fold.repeat for fold in folds])[number]
        tested = np.concatenate([fold.is_tested for fold in folds])
        log_odds = logit(probability).round(DECIMALS) + 0.0  # no negative zero
        return cls(row, signs[row] > 0, log_odds, number, repeat, tested).take(signs[row] != 0)

    @classmethod
    def of_one_classifier(cls, probability: np.ndarray, truth: np.ndarray) -> "FoldScores":
        """Arrange the probabilities of a classifier that saw none of these people, as a single fold."""
        everyone = np.arange(len(truth))
        return cls.of([Fold(everyone, everyone)], probability, np.where(truth, 1, -1))

    def take(self, entries: np.ndarray) -> "FoldScores":
        return FoldScores(*(getattr(self, field.name)[entries] for field in fields(self)))

    @cached_property
    def class_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each fold's number of positives, and of negatives."""
        return np.bincount(self.fold, self.truth), np.bincount(self.fold, ~self.truth)

    @cached_property
    def pairs(self) -> np.ndarray:
        """For each entry, the number of people of the other class in its fold."""
        positives, negatives = self.class_sizes
        return np.where(self.truth, negatives[self.fold], positives[self.fold])

    @cached_property
    def people(self) -> np.ndarray:
        """The rows that were tested, in order."""
        return np.unique(self.row[self.tested])

    def by_person(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of the entries' `values` for each of `people`, over the folds that tested them."""
        row = self.row[self.tested]
        return np.bincount(row, values[self.tested])[self.people] / np.bincount(row)[self.people]

    @property
    def probability(self) -> np.ndarray:
        return expit(self.log_odds)

    @property
    def right(self) -> np.ndarray:
        return (self.log_odds > 0) == self.truth
