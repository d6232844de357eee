"""What every reader of measures returns, and how its rows are left out with a reason."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bids_app.cohort.cohort import ColumnReading, Exclusion, MeasureTable, Observation
from bids_app.cohort.people.identifiers import Key
from bids_app.cohort.people.table import PeopleTable
from bids_app.cohort.plausibility import brain_to_head, impossible_values
from bids_app.quantities import QUANTITIES, Measure

Judge = Callable[[Observation], str | None]  # the reason to leave a scan out, or None


@dataclass(frozen=True)
class Source:
    """One tool's measures: a row of `table` for each of `scans`, in their order within each session."""

    scans: Sequence[Observation]
    table: MeasureTable
    excluded: Sequence[Exclusion] = ()
    notes: Sequence[str] = ()
    conflicts: Sequence[str] = ()
    field_strengths: Mapping[Key, str] = field(default_factory=dict)
    people: PeopleTable | None = None  # the columns of the same table that describe the people
    columns: Sequence[ColumnReading] = ()

    @property
    def mentioned(self) -> list[Key]:
        """The key of everyone whom the source names, kept or not."""
        return [scan.key for scan in self.scans] + [item.key for item in self.excluded]

    def respelt(self, spelling: Mapping[str, str]) -> "Source":
        def respell(key: Key) -> Key:
            return spelling.get(key[0], key[0]), spelling.get(key[1], key[1])

        scans = [
            scan if (key := respell(scan.key)) == scan.key else replace(scan, participant=key[0], session=key[1])
            for scan in self.scans
        ]
        excluded = [Exclusion(*respell(item.key), item.reason) for item in self.excluded]
        return replace(self, scans=scans, excluded=excluded, people=self.people and self.people.respelt(spelling))


def stack(rows: Sequence[Mapping[Measure, float]]) -> tuple[tuple[Measure, ...], np.ndarray]:
    """Return every measure that any row has, ordered by quantity, and the matrix (rows, measures) of their values."""
    seen = dict.fromkeys(measure for row in rows for measure in row)
    measures = tuple(sorted(seen, key=lambda measure: list(QUANTITIES).index(measure.kind)))
    values = np.array([[row.get(measure, np.nan) for measure in measures] for row in rows], float)
    return measures, values.reshape(len(rows), len(measures))


def leave_out(source: Source, judge: Judge) -> Source:
    return _without(source, [judge(scan) for scan in source.scans])


def selected_rows(source: Source, people: Collection[str], sessions: Collection[str]) -> Source:
    """Keep these people and sessions, where none means all. The others were not asked for, so they are not listed."""
    wanted = [(not people or s.participant in people) and (not sessions or s.session in sessions) for s in source.scans]
    excluded = [item for item in source.excluded if not people or item.participant in people]
    return replace(_keeping(source, np.flatnonzero(wanted).tolist()), excluded=excluded)


def drop_impossible(source: Source, ages: np.ndarray) -> Source:
    """Return the source without its impossible values, nor the rows that then have none."""
    table, excluded, notes = source.table, list(source.excluded), list(source.notes)
    values = table.values.copy(order="K")
    reasons: list[str | None] = [None if known else "no result: every value is missing" for known in table.measured()]
    for found in impossible_values(table, ages):
        if found.column is None:
            reasons[found.row] = found.reason
        else:
            values[found.row, found.column] = np.nan
            excluded.append(source.scans[found.row].left_out(found.reason))
    source = _without(replace(source, table=replace(table, values=values), excluded=excluded), reasons)
    if tight := int((brain_to_head(source.table) > 1).sum()):
        notes.append(f"In {tight} scans that are kept, the brain is up to a fifth larger than the estimated head size.")
    return replace(source, notes=notes)


def _without(source: Source, reasons: Sequence[str | None]) -> Source:
    gone = [scan.left_out(reason) for scan, reason in zip(source.scans, reasons, strict=True) if reason]
    kept = _keeping(source, [row for row, reason in enumerate(reasons) if not reason])
    return replace(kept, excluded=[*source.excluded, *gone])


def _keeping(source: Source, rows: list[int]) -> Source:
    if len(rows) == len(source.scans):
        return source
    return replace(source, scans=[source.scans[row] for row in rows], table=source.table.take(np.array(rows, int)))
