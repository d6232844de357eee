"""The voxel-wise feature sets."""

from collections.abc import Iterable, Mapping

import numpy as np

from bids_app.classification.features import BRON, VBM, Channel, FeatureSet, with_flow

MAJORITY = 0.5 + 1e-6
MIN_MODULATED_GM = 0.1  # z-scoring a voxel that is nearly empty in training would blow up a test person's noise
VBM_MIN_MODULATED_GM = 0.2  # Schmitter, section 4.1
VBM_FWHM_MM = 8.0  # SPM's default; the paper gives none


def voxel_features(source: str, maps: Mapping[str, Iterable[np.ndarray]], size: int) -> list[FeatureSet]:
    """Build `voxel` from the maps `gm`, with `cbf` and grey matter `votes` if given, and `vbm` from `smoothed`."""
    sets = []
    if "gm" in maps:
        channels = {"gm": Channel(maps["gm"], min_support=MIN_MODULATED_GM)}
        if "cbf" in maps:
            channels = with_flow(channels["gm"], Channel(maps["cbf"], support=maps["votes"], min_support=MAJORITY))
        sets.append(FeatureSet(source, "voxel", BRON, channels, size))
    if "smoothed" in maps:
        grey = Channel(maps["smoothed"], min_support=VBM_MIN_MODULATED_GM)
        sets.append(FeatureSet(source, "vbm", VBM, {"gm": grey}, size))
    return sets
