"""Which of a person's results on disk stand for their visits, and in what two of them differ."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from math import isfinite, nan
from pathlib import Path

from bids_app.change.noise import OTHER_SCANNER, OTHER_SEQUENCE, WARNED_SCAN
from bids_app.change.series import Link, Timepoint
from bids_app.cohort.people.register import Register, find_people_tables
from bids_app.cohort.sources.own import key_of, measures_of
from bids_app.derivatives.protocols import differences
from bids_app.derivatives.records import Record, find_records
from bids_app.io.numbers import natural_order
from bids_app.modalities import MODALITIES, T1W, modality_of

SCANNER_FIELDS = ("Manufacturer", "MagneticFieldStrength")


@dataclass(frozen=True)
class StoredVisit:
    """The scan of one kind that stands for a session, which has `runs` usable ones."""

    record: Record
    point: Timepoint
    runs: int


def find_visits(bids_dir: Path, output_dir: Path, label: str, participants: Path | None) -> list[list[StoredVisit]]:
    """Return a person's visits in order of time, for each kind of scan that has several."""
    records = [record for record in find_records(output_dir, label) if record.session and record.usable]
    if len({record.session for record in records}) < 2:
        return []
    records = [record for record in records if not record.outdated(bids_dir)]
    current = {(record.suffix, record.stem) for record in records}
    values = {record: dict(measures_of(record, every_atlas=True)) for record in records if _has_basis(record, current)}
    register = Register(find_people_tables(bids_dir, participants, [label]), map(key_of, records))
    series = []
    for modality in MODALITIES:
        own = [r for r in values if r.suffix == modality.suffix and any(map(isfinite, values[r].values()))]
        visits = []
        for key in sorted({key_of(record) for record in own}, key=register.rank):
            runs = [record for record in own if key_of(record) == key]
            record, age = _best_run(runs, own), float(register.covariate("age", [key])[0])
            point = Timepoint(key[1], register.months(key) / 12, age, values[record], record.qc.get("Sharpness") or nan)
            visits.append(StoredVisit(record, point, len(runs)))
        series += [visits] * (len(visits) > 1)
    return series


def _has_basis(record: Record, current: Collection[tuple[str, str]]) -> bool:
    needs = modality_of(record).needs
    return not needs or not record.qc.get(needs) or (needs, record.qc[needs]) in current


def _best_run(runs: Sequence[Record], every: Sequence[Record]) -> Record:
    """Prefer the kind of scan that most sessions have, then the fewest warnings, then the first run."""

    def kind(record: Record) -> tuple[str, str]:
        return re.sub(r"_(ses|run)-[^_]+", "", record.stem), modality_of(record).protocol(record)

    sessions = Counter(own for own, _ in {(kind(record), record.session) for record in every})
    return min(runs, key=lambda record: (-sessions[kind(record)], len(record.reasons), natural_order(record.stem)))


def link_between(earlier: StoredVisit, later: StoredVisit) -> Link:
    """Say what differs between two scans of one kind, and what that costs."""
    first, second, modality = earlier.record, later.record, modality_of(earlier.record)
    cautions = list(differences(first, second))
    widening = OTHER_SEQUENCE if cautions else 1.0
    if any(differences(_scanner(first), _scanner(second))):
        widening = OTHER_SCANNER
    comparable = (first.methods, first.parameters) == (second.methods, second.parameters)
    if not comparable:
        cautions.append(
            "the scans were measured with different options or versions, so their own values are not compared"
        )
    if modality is not T1W:  # whose quality is judged by how well the two scans match
        widening *= WARNED_SCAN if "warn" in (first.status, second.status) else 1
        if modality.protocol(first) != modality.protocol(second):
            cautions.append(f"the {modality.title} protocols differ, so they are not compared")
            comparable = False
    cautions += [f"of {v.runs} runs, {v.record.stem} is used" for v in (earlier, later) if v.runs > 1]
    return Link(None, tuple(cautions), widening, comparable)


def _scanner(record: Record) -> Record:
    return replace(record, qc={"Acquisition": {name: record.acquisition.get(name) for name in SCANNER_FIELDS}})
