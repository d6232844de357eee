"""The mean difference image of each delay, after motion correction and without outlying pairs."""

from dataclasses import dataclass

import numpy as np

from bids_app.imaging.volume import Volume
from bids_app.perfusion.acquisition import Acquisition
from bids_app.perfusion.masks import head_mask, widened
from bids_app.perfusion.motion import HEAD_MARGIN_MM, MAD_TO_SD, Motion, mean_of, moved_back

FEWEST_PAIRS_TO_JUDGE = 3
NOISE_RATIO = 1.6  # a pair with over sqrt(2) times the usual noise makes the mean worse; this leaves a margin
FEW_PAIRS_NOISE_RATIO = 2.5  # under `MANY_PAIRS`, the usual noise is itself uncertain
MANY_PAIRS = 6
MEAN_DEVIATIONS = 4.0  # a pair whose mean is this many SDs from the rest, and
MEAN_CHANGE = 0.5  # differs by this share of the signal, has lost its label or changed its gain


@dataclass(frozen=True, eq=False)
class Differences:
    """The mean differences, on the series' grid and in its units.

    NaN is where the head left the field of view throughout.
    """

    means: np.ndarray  # (x, y, z, timing)
    repeats: np.ndarray  # (timing,) pairs in each mean
    outliers: tuple[int, ...]  # the volume number of the control (or difference) of each pair that was left out
    control: Volume | None  # the mean of the controls that were kept
    control_levels: np.ndarray  # (timing,) the mean control signal in the head

    @property
    def perfusion_weighted(self) -> np.ndarray:
        return (self.means @ (self.repeats / self.repeats.sum())).astype(np.float32)


def subtract(series: Volume, acquisition: Acquisition, motion: Motion) -> Differences:
    """Average control minus label for each timing. Volumes that are already differences are only averaged."""
    head = head_mask(mean_of(series, np.concatenate([timing.controls for timing in acquisition.timings])))
    region = widened(head, series.grid.spacing, HEAD_MARGIN_MM + motion.displacement_mm.max(initial=0))

    means, controls, repeats, outliers = [], [], [], []
    for timing in acquisition.timings:
        control = moved_back(series, timing.controls, motion.poses, region)
        pairs = control - moved_back(series, timing.labels, motion.poses, region) if len(timing.labels) else control
        kept = ~outlying(pairs[:, head])
        means.append(known_mean(pairs[kept]))
        controls.append(known_mean(control[kept]))
        repeats.append(kept.sum())
        outliers += timing.controls[~kept].tolist()
    mean_control = series.with_data(known_mean(np.stack(controls))) if acquisition.content == "pairs" else None
    levels = np.array([np.nan_to_num(control[head]).mean() for control in controls])
    return Differences(np.stack(means, axis=-1), np.array(repeats), tuple(sorted(outliers)), mean_control, levels)


def known_mean(stack: np.ndarray) -> np.ndarray:
    """Return the mean along the first axis of what is not NaN; NaN where nothing is."""
    known = np.isfinite(stack)
    with np.errstate(invalid="ignore"):
        return (stack.sum(axis=0, where=known) / known.sum(axis=0)).astype(np.float32)


def outlying(pairs: np.ndarray) -> np.ndarray:
    """Mark the differences (pairs, voxels) that are far noisier, brighter or darker than the rest, but never half or
    more.
    """
    pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
    count = len(pairs)
    if count < FEWEST_PAIRS_TO_JUDGE or not pairs.size:
        return np.zeros(count, bool)
    noise = (pairs - np.median(pairs, axis=0)).std(axis=1)
    flagged = noise > (NOISE_RATIO if count >= MANY_PAIRS else FEW_PAIRS_NOISE_RATIO) * np.median(noise)
    if count >= MANY_PAIRS:
        levels = pairs.mean(axis=1)
        deviations = np.abs(levels - np.median(levels))
        limit = max(MEAN_DEVIATIONS * MAD_TO_SD * np.median(deviations), MEAN_CHANGE * abs(np.median(levels)))
        flagged |= deviations > limit
    return flagged if flagged.sum() < count / 2 else np.zeros(count, bool)
