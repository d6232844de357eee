"""The courses of FreeSurfer's longitudinal stream, whose folders are named `<visit>.long.<person>`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bids_app.change.rates import Course, own_courses
from bids_app.cohort.cohort import Cohort, MeasureTable
from bids_app.cohort.derived import with_derived
from bids_app.cohort.people.identifiers import common_spelling, split_name
from bids_app.cohort.sources.freesurfer import read_subject, read_thickness
from bids_app.cohort.sources.source import stack
from bids_app.errors import MorphoflowError
from bids_app.figures.words import listed
from bids_app.quantities import THICKNESS, VOLUME, Measure

FREESURFER = "freesurfer"  # the name of the source
LONG = ".long."
FOLDERS = (f"*{LONG}*", f"sub-*/*{LONG}*", f"subjects/sub-*/ses-*/t1/long-*/freesurfer_longitudinal/*{LONG}*")


def longitudinal_courses(cohort: Cohort, folder: Path, notes: list[str]) -> list[Course]:
    """Return each person's course from their longitudinal folders, or else from those of their single visits.

    The two streams differ by more than a year's atrophy, so no course mixes them.
    """
    table = cohort.sources[FREESURFER]
    found: dict[str, dict[int, dict[Measure, float]]] = {}
    for base, row, path in _folders(cohort, folder):
        try:
            found.setdefault(base, {})[row] = _read(path / "stats", table.provenance.get("the atlas of thickness"))
        except MorphoflowError as error:
            notes.append(f"A longitudinal folder is in no rate: {error}")
    courses = {}
    for visits in sorted(found.values(), key=len):  # of a person's several templates, that with most visits counts
        if course := _course(cohort, table, visits):
            courses[cohort.people[course.rows[0]]] = course
    followed = {person for course in courses.values() for person in cohort.people[course.rows]}
    others = [course for course in own_courses(cohort, table) if cohort.people[course.rows[0]] not in followed]
    if others:
        people = listed(str(cohort.people[course.rows[0]]) for course in others)
        notes.append(
            f"Without two longitudinal folders, FreeSurfer's rates are of single visits, and noisier: {people}."
        )
    return [*courses.values(), *others]


def _folders(cohort: Cohort, folder: Path) -> Iterator[tuple[str, int, Path]]:
    """Yield the template, the cohort's row and the path of each longitudinal folder whose visit the cohort keeps."""
    paths = sorted({path for pattern in FOLDERS for path in folder.glob(pattern) if path.is_dir()})
    names = [path.name.partition(LONG)[0] for path in paths]
    keys = [
        split_name(f"{p.parent.name}_{n}" if n.startswith("ses-") else n) for p, n in zip(paths, names, strict=True)
    ]
    kept = np.flatnonzero(cohort.sources[FREESURFER].measured())
    rows = {cohort.scans[row].key: int(row) for row in kept[::-1]}
    people, sessions = (common_spelling({key[part] for key in rows}, [{key[part] for key in keys}]) for part in (0, 1))
    for path, (person, session) in zip(paths, keys, strict=True):
        key = people.get(person, person), sessions.get(session, session)
        if key in rows:
            yield f"{person if session else ''}/{path.name.partition(LONG)[2]}", rows[key], path


def _read(stats: Path, atlas: str | None) -> dict[Measure, float]:
    found = {VOLUME: read_subject(stats)[0], THICKNESS: read_thickness(stats, atlas) if atlas else {}}
    return {quantity.measure(name): value for quantity, values in found.items() for name, value in values.items()}


def _course(cohort: Cohort, table: MeasureTable, visits: dict[int, dict[Measure, float]]) -> Course | None:
    """Put one template's visits in order. Where their names give no session, each is a row with its own age."""
    rows = np.array(list(visits), int)
    by_session = len(set(cohort.people[rows])) == 1
    ages = cohort.covariates.get("age", np.full(len(cohort), np.nan))[rows]
    years = np.array([cohort.scans[row].months / 12 for row in rows]) if by_session else ages
    order = [at for at in np.argsort(years, kind="stable") if np.isfinite(years[at])]
    if len(order) < 2:
        return None
    read = with_derived(MeasureTable(*stack([visits[row] for row in rows[order]])))
    missing = np.full(len(order), np.nan)
    values = np.stack([read.column(name) if name in read.names else missing for name in table.names], axis=1)
    return Course(rows[order], years[order] - years[order[0]], values)
