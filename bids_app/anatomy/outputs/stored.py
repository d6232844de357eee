"""The `anat/` outputs of a T1w scan, as later steps read them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.dataset.scan import derivative
from bids_app.derivatives.records import QC_FILE
from bids_app.derivatives.regions import BUILT_IN, read_regions
from bids_app.derivatives.transforms import read_transform, transform_name
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Box, Volume, bounding_box
from bids_app.io.files import read_json
from bids_app.io.images import read_volume
from bids_app.templates.builtin import TEMPLATE_NAME

ANALYSIS_SPACE = f"space-{TEMPLATE_NAME}_res-1p5"  # `templates.builtin.analysis_grid`
MARGIN_MM = 6.0
PREPROC = "desc-preproc_T1w"
ICV_MASK = "desc-icv_mask"
MODULATED_GM = "label-GM_desc-modulated_probseg"
MULTIATLAS = "multiatlas"


@dataclass(frozen=True, eq=False)
class LabelImage:
    """A label image, and the labels that make up each of its regions."""

    labels: Volume
    regions: Mapping[str, tuple[int, ...]]


@dataclass(frozen=True, eq=False)
class StoredAnatomy:
    """The fields of `anatomy.result.Anatomy`, with their grids, each read from its file on first use."""

    prefix: Path

    @cached_property
    def qc(self) -> dict[str, Any]:
        return read_json(derivative(self.prefix, QC_FILE))

    @cached_property
    def corrected(self) -> Volume:
        return read_volume(self._image(PREPROC))

    @cached_property
    def brain(self) -> Volume:
        """The bias-corrected image on the grid of the maps."""
        return self._map(PREPROC, np.float32)

    @cached_property
    def icv_mask(self) -> Volume:
        return self._cropped(self._whole_mask)

    @cached_property
    def gm(self) -> Volume:
        return self._map("label-GM_probseg", np.float32)

    @cached_property
    def wm(self) -> Volume:
        return self._map("label-WM_probseg", np.float32)

    @cached_property
    def csf(self) -> Volume:
        return self._map("label-CSF_probseg", np.float32)

    @cached_property
    def labels(self) -> Volume:
        return self._map(f"seg-{BUILT_IN}_dseg", np.int16)

    @cached_property
    def modulated_gm(self) -> Volume:
        return read_volume(self._image(f"{ANALYSIS_SPACE}_{MODULATED_GM}"))

    @cached_property
    def scan_to_template(self) -> Transform:
        return read_transform(self._image(transform_name(TEMPLATE_NAME, "T1w")))

    @cached_property
    def template_to_scan(self) -> Transform:
        return self.space_to_scan(TEMPLATE_NAME)

    def space_to_scan(self, space: str) -> Transform:
        """Read the transform from points of the template, or of an `--output-space`, to the scan."""
        return read_transform(self._image(transform_name("T1w", space)))

    def segmentation(self, name: str) -> LabelImage:
        """Read one of the label images that `qc["Segmentations"]` lists."""
        regions = read_regions(self.prefix, name)
        labels = self.labels if name == BUILT_IN else self._map(f"seg-{name}_dseg", np.int32)
        return LabelImage(labels, regions)

    def _cropped(self, volume: Volume) -> Volume:
        return volume.reoriented().crop(self._box)

    @cached_property
    def _whole_mask(self) -> Volume:
        return read_volume(self._image(ICV_MASK), bool)

    @cached_property
    def _box(self) -> Box:
        mask = self._whole_mask.reoriented()
        if not mask.data.any():
            return tuple(slice(0, n) for n in mask.grid.shape)
        return bounding_box(mask.data, np.ceil(MARGIN_MM / mask.grid.spacing))

    def _map(self, name: str, dtype: type) -> Volume:
        return read_volume(self._image(name), dtype, self._cropped)

    def _image(self, name: str) -> Path:
        return derivative(self.prefix, f"{name}.nii.gz")
