"""Measure one person's change between T1w scans, in memory."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import nan
from numbers import Real
from pathlib import Path

import numpy as np
import pandas as pd
from nibabel.nifti1 import Nifti1Image

from bids_app.api.scans import T1wResult, measure_t1w
from bids_app.change.pipeline import measure_pair
from bids_app.change.scans import VisitScan
from bids_app.change.series import TWO_PEOPLE, Link, Timepoint, change_rows, steps
from bids_app.errors import DataError, UsageError
from bids_app.quantities import THICKNESS, VOLUME, Measure


@dataclass(frozen=True, eq=False)
class ChangeResult:
    """One person's change. The visits are named `ses-1`, `ses-2` and so on, in the order that they were given."""

    table: pd.DataFrame  # the rows and columns of `sub-X_change.tsv`
    percent_map: Nifti1Image | None  # from the first visit to the last, on the first scan's grid; None if withheld
    likeness: Mapping[tuple[str, str], float]  # of the anatomy of each pair that is compared


def measure_change(
    scans: Sequence[T1wResult | Nifti1Image | Path | str],
    years: Sequence[float] | None = None,
    *,
    expected_percent_per_year: Mapping[str, float] | None = None,
    same_person: bool = False,
) -> ChangeResult:
    """Measure how one person's brain changed between T1w scans, as the participant level does.

    Parameters
    ----------
    scans : list of T1wResult, Nifti1Image or path
        Two or more scans, in order of time. Any that is not yet a T1wResult is measured first.
    years : list of float, optional
        The time of each scan in years, such as the person's age. Without it there are no yearly rates.
    expected_percent_per_year : dict, optional
        The change that ageing brings, by measure. Without it, a flag allows for an 80-year-old's.
    same_person : bool, default False
        Measure change even between scans whose anatomy is that of two people. By default it is NaN, with a warning.

    Returns
    -------
    ChangeResult
        A row for each measure, for each scan against the one before it and the last against the first; and the map.

    Raises
    ------
    DataError
        If a scan is no T1w scan of a brain, or its volumes could not be measured.

    Examples
    --------
    >>> scan = measure_t1w("study/sub-001/anat/sub-001_T1w.nii.gz")
    >>> change = measure_change([scan, scan], years=[70.0, 71.5])
    >>> bool(abs(change.table.set_index("name").percent_per_year["brain"]) < 0.01)
    True
    """
    if not isinstance(scans, list | tuple) or len(scans) < 2:
        raise UsageError("scans must be a list of two or more scans of one person, in order of time.")
    times, slopes = _times(years, len(scans)), _slopes(expected_percent_per_year)
    results = [scan if isinstance(scan, T1wResult) else measure_t1w(scan) for scan in scans]
    for number, result in enumerate(results, 1):
        if result.volumes.volume_ml.isna().all():
            raise DataError(f"Scan {number} has no volumes, so leave it out. {' '.join(result.quality.reasons)}")
    # The slopes are the same at every age, so any age serves.
    visits = [
        Timepoint(f"ses-{at + 1}", times[at], 0.0, _values(result), result.quality.metrics["Sharpness"])
        for at, result in enumerate(results)
    ]
    heads = [VisitScan.of(result.anatomy) for result in results]
    pairs = {(a, b): measure_pair(heads[a], heads[b], same_person) for a, b in steps(len(heads))}
    for a, b in (step for step, pair in pairs.items() if not pair.measured):
        message = f"In scans {a + 1} and {b + 1}, {TWO_PEOPLE}. If they are one person, pass same_person=True."
        warnings.warn(message, stacklevel=2)
    rows = change_rows(visits, {step: Link(pair) for step, pair in pairs.items()}, lambda age: slopes)
    image, grid = None, results[0].anatomy.corrected.grid
    if mapped := pairs[0, len(heads) - 1].percent_map:
        image = Nifti1Image(mapped.placed_on(grid).data, grid.affine)
    likeness = {(visits[a].session, visits[b].session): pair.likeness for (a, b), pair in pairs.items()}
    return ChangeResult(pd.DataFrame(map(vars, rows)), image, likeness)


def _times(years: Sequence[float] | None, count: int) -> list[float]:
    if years is None:
        return [nan] * count
    times = list(years) if np.ndim(years) == 1 else []
    numbers = len(times) == count and all(isinstance(time, Real) and np.isfinite(time) for time in times)
    if not numbers or times != sorted(times):
        raise UsageError(f"years must be {count} numbers in rising order, one for each scan, not {years!r}.")
    return list(map(float, times))


def _slopes(expected: Mapping[str, float] | None) -> dict[str, float]:
    try:
        return {} if expected is None else {name: float(slope) for name, slope in expected.items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError("expected_percent_per_year must map the names of measures to numbers.") from error


def _values(result: T1wResult) -> dict[Measure, float]:
    tables = {VOLUME: result.volumes, THICKNESS: result.thickness}
    return {
        quantity.measure(str(region)): float(value)
        for quantity, table in tables.items()
        for region, value in table[quantity.columns[0].name].items()
    }
