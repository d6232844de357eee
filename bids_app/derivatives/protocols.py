"""How scans were acquired, and in what they differ from one another."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bids_app.derivatives.records import Record
from bids_app.quantities import PROTOCOL_TOLERANCE


def nominal_field(tesla: object) -> str:
    """Return the nominal field strength, such as ``3T`` for the 2.89 that some scanners report, or
    ``""`` if unknown.
    """
    if not isinstance(tesla, int | float) or not 0 < tesla < np.inf:
        return ""
    return f"{round(2 * tesla) / 2 if tesla > 1 else tesla:g}T"


def field_strength(record: Record) -> str:
    return nominal_field(record.acquisition.get("MagneticFieldStrength"))


def differences(first: Record, second: Record) -> Iterator[str]:
    """Name each field of the acquisition in which two scans differ, with both values."""
    theirs = _stated(second)
    for name, value in _stated(first).items():
        if name in theirs and not _alike(theirs[name], value):
            yield f"{name} {as_text(value)}, then {as_text(theirs[name])}"


def unusual_acquisitions(records: Sequence[Record], title: str) -> Iterator[str]:
    """Yield a sentence for each value of a field that differs from the commonest, with the scans that have it."""
    scans = {record.stem: _stated(record) for record in records}
    for name in dict.fromkeys(name for stated in scans.values() for name in stated):
        values = {stem: stated[name] for stem, stated in scans.items() if name in stated}
        shown = Counter(map(as_text, values.values())).most_common(1)[0][0]
        usual = next(value for value in values.values() if as_text(value) == shown)
        others = defaultdict(list)
        for stem, value in values.items():
            if not _alike(value, usual):
                others[as_text(value)].append(stem)
        for value, stems in others.items():
            yield f"{title} {name} is {value}, where most scans have {shown}, in: {', '.join(stems)}."


def as_text(value: Any, decimals: int = 5) -> str:
    """Write the value of a field with three significant digits at most."""
    if isinstance(value, list):
        return "/".join(as_text(item, decimals) for item in value)
    return f"{round(value, decimals):.3g}" if type(value) in (int, float) else "unset" if value is None else str(value)


def _stated(record: Record) -> dict[str, Any]:
    """Return the fields that have a value. Voxel sizes are sorted, since the order of the axes is no difference."""
    stated = {name: value for name, value in record.acquisition.items() if value is not None}
    return stated | ({"VoxelSize": sorted(stated["VoxelSize"])} if "VoxelSize" in stated else {})


def _alike(value: Any, usual: Any) -> bool:
    a, b = np.atleast_1d(value), np.atleast_1d(usual)
    if a.dtype.kind in "if" and b.dtype.kind in "if" and a.shape == b.shape:
        return bool(np.allclose(a, b, rtol=PROTOCOL_TOLERANCE, atol=0))
    return as_text(value).casefold() == as_text(usual).casefold()
