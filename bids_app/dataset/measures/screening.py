"""Which rows of a source stay, and the reason for each that goes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from bids_app.cohort.cohort import Scan
from bids_app.cohort.plausibility import brain_to_head, impossible_values
from bids_app.dataset.measures.source import Source

Judge = Callable[[Scan], str | None]  # the reason to leave a scan out, or None; "" leaves it out unlisted


def leave_out(source: Source, judge: Judge) -> Source:
    return _without(source, [judge(scan) for scan in source.scans])


def drop_impossible(source: Source, ages: np.ndarray) -> Source:
    """The source without its impossible values, nor the rows that then have none."""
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
    kept = [row for row, reason in enumerate(reasons) if reason is None]
    if len(kept) == len(reasons):
        return source
    gone = [scan.left_out(reason) for scan, reason in zip(source.scans, reasons, strict=True) if reason]
    table = source.table.take(np.array(kept, int))
    return replace(source, scans=[source.scans[row] for row in kept], table=table, excluded=[*source.excluded, *gone])
