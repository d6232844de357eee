"""From tissue maps to labelled structures and their soft volumes (Schmitter 2015, A.2.5)."""

from dataclasses import dataclass

import numpy as np

from bids_app.anatomy.deep import CORTEX, CSF, FLUID, WHITE, DeepShares
from bids_app.anatomy.deep_priors import CLASSES, NUCLEI, STRUCTURE_COUNT
from bids_app.anatomy.tissue import Tissues
from bids_app.anatomy.volumes import RIM
from bids_app.imaging.arrays import masked
from bids_app.imaging.filters import smooth
from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume
from bids_app.templates.builtin import Template, label_table
from bids_app.templates.networks import load_territories
from bids_app.templates.structures import LABEL_LIMIT, LABELS, SIDES, STRUCTURES, labels_of

OUTER_CSF = LABELS["extraventricular_csf"]
# Between these signed distances from the template's intracranial mask, what looks like brain stops being so.
BRAIN_EDGE_MM = (-1.5, 0.0)
SULCUS_SIGMA_MM = 1.2
STEP_PER_SLOPE = 10.0  # mm², which gives a step of up to 3 mm
IS_FOLDED = label_table(labels_of("cortex", "cerebellar_grey"))


def _white_labels() -> np.ndarray:
    """Return a table from the label of each territory to that of the white matter in it."""
    table = np.arange(LABEL_LIMIT, dtype=np.int16)
    beneath = {"cortex": "cerebral_white_matter", "cerebellar_grey": "cerebellum_white_matter"}
    for structure in STRUCTURES:
        if structure.kind in beneath:
            side = next(side for side in SIDES if structure.name.startswith(side))
            table[structure.label] = LABELS[f"{side}_{beneath[structure.kind]}"]
    return table


WHITE_LABEL = _white_labels()
DEEP_LABELS = np.array(
    [[LABELS.get(name) or LABELS[f"{side}_{name}"] for name in CLASSES[:STRUCTURE_COUNT]] for side in SIDES]
)


@dataclass(frozen=True, eq=False)
class Segmentation:
    csf: Volume
    gm: Volume
    wm: Volume
    labels: Volume
    label_ml: np.ndarray  # the soft volume of each label, indexed by its number


def _into_gyrus(level: Volume, voxels: np.ndarray) -> np.ndarray:
    """Return a step (n, 3), in voxels, from each of these flat indices away from the CSF beside it."""
    solid = smooth(level.with_data(np.clip(level.data, 0, 1)), SULCUS_SIGMA_MM).data
    slopes = [
        solid.take(voxels + stride, mode="clip") - solid.take(voxels - stride, mode="clip")
        for stride in np.array(solid.strides) // solid.itemsize
    ]
    return np.stack(slopes, axis=1) * (STEP_PER_SLOPE / (2 * level.grid.spacing**2)).astype(np.float32)


def _locate(
    tissues: Tissues, mask: Volume, scan_to_template: Transform, template: Template
) -> tuple[np.ndarray, np.ndarray]:
    """Return the territory at each voxel of the mask, and the voxel's probability of lying within the brain.

    Parcels meet in sulci, which the template's fit can miss by a few mm. So each bank takes the parcel of its gyrus.
    """
    to_voxels = scan_to_template.then(np.linalg.inv(template.signed_distance.affine))
    midline = -float(template.signed_distance.affine[0, 3])

    def territories(voxels: np.ndarray) -> np.ndarray:
        x = voxels[:, 0]  # the template's midline voxels carry the right's numbers, though half of each is on the left
        x[(x < midline) & (x > midline - 1)] = midline - 1
        return interpolate(load_territories().data, voxels, order=0, fill=None)

    voxels, index = masked(to_voxels.on_grid(mask.grid), mask.data), np.flatnonzero(mask.data)
    territory = territories(voxels)
    rows = np.flatnonzero(IS_FOLDED[territory] & (tissues.gm.data.take(index) > 0))
    turn = (to_voxels.matrix @ mask.affine)[:3, :3].T.astype(np.float32)
    inner = territories(voxels.take(rows, axis=0) + _into_gyrus(tissues.level, index[rows]) @ turn)
    territory[rows] = np.where(IS_FOLDED[inner], inner, territory[rows])
    low, high = BRAIN_EDGE_MM
    brain = np.clip((high - interpolate(template.signed_distance.data, voxels, fill=None)) / (high - low), 0, 1)
    return territory, brain


def label_structures(
    tissues: Tissues, mask: Volume, deep: DeepShares, scan_to_template: Transform, template: Template
) -> Segmentation:
    """Give the tissue of each voxel to a structure, and mend the tissue maps where anatomy overrules intensity.

    Dura and vessels beyond the brain become CSF, dark white matter far from any cortex stays white matter, and the
    nuclei are grey matter however bright they are.
    """
    territory, brain = _locate(tissues, mask, scan_to_template, template)
    cortex, white = tissues.gm.data[mask.data] * brain, tissues.wm.data[mask.data] * brain
    row = (np.cumsum(mask.data, dtype=np.int32) - 1)[deep.voxels]
    cortex[row], white[row] = deep.shares[:, CORTEX], deep.shares[:, WHITE]
    no_cortex = np.isin(territory, labels_of("white"))
    white[no_cortex] += cortex[no_cortex]
    cortex[no_cortex] = 0
    fluid = np.maximum(1 - cortex - white, 0)
    fluid[row] = deep.shares[:, CSF]

    totals = np.bincount(territory, cortex, LABEL_LIMIT) + np.bincount(WHITE_LABEL[territory], white, LABEL_LIMIT)
    totals[OUTER_CSF] += fluid.sum(dtype=float)
    labels = np.where(fluid > cortex + white, OUTER_CSF, np.where(cortex >= white, territory, WHITE_LABEL[territory]))

    numbers = DEEP_LABELS[deep.right_side * 1]
    structures = deep.shares[:, :STRUCTURE_COUNT]
    totals += np.bincount(numbers.ravel(), structures.ravel(), LABEL_LIMIT)
    won = structures.max(axis=1) > np.max([cortex[row], white[row], fluid[row]], axis=0)
    labels[row[won]] = numbers[won, structures[won].argmax(axis=1)]
    totals -= np.bincount(WHITE_LABEL[territory[row]], deep.rim, LABEL_LIMIT)
    totals[RIM] = deep.rim.sum(dtype=float)
    cortex[row] += deep.shares[:, : len(NUCLEI)].sum(axis=1) + deep.rim
    white[row] -= deep.rim
    fluid[row] = deep.shares[:, FLUID].sum(axis=1)

    def unmasked(values: np.ndarray) -> Volume:
        data = np.zeros(mask.grid.shape, values.dtype)
        data[mask.data] = values
        return mask.with_data(data)

    csf, gm, wm = (unmasked(np.minimum(share, 1)) for share in (fluid, cortex, white))
    return Segmentation(csf, gm, wm, unmasked(labels.astype(np.int16)), totals * mask.grid.voxel_ml)


def on_finer_grid(found: Segmentation, icv_mask: Volume, scan: Grid) -> tuple[Segmentation, Volume]:
    """Resample the maps and the intracranial mask onto the part of the `scan`'s grid that holds them."""
    grid = scan.crop(scan.box_around(icv_mask.grid.corners))
    labels = resample(found.labels, grid, order=0)
    inside = labels.data > 0
    gm, wm = (resample(tissue, grid).data * inside for tissue in (found.gm, found.wm))
    csf, grey, white, mask = map(labels.with_data, (np.maximum(inside - gm - wm, 0), gm, wm, inside))
    return Segmentation(csf, grey, white, labels, found.label_ml), mask
