"""Head motion through an ASL series, without taking the label or a change of contrast for motion.

Volumes are aligned to others of the same delay, which share their contrast. The small shift that the label fakes
alternates from volume to volume, and is removed (Wang 2012). Each delay, and M0, is then tied to the rest.
"""

from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from bids_app.imaging.arrays import c_ordered
from bids_app.imaging.spline import Spline
from bids_app.imaging.volume import Volume, apply_matrix
from bids_app.perfusion.acquisition import Acquisition, Timing
from bids_app.perfusion.alignment import align_contrasts
from bids_app.perfusion.masks import head_mask, widened
from bids_app.perfusion.realignment import HEAD_RADIUS_MM, Realigner, distance_mm, parameters_of, pose_from

HEAD_MARGIN_MM = 8.0
MAD_TO_SD = 1.4826
LABEL_SHIFT_MM = 3.0  # the shift that a label as strong as the tissue itself might fake
CONTRAST_SHIFT_MM = 1.0  # the shift that mutual information might find between contrasts of a still head
SURE_LINK_MM = 0.15  # the standard error below which neighbours in time tie two contrasts by themselves
LEAST_LINKS = 3
_MEDOID_VOXELS = 4000
_RESTLESS_VOLUMES = 20  # enough to tell whether a head keeps still


@dataclass(frozen=True, eq=False)
class Motion:
    """The motion of the head through a series.

    `poses` maps volume numbers, in time order, to matrices from the corrected head to that volume's (world mm).
    """

    poses: dict[int, np.ndarray]
    centre: np.ndarray  # of the head

    @property
    def displacement_mm(self) -> np.ndarray:
        """The distance of each volume from the corrected position."""
        return np.array([distance_mm(pose, np.eye(4), self.centre) for pose in self.poses.values()])

    @property
    def framewise_mm(self) -> np.ndarray:
        """The distance that the head moved from each volume to the next."""
        return np.array([distance_mm(*pair, self.centre) for pair in pairwise(self.poses.values())])


def volume_at(series: Volume, index: int) -> Volume:
    return series.with_data(c_ordered(series.data[..., index]))


def mean_of(series: Volume, volumes: np.ndarray) -> Volume:
    total = np.zeros_like(series.data[..., 0], np.float32)
    for index in volumes:
        total += series.data[..., index]
    return series.with_data(np.ascontiguousarray(total / len(volumes)))


def moved_back(series: Volume, volumes: np.ndarray, poses: dict[int, np.ndarray], region: np.ndarray) -> np.ndarray:
    """Return these volumes (n, x, y, z) realigned within `region`, with NaN where the head had left
    the field of view.
    """
    stack = np.empty((len(volumes), *region.shape), np.float32)
    voxels, at = np.argwhere(region).astype(np.float32, order="C"), np.flatnonzero(region)
    for data, index in zip(stack, volumes, strict=True):
        data[...] = volume_at(series, index).data
        if not np.allclose(pose := poses.get(index, np.eye(4)), np.eye(4)):
            data.ravel()[at] = Spline(data, exact=True)(voxels, np.linalg.inv(series.affine) @ pose @ series.affine)
    return stack


def estimate_motion(series: Volume, acquisition: Acquisition) -> Motion:
    """Estimate the pose of each control and label of `series` (x, y, z, time).

    Differences and flow maps from the scanner are too noisy to align, and get no pose.
    """
    if acquisition.content != "pairs":
        return Motion({}, series.grid.centre)
    groups = sorted(acquisition.timings, key=lambda timing: -len(timing.controls))
    head = head_mask(mean_of(series, np.concatenate([timing.controls for timing in groups])))
    centre = apply_matrix(series.affine, np.argwhere(head).mean(axis=0))
    region = widened(head, series.grid.spacing, HEAD_MARGIN_MM)
    poses: dict[int, np.ndarray] = {}
    anchor = None
    while groups:
        # The delay with most neighbours among those already placed is the surest next link.
        timing = groups.pop(int(np.argmax([len(_neighbours(group.volumes, poses)) for group in groups])))
        reference, own = align_like(series, timing.volumes, timing.controls, region, acquisition.slice_axis)
        own |= _without_label_shift(own, timing, _label_strength(series, timing, head), centre)
        link = np.eye(4) if anchor is None else link_contrasts(anchor, reference, poses, own, centre)
        poses |= {index: pose @ link for index, pose in own.items()}
        anchor = anchor or reference
    return Motion(_about_median(dict(sorted(poses.items())), centre), centre)


def align_like(
    series: Volume, volumes: np.ndarray, candidates: np.ndarray, region: np.ndarray, slice_axis: int
) -> tuple[Volume, dict[int, np.ndarray]]:
    """Return the most typical of `candidates`, and the pose of each of `volumes` relative to it."""
    voxels = np.argwhere(region)
    some = tuple(voxels[:: 1 + len(voxels) // _MEDOID_VOXELS].T)
    samples = np.array([series.data[..., index][some] for index in candidates])
    chosen = candidates[np.abs(samples - np.median(samples, axis=0)).sum(axis=1).argmin()]
    reference, poses, pose = volume_at(series, chosen), {}, np.eye(4)
    if len(volumes) == 1:
        return reference, {int(chosen): pose}
    realign = Realigner(reference, region, apply_matrix(series.affine, voxels.mean(axis=0)), slice_axis)
    for index in volumes.tolist():
        poses[index] = pose = np.eye(4) if index == chosen else realign(volume_at(series, index), pose)
    return reference, poses


def _label_strength(series: Volume, timing: Timing, head: np.ndarray) -> float:
    control, label = (mean_of(series, volumes).data[head].mean() for volumes in (timing.controls, timing.labels))
    return float(abs(control - label) / max(abs(control), abs(label), np.finfo(np.float32).tiny))


def _without_label_shift(
    poses: dict[int, np.ndarray], timing: Timing, strength: float, centre: np.ndarray
) -> dict[int, np.ndarray]:
    """Return the labels' poses less their steady offset from the controls on either side.

    In a restless head the offset is mostly chance, and real; so it is shrunk to what a label this strong could fake.
    """
    controls, labels = (
        np.array([parameters_of(poses[index], centre) for index in volumes])
        for volumes in (timing.controls, timing.labels)
    )
    offsets = labels - np.column_stack([np.interp(timing.labels, timing.controls, path) for path in controls.T])
    offset = np.median(offsets, axis=0)
    chance = (MAD_TO_SD * np.median(np.abs(offsets - offset), axis=0)) ** 2 / len(offsets)
    fakeable = LABEL_SHIFT_MM * max(strength, 1e-6) / np.repeat([1, HEAD_RADIUS_MM], 3)
    faked = np.clip(offset * fakeable**2 / (fakeable**2 + chance), -2 * fakeable, 2 * fakeable)
    return {int(index): pose_from(found - faked, centre) for index, found in zip(timing.labels, labels, strict=True)}


def _neighbours(volumes: np.ndarray, placed: dict[int, np.ndarray]) -> list[tuple[int, int]]:
    return [(index, other) for index in volumes.tolist() for other in (index - 1, index + 1) if other in placed]


def link_contrasts(
    anchor: Volume, reference: Volume, placed: dict[int, np.ndarray], own: dict[int, np.ndarray], centre: np.ndarray
) -> np.ndarray:
    """Estimate the pose of `reference`, whose contrast is not the `anchor`'s.

    `own` holds poses relative to `reference`. A head is seldom far from where it was a volume ago, and no contrast can
    bias that. Mutual information decides where there are too few such neighbours, unless it finds no more than a change
    of contrast could fake.
    """
    links = np.array(
        [
            parameters_of(np.linalg.inv(own[index]) @ placed[other], centre)
            for index, other in _neighbours(np.array(list(own), int), placed)
        ]
    ).reshape(-1, 6)
    expected = pose_from(np.median(links, axis=0), centre) if len(links) else np.eye(4)
    if len(links) >= LEAST_LINKS:
        spread = np.median([distance_mm(pose_from(link, centre), expected, centre) for link in links])
        if spread / np.sqrt(len(links)) < SURE_LINK_MM:
            return expected
    measured = align_contrasts(anchor, reference, expected)
    steps = Motion(dict(islice(placed.items(), _RESTLESS_VOLUMES)), centre).framewise_mm
    restless = len(steps) > 1 and np.median(steps) > CONTRAST_SHIFT_MM
    return measured if restless or distance_mm(measured, expected, centre) > CONTRAST_SHIFT_MM else expected


def _about_median(poses: dict[int, np.ndarray], centre: np.ndarray) -> dict[int, np.ndarray]:
    """Express poses relative to the head's median position, which moves the fewest voxels out of their slices."""
    median = pose_from(np.median([parameters_of(pose, centre) for pose in poses.values()], axis=0), centre)
    return {index: pose @ np.linalg.inv(median) for index, pose in poses.items()}
