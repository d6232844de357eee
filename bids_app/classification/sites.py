"""How a classifier is kept from reading the site as a disease, or from losing the disease with the site.

It learns from differences within sites alone, so its weights owe nothing to any site's mean. A site's offset is then
one number: its mean score, less the part that its share of patients explains. That part is measured on held-out people.
Offsets fitted to each feature within diagnoses would share their noise with the weights, and so betray the site.
"""

import numpy as np

from bids_app.classification.folds import MIN_TRAINING_CLASS

MIN_SHRUNK_SITES = 4  # shrinking towards a mean gains nothing with fewer (Morris, JASA 1983)


def within_sites(signs: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Return each person's label, 1 or 0, less the share of positives at their site.

    `signs` (..., people) is +1, -1, or 0 for someone left out, and `sites` holds codes from 0. The result sums to zero
    at each site, and its sizes are weights under which the site says nothing of the label.
    """
    rows = np.atleast_2d(signs)
    cells = (sites + (sites.max() + 1) * np.arange(len(rows))[:, None]).ravel()
    positive, counted = rows.ravel() > 0, rows.ravel() != 0
    shares = np.bincount(cells, positive) / np.maximum(np.bincount(cells, counted), 1)
    return ((positive - shares[cells]) * counted).reshape(signs.shape)


def balanced_weights(signs: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Return signed weights whose sizes sum to 1, and under which both classes weigh the same at every site."""
    labels = within_sites(signs, sites)
    return labels / np.maximum(np.abs(labels).sum(axis=-1, keepdims=True), 1.0)  # one pair already sums to 1


def deal(positive: np.ndarray, sites: np.ndarray, parts: int) -> np.ndarray:
    """Deal the people of each class into numbered parts, site after site."""
    places = np.argsort(np.lexsort((sites, positive)))
    return (places - positive * np.count_nonzero(~positive)) % parts


def comparable(signs: np.ndarray, scanners: np.ndarray) -> np.ndarray:
    """Mark the people whose scanner has both classes, or nobody if they are too few to train on."""
    mixed = (signs != 0) & np.isin(scanners, np.intersect1d(scanners[signs > 0], scanners[signs < 0]))
    return mixed & (min((signs[mixed] > 0).sum(), (signs[mixed] < 0).sum()) >= MIN_TRAINING_CLASS)


def shrunk_offsets(offsets: np.ndarray, counts: np.ndarray, variance: float) -> tuple[float, np.ndarray]:
    """Return the mean of the sites' offsets, and each one's distance from it, shrunk where noise could explain it.

    `counts` are the sites' sizes, and `variance` is that of one person's score.
    """
    mean, people, sites = float(np.average(offsets, weights=counts)), counts.sum(), len(counts)
    if sites < MIN_SHRUNK_SITES or variance == 0:
        return mean, offsets - mean
    real = max(counts @ (offsets - mean) ** 2 - (sites - 1) * variance, 0) / (people - counts @ counts / people)
    noise = variance / counts
    return mean, (offsets - mean) * (1 - (sites - 3) / (sites - 1) * noise / (noise + real))
