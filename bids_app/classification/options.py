"""The options of the classifiers."""

from dataclasses import dataclass

from bids_app.choices import SpaceName
from bids_app.running.resources import Limits

MAX_CHANCE_PERMUTATIONS = 999


@dataclass(frozen=True, kw_only=True)
class ClassifierOptions:
    """The options of the classifiers.

    Each field means what the command's option of that name does. An empty tuple asks for the default.
    """

    contrast: tuple[str, ...]
    conversion: tuple[str, ...]
    features: tuple[str, ...]
    cv: tuple[str, ...]
    permutations: int
    seed: int
    prevalence: float | None
    space: SpaceName = "template"
    limits: Limits
