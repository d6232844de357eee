"""How far two scans of an unchanged person can differ: 95% limits in percent. docs/change.md gives the sources."""

from math import hypot, isfinite, nan

from bids_app.quantities import QUANTITIES, THICKNESS, Measure
from bids_app.templates.structures import LABELS

# A volume errs by a share that the whole brain has in common, and by a shift of its border, which goes as 1 / size.
COMMON_PERCENT = 1.0  # SIENA's median error is 0.35%
TISSUE_PERCENT_AT_1_ML = 3.8  # gives a hippocampus the 2.7% of the best method on old people's rescans (Cover 2016)
FLUID_PERCENT_AT_1_ML = 14.0  # ventricles truly swell and shrink from day to day
FAINT_NUCLEI, FAINT_FACTOR = ("thalamus", "putamen", "pallidum", "accumbens", "ventral_diencephalon"), 1.5
# Of measures that are compared by each visit's own value: pooled regions, then single structures.
OWN_LIMITS_PERCENT = {"thickness": (4.4, 7.3), "flow": (28.0, 38.0)}
# A blurred cortex looks thicker: by 6% where resampling took 0.05 off a real scan's sharpness. Rescans differ by 0.002.
THICKNESS_PERCENT_PER_SHARPNESS = 200.0

POOR_MISMATCH_MM, FINE_VOXEL_MM, COARSER_BY_MM = 0.5, 1.0, 1.5  # the first and last each double the variance
OTHER_SCANNER, OTHER_SEQUENCE, WARNED_SCAN = 2.5, 1.5, 1.5  # factors on the limit; the first is of Wittens 2021


def volume_limit(measure: Measure, volume_ml: float) -> float:
    """Return the limit of a volume that is measured between two good scans."""
    border = FLUID_PERCENT_AT_1_ML if measure.abnormal == "high" else TISSUE_PERCENT_AT_1_ML
    border *= FAINT_FACTOR if measure.name.endswith(FAINT_NUCLEI) else 1
    return hypot(COMMON_PERCENT, border / volume_ml ** (1 / 3)) if volume_ml > 0 else nan


def own_limit(measure: Measure) -> float:
    """Return the limit of a measure that is taken from two good scans, each by itself; NaN if none is known."""
    quantity = QUANTITIES[measure.kind]
    pooled, single = OWN_LIMITS_PERCENT.get(measure.kind, (nan, nan))
    return single if any(measure.name.removesuffix(c.ending) in LABELS for c in quantity.columns) else pooled


def blur_allowance(measure: Measure, sharpness_difference: float) -> float:
    """Return what is added to a measure's limit if one of two scans is known to be sharper than the other."""
    matters = measure.kind == THICKNESS.kind and isfinite(sharpness_difference)
    return THICKNESS_PERCENT_PER_SHARPNESS * abs(sharpness_difference) if matters else 0.0


def quality_factor(mismatch_mm: float, voxel_mm: float) -> float:
    """Return how many times wider the limits are for two T1w scans that match this well, with voxels this long."""
    return hypot(1, mismatch_mm / POOR_MISMATCH_MM, max(voxel_mm - FINE_VOXEL_MM, 0) / COARSER_BY_MM)
