"""Nobody drops out of the classifiers silently."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bids_app.cohort.classification.contrasts import Contrast
from bids_app.cohort.classification.people import (
    Sample,
    lacks_age,
    measured,
)
from bids_app.cohort.cohort import Cohort
from bids_app.dataset.classification import tables


def list_unclassified(
    folder: Path, cohort: Cohort, sample: Sample, contrasts: Sequence[Contrast], flow: np.ndarray
) -> list[str]:
    """Write who is left out of which classifiers, and return a note that points there."""
    absent = ~np.isin(cohort.individuals, cohort.individuals[sample.rows]) & cohort.first_scans(
        np.ones(len(cohort), bool)
    )
    reasons = {
        "no diagnosis": cohort.groups == "",
        "no age": lacks_age(cohort),
        **{f"no usable measures from {source}": ~measured(cohort, source) for source in sample.sources},
    }
    people = [
        tables.Unclassified(
            cohort.scans[row], "all", "all", "; ".join(why for why, holds in reasons.items() if holds[row])
        )
        for row in np.flatnonzero(absent)
    ]
    if flow.any():
        sets = "region, selection, lobe, hemisphere, brain, voxel"
        people += [
            tables.Unclassified(
                cohort.scans[row], "all", sets, "no blood flow in absolute units by the site's usual protocol"
            )
            for row in sample.rows[~flow]
        ]
    for contrast in contrasts:
        if contrast.months is not None:
            reason = f"not known to have converted, and followed for less than {contrast.months:g} months"
            unfollowed = sample.rows[contrast.unfollowed(cohort, sample.rows)]
            people += [tables.Unclassified(cohort.scans[row], contrast.name, "all", reason) for row in unfollowed]
    if not people:
        return []
    tables.write_unclassified(folder, people)
    count = len({person.scan.participant for person in people})
    return [f"{count} people are left out of some or all classifiers: see group/unclassified.tsv."]
