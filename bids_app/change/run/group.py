"""The group's step of a run: everyone's rates, from the most precise values that each source has."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bids_app.change.network import fit_levels, in_largest_group
from bids_app.change.outputs import ChangeFiles, write_rates
from bids_app.change.rates import Course, Rates, cohort_rates, own_courses
from bids_app.change.run.freesurfer import FREESURFER, longitudinal_courses
from bids_app.cohort.cohort import OWN, Cohort
from bids_app.figures.words import listed
from bids_app.quantities import QUANTITIES, VOLUME


def run_rates(cohort: Cohort, output_dir: Path, folder: Path, freesurfer_dir: Path | None = None) -> Rates | None:
    """Write `rates.tsv` in `folder`, unless nobody has several timed visits. `output_dir` holds people's change."""
    better: dict[str, list[Course]] = {}
    notes: list[str] = []
    if OWN in cohort.sources:
        better[OWN] = _direct_courses(cohort, output_dir, notes)
    if freesurfer_dir and FREESURFER in cohort.sources:
        better[FREESURFER] = longitudinal_courses(cohort, freesurfer_dir, notes)
    rates = cohort_rates(cohort, better)
    if rates is None:
        return None
    write_rates(folder, rates)
    return replace(rates, notes=tuple(notes))


def _direct_courses(cohort: Cohort, output_dir: Path, notes: list[str]) -> list[Course]:
    """Return each person's course from their table of change, or else from each visit's own values."""
    courses = []
    separate, partial, withheld = [], [], []
    for course in own_courses(cohort, cohort.sources[OWN]):
        person = str(cohort.people[course.rows[0]])
        files = ChangeFiles(output_dir, person.removeprefix("sub-"))
        if not (sidecar := files.read_current()):
            courses.append(course)
            separate.append(person)
            continue
        courses.append(replace(course, values=_chained(cohort, course, files, sidecar["Scans"])))
        if not all(pair["LogRatios"] for pair in sidecar["Pairs"].values()):
            withheld.append(person)
        elif np.isnan(courses[-1].values).all(axis=1).any():
            partial.append(person)
    findings = {
        "Without a current table of change, these people's rates come from each visit's own volumes, which is noisier "
        "and does not check who was scanned. Run the participant level for": separate,
        "Visits whose anatomy is another person's are in no rate. See the reports of": withheld,
        "Visits are in no rate if the table of change lacks them, or used a run that is left out here. That holds "
        "for": partial,
    }
    notes += [f"{text}: {listed(people)}." for text, people in findings.items() if people]
    return courses


def _chained(cohort: Cohort, course: Course, files: ChangeFiles, scans: Sequence[dict]) -> np.ndarray:
    """Return the values (visits, measures) that a person's changes add up to, for the scans that the cohort keeps."""
    table, rows = cohort.sources[OWN], files.read_rows()
    places = {session: place for place, session in enumerate(dict.fromkeys(scan["Session"] for scan in scans))}
    links = {link: at for at, link in enumerate(dict.fromkeys((row.from_session, row.to_session) for row in rows))}
    columns = {name: column for column, name in enumerate(table.names)}
    ratios = np.full((len(links), len(columns)), np.nan)
    for row in (row for row in rows if row.name in columns):
        ratios[links[row.from_session, row.to_session], columns[row.name]] = np.log1p(row.percent / 100)
    levels, groups = fit_levels(len(places), [(places[a], places[b]) for a, b in links], ratios)

    own_rows = np.flatnonzero(cohort.people == cohort.people[course.rows[0]])
    kept = {stem: row for row in own_rows for stem in cohort.scans[row].stems.values()}
    suffixes = np.array([QUANTITIES.get(measure.kind, VOLUME).suffix for measure in table.measures])
    usable = np.zeros(levels.shape, bool)
    for scan in (scan for scan in scans if scan["Prefix"] in kept):
        usable[places[scan["Session"]]] |= (suffixes == scan["Suffix"]) & np.isfinite(
            table.values[kept[scan["Prefix"]]]
        )
    values = in_largest_group(np.where(usable, np.exp(levels), np.nan), groups)
    absent = np.full(len(columns), np.nan)
    sessions = (cohort.scans[row].session for row in course.rows)
    return np.array([values[places[session]] if session in places else absent for session in sessions])
