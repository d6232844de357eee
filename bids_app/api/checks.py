"""Checks on the parameters of public functions. Each returns the value, or raises a `UsageError` that names it."""

from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import TypeVar

from bids_app.errors import UsageError

Value = TypeVar("Value")


def one_of(name: str, value: Value, choices: Collection[object]) -> Value:
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def names(name: str, values: str | Iterable[str], choices: Collection[str] = ()) -> tuple[str, ...]:
    """Return one name, or several, as a tuple without repeats."""
    listed = tuple(values) if isinstance(values, Iterable) and not isinstance(values, str) else (values,)
    if not all(isinstance(value, str) for value in listed):
        raise UsageError(f"{name} must be a name or a list of names, not {values!r}.")
    return tuple(dict.fromkeys(one_of(name, value, choices) if choices else value for value in listed))


def whole_number(name: str, value: int, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise UsageError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    return int(value)


def between(name: str, value: float | None, low: float, high: float) -> float | None:
    """Return None, or a number that lies strictly between the limits."""
    if value is not None and not (isinstance(value, Real) and low < float(value) < high):
        raise UsageError(f"{name} must be a number above {low:g} and below {high:g}, not {value!r}.")
    return value
