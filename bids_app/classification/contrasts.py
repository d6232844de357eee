"""Which groups are told apart: `--contrast`, `--conversion`, and the designs whose folds they share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from bids_app.cohort.cohort import Cohort, Observation, Visit
from bids_app.errors import UsageError

MIN_GROUP = 4  # one for each test fold, and two to train on in a holdout
MONTHS_SLACK = 0.5  # a visit dated within half a month of the horizon is on it


@dataclass(frozen=True)
class Contrast:
    """A positive and a negative side, each a group or several pooled. `months` makes it a conversion."""

    positive: tuple[str, ...]
    negative: tuple[str, ...]
    months: float | None = None

    @property
    def name(self) -> str:
        positive, negative = "+".join(self.positive), "+".join(self.negative)
        return f"{positive}:{negative}" if self.months is None else f"{negative}:{positive}:{self.months:g}"

    @property
    def sides(self) -> tuple[str, str]:
        """The names of the positive and the negative side, as the tables write them."""
        if self.months is None:
            return "+".join(self.positive), "+".join(self.negative)
        return "converter", "non_converter"

    @property
    def is_pair(self) -> bool:
        return self.months is None and len(self.positive) == len(self.negative) == 1

    def signs(self, cohort: Cohort, rows: np.ndarray) -> np.ndarray:
        """Return +1 for each of these rows that is positive, -1 for a negative, and 0 for someone on neither side."""
        positive, negative = (_named(cohort, rows, side) for side in (self.positive, self.negative))
        if self.months is None:
            return positive.astype(int) - negative
        targets = {cohort.find_group(name) or name for name in self.positive}
        scans = (cohort.scans[row] for row in rows)
        outcomes = [_outcome(scan, cohort.visits.get(scan.participant, ()), targets, self.months) for scan in scans]
        return negative * np.array(outcomes, int)

    def unfollowed(self, cohort: Cohort, rows: np.ndarray) -> np.ndarray:
        """Mark the rows that are left out of a conversion because nobody knows whether they converted in time."""
        return _named(cohort, rows, self.negative) & (self.signs(cohort, rows) == 0)


@dataclass(frozen=True, eq=False)
class Grouping:
    """Classes that share their folds: the two sides of a contrast, or three or more groups with every pair of them.

    `classes` is each row's place in `names`, or -1. `pairs` gives each contrast's positive and negative class.
    """

    names: tuple[str, ...]
    classes: np.ndarray
    pairs: dict[Contrast, tuple[int, int]]

    def signs(self, contrast: Contrast) -> np.ndarray:
        positive, negative = self.pairs[contrast]
        return (self.classes == positive).astype(int) - (self.classes == negative)


def choose_contrasts(cohort: Cohort, contrasts: Sequence[str], conversions: Sequence[str]) -> list[Contrast]:
    """Return the contrasts that the options name.

    By default it is every pair of groups, with the controls as negatives.
    """
    groups = sorted(set(cohort.groups.tolist()) - {""}, key=lambda group: (group == cohort.control, group))
    every_pair = [Contrast((positive,), (negative,)) for positive, negative in combinations(groups, 2)]
    chosen = [_parse_contrast(text, cohort) for text in contrasts] or every_pair
    return list(dict.fromkeys([*chosen, *(_parse_conversion(text, cohort) for text in conversions)]))


def make_groupings(signs: dict[Contrast, np.ndarray]) -> Iterator[Grouping]:
    """Decide which contrasts share their folds. All the pairs of three or more groups do; any other has its own."""
    pairs = [contrast for contrast in signs if contrast.is_pair]
    names = tuple(sorted({name for contrast in pairs for name in contrast.sides}))
    distinct = {frozenset(contrast.sides) for contrast in pairs}
    shared = pairs if len(names) >= 3 and len(distinct) == len(names) * (len(names) - 1) // 2 else []
    if shared:
        places = {contrast: (names.index(contrast.sides[0]), names.index(contrast.sides[1])) for contrast in shared}
        classes = np.full(len(signs[shared[0]]), -1)
        for contrast, (positive, negative) in places.items():
            classes[signs[contrast] > 0], classes[signs[contrast] < 0] = positive, negative
        yield Grouping(names, classes, places)
    for contrast, own in signs.items():
        if contrast not in shared:
            yield Grouping(contrast.sides, np.select([own > 0, own < 0], [0, 1], -1), {contrast: (0, 1)})


def too_small(contrast: Contrast, signs: np.ndarray) -> str | None:
    """Return the reason why this contrast cannot be cross-validated, or None if it can."""
    for side, count in zip(contrast.sides, ((signs > 0).sum(), (signs < 0).sum()), strict=True):
        if count < MIN_GROUP:
            return f"{side} has {count} {'person' if count == 1 else 'people'}, too few to cross-validate ({MIN_GROUP})"
    return None


def _named(cohort: Cohort, rows: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    return np.isin(cohort.groups[rows], [cohort.find_group(name) or name for name in names])


def _outcome(scan: Observation, visits: Sequence[Visit], targets: set[str], months: float) -> int:
    """Return +1 if diagnosed within `months` of the scan, -1 if not although followed that long, and 0 if unknown."""
    later = [(visit.months - scan.months, visit.group) for visit in visits if visit.group]
    if any(0 < elapsed <= months + MONTHS_SLACK and group in targets for elapsed, group in later):
        return 1
    if any(np.isnan(elapsed) and group in targets for elapsed, group in later):
        return 0
    return -1 if any(elapsed >= months - MONTHS_SLACK for elapsed, _ in later) else 0


def _parse_contrast(text: str, cohort: Cohort) -> Contrast:
    sides = text.split(":")
    if len(sides) != 2:
        raise UsageError(f"--contrast {text} must be POSITIVE:NEGATIVE, such as AD:CN or AD+FTD:CN.")
    return Contrast(*_two_sides(sides, cohort, f"--contrast {text}", set(cohort.groups.tolist())))


def _parse_conversion(text: str, cohort: Cohort) -> Contrast:
    *sides, months = text.split(":")
    if len(sides) != 2 or not months.replace(".", "", 1).isdecimal() or float(months) == 0:
        raise UsageError(f"--conversion {text} must be FROM:TO:MONTHS, such as MCI:AD:36.")
    diagnoses = {visit.group for visits in cohort.visits.values() for visit in visits} | set(cohort.groups.tolist())
    start, end = _two_sides(sides, cohort, f"--conversion {text}", diagnoses)
    return Contrast(end, start, float(months))


def _two_sides(
    sides: list[str], cohort: Cohort, option: str, groups: set[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    known = {group.casefold(): group for group in sorted(groups) if group}

    def find(name: str) -> str | None:
        return known.get((cohort.find_group(name) or name.strip()).casefold())

    def pooled(side: str) -> Iterator[str]:
        for name in [side] if find(side) else side.split("+"):  # a group's own name may hold a plus, as in "Aβ+"
            if not (group := find(name)):
                listed = ", ".join(known.values()) or "none"
                raise UsageError(f'{option} names "{name}", which is not a group. The groups are: {listed}.')
            yield group

    first, second = (tuple(dict.fromkeys(pooled(side))) for side in sides)
    if set(first) & set(second):
        raise UsageError(f"{option} has a group on both sides. Name each group once.")
    return first, second
