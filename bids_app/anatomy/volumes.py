"""The rows of the tables of volumes: those of the built-in structures, and those of an atlas's regions."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bids_app.anatomy.result import Anatomy
from bids_app.imaging.volume import Volume
from bids_app.templates.structures import LABELS, REGIONS, labels_of

RIM = 1  # no voxel has this label: it holds the grey matter that lies in the rim of a structure, outside its border
ROWS = {
    "icv": (RIM, *LABELS.values()),
    "brain": (RIM, *labels_of("cortex", "deep_grey", "cerebellar_grey", "white")),
    "total_gm": (RIM, *labels_of("cortex", "deep_grey", "cerebellar_grey")),
    "total_wm": labels_of("white"),
    "total_csf": labels_of("ventricle", "csf"),
    **REGIONS,
}


def sum_rows(by_label: np.ndarray) -> dict[str, float]:
    """Add up an amount, indexed by label number, into the rows of the table."""
    return {name: float(by_label[list(labels)].sum()) for name, labels in ROWS.items()}


class AtlasVolumes(NamedTuple):
    whole_ml: dict[str, float]
    grey_ml: dict[str, float]


def atlas_volumes(labels: Volume, regions: Mapping[str, tuple[int, ...]], anatomy: Anatomy) -> AtlasVolumes:
    """Return each region's whole volume and its grey matter in mL, or NaN. `labels` lies on the grid of the maps."""
    size = 1 + max(max(members) for members in regions.values())
    whole, grey = (
        np.bincount(labels.data.ravel(), weights, size) * labels.grid.voxel_ml
        for weights in (None, anatomy.gm.data.ravel())
    )
    unknown = np.isnan(list(anatomy.volumes_ml.values()))
    if unknown.all():  # too coarse, or failed
        whole[:] = np.nan
    elif unknown.any():  # the field of view cuts the brain
        whole[whole == 0] = whole[_on_the_faces(labels.placed_on(anatomy.corrected.grid).data)] = np.nan
    whole_ml = {row: float(whole[list(members)].sum()) or np.nan for row, members in regions.items()}
    grey_ml = {row: float(grey[list(regions[row])].sum()) if ml > 0 else np.nan for row, ml in whole_ml.items()}
    return AtlasVolumes(whole_ml, grey_ml)


def _on_the_faces(labels: np.ndarray) -> np.ndarray:
    return np.unique(np.concatenate([labels.take([0, -1], axis).ravel() for axis in range(3)]))
