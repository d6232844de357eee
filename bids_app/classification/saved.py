"""Classifiers that were fitted to one cohort, applied to another."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bids_app.classification.classifier import Classifier, decision_values
from bids_app.classification.contrasts import Contrast
from bids_app.classification.correction import MIN_MEASURED
from bids_app.classification.features import ON_EVERYONE, Channel, FeatureSet, People
from bids_app.classification.probability import from_log_odds
from bids_app.classification.results import VALIDATION, Result


@dataclass(frozen=True, eq=False)
class SavedClassifiers:
    """The classifiers of one source, feature set and contrast, by modality. Voxels have no `columns`.

    `ages` is the range, in whole years, and `scanners` are those, of the people it was fitted to. `validation`
    tells how well each modality did among them.
    """

    source: str
    features: str
    contrast: Contrast
    columns: tuple[str, ...]
    classifiers: Mapping[str, Classifier]
    ages: tuple[float, ...]
    scanners: tuple[str, ...]
    validation: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        features: FeatureSet,
        contrast: Contrast,
        classifiers: Mapping[str, Classifier],
        people: People,
        rows: np.ndarray,
    ) -> "SavedClassifiers":
        """Describe classifiers that were fitted to these `rows`."""
        ages = people.age[rows][np.isfinite(people.age[rows])]
        span = (float(np.floor(ages.min())), float(np.ceil(ages.max()))) if len(ages) else ()
        scanners = tuple(np.unique(people.scanner[rows]).tolist())
        return cls(features.source, features.name, contrast, features.columns, classifiers, span, scanners)

    def with_validation(self, results: Sequence[Result]) -> "SavedClassifiers":
        """Return a copy that also holds its performance, under the first scheme that has results."""
        validation = {
            result.key.modality: {"cv": result.key.cv, **{name: result.performance[name] for name in VALIDATION}}
            for result in reversed(results)
            if result.key[:3] == (self.source, self.contrast.name, self.features)
        }
        return replace(self, validation=validation)

    @property
    def set_name(self) -> str:
        return self.features.removesuffix(ON_EVERYONE)

    @property
    def option(self) -> str:
        """The value of `--features` that selects it, such as `region` for `region_multiatlas`."""
        return self.features.partition("_")[0]

    def predict(self, features: FeatureSet, people: People) -> dict[str, np.ndarray]:
        """Return everyone's probability by modality, at equal priors. It is NaN for someone who lacks most features."""
        features, everyone = self._aligned(features), np.arange(len(people.age))
        usable = {name: one for name, one in self.classifiers.items() if set(one.parts) <= set(features.channels)}
        decisions = decision_values(features, people, [(classifier, everyone) for classifier in usable.values()])
        log_odds = {}
        for (modality, classifier), values in zip(usable.items(), decisions, strict=True):
            shares = [_measured(features.channels[name], part.scales > 0) for name, part in classifier.parts.items()]
            log_odds[modality] = np.where(np.min(shares, axis=0) >= MIN_MEASURED, classifier.log_odds(values), np.nan)
        return from_log_odds(log_odds)

    def cautions(self, people: People, row: int) -> Iterator[str]:
        """Yield each reason to trust this person's probability less."""
        if self.ages and not self.ages[0] <= people.age[row] <= self.ages[1]:
            known = np.isfinite(people.age[row])
            yield f"age outside the training range ({self.ages[0]:g} to {self.ages[1]:g})" if known else "age unknown"
        if any(self.scanners) and people.scanner[row] not in self.scanners:
            yield "site not seen in training"

    def _aligned(self, features: FeatureSet) -> FeatureSet:
        """Return a table's features in the saved order, with NaN for any that it lacks."""
        if features.columns == self.columns:
            return features
        places = {name: place for place, name in enumerate(features.columns)}
        order = [places.get(name, -1) for name in self.columns]

        def reordered(channel: Channel) -> Channel:
            (table,) = channel.blocks()
            return Channel([np.column_stack([table, np.full(len(table), np.nan)]).take(order, axis=1)])

        return replace(features, channels={name: reordered(channel) for name, channel in features.channels.items()})


def _measured(channel: Channel, used: np.ndarray) -> np.ndarray:
    """Return each person's share of the `used` features that are not missing."""
    counts, start = [], 0
    for block in channel.blocks():
        counts.append((np.isfinite(block) & used[start : start + block.shape[1]]).sum(axis=1))
        start += block.shape[1]
    return np.sum(counts, axis=0) / max(used.sum(), 1)
