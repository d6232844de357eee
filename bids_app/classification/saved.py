"""Classifiers that were fitted to one cohort, applied to another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bids_app.classification.classifier import Classifier, decision_values
from bids_app.classification.contrasts import Contrast
from bids_app.classification.correction import Training
from bids_app.classification.features import BASELINE_SET, MIN_MEASURED, ON_EVERYONE, Channel, FeatureSet, People
from bids_app.classification.probability import RULES, from_log_odds
from bids_app.classification.results import VALIDATION, Result
from bids_app.cohort.cohort import Cohort
from bids_app.cohort.summary import CohortSummary

FEW_PEOPLE = 30  # in the smaller group; with fewer, a sensitivity's 95% interval can be over 35 points wide
MAX_SIZE_RATIO = 30  # to the training mean: far beyond any disease, and well short of mL against mm³


@dataclass(frozen=True, eq=False)
class SavedClassifiers:
    """The classifiers of one source, feature set and contrast, by modality. Voxels have no `columns`.

    The rest describes the people whom they were fitted to, and holds no number that is one person's own: a range of
    `ages` that covers theirs, their `scanners`, the size of their `smaller_group`, and the `cohort`. Format 1 lacks
    the last two. `validation` tells how well each modality did among them.
    """

    source: str
    features: str
    contrast: Contrast
    columns: tuple[str, ...]
    classifiers: Mapping[str, Classifier]
    ages: tuple[float, ...]
    scanners: tuple[str, ...]
    validation: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    smaller_group: int | None = None
    cohort: CohortSummary | None = None

    @classmethod
    def of(
        cls, features: FeatureSet, contrast: Contrast, classifiers: Mapping[str, Classifier], training: Training
    ) -> "SavedClassifiers":
        """Describe classifiers by their training people. `with_cohort` adds what only the cohort knows of those."""
        return cls(
            features.source,
            features.name,
            contrast,
            features.columns,
            {modality: _without_unused(classifier) for modality, classifier in classifiers.items()},
            ages=(),
            scanners=tuple(np.unique(training.people.scanner[training.rows]).tolist()),
            smaller_group=int(np.bincount(training.positive).min()),
        )

    def with_cohort(self, cohort: Cohort, rows: np.ndarray) -> "SavedClassifiers":
        """Return a copy that describes the `rows` that it was fitted to. A wild age does not widen the range."""
        ages = CohortSummary.of(cohort, rows[~cohort.unfitted[rows]]).ages
        return replace(self, ages=ages, cohort=replace(CohortSummary.of(cohort, rows), ages=ages))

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
        """Return everyone's probability by modality, at equal priors.

        It is NaN for someone who lacks most features, or whose features are `in_other_units`.
        """
        features, everyone = self._aligned(features), np.arange(len(people.age))
        usable = {name: one for name, one in self.classifiers.items() if set(one.parts) <= set(features.channels)}
        decisions = decision_values(features, people, [(classifier, everyone) for classifier in usable.values()])
        log_odds, alike = {}, ~self.in_other_units(features, len(everyone))
        for (modality, classifier), values in zip(usable.items(), decisions, strict=True):
            shares = [_measured(features.channels[name], part.scales > 0) for name, part in classifier.parts.items()]
            scored = alike & (np.min(shares, axis=0) >= MIN_MEASURED)
            log_odds[modality] = np.where(scored, classifier.log_odds(values), np.nan)
        return from_log_odds(log_odds)

    def in_other_units(self, features: FeatureSet, people: int) -> np.ndarray:
        """Mark the people half or more of whose measures are of another order than the training people's."""
        if self.set_name == BASELINE_SET or not self.columns:
            return np.zeros(people, bool)
        modality = "gm" if "gm" in self.classifiers else "table"
        part, (table,) = self.classifiers[modality].parts[modality], self._aligned(features).channels[modality].blocks()
        sized = part.means * part.scales > 1  # nothing can be said of a feature that is often near zero
        ratios = table[:, sized] / part.means[sized]
        strange = ((ratios > MAX_SIZE_RATIO) | (ratios < 1 / MAX_SIZE_RATIO)).sum(axis=1)
        return 2 * strange >= np.maximum(np.isfinite(ratios).sum(axis=1), 1)

    def cautions(self, features: FeatureSet, people: People, cohort: Cohort) -> dict[str, list[str]]:
        """Return, for each modality, the reasons to trust each scan's probability less, in words."""
        shared: dict[Any, Any] = {**cohort.cautioned, **(self.cohort.cautions(cohort) if self.cohort else {})}
        if self.smaller_group and self.smaller_group < FEW_PEOPLE:
            shared[f"few people in training: {self.smaller_group} in the smaller group"] = np.ones(len(cohort), bool)
        if self.ages:
            low, high = self.ages
            shared[f"age outside the training range ({low:g} to {high:g})"] = (people.age < low) | (people.age > high)
            shared["age unknown"] = np.isnan(people.age)
        if any(self.scanners):
            shared["site not seen in training"] = ~np.isin(people.scanner, self.scanners)
        channels, found = self._aligned(features).channels, {}
        for modality in (*self.classifiers, *RULES):
            machine = self.classifiers.get("concatenation" if modality in RULES else modality)
            if machine and set(machine.parts) <= set(channels):
                kinds = {None, *(kind for name in machine.parts for kind in self._kinds(name))}
                reasons = {str(one): rows for one, rows in shared.items() if getattr(one, "kind", None) in kinds}
                if self.columns:
                    lacks = [_measured(channels[name], part.scales > 0) < 1 for name, part in machine.parts.items()]
                    reasons["missing features taken as the training mean"] = np.any(lacks, axis=0)
                found[modality] = ["; ".join(why for why in reasons if reasons[why][row]) for row in range(len(cohort))]
        return found

    def _kinds(self, channel: str) -> tuple[str, ...]:
        """Return the kinds of measure that a channel rests on."""
        return ("volume", self.option) if channel in ("gm", "table") else ("volume", "flow")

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


def _without_unused(classifier: Classifier) -> Classifier:
    """Forget the means of unused features, which may have been measured in one person alone."""
    parts = {name: replace(part, means=part.means * (part.scales > 0)) for name, part in classifier.parts.items()}
    return replace(classifier, parts=parts)


def _measured(channel: Channel, used: np.ndarray) -> np.ndarray:
    """Return each person's share of the `used` features that are not missing, which is 1 if none is used."""
    counts, start = [], 0
    for block in channel.blocks():
        counts.append((~np.isfinite(block) & used[start : start + block.shape[1]]).sum(axis=1))
        start += block.shape[1]
    return 1 - np.sum(counts, axis=0) / max(used.sum(), 1)
