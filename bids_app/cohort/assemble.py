"""Join the people to their measures. Whoever is left out is listed, with the reason."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bids_app.cohort.cautions import Caution, Concern
from bids_app.cohort.cohort import OWN, Cohort, Exclusion, Observation
from bids_app.cohort.derived import with_derived
from bids_app.cohort.people.columns import NAMES
from bids_app.cohort.people.diagnoses import BASELINE_COLUMNS, COLUMNS, EVERYONE, NO_COLUMN, Diagnoses, read_diagnoses
from bids_app.cohort.people.identifiers import Key, common_spelling
from bids_app.cohort.people.register import CATEGORIES, Register, standard_name
from bids_app.cohort.people.rejections import Rejections
from bids_app.cohort.people.table import PeopleTable
from bids_app.cohort.plausibility import MAX_AGE_YEARS, wild_covariate
from bids_app.cohort.sources.external import ColumnChoice
from bids_app.cohort.sources.joining import fill_sessions, find_duplicates, join
from bids_app.cohort.sources.source import Source, drop_impossible, leave_out, selected_rows
from bids_app.errors import DataError, UsageError
from bids_app.io.sheets import column_key
from bids_app.modalities import MODALITIES, T1W
from bids_app.quantities import Measure, quantities_of


@dataclass(frozen=True)
class CohortOptions:
    """The options that say who is in a cohort, and how its tables are read. Labels have no `sub-` or `ses-`."""

    participant_label: tuple[str, ...] = ()
    session_label: tuple[str, ...] = ()
    group_column: str | None = None
    control: str | None = None
    covariates: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    measure_columns: tuple[str, ...] = ()
    needs_diagnoses: bool = True
    has_reference: bool = False  # if so, nothing is fitted, and nobody is assumed healthy
    adapt_site: bool = False
    saved_measures: tuple[Measure, ...] = ()  # those of the reference's table
    skull_stripped: bool | None = None  # the kind of scan to keep, if there are both

    @property
    def columns(self) -> ColumnChoice:
        """What the options say of the columns of `--measures`."""
        people = [*self.covariates, *self.test, *filter(None, [self.group_column])]
        return ColumnChoice(people, self.measure_columns, self.saved_measures)


def assemble(
    people: Sequence[PeopleTable],
    sources: Mapping[str, Source],
    options: CohortOptions,
    rejections: Rejections | None = None,
) -> Cohort:
    """Join tables of people to each source's measures. Of two tables that describe one person, the later counts."""
    rejections = rejections or Rejections()
    spelling = id_spelling(people, sources, options, rejections.keys, sources[OWN].mentioned if OWN in sources else [])
    people = [table.respelt(spelling) for table in people]
    selected = {spelling.get(f"sub-{label}", f"sub-{label}") for label in options.participant_label}
    sessions = {spelling.get(f"ses-{label}", f"ses-{label}") for label in options.session_label}
    sources = {name: source.respelt(spelling) for name, source in sources.items()}
    sources = fill_sessions(sources, (key for table in people for key in table.keys))
    sessions_had = [key for source in sources.values() for key in source.mentioned]
    for name in set(sources) - {OWN}:
        source = selected_rows(sources[name], selected, sessions)
        sources[name] = leave_out(source, lambda scan: rejections.reason(scan.key, "anat"))

    beside = [_descriptions(source.people, people, options) for source in sources.values() if source.people]
    listing = [one for one in people if one.lists_everyone] + [
        one for one in (*people, *beside) if one.find(*NAMES["age"])
    ]
    listed = {p for table in listing for p, _ in table.keys} if any(one.lists_everyone for one in people) else None
    people = [*beside, *people]
    register = Register(people, sessions_had)
    sources = {name: _screen(source, listed, register) for name, source in sources.items()}
    scans, tables = join({name: source for name, source in sources.items() if source.scans}, register)
    cohort = Cohort(
        scans,
        groups=np.full(len(scans), ""),
        control=None,
        covariates={},
        sources={name: table if sources[name].people else with_derived(table) for name, table in tables.items()},
        excluded=tuple(_exclusions(sources, people, selected, listed)),
        notes=tuple(note for source in sources.values() for note in source.notes),
        columns=tuple(column for source in sources.values() for column in source.columns),
        conflicts=tuple(conflict for source in sources.values() for conflict in source.conflicts),
    )
    cohort = _with_covariates(
        cohort, register, options.covariates, sources[OWN].field_strengths if OWN in sources else {}
    )
    if options.needs_diagnoses:
        diagnoses = read_diagnoses(people, {scan.participant for scan in scans}, options.group_column, options.control)
        cohort = _with_duplicates(_with_groups(cohort, register, diagnoses, options))
        cohort = _with_tested(cohort, register, diagnoses, options.test)
    if not options.has_reference or options.adapt_site:
        cohort = _with_wild_covariates(cohort)
    return cohort.adding(notes=register.notes).cautioning(dict(_quality_warnings(scans)))


def id_spelling(
    people: Sequence[PeopleTable],
    sources: Mapping[str, Source],
    options: CohortOptions,
    rejected: list[Key],
    on_disk: list[Key],
) -> dict[str, str]:
    """Map each id that the inputs spell in several ways to one spelling: that of the results on disk, if any."""
    files = [*(table.keys for table in people), *(source.mentioned for source in sources.values()), rejected]
    files += [[(f"sub-{label}", "") for label in options.participant_label]]
    files += [[("", f"ses-{label}") for label in options.session_label]]
    return {
        name: spelt
        for part in (0, 1)
        for name, spelt in common_spelling({k[part] for k in on_disk}, ({k[part] for k in f} for f in files)).items()
    }


def require_usable(cohort: Cohort) -> None:
    if not len(cohort):
        examples = "; ".join(f"{item.participant}: {item.reason}" for item in cohort.excluded[:3])
        raise DataError(f"Every scan is left out, such as {examples}. Mend that, and run again.")
    if cohort.conflicts:
        raise UsageError(" ".join(cohort.conflicts))


def _descriptions(table: PeopleTable, people: Sequence[PeopleTable], options: CohortOptions) -> PeopleTable:
    """Drop the diagnoses that stand beside the measures, if a table of people has them too."""
    names = [options.group_column] if options.group_column else [*COLUMNS, *BASELINE_COLUMNS]
    if not any(other.find(*names) for other in people):
        return table
    return replace(table, table=table.table.without({column for name in names if (column := table.find(name))}))


def _screen(source: Source, listed: set[str] | None, register: Register) -> Source:
    if listed is not None:
        source = leave_out(source, lambda scan: None if scan.participant in listed else "not in the table of people")
    return drop_impossible(source, register.covariate("age", [scan.key for scan in source.scans]))


def _exclusions(
    sources: Mapping[str, Source], people: Sequence[PeopleTable], selected: set[str], listed: set[str] | None
) -> Iterator[Exclusion]:
    everyone = selected or {scan.participant for source in sources.values() for scan in source.scans} | (
        listed or set()
    )
    for name, source in sources.items():
        absent = everyone - {person for person, _ in source.mentioned}
        for item in (*source.excluded, *(Exclusion(person, "", "no result") for person in sorted(absent))):
            yield replace(item, reason=f"{item.reason} [{name}]") if len(sources) > 1 else item
    for name in sorted({name for sheet in people for name in sheet.skipped}):
        yield Exclusion(name, "", "not a person")


def _with_covariates(cohort: Cohort, register: Register, asked: Sequence[str], fields: Mapping) -> Cohort:
    """Add the covariates that were asked for: by default age, and sex, site and field strength where they vary."""
    keys = [scan.key for scan in cohort.scans]
    names = list(dict.fromkeys(map(standard_name, asked))) or ["age", *CATEGORIES]
    columns = {name: register.covariate(name, keys) for name in {*names, *CATEGORIES}}
    stated = columns["field_strength"].tolist()
    columns["field_strength"] = np.array(
        [fields.get(key) or other for key, other in zip(keys, stated, strict=True)], str
    )
    levels = {name: set(columns[name].tolist()) - {""} for name in CATEGORIES}
    categories = {name: columns[name] for name in CATEGORIES}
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
        cohort = cohort.cautioning({Caution(Concern.UNTIMED, "age"): register.untimed(keys)})
    return replace(cohort, covariates=covariates, constants=constants, categories=categories).adding(notes, excluded)


def _with_wild_covariates(cohort: Cohort) -> Cohort:
    """Mark and name the scans whose age, or other numeric covariate, lies far from everyone else's."""
    first = cohort.first_scans(np.ones(len(cohort), bool))
    for name, values in cohort.covariates.items():
        if values.dtype.kind == "f" and (wild := wild_covariate(values, first, name == "age")).any():
            listed = ", ".join(f"{cohort.people[row]} ({values[row]:g})" for row in np.flatnonzero(wild).tolist())
            note = f"For these people, {name} is so far from everyone else's that they are not fitted. Check: {listed}."
            cohort = cohort.cautioning({Caution(Concern.WILD, name): wild}).adding([note])
    return cohort


def _with_groups(cohort: Cohort, register: Register, diagnoses: Diagnoses, options: CohortOptions) -> Cohort:
    if diagnoses.column is None and options.control is None:
        if options.has_reference:
            return cohort
        note = "There is no column of diagnoses, so everyone is taken as a healthy control."
        return replace(cohort, groups=np.full(len(cohort), EVERYONE), control=EVERYONE).adding([note])
    control = diagnoses.control(options.control)
    cohort = replace(
        cohort,
        groups=np.array([register.group(diagnoses, scan.key) for scan in cohort.scans], str),
        control=control,
        visits={person: register.visits(diagnoses, person) for person in dict.fromkeys(cohort.people.tolist())},
        group_aliases=diagnoses.aliases,
    )
    if control is None and not options.has_reference:
        conflict = f"No group is clearly the healthy one. {diagnoses.describe()} Name it with --control"
        conflict += f", or give --group-column {NO_COLUMN} if everyone is healthy."
        return replace(cohort, conflicts=(*cohort.conflicts, conflict))
    notes = list(register.disagreements(diagnoses))
    unknown = cohort.people[cohort.first_scans(np.ones(len(cohort), bool)) & (cohort.groups == "")]
    if len(unknown) and not options.has_reference:
        notes.append(f"Without a diagnosis, these people are scored, but are in no fit: {', '.join(unknown)}.")
    return cohort.adding(notes)


def _with_tested(cohort: Cohort, register: Register, diagnoses: Diagnoses, asked: Sequence[str]) -> Cohort:
    """Add the columns of `--test`. `diagnosis` and `group` mean the diagnoses, unless another column has that name."""

    def is_diagnosis(name: str) -> bool:
        key = column_key(name)
        return key == column_key(diagnoses.column or "") or (key in ("diagnosis", "group") and not register.has(name))

    keys, tested = [scan.key for scan in cohort.scans], {}
    for name in (standard_name(name) for name in asked if not is_diagnosis(name)):
        if name not in cohort.covariates and not register.has(name):
            raise UsageError(f"--test {name}: no table of people has that column. Choose from: {register.columns}.")
        tested[name] = cohort.covariates[name] if name in cohort.covariates else register.covariate(name, keys)
    return replace(cohort, tested=tested, tests_groups=not asked or any(map(is_diagnosis, asked)))


def _quality_warnings(scans: Sequence[Observation]) -> Iterator[tuple[Caution, np.ndarray]]:
    """Yield the scans with a QC warning. One on a T1w scan concerns every measure, as they all rest on its labels."""
    for modality in MODALITIES:
        warned = np.array([modality.suffix in scan.warned for scan in scans], bool)
        for kind in [None] if modality is T1W else [quantity.kind for quantity in quantities_of(modality.suffix)]:
            yield Caution(Concern.QUALITY, modality.title, kind), warned


def _with_duplicates(cohort: Cohort) -> Cohort:
    """Count two ids with one scan as one person, so that no fit sees them twice, nor one while testing the other."""
    same_as: dict[str, str] = {}
    notes, excluded = [], []
    for earlier, later in find_duplicates(cohort.scans, cohort.sources.values()):
        notes.append(f"{_name(later)} has the very same values as {_name(earlier)}: one scan under two names.")
        if later.participant != earlier.participant:
            same_as[later.participant] = same_as.get(earlier.participant, earlier.participant)
            excluded.append(later.left_out(f"duplicate of {_name(earlier)}: scored, but in no fit"))
    return replace(cohort, same_as=same_as).adding(notes, excluded)


def _name(scan: Observation) -> str:
    return scan.label or " ".join(filter(None, scan.key))
