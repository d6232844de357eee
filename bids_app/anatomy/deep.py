"""The deep structures: each voxel's share of the nuclei, the ventricles and what lies around them.

The network's probabilities draw the borders between tissues. It was fitted to 2 mm heads, in which thin CSF barely
shows, so the edges of the ventricles are drawn again from each voxel's own intensity, on the scale of `Tissues.level`.
"""

from dataclasses import dataclass

import numpy as np

from bids_app.anatomy.deep_priors import (
    CLASSES,
    LEAST_REACH,
    NUCLEI,
    STRUCTURE_COUNT,
    Zone,
    atlas_at,
    find_zone,
    structure_priors,
)
from bids_app.anatomy.subdivision import Subdivision, pooling
from bids_app.anatomy.tissue import Tissues
from bids_app.imaging.filters import smooth
from bids_app.imaging.transform import Transform
from bids_app.templates.builtin import Template
from bids_app.templates.networks import load_atlas, load_network

HIPPOCAMPUS, AMYGDALA, CSF, CORTEX, WHITE = map(CLASSES.index, ("hippocampus", "amygdala", "csf", "cortex", "white"))
VENTRICULAR, FLUID = slice(len(NUCLEI), STRUCTURE_COUNT), slice(len(NUCLEI), CSF + 1)
# Factors on the network's odds where voxels have two parts a side. With them, 15 heads keep their volumes at 2 mm.
COARSE_ODDS = {"hippocampus": 1.25, "inferior_lateral_ventricle": 2.6}
SHARPENING = 3  # a power on the odds. Soft tails follow the atlas rather than the scan, and so hide atrophy.
SOLID_LEVELS = (0.1, 0.8)  # no tissue is darker than the first, and any can be as dark as the second
FLUID_FLOOR = 0.02  # CSF can take the place of any tissue
SURE_WHITE_SHARE = 0.15  # with less of cortex than this against white matter, grey is a lesion or the rim of a nucleus

# The log-odds of a ventricle, by logistic regression on the manual labels of 15 young adults.
PER_NETWORK, PER_NEARBY, PER_ATLAS, PER_CISTERN, PER_LEVEL, PER_DIP = 0.24, 0.61, 0.18, -0.26, 0.41, 2.3
VENTRICLE_LOG_ODDS = np.array([-1.0, -0.45, -1.0, -1.5], np.float32)  # in the order of `VENTRICLES`
# Added to probabilities before their logarithms, so that no one source can rule a ventricle in or out.
NETWORK_FLOOR, ATLAS_FLOOR, CISTERN_FLOOR, NEARBY_FLOORS = 1e-5, 2e-3, 1e-3, (1e-4, 1e-2)
BRIGHTEST_PLEXUS = 1.2
NEARBY_SIGMA_MM = 1.0  # the network finds a thin horn only where it is darkest, and tracers join those places
DIP_SIGMA_MM = 1.5  # a sheet of CSF is not dark, only darker than this much around it


@dataclass(frozen=True, eq=False)
class DeepShares:
    voxels: np.ndarray  # flat indices of the voxels that a deep structure may reach
    shares: np.ndarray  # (voxels, CLASSES); each row sums to 1
    rim: np.ndarray  # the part of white matter's share that is grey: the blurred edge of the hippocampus or amygdala
    right_side: np.ndarray


def _log_odds(probability: np.ndarray, floor_for: float, floor_against: float) -> np.ndarray:
    return np.log((probability + floor_for) / (1 - probability + floor_against))


def _ventricles(zone: Zone, usual: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Return each voxel's share (voxels, `VENTRICLES`) of the ventricles."""
    held = zone.level.with_data(np.clip(zone.level.data, 0, 2))
    level = held.data[zone.inside]
    dip = smooth(held, DIP_SIGMA_MM).data[zone.inside] - level
    own = PER_LEVEL * np.minimum(level, BRIGHTEST_PLEXUS) + PER_DIP * dip
    own = own + PER_CISTERN * np.log(priors[:, CSF] + CISTERN_FLOOR)
    usual, priors = usual[:, VENTRICULAR].copy(), priors[:, VENTRICULAR].copy()
    usual[:, 0] = np.maximum(usual[:, 0], zone.grown)
    priors[:, 0] = np.maximum(priors[:, 0], np.minimum(zone.grown, 1) ** 4)  # wider than any that the network has seen
    nearby, by_network = zone.smoothed(priors, NEARBY_SIGMA_MM), _log_odds(priors, NETWORK_FLOOR, NETWORK_FLOOR)
    log_odds = PER_NETWORK * by_network + PER_NEARBY * _log_odds(nearby, *NEARBY_FLOORS)
    log_odds += PER_ATLAS * np.log(usual + ATLAS_FLOOR) + VENTRICLE_LOG_ODDS + own[:, None]
    np.maximum(log_odds, by_network, out=log_odds)
    odds = np.exp(SHARPENING * np.clip(log_odds, -8, 8))
    return odds / (1 + odds.sum(axis=1, keepdims=True))


def share_out(zone: Zone, usual: np.ndarray, priors: np.ndarray, gm: np.ndarray, wm: np.ndarray) -> np.ndarray:
    """Return the shares (voxels, `CLASSES`) from the atlas's and the network's probabilities, and the tissue maps."""
    ventricles = _ventricles(zone, usual, priors)
    solid = np.interp(zone.level.data[zone.inside], SOLID_LEVELS, (0, 1)).astype(np.float32) ** 2
    odds = priors * solid[:, None] + 1e-6
    odds[:, VENTRICULAR], odds[:, CSF] = 0, priors[:, CSF] + FLUID_FLOOR * (1 - solid)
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
    """Segment the nuclei and ventricles. A coarse voxel has the mean shares of its parts, which are about 1 mm wide.

    `scan_to_template` is the warp that was refined on them, and bounds the search.
    """
    assert scan_to_template.displacement is not None
    box, atlas = tissues.level.grid.box_around(scan_to_template.displacement.grid.corners), load_atlas()
    fine = Subdivision.of(tissues.level, box)
    zone = find_zone(fine.image, icv_mask.take(fine.owners), scan_to_template, atlas, template)
    owners = fine.owners[zone.inside]

    usual = atlas_at(atlas, zone.points)
    priors = structure_priors(zone, usual, load_network("structures"))
    priors *= np.array([COARSE_ODDS.get(name, 1) for name in CLASSES]) ** (fine.parts.mean() - 1)
    priors /= priors.sum(axis=1, keepdims=True)
    shares = share_out(zone, usual, priors, tissues.gm.data.take(owners), tissues.wm.data.take(owners))

    voxels, mean = pooling(owners)
    shares, near = mean(shares), mean(usual[:, HIPPOCAMPUS] + usual[:, AMYGDALA])
    unclaimed = tissues.gm.data.take(voxels) - shares[:, : len(NUCLEI)].sum(axis=1) - shares[:, CORTEX]
    rim = np.clip(unclaimed, 0, shares[:, WHITE]) * np.minimum(near / LEAST_REACH, 1)
    return DeepShares(voxels, shares, rim, mean(zone.points[:, 0]) > 0)
