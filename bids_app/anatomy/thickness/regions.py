"""The rows of the table of thickness, for our own values, FreeSurfer's and the simulator's alike."""

from collections.abc import Mapping
from math import isnan, nan

from bids_app.templates.structures import LABELS, LOBES, REGIONS, SIDES, STRUCTURES

PARCEL_NAMES = tuple(structure.name for structure in STRUCTURES if structure.kind == "cortex")
AD_SIGNATURE = tuple(
    f"{side}_{name}" for side in SIDES for name in ("entorhinal", "fusiform", "inferior_temporal", "middle_temporal")
)
POOLED = {
    "cortex": PARCEL_NAMES,
    **{f"{side}_cortex": tuple(name for name in PARCEL_NAMES if name.startswith(side)) for side in SIDES},
    **{
        row: tuple(name for name in PARCEL_NAMES if LABELS[name] in REGIONS[row])
        for row in (f"{side}_{lobe}_gm" for lobe in LOBES for side in SIDES)
    },
}
LEAST_MEASURED_SHARE = 0.95  # of a region's area: with less, the mean of the rest no longer stands for it


def _mean_over(parcels: tuple[str, ...], thickness_mm: Mapping[str, float], area: Mapping[str, float]) -> float:
    """Return the mean thickness of these parcels, weighted by area, or NaN if too little of them was measured."""
    known = [name for name in parcels if not isnan(thickness_mm[name])]
    measured = sum(area[name] for name in known)
    if not measured > LEAST_MEASURED_SHARE * sum(area[name] for name in parcels):
        return nan
    return sum(thickness_mm[name] * area[name] for name in known) / measured


def thickness_rows(
    thickness_mm: Mapping[str, float], area: Mapping[str, float], pooled: Mapping[str, tuple[str, ...]] = POOLED
) -> dict[str, float]:
    """Return every row of the table, from the thickness and the area of each parcel."""
    return {
        "ad_signature": sum(thickness_mm[name] for name in AD_SIGNATURE) / len(AD_SIGNATURE),
        **{row: _mean_over(parcels, thickness_mm, area) for row, parcels in pooled.items()},
        **{name: thickness_mm[name] for name in PARCEL_NAMES},
    }
