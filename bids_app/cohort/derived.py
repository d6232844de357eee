"""Measures that follow from others."""

from dataclasses import replace

import numpy as np

from bids_app.cohort.cohort import MeasureTable
from bids_app.quantities import OTHER, VOLUME, Measure
from bids_app.templates.structures import SIDES

OCCUPANCY = Measure("hippocampal_occupancy", OTHER, "ratio", "low")
ASYMMETRIES = {region: Measure(f"{region}_asymmetry", OTHER, "%", "both") for region in VOLUME.main_regions}
FROM_VOLUMES = (OCCUPANCY, *ASYMMETRIES.values())


def occupancy(hippocampus: np.ndarray, temporal_horn: np.ndarray) -> np.ndarray:
    """Return the share that the hippocampi fill of the space that they and the temporal horns take up together."""
    return hippocampus / np.where(hippocampus > 0, hippocampus + temporal_horn, np.nan)


def asymmetry(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the left value minus the right, in percent of their mean."""
    return 200 * (left - right) / np.where(left + right > 0, left + right, np.nan)


def with_derived(table: MeasureTable) -> MeasureTable:
    """Add the hippocampal occupancy and the main regions' asymmetries, as far as the table has their volumes."""
    derived = {}
    hippocampus, horn = table.region("hippocampus"), table.region("inferior_lateral_ventricle")
    if hippocampus is not None and horn is not None:
        derived[OCCUPANCY] = occupancy(hippocampus, horn)
    for region, measure in ASYMMETRIES.items():
        left, right = (table.region(f"{side}_{region}") for side in SIDES)
        if left is not None and right is not None:
            derived[measure] = asymmetry(left, right)
    derived = {measure: values for measure, values in derived.items() if measure.name not in table.names}
    if not derived:
        return table
    at = 1 + max(index for index, measure in enumerate(table.measures) if measure.kind == VOLUME.kind)
    values = np.column_stack([table.values[:, :at], *derived.values(), table.values[:, at:]])
    return replace(table, measures=(*table.measures[:at], *derived, *table.measures[at:]), values=values)
