"""Threshold-free cluster enhancement (Smith and Nichols, 2009), of both signs, in one pass over the voxels."""

import numpy as np

from bids_app.imaging.jit import inline, kernel
from bids_app.imaging.prefetch import prefetch

AHEAD = 8  # voxels, which come in no order that the processor could foresee
STEPS = 100  # thresholds up to the map's largest value, as in FSL and nilearn


def face_neighbours(mask: np.ndarray) -> np.ndarray:
    """Return the places (voxels, 6) of each voxel's neighbours among the mask's voxels; their count stands for none."""
    count = int(mask.sum())
    places = np.full(np.add(mask.shape, 2), count, np.uint32)
    places[1:-1, 1:-1, 1:-1][mask] = np.arange(count)
    shifted = (np.roll(places, step, axis)[1:-1, 1:-1, 1:-1][mask] for axis in range(3) for step in (-1, 1))
    return np.column_stack(list(shifted))


def enhance(t: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Return each voxel's sum, over the thresholds that it reaches, of √(its cluster's voxels) times the threshold².

    The sum has the sign of `t` (voxels,).
    """
    return _enhance(np.ascontiguousarray(t, np.float32), neighbours)


def cluster_support(t: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Return the enhancement as an integral over thresholds. Unlike the sum, it can be compared between maps."""
    return enhance(t, neighbours) * (float(np.abs(t).max()) / STEPS)


@inline
def _root(links: np.ndarray, voxel: int) -> int:
    while links[voxel] != voxel:
        links[voxel] = links[links[voxel]]
        voxel = links[voxel]
    return voxel


@kernel
def _by_level(t: np.ndarray, top: float) -> tuple[np.ndarray, np.ndarray]:
    """Sort the voxels by the number of thresholds that they reach, and return where each number starts."""
    levels, starts = np.empty(len(t), np.uint8), np.zeros(STEPS + 3, np.uint32)
    for voxel in range(len(t)):
        levels[voxel] = np.uint8(abs(np.float64(t[voxel])) * STEPS / top + 1e-9)  # the peak reaches the last
    for reached in levels:
        starts[reached + 2] += 1
    for level in range(STEPS + 2):
        starts[level + 1] += starts[level]
    order = np.empty(len(t), np.uint32)
    for voxel in range(len(t)):
        order[starts[levels[voxel] + 1]] = voxel
        starts[levels[voxel] + 1] += 1
    return order, starts


@kernel
def _enhance(t: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Lower the threshold, and join clusters as they touch.

    A cluster's root holds the sum that it would end with if it grew no more. A root that joins another keeps only its
    difference from that one, so nothing is ever added to all of a cluster's voxels.
    """
    count, top = len(t), 0.0
    for value in t:
        top = max(top, abs(np.float64(value)))
    sums = np.zeros(count)
    if top == 0:
        return sums
    order, starts = _by_level(t, top)
    sides, links = np.zeros(count + 1, np.int8), np.empty(count, np.uint32)
    sizes, extents = np.ones(count, np.uint32), np.ones(count)
    joined, joined_to, joins = np.empty(count, np.uint32), np.empty(count, np.uint32), 0
    touching, faces = np.empty(7, np.uint32), neighbours.reshape(-1)
    for level in range(STEPS, 0, -1):
        below = (top / STEPS) ** 2 * (level * (level + 1) * (2 * level + 1) // 6)  # the squared thresholds to come
        for place in range(starts[level], starts[level + 1]):
            voxel, soon = order[place], order[min(place + AHEAD, count - 1)]
            prefetch(faces, 6 * soon)
            prefetch(sums, soon)
            prefetch(extents, soon)
            prefetch(sizes, soon)
            side, found = 1 if t[voxel] > 0 else -1, 0
            for face in range(6):  # without a branch, which could not be predicted
                touching[found] = neighbours[voxel, face]
                found += sides[neighbours[voxel, face]] == side
            sides[voxel], links[voxel], sums[voxel], own = side, voxel, below, voxel
            for face in range(found):
                other = _root(links, touching[face])
                if other != own:
                    own, other = (own, other) if sizes[own] > sizes[other] else (other, own)
                    sizes[own] += sizes[other]
                    extent = np.sqrt(np.float64(sizes[own]))
                    sums[own] += (extent - extents[own]) * below
                    sums[other] += (extent - extents[other]) * below - sums[own]
                    links[other], extents[own] = own, extent
                    joined[joins], joined_to[joins] = other, own
                    joins += 1
    for join in range(joins - 1, -1, -1):
        sums[joined[join]] += sums[joined_to[join]]
    for voxel in range(count):
        sums[voxel] *= sides[voxel]
    return sums
