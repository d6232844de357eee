"""The one classifier whose answer a person's report gives for each contrast."""

from collections.abc import Mapping, Sequence
from typing import Any

from bids_app.classification.section.words import COVARIATES_ONLY

PredictionRow = Mapping[str, Any]  # a row of a scan's `predictions.tsv`

# The order is fixed beforehand: the best of forty by its own AUC would flatter. Schmitter's ten volumes come first,
# as they need no ASL scan.
PREFERRED_FEATURES = ("volumes10", "hippocampus", "selection", "region", "lobe", "hemisphere", "brain", "vbm", "voxel")


def main_predictions(rows: Sequence[PredictionRow]) -> list[PredictionRow]:
    """Return, for each contrast, the prediction from grey matter by the first feature set that there is."""

    def rank(row: PredictionRow) -> tuple[bool, int]:
        name = row["features"].partition("_")[0]
        return row["modality"] != "gm", (*PREFERRED_FEATURES, name).index(name)

    imaged = [row for row in rows if row["features"] != COVARIATES_ONLY]
    contrasts = dict.fromkeys(row["contrast"] for row in imaged)
    return [min((row for row in imaged if row["contrast"] == contrast), key=rank) for contrast in contrasts]
