"""Join the people to their measures. Whoever is left out is listed, with the reason."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from bids_app.cohort.cohort import Cohort, Exclusion, Scan
from bids_app.cohort.plausibility import MAX_AGE_YEARS
from bids_app.dataset.measures.joining import find_duplicates, join
from bids_app.dataset.measures.screening import drop_impossible, leave_out
from bids_app.dataset.measures.source import Source
from bids_app.dataset.people.diagnoses import EVERYONE, NO_COLUMN, Diagnoses, read_diagnoses
from bids_app.dataset.people.register import CATEGORIES, Register, standard_name
from bids_app.settings import Settings
from bids_app.steps.sources import OWN, Inputs, read_inputs


def load_cohort(settings: Settings, head_extent: str | None = None, covariates: Sequence[str] = ()) -> Cohort:
    """The cohort of a run. To score it with a saved model, pass the model's kind of head size and its `covariates`."""
    inputs = read_inputs(settings, head_extent)
    register = Register(inputs.sheets, (scan.key for source in inputs.sources.values() for scan in source.scans))
    sources = {name: _screen(source, inputs, register) for name, source in inputs.sources.items()}
    scans, tables = join({name: source for name, source in sources.items() if source.scans}, register)
    cohort = Cohort(
        scans,
        groups=np.full(len(scans), ""),
        control=None,
        covariates={},
        sources=tables,
        excluded=tuple(_exclusions(sources, inputs)),
        notes=tuple(note for source in sources.values() for note in source.notes),
        conflicts=tuple(conflict for source in sources.values() for conflict in source.conflicts),
    )
    fields = sources[OWN].field_strengths if OWN in sources else {}
    cohort = _with_covariates(cohort, register, covariates or settings.covariates, fields)
    if settings.analysis_level == "group":
        people = {scan.participant for scan in scans}
        diagnoses = read_diagnoses(inputs.sheets, people, settings.group_column, settings.control)
        cohort = _with_duplicates(_with_groups(cohort, register, diagnoses, settings))
    return cohort.adding(notes=register.notes)


def _screen(source: Source, inputs: Inputs, register: Register) -> Source:
    if (listed := inputs.listed) is not None:
        source = leave_out(source, lambda scan: None if scan.participant in listed else "not in the table of people")
    return drop_impossible(source, register.covariate("age", [scan.key for scan in source.scans]))


def _exclusions(sources: Mapping[str, Source], inputs: Inputs) -> Iterator[Exclusion]:
    everyone = {scan.participant for source in sources.values() for scan in source.scans} | (inputs.listed or set())
    everyone = inputs.selected or everyone
    for name, source in sources.items():
        absent = everyone - {person for person, _ in source.mentioned}
        for item in (*source.excluded, *(Exclusion(person, "", "no result") for person in sorted(absent))):
            yield replace(item, reason=f"{item.reason} [{name}]") if len(sources) > 1 else item
    for name in sorted({name for sheet in inputs.sheets for name in sheet.skipped}):
        yield Exclusion(name, "", "not a person")


def _with_covariates(cohort: Cohort, register: Register, asked: Sequence[str], fields: Mapping) -> Cohort:
    """Those asked for; by default age, and the standard categories where they vary."""
    keys = [scan.key for scan in cohort.scans]
    names = list(dict.fromkeys(map(standard_name, asked))) or ["age", *CATEGORIES]
    columns = {name: register.covariate(name, keys) for name in {*names, *CATEGORIES}}
    stated = columns["field_strength"].tolist()
    columns["field_strength"] = np.array(
        [fields.get(key) or other for key, other in zip(keys, stated, strict=True)], str
    )
    levels = {name: set(columns[name].tolist()) - {""} for name in CATEGORIES}
    constants = {name: columns[name] for name in CATEGORIES if len(levels[name]) == 1}
    covariates = {name: columns[name] for name in names if asked or name == "age" or len(levels[name]) > 1}
    notes = []
    if codes := sorted(levels["sex"] - {"F", "M"}):
        notes.append(f"The sex codes {', '.join(codes)} have no Levels in a sidecar, and are kept as they are.")
    excluded = []
    if "age" in covariates:
        ages = covariates["age"]
        possible = (ages > 0) & (ages <= MAX_AGE_YEARS)
        excluded = [
            cohort.scans[row].left_out("no age" if np.isnan(ages[row]) else f"impossible age: {ages[row]:g} years")
            for row in np.flatnonzero(~possible).tolist()
        ]
        covariates["age"] = np.where(possible, ages, np.nan)
    return replace(cohort, covariates=covariates, constants=constants).adding(notes, excluded)


def _with_groups(cohort: Cohort, register: Register, diagnoses: Diagnoses, settings: Settings) -> Cohort:
    if diagnoses.column is None and settings.control is None:
        if settings.reference:
            return cohort
        note = "There is no column of diagnoses, so everyone is taken as a healthy control."
        return replace(cohort, groups=np.full(len(cohort), EVERYONE), control=EVERYONE).adding([note])
    control = diagnoses.control(settings.control)
    cohort = replace(
        cohort,
        groups=np.array([register.group(diagnoses, scan.key) for scan in cohort.scans], str),
        control=control,
        visits={person: register.visits(diagnoses, person) for person in dict.fromkeys(cohort.people.tolist())},
        group_aliases=diagnoses.aliases,
    )
    if control is None and not settings.reference:
        conflict = f"No group is clearly the healthy one. {diagnoses.describe()} Name it with --control"
        conflict += f", or give --group-column {NO_COLUMN} if everyone is healthy."
        return replace(cohort, conflicts=(*cohort.conflicts, conflict))
    notes = list(register.disagreements(diagnoses))
    unknown = cohort.people[cohort.first_scans(np.ones(len(cohort), bool)) & (cohort.groups == "")]
    if len(unknown) and not settings.reference:
        notes.append(f"Without a diagnosis, these people are scored, but are in no fit: {', '.join(unknown)}.")
    return cohort.adding(notes)


def _with_duplicates(cohort: Cohort) -> Cohort:
    """Two ids with one scan count as one person, so that no fit sees them twice, nor one while testing the other."""
    same_as: dict[str, str] = {}
    notes, excluded = [], []
    for earlier, later in find_duplicates(cohort.scans, cohort.sources.values()):
        notes.append(f"{_name(later)} has the very same values as {_name(earlier)}: one scan under two names.")
        if later.participant != earlier.participant:
            same_as[later.participant] = same_as.get(earlier.participant, earlier.participant)
            excluded.append(later.left_out(f"duplicate of {_name(earlier)}: scored, but in no fit"))
    return replace(cohort, same_as=same_as).adding(notes, excluded)


def _name(scan: Scan) -> str:
    return scan.label or " ".join(filter(None, scan.key))
