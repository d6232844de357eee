"""The Python API, for notebooks and scripts: see docs/api.md. Nothing here writes a file unless it is asked to."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bids_app.api.change import ChangeResult, measure_change
from bids_app.api.classifiers import TableClassifiers, classify_table
from bids_app.api.norms import TableNorms, fit_table, score_table
from bids_app.api.scans import AslResult, T1wResult, measure_asl, measure_t1w
from bids_app.api.statistics import TableStatistics, analyse_table

if TYPE_CHECKING:
    from bids_app.api.estimators import LinearSVM, NormativeModel

__all__ = [
    "AslResult",
    "ChangeResult",
    "LinearSVM",
    "NormativeModel",
    "T1wResult",
    "TableClassifiers",
    "TableNorms",
    "TableStatistics",
    "analyse_table",
    "classify_table",
    "fit_table",
    "measure_asl",
    "measure_change",
    "measure_t1w",
    "score_table",
]


def __getattr__(name: str) -> Any:
    """Import the estimators on first use, since scikit-learn takes a second to load."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("bids_app.api.estimators"), name)
