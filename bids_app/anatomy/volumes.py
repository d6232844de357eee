"""The rows of the table of volumes."""

import numpy as np

from bids_app.templates.structures import LABELS, REGIONS, labels_of

ROWS = {
    "icv": tuple(LABELS.values()),
    "total_gm": labels_of("cortex", "deep_grey", "cerebellar_grey"),
    "total_wm": labels_of("white"),
    "total_csf": labels_of("ventricle", "csf"),
    **REGIONS,
}


def sum_rows(by_label: np.ndarray) -> dict[str, float]:
    """Add up an amount, indexed by label number, into the rows of the table."""
    return {name: float(by_label[list(labels)].sum()) for name, labels in ROWS.items()}
