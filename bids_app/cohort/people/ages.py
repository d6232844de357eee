"""A person's age at each session. Where no table gives it, it advances by whatever tells the time."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import isfinite, isnan, nan

from bids_app.cohort.people.identifiers import Key
from bids_app.dataset.timeline import months_of_label

MAX_MONTHS_AT_ONE_AGE = 12.5  # an age in whole years may stay the same for this long


@dataclass(frozen=True)
class Ages:
    """The ages that are `stated` for sessions or people, and those that are named as at `baseline`, by person.

    `timelines` gives each person's sessions in order, with their months. `elapsed` are months since the baseline.
    """

    stated: Mapping[Key, float]
    baseline: Mapping[str, float]
    timelines: Mapping[str, Mapping[str, float]]
    elapsed: Mapping[Key, float]

    def at(self, key: Key) -> tuple[float, bool]:
        """Return the age in years at a session, and whether it is only that of an earlier one."""
        person, session = key
        if not session:
            return self.stated.get(key, self.baseline.get(person, nan)), False
        timeline, own = self.timelines[person], self._own(person)
        if own and self._is_copied(person):
            first = next(iter(own))
            return self._since_first(key, own[first], from_baseline=self._column_is_baseline)
        if session in own:
            return own[session], False
        for other, age in own.items():
            if not isnan(months := timeline[session] - timeline[other]):
                return age + months / 12, False
        if (person, "") in self.stated:
            return self._since_first(key, self.stated[person, ""], from_baseline=False)
        return self._since_first(key, self.baseline.get(person, nan), from_baseline=True)

    def _since_first(self, key: Key, age: float, from_baseline: bool) -> tuple[float, bool]:
        """Count on from the age at the first session or, if `from_baseline`, at a baseline that may be before it."""
        person, session = key
        timeline = self.timelines[person]
        first = next(iter(timeline))
        months = 0.0 if session == first else timeline[session] - timeline[first]
        if from_baseline:
            starts = (self.elapsed.get((person, first), nan), months_of_label(first))
            months += next(filter(isfinite, starts), 0.0)
        if isnan(months):
            return age, not isnan(age) and months_of_label(session) != 0
        return age + months / 12, False

    def _own(self, person: str) -> dict[str, float]:
        return {one: self.stated[person, one] for one in self.timelines[person] if (person, one) in self.stated}

    def _is_copied(self, person: str) -> bool:
        """Tell whether the age on a person's rows is one age, copied to each."""
        if person not in self._repeats:
            return self._column_is_baseline and len(self._own(person)) == 1
        return self._column_is_copied or self._repeats[person] > MAX_MONTHS_AT_ONE_AGE

    @cached_property
    def _repeats(self) -> dict[str, float]:
        """The people who have one age at several sessions, with the months that those span (0 if unknown)."""
        spans = {}
        for person, timeline in self.timelines.items():
            if len(own := self._own(person)) > 1 and len(set(own.values())) == 1:
                months = [timeline[session] for session in own if isfinite(timeline[session])]
                spans[person] = max(months, default=0) - min(months, default=0)
        return spans

    @cached_property
    def _column_is_copied(self) -> bool:
        return 2 * len(self._repeats) > sum(len(self._own(person)) > 1 for person in self.timelines)

    @cached_property
    def _column_is_baseline(self) -> bool:
        return self._column_is_copied and max(self._repeats.values()) > MAX_MONTHS_AT_ONE_AGE
