"""The connected sets of significant voxels in a map, and the regions that they lie in."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bids_app.cohort.voxels import ALPHA
from bids_app.imaging.volume import Volume, apply_matrix
from bids_app.templates.structures import STRUCTURES, labels_of

MOST_REGIONS = 10  # that are named for one cluster
NAMES = {structure.label: structure.name for structure in STRUCTURES}


@dataclass(frozen=True)
class Cluster:
    """Touching voxels of one `sign`. `peak` is where |t| is largest, in mm, and `p_fwe` is the smallest in it.

    `regions` gives the share of it that lies in each of its main regions, the largest first.
    """

    sign: int
    volume_ml: float
    peak_t: float
    peak: tuple[float, float, float]
    peak_region: str
    p_fwe: float
    regions: dict[str, float]


def nearest_grey(labels: np.ndarray) -> np.ndarray:
    """Give every voxel the label of the nearest grey matter structure: smoothing spreads an effect beyond its edge."""
    other = ~np.isin(labels, labels_of("cortex", "deep_grey", "cerebellar_grey"))
    return labels[tuple(ndimage.distance_transform_edt(other, return_distances=False, return_indices=True))]


def find_clusters(t: Volume, p_fwe: Volume, labels: np.ndarray) -> list[Cluster]:
    """Return the clusters with a family-wise p under 0.05, the largest first. `labels` are on the grid of `t`."""
    voxel_ml, clusters = float(np.prod(t.grid.spacing)) / 1000, []
    for sign in (-1, 1):
        numbers, _ = ndimage.label((p_fwe.data < ALPHA) & (sign * t.data > 0), np.ones((3, 3, 3)))
        for voxels in ndimage.value_indices(numbers, ignore_value=0).values():
            peak = tuple(axis[np.argmax(sign * t.data[voxels])] for axis in voxels)
            present, counts = np.unique(labels[voxels], return_counts=True)
            shares = {NAMES[present[i]]: counts[i] / counts.sum() for i in np.argsort(-counts)}
            clusters.append(
                Cluster(
                    sign,
                    voxel_ml * counts.sum(),
                    float(t.data[peak]),
                    tuple(apply_matrix(t.affine, np.array(peak)).tolist()),
                    NAMES[labels[peak]],
                    float(p_fwe.data[voxels].min()),
                    dict(list(shares.items())[:MOST_REGIONS]),
                )
            )
    return sorted(clusters, key=lambda cluster: -cluster.volume_ml)
