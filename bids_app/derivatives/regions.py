"""The one reader of a scan's tables of regions, such as `<src>_seg-structures_volumes.tsv`."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bids_app.dataset.scan import derivative
from bids_app.derivatives.records import Record
from bids_app.io.tables import read_table
from bids_app.io.typed import read_typed
from bids_app.quantities import Quantity

BUILT_IN = "structures"  # the `seg-` label of the built-in regions
MIN_COVERAGE = 0.5  # the share of a region that a scan must cover, for its value to be the region's


def segmentations(record: Record, quantity: Quantity) -> list[str]:
    """Return the `seg-` labels under which a scan has a table of this quantity, the built-in one first."""
    if quantity.kind in record.qc.get("NotMeasured", {}):  # its table holds only n/a
        return []
    tables = (re.search(rf"_seg-([^_]+)_{quantity.table}\.tsv$", name) for name in record.provenance["Outputs"])
    return sorted((table[1] for table in tables if table), key=lambda name: name != BUILT_IN)


def read_regions(prefix: Path, segmentation: str) -> dict[str, tuple[int, ...]]:
    """Read the labels that make up each region of a segmentation."""
    return read_typed(derivative(prefix, f"seg-{segmentation}_volumes.json"), dict[str, tuple[int, ...]], "Regions")


def read_values(
    prefix: Path, quantity: Quantity, segmentation: str = BUILT_IN, columns: Sequence[str] = ()
) -> dict[str, dict[str, float]]:
    """Read the quantity's columns, or those named, each by region. NaN marks what was not measured or not covered."""
    table = read_table(derivative(prefix, f"seg-{segmentation}_{quantity.table}.tsv"), ["name"], full_rows=True)
    names = columns or [column.name for column in quantity.columns]
    table.require_own("name", *names)
    regions, covered = table.text("name"), "coverage" not in table.columns or table.numbers("coverage") >= MIN_COVERAGE
    return {
        name: dict(zip(regions, np.where(covered, table.numbers(name), np.nan).tolist(), strict=True)) for name in names
    }
