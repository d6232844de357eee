"""The Python API, for notebooks and scripts: see docs/api.md. Nothing here writes a file unless it is asked to."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bids_app.api.change import ChangeResult, measure_change
    from bids_app.api.classifiers import TableClassifiers, classify_table
    from bids_app.api.estimators import LinearSVM, NormativeModel
    from bids_app.api.norms import TableNorms, fit_table, score_table
    from bids_app.api.scans import AslResult, T1wResult, measure_asl, measure_t1w
    from bids_app.api.statistics import TableStatistics, analyse_table

_MODULES = {
    "change": ("ChangeResult", "measure_change"),
    "classifiers": ("TableClassifiers", "classify_table"),
    "estimators": ("LinearSVM", "NormativeModel"),
    "norms": ("TableNorms", "fit_table", "score_table"),
    "scans": ("AslResult", "T1wResult", "measure_asl", "measure_t1w"),
    "statistics": ("TableStatistics", "analyse_table"),
}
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
    """Import each part on first use, so that work on a table does not wait for Numba or scikit-learn."""
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
