"""The values that options with a fixed choice can take, for the command and the API alike."""

from typing import Literal

from bids_app.quantities import QUANTITIES

Engine = Literal["native", "ants"]
BiasMethod = Literal["polynomial", "n4"]
ConstantSet = Literal["consensus", "ge"]
ModelName = Literal["auto", "linear", "lognormal", "spline"]
SpaceName = Literal["template", "study"]
CV_SCHEMES = ("loo", "repeated", "holdout", "site")
VOXEL_SETS = ("voxel", "vbm")


def feature_set_names() -> tuple[str, ...]:
    """Return the values of `--features`: the sets of both papers, and one for each quantity that declares it."""
    regional = ("volumes10", "hippocampus", "region", "selection", "lobe", "hemisphere", "brain")
    return (*regional, *(kind for kind, own in QUANTITIES.items() if own.classified), *VOXEL_SETS, "measures")
