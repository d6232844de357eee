"""McNemar's tests, between classifiers and against chance."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.special import bdtr, chdtrc

from bids_app.classification.results import Comparison, Result


def mcnemar(only_first: int, only_second: int) -> tuple[float, float]:
    """Return McNemar's two-sided p from the discordant counts: the exact binomial one, and that
    with Yates' correction.
    """
    discordant = only_first + only_second
    if discordant == 0:
        return 1.0, 1.0
    exact = min(2 * float(bdtr(min(only_first, only_second), discordant, 0.5)), 1.0)
    return exact, float(chdtrc(1, max(abs(only_first - only_second) - 1, 0) ** 2 / discordant))


def holm(p: np.ndarray) -> np.ndarray:
    """Adjust one family of p values by Holm's step-down method."""
    order = np.argsort(p)
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return adjusted


def compare(results: Sequence[Result]) -> list[Comparison]:
    """Run all of McNemar's tests.

    Each contrast and scheme has three families: against chance, against the baseline, and between the others.
    """
    families = defaultdict(list)
    for result in results:
        families[result.key.contrast, result.key.cv].append(result)
    comparisons = []
    for family in families.values():
        imaged = [result for result in family if not result.key.is_baseline]
        comparisons += _tested([(result, None) for result in family])
        comparisons += _tested([(result, baseline) for result in imaged if (baseline := _baseline(result, family))])
        comparisons += _tested([pair for pair in combinations(imaged, 2) if _comparable(*pair)])
    return comparisons


def _baseline(result: Result, family: Sequence[Result]) -> Result | None:
    """Return the baseline on the fewest people that tested all of this result's, if there is one."""
    covering = [one for one in family if one.key.is_baseline and np.isin(result.rows, one.rows).all()]
    return min(covering, key=lambda one: len(one.rows), default=None)


def _comparable(first: Result, second: Result) -> bool:
    """Tell whether two results are on the same people, and differ only in source, in features or in modality."""
    one, other = first.key, second.key
    differences = (one.source != other.source) + (one.features != other.features) + (one.modality != other.modality)
    tabular = {one.modality, other.modality} in ({"table"}, {"table", "gm"})
    return (differences == 1 or tabular) and np.array_equal(first.rows, second.rows)


def _counts_as_chance(result: Result | None) -> bool:
    """Tell whether this is a baseline that does no better than chance. To beat it would prove nothing."""
    if result is None or not result.key.is_baseline:
        return False
    return min(result.performance["auc"], result.performance["balanced_accuracy"]) <= 0.5


def _discordant(first: Result, second: Result | None) -> tuple[int, int]:
    """Count the people whom one alone got right. Over repeats, each counts by how much more often that was so."""
    scores = first.scores
    right = scores.by_person(scores.right)
    if second is None or _counts_as_chance(second):
        guessed = scores.by_person(_right_by_chance(first))
        return round(right @ (1 - guessed)), round((1 - right) @ guessed)
    lead = right - second.scores.by_person(second.scores.right)[np.isin(second.rows, first.rows)]
    return round(lead[lead > 0].sum()), round(-lead[lead < 0].sum())


def _right_by_chance(result: Result) -> np.ndarray:
    """Return how often a rival is right that says "positive" as often as the classifier does, but blindly.

    Where sites are left out it does so at each site, or a site's shift would pass for skill.
    """
    scores = result.scores
    strata = scores.fold * (result.key.cv == "site")
    said = np.bincount(strata, (scores.log_odds > 0) & scores.tested)[strata]
    share = said / np.maximum(np.bincount(strata, scores.tested)[strata], 1)
    return np.where(scores.truth, share, 1 - share)


def _tested(pairs: Sequence[tuple[Result, Result | None]]) -> list[Comparison]:
    counts = [_discordant(*pair) for pair in pairs]
    exact, yates = np.array([mcnemar(*count) for count in counts]).reshape(-1, 2).T
    tests = np.column_stack([exact, yates, holm(exact), holm(yates)]).tolist()
    return [
        replace(
            Comparison(first.key, second.key if second else None, len(first.rows), *count, *p),
            counted_as_chance=_counts_as_chance(second),
        )
        for (first, second), count, p in zip(pairs, counts, tests, strict=True)
    ]
