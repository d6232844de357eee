"""The true thickness of a simulated head's cortex: geometry on its labels, with no intensity, blur or noise."""

import numpy as np

from bids_app.anatomy.thickness.cortex import IS_CORTEX, IS_WHITE, THINNEST_MM, Cortex
from bids_app.anatomy.thickness.measure import PARCELS, as_rows, parcel_means
from bids_app.anatomy.thickness.surface import areas_mm2, isosurface, sample, shortest_distance, spacing_of
from bids_app.imaging.filters import smooth
from bids_app.imaging.volume import Volume, bounding_box
from bids_app.templates.structures import LABEL_LIMIT

ROUNDING_SIGMA_MM = 0.7  # takes the steps of the lattice out of the white surface
STEP_MM, REACH_MM = 0.25, 11.0
RAY_STRIDE = 2


def true_thickness(labels: Volume) -> dict[str, float]:
    """Return the thickness in mm of each row of morphoflow's table.

    The cortex ends at the first point along a normal that is no cortex, or halfway there if that is white matter.
    """
    labels = labels.crop(bounding_box(IS_CORTEX[labels.data], margin=2))
    white = smooth(labels.with_data(IS_WHITE[labels.data]), ROUNDING_SIGMA_MM)
    surface = isosurface(white, 0.5, np.ones(labels.grid.shape, bool), white)
    rays = surface[::RAY_STRIDE]
    met = np.stack([sample(labels, rays.at(mm), order=0) for mm in np.arange(THINNEST_MM, REACH_MM, STEP_MM)], axis=1)
    steps = IS_CORTEX[met].argmin(axis=1)  # 0 for a ray that starts in no cortex, or never leaves it
    rays, met, steps = rays[steps > 0], met[steps > 0], steps[steps > 0]
    depth = (THINNEST_MM + STEP_MM * (steps - 0.5)) / np.where(IS_WHITE[met[np.arange(len(met)), steps]], 2, 1)
    cortex = Cortex(rays, shortest_distance(rays, depth, surface), areas_mm2(rays, spacing_of(labels)), met[:, 0])
    return as_rows(parcel_means(cortex), np.bincount(cortex.labels, cortex.area_mm2, LABEL_LIMIT)[PARCELS])
