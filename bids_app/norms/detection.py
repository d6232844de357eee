"""How well one measure tells patients from controls (Schmitter 2015, section 5.2 and table 2)."""

from dataclasses import dataclass

import numpy as np

from bids_app.cohort.cohort import Cohort, MeasureTable
from bids_app.cohort.roc import auc, auc_interval, roc_points
from bids_app.quantities import Measure


@dataclass(frozen=True)
class Detection:
    """The area under the ROC curve with its 95% interval, and the point where sensitivity equals specificity."""

    group: str
    measure: str
    auc: float
    detection_rate: float
    patients: int
    controls: int
    auc_low: float
    auc_high: float


def detect(cohort: Cohort, table: MeasureTable, z: np.ndarray) -> list[Detection]:
    """Measure how well each z-score (scans, measures) tells each patient group from controls, on each person's first
    scan.
    """
    kinds = {measure.kind for measure in table.measures}
    first = {kind: cohort.first_scans(table.measured(kind)) for kind in kinds}
    controls, found = cohort.is_control, []
    for group in sorted(set(cohort.groups.tolist()) - {"", cohort.control}):
        patients = cohort.groups == group
        for measure, scores in zip(table.measures, z.T, strict=True):
            scored = first[measure.kind] & np.isfinite(scores) & (patients | controls)
            turned, ill = abnormality(scores[scored], measure), patients[scored]
            if ill.any() and not ill.all():
                rates = auc(turned, ill), detection_rate(turned, ill)
                found.append(
                    Detection(
                        group, measure.name, *rates, int(ill.sum()), int((~ill).sum()), *auc_interval(turned, ill)
                    )
                )
    return found


def abnormality(z: np.ndarray, measure: Measure) -> np.ndarray:
    """Turn z-scores so that they are higher on the measure's abnormal side."""
    return np.abs(z) if measure.abnormal == "both" else z if measure.abnormal == "high" else -z


def detection_rate(scores: np.ndarray, positive: np.ndarray) -> float:
    """Return the sensitivity at the point of the ROC curve where it equals the specificity."""
    false_alarms, sensitivity = roc_points(scores, positive)
    return float(np.interp(1, sensitivity + false_alarms, sensitivity))
