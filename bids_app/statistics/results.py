"""What the statistics found."""

from dataclasses import dataclass

from bids_app.imaging.volume import Volume
from bids_app.statistics.clusters import Cluster
from bids_app.statistics.regional import RegionalTest
from bids_app.statistics.terms import Term

MAP_NAMES = {"gm": "grey matter", "cbf": "blood flow"}


@dataclass(frozen=True, eq=False)
class VoxelTest:
    """A term's test in the images called `map`, `gm` or `cbf`, of `n` people."""

    term: Term
    map: str
    n: int
    df: int
    adjusted_for: tuple[str, ...]
    lattice_mm: float
    t: Volume
    p_fwe: Volume
    clusters: list[Cluster]


@dataclass(frozen=True, eq=False)
class Statistics:
    """The tests that could be made, and `notes` on those that could not."""

    regional: tuple[RegionalTest, ...] = ()
    voxelwise: tuple[VoxelTest, ...] = ()
    notes: tuple[str, ...] = ()
