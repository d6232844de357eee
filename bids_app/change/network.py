"""From the changes between pairs of visits to one level for each visit."""

from collections.abc import Sequence

import numpy as np


def linked_groups(count: int, links: Sequence[tuple[int, int]]) -> np.ndarray:
    """Number each of `count` visits by the first visit that a chain of `links` joins it to."""
    groups = np.arange(count)
    for link in links:
        low, high = sorted(groups[list(link)])
        groups[groups == high] = low
    return groups


def fit_levels(
    count: int, links: Sequence[tuple[int, int]], differences: np.ndarray, weights: Sequence[float] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Fit levels (visits, measures) to their `differences` (links, measures), by weighted least squares.

    NaN breaks a link. Also returns the `linked_groups` of each measure: levels compare only within one.
    """
    ends, root = np.array(links, int).reshape(-1, 2), np.sqrt(np.ones(len(links)) if weights is None else weights)
    design = root[:, None] * (np.eye(count)[ends[:, 1]] - np.eye(count)[ends[:, 0]])
    levels, groups = np.zeros((count, differences.shape[1])), np.zeros((count, differences.shape[1]), int)
    patterns, which = np.unique(np.isfinite(differences), axis=1, return_inverse=True)
    for index, known in enumerate(patterns.T):
        columns = which.ravel() == index
        levels[:, columns] = np.linalg.pinv(design[known]) @ (root[:, None] * differences)[np.ix_(known, columns)]
        groups[:, columns] = linked_groups(count, ends[known].tolist())[:, None]
    return levels, groups


def in_largest_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Keep each measure's known values (visits, measures) in the group that has most of them, or the earliest such."""
    sizes = ((groups[:, None] == groups[None]) & np.isfinite(values)[None]).sum(axis=1)
    return np.where(groups == np.take_along_axis(groups, sizes.argmax(axis=0)[None], axis=0), values, np.nan)
