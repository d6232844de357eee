"""JSON that we wrote earlier, read back as the types that it was written from."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from math import nan
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

import numpy as np

from bids_app.errors import DataError
from bids_app.io.files import MAKE_AGAIN, read_json

LARGEST_STORED = 1e38  # far above any sum of squares of what we read, and its own square is still finite


def read_typed(path: Path, kind: Any, field: str | None = None, default: Any = None) -> Any:
    """Read one of our JSON outputs, or one `field` of it, as this type. `default` stands in for an absent field."""
    try:
        content = read_json(path)
        return restore(kind, content.get(field, default) if field else content)
    except (DataError, ValueError, TypeError) as error:
        raise DataError(f"{path} is damaged. {MAKE_AGAIN}") from error


def read_matrix(path: Path, field: str) -> np.ndarray:
    """Read an affine matrix from one of our JSON outputs."""
    matrix = read_typed(path, np.ndarray, field)
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix) < 4:
        raise DataError(f"{path} is damaged: its {field} is no affine matrix. {MAKE_AGAIN}")
    return matrix


def restore(kind: Any, value: Any) -> Any:
    """Undo `files.plain` for a value of this type. Raises ValueError or TypeError if the value is of another.

    A dataclass has no further fields, and a TypedDict keeps any. Null is NaN where only a float may stand.
    """
    origin, parts, fields = _taken_apart(kind)
    if kind is float and type(value) is float and abs(value) > LARGEST_STORED:
        raise ValueError(f"{value} is too large")
    if kind is Any or type(value) is kind or (origin is Literal and value in parts):
        return value
    if kind is float and (value is None or type(value) is int):
        return nan if value is None else float(value)
    if origin in (Union, UnionType):
        for part in sorted(parts, key=lambda part: part is not type(value)):
            with suppress(ValueError, TypeError):
                return restore(part, value)
    elif isinstance(value, list):
        if kind is np.ndarray and not (np.abs(array := np.array(value, float)) > LARGEST_STORED).any():
            return array
        if origin in (list, tuple):
            return origin(restore(parts[0], item) for item in value)
    elif isinstance(value, dict):
        if origin in (dict, Mapping):
            return {name: restore(parts[1], item) for name, item in value.items()}
        if fields and getattr(kind, "__required_keys__", set()) <= value.keys():
            return kind(**{name: restore(fields.get(name, Any), item) for name, item in value.items()})
    raise ValueError(f"{value!r:.60} is no {kind}")


@cache
def _taken_apart(kind: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    return get_origin(kind), get_args(kind), get_type_hints(kind) if is_dataclass(kind) or is_typeddict(kind) else {}
