"""Cortical thickness of one scan: its image, its table, and why any of it is missing."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bids_app.anatomy.pipeline import FINEST_MM
from bids_app.anatomy.result import Anatomy
from bids_app.anatomy.thickness.cortex import IS_CORTEX, THINNEST_MM, Cortex, trace_cortex
from bids_app.anatomy.thickness.regions import PARCEL_NAMES, thickness_rows
from bids_app.imaging.filters import smooth
from bids_app.imaging.jit import serial_blas
from bids_app.imaging.resample import coarsen, resample
from bids_app.imaging.volume import Grid, Volume
from bids_app.templates.builtin import load_template
from bids_app.templates.structures import LABEL_LIMIT, LABELS, REGIONS, both_sides

COARSEST_VOXEL_MM = 1.5
PARCELS = np.array([LABELS[name] for name in PARCEL_NAMES])
TRIMMED_SHARE = 0.1  # of a parcel's area at either end, where rays have met vessels, dura or specks of white matter
CORTEX_MM = (1.1, 5.5)  # thinner is the blurred wall of a cavity, and thicker is darkened white matter
# Of the area that a parcel's size in the template leads one to expect. Temporal white matter is too thin and dim to be
# found everywhere: in 36 scans without lesions the least was 0.11 in the entorhinal cortex, 0.46 elsewhere in that
# lobe, and 0.54 outside it.
LEAST_INTACT = np.select(
    [np.isin(PARCELS, both_sides("entorhinal")), np.isin(PARCELS, REGIONS["temporal_gm"])], [0.05, 0.3], 0.4
)
IMAGE_SIGMA_MM = 1.5


@dataclass(frozen=True, eq=False)
class Thickness:
    """The cortical thickness of one scan, in mm."""

    regions_mm: Mapping[str, float]  # NaN where it was not measured
    reasons: tuple[str, ...]  # for each NaN, in words for the reader
    image: Volume | None  # on the grid of the tissue maps, and 0 outside the measured cortex; None if there is none


@serial_blas()
def measure_thickness(anatomy: Anatomy) -> Thickness:
    """Measure the cortex of a finished anatomy. What cannot be measured is NaN, and costs the scan nothing else."""
    grid = anatomy.labels.grid
    if (voxel_mm := grid.spacing.max()) > COARSEST_VOXEL_MM + 1e-3:
        return _nothing(
            f"Voxels of {voxel_mm:.3g} mm are too coarse for thickness; the limit is {COARSEST_VOXEL_MM} mm."
        )
    if anatomy.quality.status == "fail":
        return _nothing("The scan failed quality control.")
    image, wm = (coarsen(volume, FINEST_MM) for volume in (anatomy.brain, anatomy.wm))
    labels = anatomy.labels if wm is anatomy.wm else resample(anatomy.labels, wm.grid, order=0)
    cortex = trace_cortex(image, wm, labels)
    if cortex is None:
        return _nothing("The cortex cannot be told from the white matter beneath it.")

    expected_mm2, intact_mm2 = _areas_mm2(cortex)
    cut = np.isnan([anatomy.volumes_ml[name] for name in PARCEL_NAMES])
    damaged = ~cut & ~(intact_mm2 > LEAST_INTACT * expected_mm2)
    obstacles = {"The scan cuts off {}.": cut, "Too little intact cortex was found, as in a lesion, in {}.": damaged}
    missing = cut | damaged
    return Thickness(
        as_rows(np.where(missing, np.nan, parcel_means(cortex)), np.where(missing, expected_mm2, intact_mm2)),
        tuple(
            text.format(", ".join(np.array(PARCEL_NAMES)[which])) for text, which in obstacles.items() if which.any()
        ),
        None if missing.all() else _image(cortex, wm.grid, anatomy.labels, PARCELS[missing]),
    )


def _nothing(reason: str) -> Thickness:
    unknown = np.full(len(PARCELS), np.nan)
    return Thickness(as_rows(unknown, unknown), (reason,), None)


def as_rows(thickness_mm: np.ndarray, area_mm2: np.ndarray) -> dict[str, float]:
    """Return the rows of the table, from the thickness and the area of each of `PARCELS`."""
    return thickness_rows(*(dict(zip(PARCEL_NAMES, one.tolist(), strict=True)) for one in (thickness_mm, area_mm2)))


def parcel_means(cortex: Cortex) -> np.ndarray:
    """Return the trimmed mean of thickness over the white surface of each of `PARCELS`; NaN if it has none."""
    order = np.argsort(cortex.labels * 100.0 + cortex.thickness_mm.astype(float))  # by label, then by thickness
    labels, thickness, area = cortex.labels[order], cortex.thickness_mm[order], cortex.area_mm2[order].astype(float)
    total = np.bincount(labels, area, LABEL_LIMIT)
    quantile = (np.cumsum(area) - area / 2 - (np.cumsum(total) - total)[labels]) / total[labels]
    area[(quantile < TRIMMED_SHARE) | (quantile > 1 - TRIMMED_SHARE)] = 0
    weighted, kept = (np.bincount(labels, weights, LABEL_LIMIT)[PARCELS] for weights in (area * thickness, area))
    return weighted / np.where(kept > 0, kept, np.nan)


def _intact_mm2(cortex: Cortex) -> np.ndarray:
    return cortex.area_mm2 * ((cortex.thickness_mm > CORTEX_MM[0]) & (cortex.thickness_mm < CORTEX_MM[1]))


def _areas_mm2(cortex: Cortex) -> tuple[np.ndarray, np.ndarray]:
    """Return the area that each parcel should have in this brain, and that on which it has intact cortex."""
    found = np.bincount(cortex.labels, _intact_mm2(cortex), LABEL_LIMIT)[PARCELS]
    sizes = np.bincount(load_template().labels.data[::2, ::2, ::2].ravel(), minlength=LABEL_LIMIT)[PARCELS]
    return sizes * np.median(found / sizes), found


def _image(cortex: Cortex, traced: Grid, labels: Volume, missing: np.ndarray) -> Volume:
    """Give each voxel of cortex the mean thickness of the rays around it."""
    # All at one depth: by their middles, the longest rays would have the outer voxels to themselves.
    points = cortex.white.at(THINNEST_MM) / traced.spacing.astype(np.float32)
    voxels = np.ravel_multi_index(tuple(np.rint(points).astype(int).T), traced.shape, mode="clip")

    def spread(weights: np.ndarray) -> np.ndarray:
        sums = np.zeros(traced.shape, np.float32)
        np.add.at(sums.reshape(-1), voxels, weights)
        blurred = smooth(Volume(sums, traced.affine), IMAGE_SIGMA_MM)
        return blurred.data if traced.shape == labels.grid.shape else resample(blurred, labels.grid).data

    shown = IS_CORTEX.copy()
    shown[missing] = False
    intact = _intact_mm2(cortex)
    total, area = spread(intact * cortex.thickness_mm), spread(intact)
    return labels.with_data(np.divide(total, area, out=np.zeros_like(total), where=shown[labels.data] & (area > 0)))
