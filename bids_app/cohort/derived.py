"""Measures that follow from others."""

from dataclasses import replace

import numpy as np

from bids_app.cohort.cohort import MeasureTable
from bids_app.quantities import OTHER, Measure

OCCUPANCY = Measure("hippocampal_occupancy", OTHER, "ratio", "low")


def occupancy(hippocampus: np.ndarray, temporal_horn: np.ndarray) -> np.ndarray:
    """Return the share that the hippocampi fill of the space that they and the temporal horns take up together."""
    return hippocampus / np.where(hippocampus > 0, hippocampus + temporal_horn, np.nan)


def with_occupancy(table: MeasureTable) -> MeasureTable:
    """Add the hippocampal occupancy to a table that has both sides' hippocampus and temporal horn."""
    hippocampus, horn = table.region("hippocampus"), table.region("inferior_lateral_ventricle")
    if hippocampus is None or horn is None or OCCUPANCY.name in table.names:
        return table
    at = 1 + max(index for index, measure in enumerate(table.measures) if measure.kind == "volume")
    values = np.insert(table.values, at, occupancy(hippocampus, horn), axis=1)
    return replace(table, measures=(*table.measures[:at], OCCUPANCY, *table.measures[at:]), values=values)
