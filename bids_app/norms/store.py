"""`group/model/norms.json`: each source's `Norms`, field by field."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from bids_app.cohort.summary import CohortSummary
from bids_app.derivatives.model import REMEDY, read_model_json, read_provenance, write_model_json
from bids_app.errors import DataError, MissingInputError
from bids_app.norms.design import Category, Design, Numeric
from bids_app.norms.model import Family, Norms, Scope
from bids_app.norms.regression import Offsets, Regression
from bids_app.norms.shape import Shape
from bids_app.quantities import Measure

NORMS_FILE = "norms.json"

T = TypeVar("T")


def write_norms(folder: Path, norms: Mapping[str, Norms]) -> None:
    write_model_json(folder / NORMS_FILE, {source: asdict(fitted) for source, fitted in norms.items()})


def read_norms(folder: Path) -> dict[str, Norms]:
    path = folder / NORMS_FILE
    if not path.is_symlink() and not path.exists():
        raise MissingInputError(f"{path} does not exist. --reference takes the folder group/model of a group run.")
    try:
        return {source: _norms(saved) for source, saved in read_model_json(path).items()}
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise DataError(f"The saved model {path} is corrupt: parts of it are missing. {REMEDY}") from error


def _norms(saved: dict[str, Any]) -> Norms:
    measures = tuple(Measure(**measure) for measure in saved["measures"])
    families = tuple(map(_family, saved["families"]))
    provenance, cohort = read_provenance(saved["provenance"]), saved.get("cohort")
    built_in = saved.get("built_in", False)
    summary = CohortSummary.from_saved(cohort) if cohort else None
    return Norms(saved["model"], measures, families, provenance, dict(saved["skipped"]), summary, built_in)


def _family(saved: dict[str, Any]) -> Family:
    numeric = {name: _of_tuples(Numeric, term) for name, term in saved["design"]["numeric"].items()}
    categories = {name: _of_tuples(Category, term) for name, term in saved["design"]["categories"].items()}
    regression, offsets = _of_arrays(Regression, saved["regression"]), _of_arrays(Offsets, saved["offsets"])
    measures, columns = regression.coefficients.shape
    return Family(
        _of_tuples(Scope, saved["scope"]),
        saved["controls"],
        _of_tuples(Design, saved["design"] | {"numeric": numeric, "categories": categories}),
        _of_arrays(
            Shape, {name: part for name, part in saved["shape"].items() if name != "fences"}
        ),  # format 1 had them
        regression,
        tuple(saved["sites"]),
        Offsets(offsets.offset, offsets.variance, offsets.centre.reshape(measures, len(saved["sites"]), columns)),
    )


def _of_tuples(kind: type[T], fields: Mapping[str, Any]) -> T:
    return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()})


def _of_arrays(kind: type[T], fields: Mapping[str, Any]) -> T:
    return kind(**{name: np.array(part, float) if isinstance(part, list) else part for name, part in fields.items()})
