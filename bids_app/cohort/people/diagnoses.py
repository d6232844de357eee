"""Which column holds the diagnoses, and which diagnosis is healthy. What is unclear is asked, never guessed."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from bids_app.cohort.people.columns import category_key, has_levels, one_spelling, read_codes
from bids_app.cohort.people.identifiers import Key
from bids_app.cohort.people.table import ID_COLUMNS, PeopleTable, gather
from bids_app.errors import UsageError
from bids_app.io.sheets import column_key, words_of

COLUMNS = ("diagnosis", "group", "dx", "dx_group", "research_group", "diagnostic_group", "diagnosis_group")
BASELINE_COLUMNS = ("diagnosis_bl", "diagnosis_sc", "dx_bl")  # Clinica's and ADNI's; one of `COLUMNS` comes first
SUGGESTIVE = re.compile(r"diagnos|group|^dx")
# A name made of these words alone is about the diagnosis. With another, as in `thyroid_disease`, it is about that.
STATE_WORDS = {"disease", "status", "condition", "patient", "case", "control"}
NEUTRAL_WORDS = {"clinical", "cognitive", "current", "baseline", "primary", "final", "subject", "participant", "is"}
NEUTRAL_WORDS |= {"study", "research", "label", "class", "cohort", "type", "category", "code", "stage", "s", "has"}
NEUTRAL_WORDS |= {"alzheimer", "alzheimers", "parkinson", "parkinsons", "dementia", "ad", "neurological", "brain"}
UNRELATED_WORDS = {"age", "date", "year", "years", "duration", "blood", "family", "history", "mother", "father"}
UNRELATED_WORDS |= {"mmse", "moca", "score", "ethnic", "income", "education", "thyroid", "heart", "cardiac", "diabetes"}
HEALTHY_WORDS = {"control", "controls", "healthy", "normal", "unimpaired", "nondemented", "neurotypical"}
HEALTHY_WORDS |= {"cn", "hc", "nc", "cu", "nl", "hv", "ctl", "ctr", "ctrl", "con"}
FILLER_WORDS = {"group", "subject", "participant", "volunteer", "adult", "cognitively", "elderly", "older", "cognition"}
PATIENT_WORDS = {"ad", "mci", "ftd", "dlb", "dementia", "demented", "patient", "patients", "pat"}
DEMENTIA_WORDS = {"alzheimer", "alzheimers", "dementia", "mci"}
EVERYONE = "control"  # the group of a dataset without diagnoses
NO_COLUMN = "none"  # as --group-column: the groups are not diagnoses
MAX_LISTED = 20


@dataclass(frozen=True)
class Diagnoses:
    """Each known diagnosis, and what the sidecar says each means. `column` is None if there are none."""

    column: str | None
    values: Mapping[Key, str] = field(default_factory=dict)
    meanings: Mapping[str, str] = field(default_factory=dict)

    @property
    def aliases(self) -> dict[str, str]:
        """Each group by its name and by its meaning, in lower case."""
        names = {group.casefold(): group for group in set(self.values.values())}
        return {meaning.casefold(): group for group, meaning in self.meanings.items()} | names

    def control(self, asked: str | None) -> str | None:
        """Return the healthy group: the one that was `asked` for, or else the only one whose name
        or meaning says so.
        """
        groups = set(self.values.values())
        if asked is None:
            healthy = [group for group in groups if is_healthy(self.meanings.get(group) or group)]
            return healthy[0] if len(healthy) == 1 and self.column != ID_COLUMNS[0] else None
        found = {category_key(name): group for name, group in self.aliases.items()}.get(category_key(asked.strip()))
        if found is None:
            raise UsageError(f"--control {asked}: nobody is in that group. {self.describe()}")
        return found

    def describe(self) -> str:
        """List the groups and their sizes in a sentence."""
        counts = Counter(group for _, group in {(person, group) for (person, _), group in self.values.items()})
        if self.column is None:
            return "No column of diagnoses was found: name it with --group-column."
        listed = [
            f"{group} ({f'{self.meanings[group]}, ' if group in self.meanings else ''}{count})"
            for group, count in sorted(counts.items())
        ]
        where = "The ids start with" if self.column == ID_COLUMNS[0] else f"Column '{self.column}' holds"
        return f"{where}: {', '.join(listed[:MAX_LISTED]) or 'no value'}{', ...' * (len(listed) > MAX_LISTED)}."


def is_healthy(name: str) -> bool:
    words = {word for word in re.findall(r"[^\W_]+", name.casefold()) if word.removesuffix("s") not in FILLER_WORDS}
    return (bool(words) and words <= HEALTHY_WORDS) or column_key(name) in HEALTHY_WORDS


def read_diagnoses(
    sheets: Sequence[PeopleTable], people: Collection[str], asked: str | None, control: str | None
) -> Diagnoses:
    """Read the diagnoses of the column that was `asked` for, or that can be found, or that the ids spell out."""
    if asked and column_key(asked) == column_key(ID_COLUMNS[0]):
        return _from_ids(people)
    if asked and not any(sheet.find(asked) for sheet in sheets):
        if asked == NO_COLUMN:
            return Diagnoses(None)
        columns = dict.fromkeys(column for sheet in sheets for column in sheet.table.columns)
        raise UsageError(
            f"--group-column {asked}: there is no such column. There are: {', '.join(list(columns)[:40])}."
        )
    names = [asked] if asked else _find_columns(sheets, control)
    if not names:
        by_id = _from_ids(people)
        groups = set(by_id.values.values())
        telling = any(is_healthy(group) or group.casefold() in PATIENT_WORDS for group in groups)
        named = control is not None and control.strip().casefold() in by_id.aliases
        return by_id if named or (telling and not all(map(is_healthy, groups))) else Diagnoses(None)
    values = gather(sheets, names, read_codes)
    spelling = one_spelling(values.values())
    levels = {
        category_key(code): meaning
        for sheet in sheets
        if (column := sheet.find(*names))
        for code, meaning in sheet.levels(column).items()
    }
    meanings = {group: levels[category_key(group)] for group in spelling.values() if levels.get(category_key(group))}
    return Diagnoses(names[0], {key: spelling[value] for key, value in values.items()}, meanings)


def _from_ids(people: Collection[str]) -> Diagnoses:
    prefixes = {person: found[1] for person in people if (found := re.match(r"sub-([^\W\d_]+)[-_]?\d", person))}
    spelling = one_spelling(prefixes.values())
    return Diagnoses(ID_COLUMNS[0], {(person, ""): spelling[prefix] for person, prefix in prefixes.items()})


def _find_columns(sheets: Sequence[PeopleTable], control: str | None) -> list[str]:
    """Find the column of diagnoses in the tables of sessions, if they have one, and in that of the people."""
    by_session = [sheet for sheet in sheets if sheet.has_sessions]
    by_person = [sheet for sheet in sheets if not sheet.has_sessions]
    for tiers in ((COLUMNS, BASELINE_COLUMNS), (None,)):
        names = [name for level in (by_session, by_person) for name in _find_at_level(level, tiers, control)]
        if len(names) == 2 and _levels(by_session, names[0]).isdisjoint(_levels(by_person, names[1])):
            raise _ambiguous(sheets, names)
        if names:
            return names
    return [column for sheet in by_session if (column := sheet.find(*COLUMNS, *BASELINE_COLUMNS))][:1]  # though empty


def _find_at_level(
    sheets: Sequence[PeopleTable], tiers: Sequence[Sequence[str] | None], control: str | None
) -> list[str]:
    for tier in tiers:
        if tier is None:
            found = [
                column
                for sheet in sheets
                for column in sheet.table.columns
                if suggests_diagnoses(sheet, column, control)
            ]
        else:
            found = [column for sheet in sheets for name in tier if (column := sheet.find(name))]
        names = list({column_key(column): column for column in found}.values())
        values = [gather(sheets, [name], read_codes) for name in names]
        filled = [(name, known) for name, known in zip(names, values, strict=True) if known]
        if any(known != filled[0][1] for _, known in filled):
            raise _ambiguous(sheets, [name for name, _ in filled])
        if filled:
            return [filled[0][0]]
        if names and not any(sheet.has_sessions for sheet in sheets):
            return names[:1]  # an empty column of diagnoses does not make everyone healthy
    return []


def suggests_diagnoses(sheet: PeopleTable, column: str, control: str | None) -> bool:
    """Tell whether a column under an unusual name holds diagnoses, by its name or by its values."""
    cells = sheet.table.cells[:, sheet.table.columns.index(column)]
    if column == sheet.table.find(*ID_COLUMNS) or len(set(cells[:1000].tolist())) > MAX_LISTED:
        return False
    key, words = column_key(column), set(words_of(column))
    foreign = words - STATE_WORDS - NEUTRAL_WORDS
    if words & UNRELATED_WORDS or key.startswith("age") or (foreign and words & {"disease", "condition"}):
        return False
    if SUGGESTIVE.search(key) or (words & STATE_WORDS and not foreign):
        return True
    values = {cell.strip().casefold() for cell in set(cells.tolist())}
    meanings = {one.casefold() for one in sheet.levels(column).values()} if has_levels(sheet, column) else set()
    if control is not None and not control.isdigit():
        return control.casefold() in values | meanings
    if any(set(words_of(meaning)) & DEMENTIA_WORDS for meaning in meanings) and any(map(is_healthy, meanings)):
        return True
    values |= meanings - {"healthy"} if foreign else meanings  # any organ can be healthy
    return not values.isdisjoint(PATIENT_WORDS) or any(is_healthy(word) for word in values - {"normal", "nl", "nc"})


def _levels(sheets: Sequence[PeopleTable], name: str) -> set[str]:
    return set(map(category_key, gather(sheets, [name], read_codes).values()))


def _ambiguous(sheets: Sequence[PeopleTable], names: Sequence[str]) -> UsageError:
    choices = " ".join(Diagnoses(name, gather(sheets, [name], read_codes)).describe() for name in names)
    return UsageError(f"More than one column could hold the diagnoses. {choices} Name one with --group-column.")
