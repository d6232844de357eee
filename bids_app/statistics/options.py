"""The options of the statistics."""

from dataclasses import dataclass
from pathlib import Path

from bids_app.running.resources import Limits


@dataclass(frozen=True, kw_only=True)
class StatisticsOptions:
    """The settings of the same names. `permutations` also counts the bootstrap's draws."""

    test: tuple[str, ...] = ()
    contrast: tuple[str, ...] = ()
    conversion: tuple[str, ...] = ()
    reference: Path | None = None
    permutations: int
    seed: int
    smoothing_mm: float
    limits: Limits
