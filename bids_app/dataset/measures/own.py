"""The participant level's results, as measures. Only those that are current, passed QC and can be pooled count."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.cohort.cohort import FLOW_COLUMNS, Exclusion, Measure, MeasureTable, Scan
from bids_app.dataset.measures.acquisition import FLOW_OPTIONS, field_strength, flow_protocol, unusual_acquisitions
from bids_app.dataset.measures.source import HEAD_SIZE, Source, stack, volume
from bids_app.dataset.people.identifiers import Key, natural_order, with_prefix
from bids_app.dataset.people.rejections import Rejections
from bids_app.dataset.records import Record
from bids_app.dataset.scan import Scan as RawScan
from bids_app.dataset.scan import derivative
from bids_app.dataset.tables import read_table
from bids_app.errors import DataError

MIN_COVERAGE = 0.5  # of a region by the ASL scan: the flow of a smaller part is not the region's
MODALITIES = {"anat": "T1w", "perf": "ASL"}
HEAD_EXTENT = "head size from"
EXTENTS = {False: "whole-head scans", True: "skull-stripped scans"}
STRUCTURES = "structures"


def key_of(scan: Record | RawScan) -> Key:
    return f"sub-{scan.participant}", with_prefix(scan.session or "", "ses")


def read_results(
    records: Sequence[Record], selected: Sequence[RawScan], bids_dir: Path, rejections: Rejections, extent: str | None
) -> Source:
    """The `selected` scans' measures. `extent` is the kind of head size to keep if both occur; else the commoner."""
    chosen = {(scan.path.parent.name, scan.stem): scan for scan in selected}
    reasons = {record: _fault(record, bids_dir, rejections) for record in records}
    for record in records:
        if chosen.pop((record.datatype, record.stem), None) is None and not reasons[record]:
            reasons[record] = "not selected by the filters"
    extent = _keep_one_extent(reasons, extent)
    _follow_t1w(reasons)
    excluded = [
        Exclusion(*key_of(record), f"{reason} ({MODALITIES[record.datatype]} {record.stem})")
        for record, reason in reasons.items()
        if reason
    ]
    for (datatype, stem), scan in chosen.items():
        reason = rejections.reason(key_of(scan), datatype, stem) or "no result: run the participant level"
        excluded.append(Exclusion(*key_of(scan), f"{reason} ({MODALITIES[datatype]} {stem})"))
    kept = [record for record in records if not reasons[record]]
    atlases, notes = _common_atlases(kept)
    provenance = {"tool": "morphoflow", **_common_method(kept), **atlases, **({HEAD_EXTENT: extent} if extent else {})}
    pairs = list(_pair(kept))
    measures, values = stack([{m: v for r in pair if r for m, v in _measures(r, bool(atlases))} for pair in pairs])
    protocols = np.array([flow_protocol(asl) if asl else "" for _, asl in pairs], str)
    table = MeasureTable(measures, values, HEAD_SIZE if volume(HEAD_SIZE) in measures else None, provenance, protocols)
    scans = [Scan(*key_of(next(filter(None, (t1w, asl)))), _stem(t1w), _stem(asl)) for t1w, asl in pairs]
    fields = {key_of(record): field for record in kept if (field := field_strength(record))}
    return Source(scans, table, excluded, [*notes, *unusual_acquisitions(kept)], field_strengths=fields)


def _fault(record: Record, bids_dir: Path, rejections: Rejections) -> str | None:
    if rejected := rejections.reason(key_of(record), record.datatype, record.stem):
        return rejected
    if outdated := record.outdated(bids_dir):
        return f"out of date: {outdated}"
    if record.status == "fail" or not record.complete:
        return f"{'failed QC' if record.complete else 'no result'}: {' '.join(record.reasons)}"
    return None


def _keep_one_extent(reasons: dict[Record, str | None], wanted: str | None) -> str | None:
    """Without a skull, the head's size is an estimate on another scale, so the two are never pooled."""
    extents = {r: EXTENTS[bool(r.qc.get("SkullStripped"))] for r in reasons if r.datatype == "anat" and not reasons[r]}
    counts = Counter(extents.values())
    kept = max(counts, key=lambda extent: (extent == wanted, counts[extent], extent == EXTENTS[False]), default=None)
    for record, extent in extents.items():
        if extent != kept:
            reasons[record] = f"head sizes from {extent} cannot be pooled with the others', from {kept}"
    return kept


def _follow_t1w(reasons: dict[Record, str | None]) -> None:
    """Regional flow rests on the labels of a T1w scan, and is no better than they are."""
    t1ws = {record.stem: reason for record, reason in reasons.items() if record.datatype == "anat"}
    for record in reasons:
        reason = t1ws.get(record.qc.get("T1w") or "") if record.datatype == "perf" else None
        if reason and not reasons[record] and not reason.startswith(("head sizes", "not selected")):
            reasons[record] = f"its T1w scan is left out, as {reason}"


def _common_method(records: Sequence[Record]) -> dict[str, Any]:
    methods = defaultdict(list)
    for record in records:
        method = {name: value for name, value in record.method.items() if name not in FLOW_OPTIONS}
        methods[json.dumps(method, sort_keys=True)].append(record.stem)
    if len(methods) > 1:
        listed = "; ".join(f"{len(stems)} with {method}: {', '.join(stems[:5])}" for method, stems in methods.items())
        raise DataError(
            f"The results were made with different settings or versions, and cannot be pooled ({listed}). "
            "Run the participant level again on everyone, with one set of options."
        )
    return json.loads(next(iter(methods), "{}"))


def _common_atlases(records: Sequence[Record]) -> tuple[dict[str, Any], list[str]]:
    """What identifies the further atlases, if every scan was labelled by the same ones."""
    found = []
    for record in records:
        extras = record.provenance.get("Extras", {})
        named = {"atlas_dir": extras.get("atlas_dir"), **extras.get("parcellation", {})}
        found.append({f"atlas {name}": digest for name, digest in named.items() if digest})
    if any(atlases != found[0] for atlases in found):
        return {}, ["Scans differ in --atlas-dir or --parcellation, so only the built-in labels get norms."]
    return found[0] if found else {}, []


def _pair(records: Sequence[Record]) -> Iterator[tuple[Record | None, Record | None]]:
    """Within a session, the first T1w scan with the first ASL scan, the second with the second, and so on."""
    sessions: dict[Key, dict[str, list[Record]]] = defaultdict(lambda: {datatype: [] for datatype in MODALITIES})
    for record in sorted(records, key=lambda record: natural_order(record.stem)):
        sessions[key_of(record)][record.datatype].append(record)
    for session in sessions.values():
        yield from zip_longest(session["anat"], session["perf"])


def _stem(record: Record | None) -> str:
    return "/".join(record.prefix.parts[-4 if record.session else -3 :]) if record else ""


def _measures(record: Record, every_atlas: bool) -> Iterator[tuple[Measure, float]]:
    """Rows of further atlases start with the atlas's name, as in ``multiatlas_left_hippocampus``."""
    ending = "_volumes.tsv" if record.datatype == "anat" else "_cbf.tsv"
    outputs: Mapping[str, int] = record.provenance["Outputs"]
    segmentations = [
        Path(name).name.removesuffix(ending).rpartition("seg-")[2] for name in outputs if name.endswith(ending)
    ]
    for segmentation in sorted(segmentations, key=lambda name: name != STRUCTURES) if every_atlas else [STRUCTURES]:
        table = read_table(derivative(record.prefix, f"seg-{segmentation}{ending}"), ["name"], full_rows=True)
        names = [name if segmentation == STRUCTURES else f"{segmentation}_{name}" for name in table.text("name")]
        if record.datatype == "anat":
            yield from zip(map(volume, names), table.numbers("volume_ml").tolist(), strict=True)
            continue
        covered = table.numbers("coverage") >= MIN_COVERAGE
        for column in FLOW_COLUMNS:
            flows = np.where(covered, table.numbers(column), np.nan).tolist()
            for name, flow in zip(names, flows, strict=True):
                if not (column == "cbf_relative" and name.endswith("total_gm")):  # 1 by definition
                    yield _flow(name, column), flow


@cache
def _flow(region: str, column: str) -> Measure:
    return Measure(f"{region}_{column}", "flow", "ratio" if column == "cbf_relative" else "mL/100g/min", "low")
