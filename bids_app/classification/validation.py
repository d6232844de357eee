"""Cross-validation: fit to each fold's training people, and predict its test people."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bids_app.classification.classifier import decision_values, fit_classifiers
from bids_app.classification.correction import Training
from bids_app.classification.features import FeatureSet, People
from bids_app.classification.folds import Fold
from bids_app.classification.probability import from_log_odds
from bids_app.classification.sites import comparable

NOBODY = np.zeros(0, int)


@dataclass(frozen=True, eq=False)
class Problem:
    """Two classes to tell apart by one set of features. `signs` is +1, -1, or 0 for a row that is in neither."""

    features: FeatureSet
    people: People
    signs: np.ndarray

    def training(self, left_out: np.ndarray = NOBODY) -> Training:
        """Return the people to learn from. Where sites are corrected, those of a site with one class are not."""
        seen = np.ones(len(self.signs), bool)
        seen[left_out] = False
        mixed = comparable(self.signs * seen, self.people.scanner)
        corrects = self.features.preprocessing.correct_sites and bool(mixed.any())
        rows = np.flatnonzero(mixed if corrects else self.signs * seen)
        controls = np.flatnonzero(seen & self.people.is_control)
        return Training(self.people, rows, self.signs[rows] > 0, controls, corrects)

    def megabytes_a_fold(self) -> float:
        """Return an upper bound on the memory of each fold of a batch: Gram matrices, corrections and weights."""
        rows = self.signs != 0
        vectors = 16 + len(np.unique(self.people.scanner[rows]))
        return len(self.features.channels) * (8 * int(rows.sum()) ** 2 + 4 * vectors * self.features.size) / 2**20


def cross_validate(problem: Problem, folds: Sequence[Fold]) -> dict[str, np.ndarray]:
    """Return each modality's probabilities of the positive class, for those left out of one fold after another."""
    fitted = fit_classifiers(problem.features, [problem.training(fold.left_out) for fold in folds])
    modalities = list(problem.features.machines)
    requests = [(own[name], fold.left_out) for name in modalities for own, fold in zip(fitted, folds, strict=True)]
    decisions = decision_values(problem.features, problem.people, requests)
    log_odds = [classifier.log_odds(values) for (classifier, _), values in zip(requests, decisions, strict=True)]
    return from_log_odds(dict(zip(modalities, np.concatenate(log_odds).reshape(len(modalities), -1), strict=True)))
