"""Voxel-wise features: which voxels count, their feature sets, and their way back into images."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bids_app.cohort.classification.features import BRON, VBM, Channel, FeatureSet, with_flow
from bids_app.imaging.filters import FWHM_PER_SIGMA, smooth
from bids_app.imaging.resample import blur_to, resample
from bids_app.imaging.volume import Volume
from bids_app.registration.study import StudyTemplate
from bids_app.templates.builtin import analysis_grid, load_template
from bids_app.templates.structures import STRUCTURES

VOXEL_SETS = ("voxel", "vbm")
GREY_PROBABILITY = 0.5  # above this, a voxel is grey matter: in the template, and in each person's vote
MAJORITY = 0.5 + 1e-6
MIN_MODULATED_GM = 0.1  # z-scoring a voxel that is nearly empty in training would blow up a test person's noise
VBM_MIN_MODULATED_GM = 0.2  # Schmitter, section 4.1
VBM_FWHM_MM = 8.0  # SPM's default; the paper gives none
ALPHA = 0.05


@dataclass(frozen=True, eq=False)
class VoxelSpace:
    """The voxels of `mask` are the features: in the built-in template's space, or in that of a `study`."""

    mask: Volume
    study: StudyTemplate | None = None

    @classmethod
    def of_grey_matter(cls, study: StudyTemplate | None = None) -> "VoxelSpace":
        grid = analysis_grid()
        grey = resample(blur_to(load_template().gm, grid.spacing.min()), grid, study.to_template if study else None)
        return cls(grey.with_data(grey.data > GREY_PROBABILITY), study)

    @cached_property
    def size(self) -> int:
        return int(self.mask.data.sum())

    def image(self, values: np.ndarray) -> Volume:
        """One value a feature as an image in the built-in template's space, with NaN around it."""
        data = np.full(self.mask.grid.shape, np.nan, np.float32)
        data[self.mask.data] = values
        if self.study is None:
            return self.mask.with_data(data)
        grid = analysis_grid()
        return resample(self.mask.with_data(data), grid, self.study.to_template.inverse(grid), order=0, fill=np.nan)

    def significant_by_region(self, p: np.ndarray, p_fwe: np.ndarray) -> dict[str, np.ndarray]:
        """The percentage of each grey matter structure's tested voxels that are significant."""
        to_template = self.study.to_template if self.study else None
        labels = resample(load_template().labels, self.mask.grid, to_template, order=0).data[self.mask.data]
        grey = [structure for structure in STRUCTURES if structure.kind in ("cortex", "deep_grey", "cerebellar_grey")]
        numbers = [structure.label for structure in grey]
        tested, *significant = (
            np.bincount(labels[chosen], minlength=max(numbers) + 1)[numbers]
            for chosen in (np.isfinite(p), p < ALPHA, p_fwe < ALPHA)
        )
        uncorrected, corrected = (100 * count / np.where(tested > 0, tested, np.nan) for count in significant)
        return {
            "name": np.array([structure.name for structure in grey]),
            "voxels": tested,
            "percent_significant": uncorrected,
            "percent_significant_fwe": corrected,
        }


def smoothed(modulated_gm: Volume) -> Volume:
    return smooth(modulated_gm, VBM_FWHM_MM / FWHM_PER_SIGMA)


def voxel_features(source: str, maps: Mapping[str, Iterable[np.ndarray]], size: int) -> list[FeatureSet]:
    """The sets that these blocks allow: `gm`, perhaps with `cbf` and each person's grey matter `votes`; `smoothed`."""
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
