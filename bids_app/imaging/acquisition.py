"""Whether two scans were acquired alike."""

from collections.abc import Mapping
from math import isclose
from typing import Any

PROTOCOL_TOLERANCE = 0.05  # scanners round their times and voxel sizes differently from scan to scan


def differing_fields(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """Name the fields that two protocols both state, with different values."""
    return [name for name, value in first.items() if name in second and not alike(value, second[name])]


def alike(first: Any, second: Any) -> bool:
    """Tell whether two values of a field are the same, but for rounding and letter case."""
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(alike, first, second))
    if isinstance(first, int | float) and isinstance(second, int | float):
        return isclose(first, second, rel_tol=PROTOCOL_TOLERANCE)
    return str(first).casefold() == str(second).casefold()
