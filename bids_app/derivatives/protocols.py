"""How scans were acquired, and in what they differ from one another."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from math import inf
from typing import Any

from bids_app.derivatives.records import Record
from bids_app.imaging.acquisition import alike, differing_fields


def nominal_field(tesla: object) -> str:
    """Return the nominal field strength, such as ``3T`` for the 2.89 that some scanners report, or
    ``""`` if unknown.
    """
    if not isinstance(tesla, int | float) or not 0 < tesla < inf:
        return ""
    return f"{round(2 * tesla, 0) / 2 if tesla > 1 else tesla:g}T"


def field_strength(record: Record) -> str:
    return nominal_field(record.acquisition.get("MagneticFieldStrength"))


def stated_protocol(record: Record) -> dict[str, Any]:
    """Return the stated fields of a scan's protocol. Neither the order of the axes nor a maker's full name counts."""
    stated = {name: value for name, value in record.acquisition.items() if value not in (None, "")}
    if "VoxelSize" in stated:
        stated["VoxelSize"] = sorted(round(size, 2) for size in stated["VoxelSize"])
    if "Manufacturer" in stated:
        stated["Manufacturer"] = str(stated["Manufacturer"]).replace("_", " ").strip().partition(" ")[0]
    return stated


def differences(first: Record, second: Record) -> Iterator[str]:
    """Name each field of the acquisition in which two scans differ, with both values."""
    earlier, later = stated_protocol(first), stated_protocol(second)
    for name in differing_fields(earlier, later):
        yield f"{name} {as_text(earlier[name])}, then {as_text(later[name])}"


def unusual_acquisitions(records: Sequence[Record], title: str) -> Iterator[str]:
    """Yield a sentence for each value of a field that differs from the commonest, with the scans that have it."""
    scans = {record.stem: stated_protocol(record) for record in records}
    for name in dict.fromkeys(name for stated in scans.values() for name in stated):
        values = {stem: stated[name] for stem, stated in scans.items() if name in stated}
        shown = Counter(map(as_text, values.values())).most_common(1)[0][0]
        usual = next(value for value in values.values() if as_text(value) == shown)
        others = defaultdict(list)
        for stem, value in values.items():
            if not alike(value, usual):
                others[as_text(value)].append(stem)
        for value, stems in others.items():
            yield f"{title} {name} is {value}, where most scans have {shown}, in: {', '.join(stems)}."


def as_text(value: Any, decimals: int = 5) -> str:
    """Write the value of a field with three significant digits at most."""
    if isinstance(value, list):
        return "/".join(as_text(item, decimals) for item in value)
    return f"{round(value, decimals):.3g}" if type(value) in (int, float) else "unset" if value is None else str(value)
