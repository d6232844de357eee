"""McNemar's tests, between classifiers and against chance."""

from collections import defaultdict
from collections.abc import Sequence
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

    Each contrast and scheme has two families: against chance, and between classifiers.
    """
    families = defaultdict(list)
    for result in results:
        families[result.key.contrast, result.key.cv].append(result)
    comparisons = []
    for family in families.values():
        comparisons += _tested([(result, None) for result in family])
        comparisons += _tested([pair for pair in combinations(family, 2) if _comparable(*pair)])
    return comparisons


def _comparable(first: Result, second: Result) -> bool:
    """Tell whether two results are on the same people, and differ only in source, in features or in modality."""
    one, other = first.key, second.key
    differences = (one.source != other.source) + (one.features != other.features) + (one.modality != other.modality)
    tabular = {one.modality, other.modality} in ({"table"}, {"table", "gm"})
    baseline = "covariates" in (one.features, other.features)
    return (differences == 1 or tabular or baseline) and np.array_equal(first.rows, second.rows)


def _discordant(first: Result, second: Result | None) -> tuple[int, int]:
    right = first.predicted == first.truth
    if second is None:
        # Chance says "positive" as often as the classifier does, but blindly. These are its expected counts.
        other = np.where(first.truth, first.predicted.mean(), 1 - first.predicted.mean())
    else:
        other = (second.predicted == second.truth).astype(float)
    return round((1 - other[right]).sum()), round(other[~right].sum())


def _tested(pairs: Sequence[tuple[Result, Result | None]]) -> list[Comparison]:
    counts = [_discordant(*pair) for pair in pairs]
    exact, yates = np.array([mcnemar(*count) for count in counts]).reshape(-1, 2).T
    tests = np.column_stack([exact, yates, holm(exact), holm(yates)]).tolist()
    return [
        Comparison(first.key, second.key if second else None, len(first.rows), *count, *p)
        for (first, second), count, p in zip(pairs, counts, tests, strict=True)
    ]
