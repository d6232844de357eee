"""How well one measure tells patients from controls (Schmitter 2015, section 5.2 and table 2)."""

from dataclasses import dataclass

import numpy as np

from bids_app.cohort.cohort import Cohort, MeasureTable


@dataclass(frozen=True)
class Detection:
    """The area under the ROC curve, and the point on it where sensitivity equals specificity."""

    group: str
    measure: str
    auc: float
    detection_rate: float
    patients: int
    controls: int


def detect(cohort: Cohort, table: MeasureTable, z: np.ndarray) -> list[Detection]:
    """For each patient group and measure, from the z-scores (scans, measures) of each person's earliest scan."""
    kinds = {measure.kind for measure in table.measures}
    first = {kind: cohort.first_scans(table.measured(kind)) for kind in kinds}
    controls, found = cohort.is_control, []
    for group in sorted(set(cohort.groups.tolist()) - {"", cohort.control}):
        patients = cohort.groups == group
        for measure, scores in zip(table.measures, z.T, strict=True):
            oddness = {"low": np.negative, "high": np.positive, "both": np.abs}[measure.abnormal](scores)
            scored = first[measure.kind] & np.isfinite(oddness)
            ill, well = oddness[scored & patients], oddness[scored & controls]
            if len(ill) and len(well):
                found.append(Detection(group, measure.name, *roc_summary(ill, well), len(ill), len(well)))
    return found


def roc_summary(patients: np.ndarray, controls: np.ndarray) -> tuple[float, float]:
    """The AUC and the detection rate of scores that are higher in patients. Ties are straight stretches of curve."""
    thresholds = np.unique(np.concatenate([patients, controls]))[::-1]
    sensitivity, false_alarms = (
        np.append(0, 1 - np.searchsorted(np.sort(scores), thresholds) / len(scores)) for scores in (patients, controls)
    )
    auc = np.trapezoid(sensitivity, false_alarms)
    return float(auc), float(np.interp(1, sensitivity + false_alarms, sensitivity))
