"""The norms that come with morphoflow: where they lie, and how far they reach."""

from pathlib import Path

import numpy as np

from bids_app.cohort.cautions import Caution, Concern
from bids_app.cohort.cohort import Cohort
from bids_app.norms.design import AGE

FOLDER = Path(__file__).parent
YOUNGEST, OLDEST = 18.0, 95.0
OLDEST_MEASURED = 80.0  # few of the people behind the norms are near this age, and hardly any beyond it
HIGH_FIELD_T = 4.5


def within_ages(ages: np.ndarray) -> np.ndarray:
    """Mark the ages that are scored. Someone is 95 until their next birthday."""
    return (ages >= YOUNGEST) & (ages < OLDEST + 1)


def built_in_cautions(cohort: Cohort) -> dict[Caution, np.ndarray]:
    """Mark the scans of the very old, and those of a kind that the norms were never tried on."""
    protocols = [scan.acquisition for scan in cohort.scans]
    fields = np.array([one.get("MagneticFieldStrength", 0) for one in protocols], float)
    return {
        Caution(Concern.PUBLISHED_CURVE, f"{OLDEST_MEASURED:g}"): cohort.covariates[AGE] > OLDEST_MEASURED,
        Caution(Concern.UNTRIED, "MP2RAGE"): np.array([bool(one.get("MP2RAGE")) for one in protocols], bool),
        **{Caution(Concern.UNTRIED, f"{field:.0f} T"): fields == field for field in set(fields[fields > HIGH_FIELD_T])},
    }
