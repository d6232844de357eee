"""What the classification of a cohort found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bids_app.classification.features import BASELINE_SET, ON_EVERYONE
from bids_app.classification.scores import FoldScores
from bids_app.cohort.cohort import Observation

VALIDATION = ("auc", "auc_low", "auc_high", "balanced_accuracy")  # what a saved classifier keeps of its performance


class ClassifierKey(NamedTuple):
    """The name of one classifier under one validation scheme: the first columns of `performance.tsv`."""

    source: str
    contrast: str
    features: str
    modality: str
    cv: str

    @property
    def is_baseline(self) -> bool:
        return self.features.removesuffix(ON_EVERYONE) == BASELINE_SET


@dataclass(frozen=True, eq=False)
class Predictions:
    """One classifier's predictions for some `rows` of the cohort. `truth` is a side's name, or ``""`` for neither."""

    key: ClassifierKey
    positive: str
    negative: str
    rows: np.ndarray
    truth: np.ndarray
    probability: np.ndarray
    cautions: tuple[str, ...] = ()
    validation: Mapping[str, Any] = field(default_factory=dict)

    @property
    def predicted(self) -> np.ndarray:
        return np.where(self.probability > 0.5, self.positive, self.negative)


@dataclass(frozen=True, eq=False)
class Result:
    """One classifier's validation. `performance`, the numeric columns of `performance.tsv`, follows from `scores`.

    The rest is one prediction for each tested person: their cohort `rows`, the `truth`, and the mean `probability` of
    `positive`. The scores' `row` is the cohort's too.
    """

    key: ClassifierKey
    positive: str
    negative: str
    scores: FoldScores
    performance: Mapping[str, float]

    @property
    def rows(self) -> np.ndarray:
        return self.scores.people

    @cached_property
    def truth(self) -> np.ndarray:
        return self.scores.by_person(self.scores.truth) > 0

    @cached_property
    def probability(self) -> np.ndarray:
        return self.scores.by_person(self.scores.probability)

    @property
    def predicted(self) -> np.ndarray:
        return self.probability > 0.5

    @property
    def predictions(self) -> Predictions:
        truth = np.where(self.truth, self.positive, self.negative)
        return Predictions(self.key, self.positive, self.negative, self.rows, truth, self.probability)


@dataclass(frozen=True, eq=False)
class Multiclass:
    """The result of telling three or more groups apart.

    `confusion` counts people by (true group, predicted group), both in the order of `groups`. It is the mean over any
    repeats.
    """

    key: ClassifierKey
    groups: tuple[str, ...]
    confusion: np.ndarray

    @property
    def accuracy(self) -> float:
        return float(np.trace(self.confusion) / self.confusion.sum())

    @property
    def balanced_accuracy(self) -> float:
        sizes = self.confusion.sum(axis=1)
        return float(np.mean(np.diagonal(self.confusion)[sizes > 0] / sizes[sizes > 0]))


@dataclass(frozen=True)
class Comparison:
    """McNemar's test on `n` people, of whom `only_first` were right by the first classifier alone.

    `second` is None for the test against chance. A baseline is always second, and if it does no better than chance,
    chance takes its place and it is `counted_as_chance`.
    """

    first: ClassifierKey
    second: ClassifierKey | None
    n: int
    only_first: int
    only_second: int
    p_exact: float
    p_yates: float
    p_exact_holm: float
    p_yates_holm: float
    counted_as_chance: bool = False


@dataclass(frozen=True, eq=False)
class WeightMap:
    """A final classifier's weights and their tests: a `table` by region and, for voxels, the files of its `images`."""

    key: ClassifierKey
    table: Mapping[str, Any]
    images: Mapping[str, Path]


@dataclass(frozen=True, eq=False)
class Classification:
    """All results of the classifiers. `notes` say what was skipped and why; `alerts`, what may mislead.

    The last three fields are for the methods text: what the baseline saw, the feature sets that lost a slope in age,
    and whether any site got an offset.
    """

    results: tuple[Result, ...] = ()
    multiclass: tuple[Multiclass, ...] = ()
    comparisons: tuple[Comparison, ...] = ()
    maps: tuple[WeightMap, ...] = ()
    notes: tuple[str, ...] = ()
    unclassified: tuple["Unclassified", ...] = ()
    alerts: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()
    detrended: tuple[str, ...] = ()
    corrects_sites: bool = False


@dataclass(frozen=True)
class Unclassified:
    """Someone with usable measures who is left out of some classifiers."""

    scan: Observation
    contrast: str
    features: str
    reason: str
