"""Each person's yearly rate of change, over all their visits."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from bids_app.change.network import in_largest_group
from bids_app.change.series import SHORTEST_YEARS
from bids_app.cohort.cohort import Cohort, MeasureTable
from bids_app.cohort.derived import ASYMMETRIES

RATE_UNITS = "%/year"


@dataclass(frozen=True)
class Course:
    """One person's visits in one source: their `rows` in the cohort, `years` since the first, and `values`.

    The values (visits, measures) need only be in proportion to the measure. NaN marks one that is not comparable.
    """

    rows: np.ndarray
    years: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Rates:
    """The rates of a cohort. `cohort` has a row a person, that of their first visit, with percent a year as measures.

    `years` and `visits` (people,) tell how long and how often each was seen. `courses` holds what the rates rest on.
    """

    cohort: Cohort
    years: np.ndarray
    visits: np.ndarray
    courses: Mapping[str, list[Course]]
    notes: tuple[str, ...] = ()


def own_courses(cohort: Cohort, table: MeasureTable) -> Iterator[Course]:
    """Yield the course of each person with several timed sessions, from each visit's own values.

    A session's first value of a measure counts. Values of different protocols are never compared.
    """
    sessions: dict[str, dict[str, list[int]]] = {}
    for row in np.flatnonzero(table.measured()).tolist():
        if np.isfinite((scan := cohort.scans[row]).months):
            sessions.setdefault(scan.participant, {}).setdefault(scan.session, []).append(row)
    kinds, columns = np.array([measure.kind for measure in table.measures]), np.arange(len(table.measures))
    for own in (list(own.values()) for own in sessions.values() if len(own) > 1):
        used = np.array([np.take(rows, np.isfinite(table.values[rows]).argmax(axis=0)) for rows in own])
        groups = np.zeros(used.shape, int)
        for kind, protocols in table.protocols.items():
            named = protocols[used[:, kinds == kind]]
            groups[:, kinds == kind] = np.unique(named, return_inverse=True)[1].reshape(named.shape)
        months = np.array([cohort.scans[rows[0]].months for rows in own])
        values = in_largest_group(table.values[used, columns], groups)
        yield Course(np.array([rows[0] for rows in own]), (months - months[0]) / 12, values)


def yearly_percent(years: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the slope of a straight line through each measure's values, in percent of the line at their first visit.

    It is NaN if they span less than three months, or if the line does not start above zero.
    """
    known = np.isfinite(values)
    times, count = np.broadcast_to(years[:, None], values.shape), np.maximum(known.sum(axis=0), 1)
    start, end = times.min(axis=0, where=known, initial=years.max()), times.max(axis=0, where=known, initial=0)
    middle, mean = (np.sum(column, axis=0, where=known) / count for column in (times, values))
    moments = (np.sum((times - middle) * other, axis=0, where=known) for other in (values - mean, times - middle))
    slope = next(moments) / np.where(end - start >= SHORTEST_YEARS, next(moments), np.nan)
    first = mean + slope * (start - middle)
    return 100 * slope / np.where(first > 0, first, np.nan)


def cohort_rates(cohort: Cohort, better: Mapping[str, list[Course]] | None = None) -> Rates | None:
    """Return the rates of everyone with several timed visits, or None if there is nobody.

    `better` holds the courses of the sources that have more precise ones than each visit's own values.
    """
    courses = {
        name: better[name] if better and name in better else list(own_courses(cohort, table))
        for name, table in cohort.sources.items()
    }
    seen: dict[str, list[Course]] = {}
    for course in (course for own in courses.values() for course in own):
        seen.setdefault(cohort.people[course.rows[0]], []).append(course)
    if not seen:
        return None
    rows = np.sort([min(course.rows[0] for course in own) for own in seen.values()])
    places = {person: place for place, person in enumerate(cohort.people[rows])}
    years, visits = np.array([max(map(_extent, seen[person])) for person in places]).T
    sources = {}
    for name, table in cohort.sources.items():
        values = np.full((len(rows), len(table.measures)), np.nan)
        for course in courses[name]:
            values[places[cohort.people[course.rows[0]]]] = yearly_percent(course.years, course.values)
        # A percentage of something that can change its sign, as an asymmetry or a z-score can, means nothing.
        kept = ~(table.values < 0).any(axis=0) & np.array([m not in ASYMMETRIES.values() for m in table.measures], bool)
        measures = tuple(replace(measure, units=RATE_UNITS) for measure in compress(table.measures, kept))
        sources[name] = replace(table.take(rows), measures=measures, values=values[:, kept], head_size=None)
    by_row = {
        name: {key: column[rows] for key, column in getattr(cohort, name).items()}
        for name in ("covariates", "constants", "categories", "tested", "cautioned")
    }
    scans = tuple(cohort.scans[row] for row in rows)
    people = replace(cohort, scans=scans, groups=cohort.groups[rows], sources=sources, **by_row)  # type: ignore[arg-type]
    return Rates(people, years, visits.astype(int), courses)


def _extent(course: Course) -> tuple[float, int]:
    """Return the years and the number of the visits that count, or of all if too few do."""
    used = course.years[np.isfinite(course.values).any(axis=1)]
    years = used if len(used) > 1 else course.years
    return float(np.ptp(years)), len(years)
