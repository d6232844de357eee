"""Fitting linear classifiers to many training folds in two passes over the features, and applying them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bids_app.classification.columns import project
from bids_app.classification.correction import Correction, Training, fit_correction, replicating_share
from bids_app.classification.features import Channel, FeatureSet, People, Preprocessing
from bids_app.classification.gram import add_lower_product, mirror
from bids_app.classification.machine import Machine, fit_machine
from bids_app.classification.sites import shrunk_offsets


@dataclass(frozen=True, eq=False)
class Weights:
    """The linear weights of one channel. They hold sums over the training people, and nobody's own values.

    The part is ``(values - means) * scales @ weights - age_effect * (age - mean_age)``. A missing value or age
    counts as the mean.
    """

    weights: np.ndarray
    means: np.ndarray
    scales: np.ndarray
    mean_age: float
    age_effect: float


@dataclass(frozen=True, eq=False)
class Classifier:
    """A fitted and calibrated linear classifier.

    The decision value is the sum of the `parts`, by channel, and the `intercept`, less the scanner's effect. An unknown
    scanner has none. `cost` is the chosen C.
    """

    parts: Mapping[str, Weights]
    intercept: float
    site_effects: Mapping[str, float]
    cost: float
    slope: float
    offset: float

    def without_features(self, people: People, rows: np.ndarray) -> np.ndarray:
        """Return the decision values of these people if all their features were at the means."""
        sites = np.array([self.site_effects.get(scanner, 0.0) for scanner in people.scanner[rows].tolist()])
        ages = sum(part.age_effect * np.nan_to_num(people.age[rows] - part.mean_age) for part in self.parts.values())
        return self.intercept - sites - ages

    def log_odds(self, decisions: np.ndarray) -> np.ndarray:
        """Turn decision values into log odds of the positive class, at equal priors."""
        return self.slope * decisions + self.offset


def fit_classifiers(features: FeatureSet, trainings: Sequence[Training]) -> list[dict[str, Classifier]]:
    """Fit a classifier for each modality to each training fold. The folds share each reading of a block."""
    fitted = {
        name: fit_grams(channel, features.preprocessing, trainings) for name, channel in features.channels.items()
    }
    classifiers: list[dict[str, Classifier]] = [{} for _ in trainings]
    for modality, names in features.machines.items():
        machines = [
            fit_machine(
                joined([fitted[name][0][n] for name in names]),
                training.positive,
                training.own_sites,
                features.preprocessing.hard_margin,
                replicating_share([correction for name in names for correction in fitted[name][1][n]]),
            )
            for n, training in enumerate(trainings)
        ]
        weights = {name: _weights(features.channels[name], fitted[name][1], trainings, machines) for name in names}
        for n, (training, machine) in enumerate(zip(trainings, machines, strict=True)):
            own = {name: (weights[name][n], fitted[name][1][n]) for name in names}
            classifiers[n][modality] = _assemble(own, training, machine)
    return classifiers


def decision_values(
    features: FeatureSet, people: People, requests: Sequence[tuple[Classifier, np.ndarray]]
) -> list[np.ndarray]:
    """Return the decision values of each classifier for the rows given with it."""
    decisions = [classifier.without_features(people, rows) for classifier, rows in requests]
    for name in sorted({name for classifier, _ in requests for name in classifier.parts}):
        start = 0
        for block in features.channels[name].blocks():
            span = slice(start, start + block.shape[1])
            for total, (classifier, rows) in zip(decisions, requests, strict=True):
                if part := classifier.parts.get(name):
                    total += project(block, rows, part.weights[span] * part.scales[span], part.means[span])
            start = span.stop
    return [np.asarray(total) for total in decisions]


def fit_grams(
    channel: Channel, preprocessing: Preprocessing, trainings: Sequence[Training], rows: np.ndarray | None = None
) -> tuple[list[np.ndarray], list[list[Correction]]]:
    """Return each fold's Gram matrix, among `rows` or else its training people, and its fitted correction of each
    block.
    """
    grams = [np.zeros((len(training.rows if rows is None else rows),) * 2) for training in trainings]
    corrections: list[list[Correction]] = [[] for _ in trainings]
    for block, support in channel.supported_blocks():
        for training, gram, fitted in zip(trainings, grams, corrections, strict=True):
            correction, prepared = fit_correction(block, support, channel.min_support, preprocessing, training)
            add_lower_product(gram, prepared if rows is None else correction.apply(block, training, rows))
            fitted.append(correction)
    for gram in grams:
        mirror(gram)
    return grams, corrections


def joined(grams: Sequence[np.ndarray]) -> np.ndarray:
    """Return the Gram matrix of concatenated features."""
    return sum(grams[1:], grams[0])


def _weights(
    channel: Channel, corrections: list[list[Correction]], trainings: Sequence[Training], machines: list[Machine]
) -> list[list[np.ndarray]]:
    """Return each fold's weights of each block."""
    weights: list[list[np.ndarray]] = [[] for _ in trainings]
    for number, block in enumerate(channel.blocks()):
        for own, fitted, training, machine in zip(weights, corrections, trainings, machines, strict=True):
            own.append(fitted[number].weights(block, training, machine.coefficients))
    return weights


def _assemble(
    channels: Mapping[str, tuple[list[np.ndarray], list[Correction]]], training: Training, machine: Machine
) -> Classifier:
    """Put a classifier together from each channel's weights and corrections, block by block."""
    parts, offsets = {}, -machine.shifts
    for name, (weights, corrections) in channels.items():
        blocks = list(zip(weights, corrections, strict=True))
        offsets += sum(fitted.offsets @ (own * fitted.scales) for own, fitted in blocks if len(fitted.offsets))
        parts[name] = Weights(
            weights=np.concatenate([fitted.spread(own) for own, fitted in blocks]),
            means=np.concatenate([fitted.means for fitted in corrections]),
            scales=np.concatenate([fitted.spread(fitted.scales) for fitted in corrections]),
            mean_age=training.mean_age,
            age_effect=float(sum(fitted.slopes @ (own * fitted.scales) for own, fitted in blocks)),
        )
    mean, effects = shrunk_offsets(offsets, np.bincount(training.own_sites), machine.variance)
    site_effects = dict(zip(training.sites.tolist(), effects.tolist(), strict=False))
    return Classifier(parts, -mean, site_effects, machine.cost, machine.slope, machine.offset)
