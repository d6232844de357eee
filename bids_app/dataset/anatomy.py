"""The `anat/` outputs of a T1w scan, as later steps read them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.dataset.files import read_json
from bids_app.dataset.images import read_volume
from bids_app.dataset.records import QC_FILE
from bids_app.dataset.scan import derivative
from bids_app.dataset.tables import read_table
from bids_app.dataset.transforms import read_transform, transform_name
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Box, Volume, bounding_box
from bids_app.templates.builtin import TEMPLATE_NAME

ANALYSIS_SPACE = f"space-{TEMPLATE_NAME}_res-1p5"  # `templates.builtin.analysis_grid`
MARGIN_MM = 6.0
PREPROC = "desc-preproc_T1w"
ICV_MASK = "desc-icv_mask"
MODULATED_GM = "label-GM_desc-modulated_probseg"
STRUCTURES = "structures"
MULTIATLAS = "multiatlas"


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Labels, and the rows of a table with the labels that each sums."""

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
        """`corrected` on the grid of the maps."""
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
        return self._map(f"seg-{STRUCTURES}_dseg", np.int16)

    @cached_property
    def modulated_gm(self) -> Volume:
        return read_volume(self._image(f"{ANALYSIS_SPACE}_{MODULATED_GM}"))

    @cached_property
    def scan_to_template(self) -> Transform:
        return read_transform(self._image(transform_name(TEMPLATE_NAME, "T1w")))

    @cached_property
    def template_to_scan(self) -> Transform:
        return self.space_to_scan(TEMPLATE_NAME)

    @cached_property
    def volumes_ml(self) -> dict[str, float]:
        table = read_table(derivative(self.prefix, f"seg-{STRUCTURES}_volumes.tsv"), key=("name",))
        return dict(zip(table.text("name"), table.numbers("volume_ml").tolist(), strict=True))

    @property
    def skull_stripped(self) -> bool:
        return self.qc["SkullStripped"]

    def space_to_scan(self, space: str) -> Transform:
        """Points of the template, or of an `--output-space`, to the scan."""
        return read_transform(self._image(transform_name("T1w", space)))

    def segmentation(self, name: str) -> Segmentation:
        """One of `qc["Segmentations"]`: `structures`, `multiatlas`, or that of a `--parcellation`."""
        regions = read_json(derivative(self.prefix, f"seg-{name}_volumes.json"))["Regions"]
        labels = self.labels if name == STRUCTURES else self._map(f"seg-{name}_dseg", np.int32)
        return Segmentation(labels, {region: tuple(members) for region, members in regions.items()})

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
