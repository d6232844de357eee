"""Who is classified: one scan of each person, the same for every source of measures."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from bids_app.cohort.classification.features import People
from bids_app.cohort.cohort import Cohort

OWN = "morphoflow"
MIN_SHARED = 0.5  # a source is not compared if that would leave less than this share of the people


@dataclass(frozen=True, eq=False)
class Sample:
    """The `rows` of the cohort that the `sources` have all measured, and the sources `dropped` to keep enough."""

    rows: np.ndarray
    sources: tuple[str, ...]
    dropped: tuple[str, ...]


def shared_sample(cohort: Cohort) -> Sample:
    """Each person's earliest scan that has a diagnosis and that every source has measured."""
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
    return Sample(np.flatnonzero(cohort.first_scans(shared)), kept, tuple(dropped))


def measured(cohort: Cohort, source: str) -> np.ndarray:
    """Which scans a source can classify. Flow without a T1w has no grey matter to go with."""
    table = cohort.sources[source]
    has_head_size = True if table.icv is None else np.isfinite(table.icv)
    return table.measured("volume" if source == OWN else None) & has_head_size


def lacks_age(cohort: Cohort) -> np.ndarray:
    """Which scans cannot be detrended as the others are. If nobody has an age, nobody is."""
    unknown = np.isnan(cohort.covariates.get("age", np.zeros(len(cohort))))
    return unknown & ~unknown.all()


def flow_protocols(cohort: Cohort) -> np.ndarray:
    """The ASL protocol of each scan that has flow in absolute units, and ``""`` for every other."""
    table = cohort.sources.get(OWN)
    if table is None or table.flow_protocols is None:
        return np.full(len(cohort), "")
    flows = table.values[:, [name.endswith("_cbf_pvc") for name in table.names]]
    return np.where(np.isfinite(flows).any(axis=1), table.flow_protocols, "")


def usual_protocol(cohort: Cohort, rows: np.ndarray) -> np.ndarray:
    """Which scans are among `rows` and have their scanner's commonest protocol, which its offset can absorb."""
    protocols, scanners = flow_protocols(cohort)[rows], describe_people(cohort, rows).scanner
    counts = Counter(pair for pair in zip(scanners, protocols, strict=True) if pair[1])
    commonest = dict(pair for pair, _ in reversed(counts.most_common()))
    usual = [commonest.get(scanner) == protocol for scanner, protocol in zip(scanners, protocols, strict=True)]
    return np.isin(np.arange(len(cohort)), rows[np.array(usual, bool)])


def keeping_flow(cohort: Cohort, kept: np.ndarray) -> Cohort:
    """The cohort with no flow but that of the `kept` scans."""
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
    return People(age, category("sex"), site, scanner, cohort.is_control[rows])
