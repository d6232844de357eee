"""The deep structures: each voxel's share of the nuclei, the ventricles and what lies around them.

The network's probabilities draw the borders between tissues. It was fitted to 2 mm heads, in which thin CSF barely
shows, so the edges of the ventricles are drawn again from each voxel's own intensity, on the scale of `Tissues.level`.
"""

from dataclasses import dataclass

import numpy as np

from bids_app.anatomy.deep_priors import CLASSES, NUCLEI, STRUCTURE_COUNT, Zone, atlas_at, find_zone, structure_priors
from bids_app.anatomy.tissue import Tissues
from bids_app.imaging.filters import smooth
from bids_app.imaging.transform import Transform
from bids_app.templates.builtin import Template
from bids_app.templates.networks import load_atlas, load_network

HIPPOCAMPUS, CSF, CORTEX, WHITE = map(CLASSES.index, ("hippocampus", "csf", "cortex", "white"))
VENTRICULAR, FLUID = slice(len(NUCLEI), STRUCTURE_COUNT), slice(len(NUCLEI), CSF + 1)
SHARPENING = 3  # a power on the odds. Soft tails follow the atlas rather than the scan, and so hide atrophy.
HIPPOCAMPUS_ODDS = 0.45  # DLMUSE's hippocampus is a tenth larger than a manual one
SOLID_LEVELS = (0.1, 0.8)  # no tissue is darker than the first, and any can be as dark as the second
FLUID_FLOOR = 0.02  # CSF can take the place of any tissue
SURE_WHITE_SHARE = 0.15  # with less of cortex than this against white matter, grey is a lesion or the rim of a nucleus

# The log-odds of a ventricle, by logistic regression on the manual labels of five young adults.
PER_NETWORK, PER_ATLAS, PER_LEVEL, PER_DIP = 0.54, 0.48, 3.9, 4.4
VENTRICLE_LOG_ODDS = np.array([-1.2, -0.3, -2.2, -1.8], np.float32)  # in the order of `VENTRICLES`
LEAST_NETWORK, LEAST_ATLAS, BRIGHTEST_PLEXUS = 1e-5, 2e-3, 1.2
DIP_SIGMA_MM = 1.5  # a sheet of CSF is not dark, only darker than this much around it


@dataclass(frozen=True, eq=False)
class DeepShares:
    voxels: tuple[np.ndarray, ...]  # indices of the voxels that a deep structure may reach
    shares: np.ndarray  # (voxels, CLASSES); each row sums to 1
    right_side: np.ndarray


def _ventricles(zone: Zone, usual: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Return each voxel's share (voxels, `VENTRICLES`) of the ventricles."""
    held = zone.level.with_data(np.clip(zone.level.data, 0, 2))
    level = held.data[zone.inside]
    dip = smooth(held, DIP_SIGMA_MM).data[zone.inside] - level
    usual, priors = usual[:, VENTRICULAR].copy(), priors[:, VENTRICULAR].copy()
    usual[:, 0] = np.maximum(usual[:, 0], zone.grown)
    priors[:, 0] = np.maximum(priors[:, 0], np.minimum(zone.grown, 1) ** 4)  # wider than any that the network has seen
    by_network = np.log((priors + LEAST_NETWORK) / (1 - priors + LEAST_NETWORK))
    log_odds = PER_NETWORK * by_network + PER_ATLAS * np.log(usual + LEAST_ATLAS) + VENTRICLE_LOG_ODDS
    log_odds += (PER_LEVEL * np.minimum(level, BRIGHTEST_PLEXUS) + PER_DIP * dip)[:, None]
    np.maximum(log_odds, by_network, out=log_odds)
    odds = np.exp(SHARPENING * np.clip(log_odds, -8, 8))
    return odds / (1 + odds.sum(axis=1, keepdims=True))


def share_out(zone: Zone, usual: np.ndarray, priors: np.ndarray, gm: np.ndarray, wm: np.ndarray) -> np.ndarray:
    """Return the shares (voxels, `CLASSES`) from the atlas's and the network's probabilities, and the tissue maps."""
    ventricles = _ventricles(zone, usual, priors)
    solid = np.interp(zone.level.data[zone.inside], SOLID_LEVELS, (0, 1)).astype(np.float32) ** 2
    odds = priors * solid[:, None] + 1e-6
    odds[:, VENTRICULAR], odds[:, CSF] = 0, priors[:, CSF] + FLUID_FLOOR * (1 - solid)
    odds[:, HIPPOCAMPUS] *= HIPPOCAMPUS_ODDS
    shares = odds**SHARPENING
    shares *= ((1 - ventricles.sum(axis=1)).clip(0) / shares.sum(axis=1))[:, None]
    shares[:, VENTRICULAR] = ventricles
    # What is no structure is split as it is beyond the zone, so that the cortex has no seam.
    rest = shares[:, STRUCTURE_COUNT:].sum(axis=1)
    shares[:, CSF] = np.clip(1 - gm - wm - ventricles.sum(axis=1), shares[:, CSF], rest)
    cortical = np.minimum(odds[:, CORTEX] / (odds[:, CORTEX] + odds[:, WHITE]) / SURE_WHITE_SHARE, 1)
    shares[:, CORTEX] = (rest - shares[:, CSF]) * cortical * gm / np.maximum(gm + wm, 1e-6)
    shares[:, WHITE] = rest - shares[:, CSF] - shares[:, CORTEX]
    return shares


def label_deep(tissues: Tissues, icv_mask: np.ndarray, scan_to_template: Transform, template: Template) -> DeepShares:
    """Segment the nuclei and ventricles.

    `scan_to_template` is the warp that was refined on them, and bounds the search.
    """
    assert scan_to_template.displacement is not None
    box, atlas = tissues.level.grid.box_around(scan_to_template.displacement.grid.corners), load_atlas()
    zone = find_zone(tissues.level.crop(box), icv_mask[box], scan_to_template, atlas, template)
    usual = atlas_at(atlas, zone.points)
    priors = structure_priors(zone, usual, load_network("structures"))
    shares = share_out(zone, usual, priors, tissues.gm.data[box][zone.inside], tissues.wm.data[box][zone.inside])
    voxels = tuple(index + side.start for index, side in zip(np.nonzero(zone.inside), box, strict=True))
    return DeepShares(voxels, shares, zone.points[:, 0] > 0)
