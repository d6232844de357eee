"""Who is in each group and at each site, and whether the groups differ. Each person counts once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from scipy import stats

from bids_app.cohort.cohort import Cohort
from bids_app.cohort.section.words import NO_GROUP, NO_SITE
from bids_app.figures.words import SIGNIFICANT, plain_units
from bids_app.io.tables import write_described

DEMOGRAPHICS_TABLE = "demographics"
LEAST_EXPECTED = 5  # in each cell of a 2 x 2 table, or chi-square gives way to Fisher's exact test
NAMES = {"age": "Age (years)", "sex": "Sex", "site": "Site", "field_strength": "Field strength"}


@dataclass(frozen=True, eq=False)
class Stratum:
    """People of one group, at one `site` or, if that is None, at all. `ages` and `sexes` hold the known ones."""

    group: str
    site: str | None
    people: int
    ages: np.ndarray
    sexes: list[str]


@dataclass(frozen=True)
class Characteristic:
    """A column of the people's table: `rows` of text with a cell for each group, and its `test` between diagnoses."""

    column: str
    rows: dict[str, list[str]]
    test: str = ""
    p: float = np.nan


class Demographics:
    def __init__(self, cohort: Cohort) -> None:
        first = cohort.first_scans(np.ones(len(cohort), bool))
        self._columns = {
            name: own[first] for name, own in {**cohort.categories, **cohort.covariates, **cohort.tested}.items()
        }
        self._covariates = [name for name in self._columns if name in NAMES]
        if sized := next((table for table in cohort.sources.values() if table.head_size), None):
            units = plain_units(sized.measure(sized.head_size or "").units)
            self._columns[f"Intracranial volume ({units})"] = sized.column(sized.head_size or "")[first]
        self._groups = cohort.groups[first]
        self._names = sorted(set(self._groups.tolist()), key=lambda name: (name != cohort.control, not name, name))
        self._ages = self._columns.get("age", np.full(first.sum(), np.nan))
        self._sexes, self._sites = (self._columns.get(name, np.full(first.sum(), "")) for name in ("sex", "site"))

    def by_group(self) -> list[Stratum]:
        return [self._stratum(group, None) for group in self._names]

    def by_site(self) -> list[Stratum]:
        """Return each group at each site, or nothing if there is a single site."""
        sites = sorted(set(self._sites.tolist()))
        strata = (self._stratum(group, site) for site in sites for group in self._names)
        return [stratum for stratum in strata if stratum.people] if len(sites) > 1 else []

    @cached_property
    def characteristics(self) -> list[Characteristic]:
        """The first table of a paper: the covariates, the tested columns and head size, by group."""
        ordered = sorted(self._columns.items(), key=lambda item: [*NAMES, item[0]].index(item[0]))
        found = (self._numbers(*item) if item[1].dtype.kind == "f" else self._categories(*item) for item in ordered)
        return [one for one in found if one.rows]

    def differences(self) -> Iterator[str]:
        """Yield a sentence for each covariate that is tied to the diagnosis."""
        for one in self.characteristics:
            if one.column in self._covariates and one.p < SIGNIFICANT:
                means = ", ".join(f"{s.group} {s.ages.mean():.1f}" for s in self.by_group() if len(s.ages))
                detail = f"mean years: {means}; " * (one.column == "age")
                p = "p < 0.001" if one.p < 0.001 else f"p = {one.p:.3f}"
                yield f"The groups differ in {one.column.replace('_', ' ')} ({detail}{one.test} {p})."

    def _numbers(self, column: str, values: np.ndarray) -> Characteristic:
        known, name = np.isfinite(values), NAMES.get(column, column)
        if not known.any():
            return Characteristic(column, {})
        groups = {group: values[known & (self._groups == group)] for group in self._names}
        digits = int(np.clip(1 - np.floor(np.log10(values[known].std() or 1)), column == "age", 6))

        def cells(pattern: str, least: int, *summaries: Callable) -> list[str]:
            written = (
                [f"{f(own):z.{digits}f}" for f in summaries] if len(own) >= least else [] for own in groups.values()
            )
            return [pattern.format(*own) if own else "n/a" for own in written]

        rows = {
            f"{name}, mean (SD)": cells("{} ({})", 2, np.mean, partial(np.std, ddof=1)),
            f"{name}, range": cells("{} to {}", 1, np.min, np.max),
            **self._missing(name, known),
        }
        samples = [own for group, own in groups.items() if group and len(own)]
        if len(samples) < 2 or not np.ptp(np.concatenate(samples)):
            return Characteristic(column, rows)
        return Characteristic(column, rows, "Kruskal-Wallis", float(stats.kruskal(*samples).pvalue))

    def _categories(self, column: str, values: np.ndarray) -> Characteristic:
        known, name = values != "", NAMES.get(column, column)
        if not (levels := sorted(set(values[known].tolist()))):
            return Characteristic(column, {})
        counts = np.array(
            [[((values == level) & (self._groups == one)).sum() for one in self._names] for level in levels]
        )
        rows = {
            f"{name}: {level}, n (%)": [
                f"{n} ({n / total:.0%})" if total else "n/a" for n, total in zip(own, counts.sum(0), strict=True)
            ]
            for level, own in zip(levels, counts, strict=True)
        } | self._missing(name, known)
        counts = counts[:, [bool(group) for group in self._names]]
        counts = counts[np.ix_(counts.any(axis=1), counts.any(axis=0))]
        if min(counts.shape) < 2:
            return Characteristic(column, rows)
        if counts.shape == (2, 2) and stats.contingency.expected_freq(counts).min() < LEAST_EXPECTED:
            return Characteristic(column, rows, "Fisher's exact", float(stats.fisher_exact(counts).pvalue))
        return Characteristic(
            column, rows, "chi-square", float(stats.chi2_contingency(counts, correction=False).pvalue)
        )

    def _missing(self, name: str, known: np.ndarray) -> dict[str, list[str]]:
        counts = [str((~known & (self._groups == group)).sum()) for group in self._names]
        return {} if known.all() else {f"{name}, missing": counts}

    def _stratum(self, group: str, site: str | None) -> Stratum:
        rows = (self._groups == group) & (site is None or self._sites == site)
        ages, sexes = self._ages[rows], self._sexes[rows].tolist()
        label = site if site is None else site or NO_SITE
        return Stratum(group or NO_GROUP, label, int(rows.sum()), ages[np.isfinite(ages)], list(filter(None, sexes)))


def write_demographics(folder: Path, people: Demographics) -> None:
    """Write the table as a paper has it, with a column for each group."""
    groups = people.by_group()
    rows: list[tuple] = [("People", *(stratum.people for stratum in groups), "", np.nan)]
    for one in people.characteristics:
        for place, (label, cells) in enumerate(one.rows.items()):
            rows.append((label, *cells, *(("", np.nan) if place else (one.test, one.p))))
    taken = ("characteristic", "test", "p")
    names = [taken[0], *(f"group {s.group}" if s.group in taken else s.group for s in groups), *taken[1:]]
    description = "The people of each group at their first usable scan, and tests of whether the diagnoses differ."
    columns = dict(zip(names, zip(*rows, strict=True), strict=True))
    write_described(folder / f"{DEMOGRAPHICS_TABLE}.tsv", columns, {"Description": description}, digits=4)
