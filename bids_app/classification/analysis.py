"""A cohort's whole analysis, cut into tasks that any executor can run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from bids_app.classification.classifier import fit_classifiers
from bids_app.classification.contrasts import Contrast, Grouping
from bids_app.classification.features import MAPPED_MODALITIES, FeatureSet, People
from bids_app.classification.folds import Fold, fewer_folds
from bids_app.classification.metrics import performance
from bids_app.classification.permutation import Significance, chance_p, weight_significance
from bids_app.classification.probability import at_prevalence, couple
from bids_app.classification.results import ClassifierKey, Multiclass, Result
from bids_app.classification.saved import SavedClassifiers
from bids_app.classification.scores import FoldScores
from bids_app.classification.validation import Problem, cross_validate

MAX_BATCH_FOLDS = 25  # enough that reading the features hardly counts, and few enough to share out evenly
Task = Callable[[], Any]
Run = Callable[[Sequence[Task], str], Iterator[Any]]  # runs tasks under a title, and yields their results in order


@dataclass(frozen=True, eq=False)
class Trial:
    """One feature set and one grouping of people, under one cross-validation `scheme`."""

    features: FeatureSet
    grouping: Grouping
    scheme: str
    folds: Sequence[Fold]

    def key(self, contrast: str, modality: str) -> ClassifierKey:
        return ClassifierKey(self.features.source, contrast, self.features.name, modality, self.scheme)


@dataclass(frozen=True, eq=False)
class Final:
    """The classifiers of one contrast and feature set, fitted to everyone, and the tests of their weights.

    `rows` are the cohort's rows of the people whom they learnt from.
    """

    saved: SavedClassifiers
    rows: np.ndarray
    significance: Mapping[str, Significance]


@dataclass(frozen=True, eq=False)
class Analysis:
    """The cross-validation and the final fits of a cohort, cut into tasks.

    `rows` gives the cohort's row of each of `people`. A batch of folds holds at most `batch_mb` megabytes.
    """

    people: People
    rows: np.ndarray
    run: Run
    permutations: int
    seed: int
    prevalence: float | None = None
    batch_mb: float = 500.0

    def evaluate(self, trials: Sequence[Trial]) -> tuple[list[Result], list[Multiclass]]:
        chances = self._test_against_chance(trials)
        results: list[Result] = []
        multiclass: list[Multiclass] = []
        for trial, probabilities in zip(trials, self._cross_validate(trials), strict=True):
            for contrast, by_modality in probabilities.items():
                results += self._results(trial, contrast, by_modality, chances[_chance_key(trial, contrast)])
            if len(trial.grouping.names) > 2:
                multiclass += _multiclass(trial, probabilities)
        return results, multiclass

    def fit(self, jobs: Sequence[tuple[FeatureSet, Grouping]]) -> Iterator[Final]:
        """Fit to everyone. The results come one at a time, since those of voxels are large."""
        tasks = [
            partial(
                _fit_final,
                self._problem(features, grouping, contrast),
                contrast,
                self.rows,
                self.permutations,
                self.seed,
            )
            for features, grouping in jobs
            for contrast in grouping.pairs
        ]
        return self.run(tasks, "Final classifiers and maps")

    def _problem(self, features: FeatureSet, grouping: Grouping, contrast: Contrast) -> Problem:
        return Problem(features, self.people, grouping.signs(contrast))

    def _cross_validate(self, trials: Sequence[Trial]) -> list[dict[Contrast, dict[str, np.ndarray]]]:
        """Return each trial's probabilities for those left out of its folds, by contrast and modality."""
        batches = [{contrast: self._batches(trial, contrast) for contrast in trial.grouping.pairs} for trial in trials]
        # Voxels take far longer than tables, so one estimate of the time left would be wrong for both.
        kinds = ["tables" if trial.features.columns else "voxels" for trial in trials]
        found = {}
        for kind in dict.fromkeys(kinds):
            places = [place for place, own in enumerate(kinds) if own == kind]
            every = [task for place in places for tasks in batches[place].values() for task in tasks]
            done = self.run(every, f"Cross-validation of {kind}")
            for place in places:
                found[place] = {one: _gather(list(islice(done, len(tasks)))) for one, tasks in batches[place].items()}
            next(done, None)  # lets the runner finish
        return [found[place] for place in range(len(trials))]

    def _batches(self, trial: Trial, contrast: Contrast) -> list[Task]:
        problem, folds = self._problem(trial.features, trial.grouping, contrast), trial.folds
        size = int(np.clip(self.batch_mb // problem.megabytes_a_fold(), 1, MAX_BATCH_FOLDS))
        return [partial(cross_validate, problem, folds[start : start + size]) for start in range(0, len(folds), size)]

    def _test_against_chance(self, trials: Sequence[Trial]) -> dict[tuple, dict[str, float]]:
        tasks = {}
        for trial in trials:
            folds = fewer_folds(trial.scheme, list(trial.folds), trial.grouping.classes, self.people, self.seed)
            for contrast in trial.grouping.pairs:
                problem = self._problem(trial.features, trial.grouping, contrast)
                tasks[_chance_key(trial, contrast)] = partial(chance_p, problem, folds, self.permutations, self.seed)
        return dict(zip(tasks, self.run(list(tasks.values()), "Tests against chance"), strict=True))

    def _results(
        self, trial: Trial, contrast: Contrast, probabilities: dict[str, np.ndarray], chance: dict[str, float]
    ) -> Iterator[Result]:
        for modality, probability in probabilities.items():
            scores = FoldScores.of(
                trial.folds, at_prevalence(probability, self.prevalence), trial.grouping.signs(contrast)
            )
            metrics = performance(scores, trial.scheme, self.prevalence) | {"p_chance": chance[modality]}
            key = trial.key(contrast.name, modality)
            yield Result(key, *contrast.sides, replace(scores, row=self.rows[scores.row]), metrics)


def _gather(batches: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {modality: np.concatenate([batch[modality] for batch in batches]) for modality in batches[0]}


def _chance_key(trial: Trial, contrast: Contrast) -> tuple:
    """Return the key of a test against chance. Leave-one-out and repeated folds share one."""
    return trial.features, contrast, "repeated" if trial.scheme == "loo" else trial.scheme


def _multiclass(trial: Trial, probabilities: dict[Contrast, dict[str, np.ndarray]]) -> Iterator[Multiclass]:
    """Combine the classifiers of every pair of groups into confusion matrices. The most probable group wins."""
    names, tested = trial.grouping.names, np.concatenate([fold.is_tested for fold in trial.folds])
    truth = trial.grouping.classes[np.concatenate([fold.left_out for fold in trial.folds])[tested]]
    distinct = {frozenset(pair): contrast for contrast, pair in trial.grouping.pairs.items()}.values()
    for modality in next(iter(probabilities.values())):
        pairs = {trial.grouping.pairs[one]: probabilities[one][modality][tested] for one in distinct}
        confusion = np.zeros((len(names), len(names)), int)
        np.add.at(confusion, (truth, couple(pairs, len(names)).argmax(axis=1)), 1)
        yield Multiclass(trial.key(":".join(names), modality), names, confusion / (trial.folds[-1].repeat + 1))


def _fit_final(problem: Problem, contrast: Contrast, rows: np.ndarray, permutations: int, seed: int) -> Final:
    training = problem.training()
    (classifiers,) = fit_classifiers(problem.features, [training])
    saved = SavedClassifiers.of(problem.features, contrast, classifiers, training)
    mapped = [name for name in problem.features.channels if name in MAPPED_MODALITIES]
    return Final(
        saved, rows[training.rows], {name: weight_significance(problem, name, permutations, seed) for name in mapped}
    )
