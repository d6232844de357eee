"""Registering one brain to another, by either engine."""

from collections.abc import Callable

from bids_app.imaging.transform import Transform
from bids_app.registration.diffeomorphic import Level, register_diffeomorphic

PAIR_LEVELS = (
    Level(spacing_mm=4.0, iterations=30),
    Level(spacing_mm=2.0, iterations=25, gradient_sigma=1.8, field_sigma=0.65),
    Level(spacing_mm=1.0, iterations=10, gradient_sigma=1.5, field_sigma=0.63),
)  # from one person to another


def deformation(engine: str) -> Callable[..., Transform]:
    """Return the function that refines a linear fit; see `register_diffeomorphic`."""
    if engine == "ants":
        from bids_app.registration.ants import register_syn

        return register_syn
    return register_diffeomorphic
