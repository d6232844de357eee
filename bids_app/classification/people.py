"""Who is classified, with one scan of each person for every source of measures, and who is left out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bids_app.classification.contrasts import Contrast
from bids_app.classification.features import People
from bids_app.classification.results import Unclassified
from bids_app.cohort.cohort import OWN, Cohort

MIN_SHARED = 0.5  # a source is not compared if that would leave less than this share of the people


@dataclass(frozen=True, eq=False)
class EligibleRows:
    """The `rows` of the cohort that the `sources` have all measured, and the sources `dropped` to keep enough."""

    rows: np.ndarray
    sources: tuple[str, ...]
    dropped: tuple[str, ...]


def eligible_rows(cohort: Cohort) -> EligibleRows:
    """Choose each person's earliest scan that has a diagnosis and that every source has measured."""
    described = (cohort.groups != "") & ~lacks_age(cohort)
    usable = {source: measured(cohort, source) & described for source in cohort.sources}
    by_size = sorted(usable, key=lambda source: -cohort.first_scans(usable[source]).sum())
    shared, dropped = usable[by_size[0]], []
    enough = MIN_SHARED * cohort.first_scans(shared).sum()
    for source in by_size[1:]:
        if cohort.first_scans(shared & usable[source]).sum() >= enough:
            shared = shared & usable[source]
        else:
            dropped.append(source)
    kept = tuple(source for source in cohort.sources if source not in dropped)
    return EligibleRows(np.flatnonzero(cohort.first_scans(shared)), kept, tuple(dropped))


def measured(cohort: Cohort, source: str) -> np.ndarray:
    """Mark the scans that a source can classify. Flow without a T1w scan has no grey matter to go with."""
    table = cohort.sources[source]
    has_head_size = True if table.icv is None else np.isfinite(table.icv)
    return table.measured("volume" if source == OWN else None) & has_head_size


def lacks_age(cohort: Cohort) -> np.ndarray:
    """Mark the scans that lack the age by which the others are detrended. If nobody has an age, none is marked."""
    unknown = np.isnan(cohort.covariates.get("age", np.zeros(len(cohort))))
    return unknown & ~unknown.all()


def flow_protocols(cohort: Cohort) -> np.ndarray:
    """Return the ASL protocol of each scan that has flow in absolute units, and ``""`` for every other."""
    table = cohort.sources.get(OWN)
    if table is None or "flow" not in table.protocols:
        return np.full(len(cohort), "")
    flows = table.values[:, [name.endswith("_cbf_pvc") for name in table.names]]
    return np.where(np.isfinite(flows).any(axis=1), table.protocols["flow"], "")


def usual_protocol(cohort: Cohort, rows: np.ndarray) -> np.ndarray:
    """Mark the scans among `rows` that have their scanner's commonest ASL protocol, which its offset can absorb."""
    protocols, scanners = flow_protocols(cohort)[rows], describe_people(cohort, rows).scanner
    counts = Counter(pair for pair in zip(scanners, protocols, strict=True) if pair[1])
    commonest = dict(pair for pair, _ in reversed(counts.most_common()))
    usual = [commonest.get(scanner) == protocol for scanner, protocol in zip(scanners, protocols, strict=True)]
    return np.isin(np.arange(len(cohort)), rows[np.array(usual, bool)])


def keeping_flow(cohort: Cohort, kept: np.ndarray) -> Cohort:
    """Return the cohort with no flow but that of the `kept` scans."""
    if (table := cohort.sources.get(OWN)) is None:
        return cohort
    dropped = np.outer(~kept, [measure.kind == "flow" for measure in table.measures])
    return replace(
        cohort, sources={**cohort.sources, OWN: replace(table, values=np.where(dropped, np.nan, table.values))}
    )


def describe_people(cohort: Cohort, rows: np.ndarray) -> People:
    known = {**cohort.constants, **cohort.covariates}

    def category(name: str) -> np.ndarray:
        return known[name][rows].astype(str) if name in known else np.full(len(rows), "")

    site, strength = category("site"), category("field_strength")
    scanner = np.array([" at ".join(filter(None, parts)) for parts in zip(site, strength, strict=True)], str)
    age = cohort.covariates["age"][rows] if "age" in cohort.covariates else np.full(len(rows), np.nan)
    return People(age, category("sex"), site, scanner, (cohort.is_control & ~cohort.unfitted)[rows])


def list_unclassified(
    cohort: Cohort, eligible: EligibleRows, contrasts: Sequence[Contrast], flow: np.ndarray
) -> tuple[Unclassified, ...]:
    """List who is left out of which classifiers, and why."""
    absent = ~np.isin(cohort.individuals, cohort.individuals[eligible.rows]) & cohort.first_scans(
        np.ones(len(cohort), bool)
    )
    reasons = {
        "no diagnosis": cohort.groups == "",
        "no age": lacks_age(cohort),
        **{f"no usable measures from {source}": ~measured(cohort, source) for source in eligible.sources},
    }
    people = [
        Unclassified(cohort.scans[row], "all", "all", "; ".join(why for why, holds in reasons.items() if holds[row]))
        for row in np.flatnonzero(absent)
    ]
    if flow.any():
        sets = "region, selection, lobe, hemisphere, brain, voxel"
        people += [
            Unclassified(cohort.scans[row], "all", sets, "no blood flow in absolute units by the site's usual protocol")
            for row in eligible.rows[~flow]
        ]
    for contrast in contrasts:
        if contrast.months is not None:
            reason = f"not known to have converted, and followed for less than {contrast.months:g} months"
            unfollowed = eligible.rows[contrast.unfollowed(cohort, eligible.rows)]
            people += [Unclassified(cohort.scans[row], contrast.name, "all", reason) for row in unfollowed]
    return tuple(people)
