"""The participant level's results, as measures. Only those that are current, passed QC and can be pooled count."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.cohort.cohort import OWN, Exclusion, MeasureTable, Observation
from bids_app.cohort.people.identifiers import Key, with_prefix
from bids_app.cohort.people.rejections import Rejections
from bids_app.cohort.sources.source import Source, stack
from bids_app.dataset.scan import Scan
from bids_app.derivatives.model import HEAD_EXTENTS
from bids_app.derivatives.protocols import field_strength, stated_protocol, unusual_acquisitions
from bids_app.derivatives.records import Record
from bids_app.derivatives.regions import BUILT_IN, read_values, segmentations
from bids_app.errors import DataError
from bids_app.io.numbers import natural_order
from bids_app.modalities import MODALITIES, T1W, modality_of
from bids_app.quantities import HEAD_SIZE, QUANTITIES, VOLUME, Measure, Quantity, quantities_of

Reasons = dict[Record, str | None]  # why each result is left out, if it is


def key_of(scan: Record | Scan) -> Key:
    return f"sub-{scan.participant}", with_prefix(scan.session or "", "ses")


def read_results(
    records: Sequence[Record], selected: Sequence[Scan], bids_dir: Path, rejections: Rejections, stripped: bool | None
) -> Source:
    """Read the measures of the `selected` scans.

    Whole heads and skull-stripped scans are never pooled. `stripped` says which to keep; by default, the commoner.
    """
    reasons = {record: _fault(record, bids_dir, rejections) for record in records}
    _follow_basis(reasons)
    chosen = {(scan.suffix, scan.prefix(Path()).name): scan for scan in selected}
    for record in records:
        if chosen.pop((record.suffix, record.stem), None) is None and not reasons[record]:
            reasons[record] = "not selected by the filters"
    stripped = _keep_one_extent(reasons, stripped)
    excluded = [_exclusion(record, reason) for record, reason in reasons.items() if reason]
    for scan in chosen.values():
        rejected = rejections.reason(key_of(scan), modality_of(scan).datatype, scan.stem)
        excluded.append(_exclusion(scan, rejected or "no result: run the participant level"))

    kept = [record for record in records if not reasons[record]]
    atlases, notes = _common_atlases(kept)
    provenance = {"tool": OWN, **_common_method(kept), **atlases}
    provenance |= {} if stripped is None else {"skull_stripped": stripped}
    rows = list(_rows(kept))
    measures, values = stack([{m: v for r in row.values() for m, v in measures_of(r, bool(atlases))} for row in rows])
    protocols = {
        kind: np.array([modality_of(r).protocol(r) if (r := row.get(quantity.suffix)) else "" for row in rows], str)
        for kind, quantity in QUANTITIES.items()
        if quantity.by_protocol
    }
    head_size = HEAD_SIZE if VOLUME.measure(HEAD_SIZE) in measures else None
    for modality in MODALITIES:
        notes += unusual_acquisitions([record for record in kept if record.suffix == modality.suffix], modality.title)
    table = MeasureTable(measures, values, head_size, provenance, protocols)
    strengths = {key_of(record): strength for record in kept if (strength := field_strength(record))}
    return Source(list(map(_observation, rows)), table, excluded, notes, field_strengths=strengths)


def _exclusion(scan: Record | Scan, reason: str) -> Exclusion:
    return Exclusion(*key_of(scan), f"{reason} ({modality_of(scan).title} {scan.stem})")


def _fault(record: Record, bids_dir: Path, rejections: Rejections) -> str | None:
    if rejected := rejections.reason(key_of(record), record.datatype, record.stem):
        return rejected
    if outdated := record.outdated(bids_dir):
        return f"out of date: {outdated}"
    if record.status == "fail" or not record.complete:
        return f"{'failed QC' if record.complete else 'no result'}: {' '.join(record.reasons)}"
    return None


def _follow_basis(reasons: Reasons) -> None:
    """Leave out what builds on a faulty result: regional flow is no better than the labels of its T1w scan."""
    faults = {(record.suffix, record.stem): reason for record, reason in reasons.items()}
    for record in reasons:
        needs = modality_of(record).needs
        if needs and not reasons[record] and (fault := faults.get((needs, record.qc.get(needs) or ""))):
            reasons[record] = f"its {needs} scan is left out, as {fault}"


def _keep_one_extent(reasons: Reasons, wanted: bool | None) -> bool | None:
    """Keep either the whole heads or the skull-stripped scans, and return whether it is the second."""
    stripped = {r: bool(r.qc.get("SkullStripped")) for r in reasons if r.suffix == T1W.suffix and not reasons[r]}
    counts = Counter(stripped.values())
    kept = max(counts, key=lambda kind: (kind == wanted, counts[kind], not kind), default=None)
    for record, kind in stripped.items():
        if kind != kept:
            reasons[record] = (
                f"head sizes from {HEAD_EXTENTS[kind]} cannot be pooled with the others', from {HEAD_EXTENTS[not kind]}"
            )
    return kept


def _common_method(records: Sequence[Record]) -> dict[str, Any]:
    """Return the versions of the methods, and the options, that all the results share. Raises if they differ."""
    options = {
        record: {name: record.parameters.get(name) for name in modality_of(record).options} for record in records
    }
    methods = _agreed({record: record.methods for record in records}, "the method of {}")
    return {"methods": methods, **_agreed(options, "--{}")}


def _agreed(settings: Mapping[Record, Mapping[str, Any]], wording: str) -> dict[str, Any]:
    stems: defaultdict[str, defaultdict[Any, list[str]]] = defaultdict(lambda: defaultdict(list))
    for record, own in settings.items():
        for name, value in own.items():
            stems[name][value].append(record.stem)
    for name, values in stems.items():
        if len(values) > 1:
            counted = "; ".join(f"{value} in {len(own)}: {', '.join(own[:5])}" for value, own in values.items())
            raise DataError(
                f"The results were made with different settings or methods, and cannot be pooled "
                f"({wording.format(name)} is {counted}). Run the participant level again on everyone, "
                "with one set of options."
            )
    return {name: next(iter(values)) for name, values in stems.items()}


def _common_atlases(records: Sequence[Record]) -> tuple[dict[str, Any], list[str]]:
    """Return the hashes of the further atlases if every scan was labelled by the same ones, and else a note."""
    found = []
    for record in records:
        extras = record.provenance.get("Extras", {})
        named = {"atlas_dir": extras.get("atlas_dir"), **extras.get("parcellation", {})}
        found.append({f"atlas {name}": digest for name, digest in named.items() if digest})
    if any(atlases != found[0] for atlases in found):
        return {}, ["Scans differ in --atlas-dir or --parcellation, so only the built-in labels get norms."]
    return found[0] if found else {}, []


def _rows(records: Sequence[Record]) -> Iterator[dict[str, Record]]:
    """Within a session, put the first scan of each modality in one row, the second in another, and so on."""
    sessions: dict[Key, dict[str, list[Record]]] = defaultdict(lambda: {one.suffix: [] for one in MODALITIES})
    for record in sorted(records, key=lambda record: natural_order(record.stem)):
        sessions[key_of(record)][record.suffix].append(record)
    for session in sessions.values():
        yield from ({record.suffix: record for record in row if record} for row in zip_longest(*session.values()))


def _observation(row: Mapping[str, Record]) -> Observation:
    stems = {suffix: "/".join(record.prefix.parts[-4 if record.session else -3 :]) for suffix, record in row.items()}
    warned = tuple(suffix for suffix, record in row.items() if record.status == "warn")
    acquisition = stated_protocol(row[T1W.suffix]) if T1W.suffix in row else {}
    return Observation(*key_of(next(iter(row.values()))), stems, acquisition=acquisition, warned=warned)


def measures_of(record: Record, every_atlas: bool) -> Iterator[tuple[Measure, float]]:
    """Yield a scan's measures.

    Those of a further atlas start with its name, as ``multiatlas_left_hippocampus`` does.
    """
    for quantity in quantities_of(record.suffix):
        for atlas in segmentations(record, quantity)[: None if every_atlas else 1]:
            table, start = read_values(record.prefix, quantity, atlas), "" if atlas == BUILT_IN else f"{atlas}_"
            for column in quantity.columns:
                for region, value in table[column.name].items():
                    if region != column.relative_to:
                        yield _measure(quantity, start + region, column), value


_measure = cache(Quantity.measure)  # every scan has the same few hundred
