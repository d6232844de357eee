"""Figures that are ready to be put on a page."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np


@dataclass(frozen=True, eq=False)
class Chart:
    """A finished figure. `name` is the stem of its file, and holds only letters, digits, `-` and `_`."""

    name: str
    title: str
    caption: str
    content: bytes
    extension: Literal["svg", "png"] = "svg"


@dataclass(frozen=True)
class ColourBar:
    label: str
    ticks: np.ndarray  # evenly spaced, from end to end
    scale: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Picture:
    title: str
    caption: str
    jpeg: bytes
    legend: Mapping[str, str] = field(default_factory=dict)  # name to colour
    bar: ColourBar | None = None
    key: bool = False  # whether it is among the few that a printed report holds
