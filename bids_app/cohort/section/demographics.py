"""Age and sex by group and site, and whether the groups differ in them. Each person counts once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import stats

from bids_app.cohort.cohort import Cohort
from bids_app.figures.words import SIGNIFICANT

NO_GROUP, NO_SITE = "no diagnosis", "not given"


@dataclass(frozen=True, eq=False)
class Stratum:
    """People of one group, at one `site` or, if that is None, at all. `ages` and `sexes` hold the known ones."""

    group: str
    site: str | None
    people: int
    ages: np.ndarray
    sexes: list[str]


class Demographics:
    def __init__(self, cohort: Cohort) -> None:
        first = cohort.first_scans(np.ones(len(cohort), bool))
        columns = {name: values[first] for name, values in {**cohort.constants, **cohort.covariates}.items()}
        unknown = np.full(first.sum(), "")
        self._groups = cohort.groups[first]
        self._names = sorted(set(self._groups.tolist()), key=lambda name: (name != cohort.control, not name, name))
        self._ages = columns.get("age", np.full(first.sum(), np.nan))
        self._categories = {name: columns.get(name, unknown) for name in ("sex", "site", "field_strength")}

    def by_group(self) -> list[Stratum]:
        return [self._stratum(group, None) for group in self._names]

    def by_site(self) -> list[Stratum]:
        """Return each group at each site, or nothing if there is a single site."""
        sites = sorted(set(self._categories["site"].tolist()))
        strata = (self._stratum(group, site) for site in sites for group in self._names)
        return [stratum for stratum in strata if stratum.people] if len(sites) > 1 else []

    def differences(self) -> Iterator[str]:
        """Yield a sentence for each covariate that is tied to the diagnosis."""
        ages = {s.group: s.ages for s in self.by_group() if s.group != NO_GROUP and len(s.ages)}
        if len(ages) > 1 and np.ptp(np.concatenate(list(ages.values()))):
            p = stats.kruskal(*ages.values()).pvalue
            means = ", ".join(f"{group} {values.mean():.1f}" for group, values in ages.items())
            if p < SIGNIFICANT:
                yield f"The groups differ in age (mean years: {means}; Kruskal-Wallis {_p(p)})."
        for name, values in self._categories.items():
            known = (values != "") & (self._groups != "")
            counts = stats.contingency.crosstab(self._groups[known], values[known]).count if known.any() else None
            if counts is not None and (p := stats.chi2_contingency(counts, correction=False).pvalue) < SIGNIFICANT:
                yield f"The groups differ in {name.replace('_', ' ')} (chi-square {_p(p)})."

    def _stratum(self, group: str, site: str | None) -> Stratum:
        rows = (self._groups == group) & (site is None or self._categories["site"] == site)
        ages, sexes = self._ages[rows], self._categories["sex"][rows].tolist()
        label = site if site is None else site or NO_SITE
        return Stratum(group or NO_GROUP, label, int(rows.sum()), ages[np.isfinite(ages)], list(filter(None, sexes)))


def _p(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"
