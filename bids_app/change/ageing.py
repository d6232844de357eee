"""The change that age alone brings, from the slope of norms."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from bids_app.change.series import Ageing
from bids_app.cohort.cohort import OWN, Cohort
from bids_app.norms.design import AGE
from bids_app.norms.model import Norms
from bids_app.norms.scoring import score_new
from bids_app.quantities import HEAD_SIZE


def norm_slopes(norms: Norms, person: Cohort) -> Ageing:
    """Return the yearly change of the norms' median at any age, for someone like the one whose scans are `person`."""
    with_age = {name for family in norms.families if AGE in family.design.terms for name in family.scope.measures}
    table = person.sources[OWN]

    def medians(age: float) -> np.ndarray:
        aged = replace(person, covariates={**person.covariates, AGE: np.full(len(person), age)})
        return score_new(norms, aged, table).expected

    @cache
    def slopes(age: float) -> Mapping[str, float]:
        younger, older = medians(age - 0.5), medians(age + 0.5)
        percents = 200 * (older - younger) / (older + younger)
        known = zip(table.names, (own[np.isfinite(own)] for own in percents.T), strict=True)
        found = {name: float(own[0]) for name, own in known if len(own) and name in with_age}
        return found | {HEAD_SIZE: 0.0}  # any slope in the norms is a difference between generations

    return slopes
