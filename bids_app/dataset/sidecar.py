"""Typed reading of a sidecar's fields. Every fault names the file and the field."""

import math
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from bids_app.errors import DataError
from bids_app.io.numbers import LARGEST
from bids_app.io.sheets import column_key

Choice = TypeVar("Choice", bound=str)
SHOWN_CHARACTERS = 60
_BLANK = ("None", "", "n/a", "[]")


class Sidecar:
    """The metadata of the image at `path`. Names match in any letter case; null, "" and "n/a" count as missing."""

    def __init__(self, path: Path, metadata: Mapping[str, Any]) -> None:
        self.path = path
        self._stated = {name: value for name, value in metadata.items() if str(value) not in _BLANK}
        self._by_key = {column_key(name): value for name, value in self._stated.items()}

    def get(self, name: str) -> Any:
        return self._stated.get(name, self._by_key.get(column_key(name)))

    def without_faulty(self, readers: Mapping[str, Callable[[str], object]], cautions: list[str]) -> "Sidecar":
        """Return the sidecar without the fields that their `readers` refuse, and add a warning that shows each."""
        faulty = set()
        for name, read in readers.items():
            try:
                if self.get(name) is not None:
                    read(name)
            except DataError:
                faulty.add(column_key(name))
                cautions.append(
                    f"{name} of {self.path.name} is {self._shown(name)}, which cannot be right. It is ignored."
                )
        return Sidecar(
            self.path, {name: value for name, value in self._stated.items() if column_key(name) not in faulty}
        )

    def fault(self, name: str, problem: str) -> DataError:
        return DataError(f"{self.path}: {name} in its sidecar {problem}.")

    def require(self, name: str, why: str = "") -> None:
        if self.get(name) is None:
            similar = get_close_matches(name, self._stated, n=1, cutoff=0.85)
            hint = f" It has {similar[0]}, which is not that field and may hold something else." if similar else ""
            raise DataError(f"{self.path}: its sidecar has no {name}{why}.{hint} Add it from the scanner's protocol.")

    def text(self, *names: str) -> str:
        """Return the values of these fields, joined, in lower case."""
        return " ".join(str(self.get(name)) for name in names if self.get(name) is not None).strip().lower()

    def choice(self, name: str, choices: Sequence[Choice]) -> Choice:
        self.require(name)
        for choice in choices:
            if self.text(name) == choice.lower():
                return choice
        raise self._wrong(name, f"one of {', '.join(choices)}")

    def flag(self, name: str) -> bool | None:
        if self.get(name) is None:
            return None
        return self.choice(name, ("true", "false", "1", "0")) in ("true", "1")

    def numbers(self, name: str) -> np.ndarray:
        """Read a number or a list of them as a flat array, which is empty if the field is missing."""
        value = self.get(name)
        items = [] if value is None else value if isinstance(value, list | tuple) else [value]
        try:
            numbers = [math.nan if isinstance(item, bool) else float(item) for item in items]
        except (TypeError, ValueError, OverflowError):
            numbers = [math.nan]
        if not all(abs(number) <= LARGEST for number in numbers):
            raise self._wrong(name, "a number or a list of numbers, with a decimal point and no unit")
        return np.array(numbers)

    def number(self, name: str, low: float, high: float) -> float | None:
        """Read one number from `low` to `high`."""
        values = self.numbers(name)
        if len(values) > 1 or ((values < low) | (values > high)).any():
            raise self._wrong(name, f"one number from {low:g} to {high:g}")
        return float(values[0]) if len(values) else None

    def seconds(self, name: str, longest: float, volumes: int | None = None) -> np.ndarray:
        """Read times from 0 to `longest`.

        With `volumes`, one is returned for each volume, which a single number stands for.
        """
        values, problems = self.numbers(name), []
        if volumes is not None and len(values) not in (0, 1, volumes):
            problems.append(f"has {len(values)} values, but needs one, or one for each of the {volumes} volumes")
        if (values < 0).any():
            problems.append(f"holds {values.min():g}, and a time cannot be negative")
        if (values > longest).any():
            problems.append(f"holds {values.max():g}, which looks like milliseconds; give seconds, {longest:g} at most")
        if problems:
            raise self.fault(name, ". It also ".join(problems))
        return np.repeat(values, volumes) if volumes is not None and len(values) == 1 else values

    def _wrong(self, name: str, expected: str) -> DataError:
        return self.fault(name, f"is {self._shown(name)}, but must be {expected}")

    def _shown(self, name: str) -> str:
        return repr(self.get(name))[:SHOWN_CHARACTERS]
