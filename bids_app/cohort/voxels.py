"""The voxels in which the people of a cohort are compared, and the way from them back to images."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bids_app.imaging.resample import blur_to, resample
from bids_app.imaging.volume import Volume
from bids_app.registration.study import StudyTemplate
from bids_app.templates.builtin import analysis_grid, load_template
from bids_app.templates.structures import STRUCTURES

GREY_PROBABILITY = 0.5  # above this, a voxel is grey matter: in the template, and in each person's vote

ALPHA = 0.05


@dataclass(frozen=True, eq=False)
class VoxelSpace:
    """The voxels of a `mask`, in the built-in template's space or in that of a `study` template."""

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
        """Make an image in the built-in template's space from one value for each voxel, with NaN around them."""
        data = np.full(self.mask.grid.shape, np.nan, np.float32)
        data[self.mask.data] = values
        if self.study is None:
            return self.mask.with_data(data)
        grid = analysis_grid()
        return resample(self.mask.with_data(data), grid, self.study.to_template.inverse(grid), order=0, fill=np.nan)

    def significant_by_region(self, p: np.ndarray, p_fwe: np.ndarray) -> dict[str, np.ndarray]:
        """Return the percentage of each grey matter structure's tested voxels that are significant."""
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
