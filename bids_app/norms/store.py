"""`group/model/norms.json`: each source's `Norms`, field by field."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.derivatives.model import read_model_json, read_provenance, restoring, write_model_json
from bids_app.errors import MissingInputError
from bids_app.io.typed import LARGEST_STORED, restore
from bids_app.norms.model import Family, Norms
from bids_app.norms.shape import POWER_RANGE
from bids_app.quantities import OTHER, QUANTITIES

NORMS_FILE = "norms.json"


def write_norms(folder: Path, norms: Mapping[str, Norms]) -> None:
    write_model_json(folder / NORMS_FILE, {source: asdict(fitted) for source, fitted in norms.items()})


def read_norms(folder: Path) -> dict[str, Norms]:
    path = folder / NORMS_FILE
    if not path.is_symlink() and not path.exists():
        raise MissingInputError(f"{path} does not exist. --reference takes the folder group/model of a group run.")
    with restoring(path):
        return {source: _norms(saved) for source, saved in read_model_json(path).items()}


def _norms(saved: dict[str, Any]) -> Norms:
    for family in saved["families"]:
        family["shape"].pop("fences", None)  # format 1 had them
    norms = restore(Norms, saved | {"provenance": read_provenance(saved["provenance"])})
    names = {measure.name for measure in norms.measures if measure.kind in (OTHER, *QUANTITIES)}
    if not all(names.issuperset(family.scope.measures) for family in norms.families):
        raise ValueError("a family has an unknown measure")
    return replace(norms, families=tuple(map(_shaped, norms.families)))


def _shaped(family: Family) -> Family:
    """Check the shape of each array, since NumPy would stretch one that is too small over all the measures."""
    design, shape, regression, offsets = family.design, family.shape, family.regression, family.offsets
    nobody = dict.fromkeys(design.numeric, np.empty(0)) | dict.fromkeys(design.categories, np.empty(0, str))
    columns, spreads = (matrix(nobody, 0).shape[1] for matrix in (design.mean_columns, design.spread_columns))
    measures, sites = len(family.scope.measures), len(family.sites)
    centre = offsets.centre.reshape(measures, sites, columns)  # without sites, JSON has lost the last axis
    expected = [
        *((array, ()) for array in (shape.unit, shape.power, shape.site_ratio, regression.squares, regression.dof)),
        *((array, (sites,)) for array in (offsets.offset, offsets.variance)),
        (shape.spread, (spreads,)),
        (regression.coefficients, (columns,)),
        (regression.covariance, (columns, columns)),
    ]
    if any(array.shape != (measures, *rest) for array, rest in expected):
        raise ValueError("an array has another shape")
    sizes = np.array([*shape.unit, *(term.sd for term in design.numeric.values())])
    variances = (shape.site_ratio, regression.squares + 1e-6, offsets.variance)  # rounding can leave squares below 0
    if not (sizes > 1 / LARGEST_STORED).all() or any((array < 0).any() for array in variances):
        raise ValueError("a unit or a variance is not positive")
    if not ((shape.power >= POWER_RANGE[0]) & (shape.power <= POWER_RANGE[1])).all():
        raise ValueError("a power is out of range")
    return replace(family, offsets=replace(offsets, centre=centre))
