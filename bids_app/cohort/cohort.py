"""A cohort: who was scanned, and what each tool measured."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bids_app.cohort.cautions import Caution, Concern
from bids_app.quantities import OTHER, Measure
from bids_app.templates.structures import SIDES

OWN = "morphoflow"  # the name of the source that holds our own results
ML_PER_UNIT = {"mm^3": 1e-3, "mL": 1.0, "L": 1e3}

Acquisition = Mapping[str, Any]  # the stated fields of a protocol, by their BIDS names


@dataclass(frozen=True)
class MeasureTable:
    """The measures of one source, for each row of a cohort.

    `values` is (rows, measures), NaN where not measured or left out. `head_size` names the measure that is the
    intracranial volume, if there is one. `provenance` is what must match for two cohorts' values to be comparable
    (tool, version, settings). `protocols` gives each row's protocol, for each kind of measure that needs one.
    `structures` names the column that is each of our volumes and thicknesses, in a table with another tool's names.
    """

    measures: tuple[Measure, ...]
    values: np.ndarray
    head_size: str | None = None
    provenance: Mapping[str, Any] = field(default_factory=dict)
    protocols: Mapping[str, np.ndarray] = field(default_factory=dict)
    structures: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(measure.name for measure in self.measures)

    def measure(self, name: str) -> Measure:
        return self.measures[self.names.index(name)]

    def column(self, name: str) -> np.ndarray:
        """Return the values (rows,) of one measure."""
        return self.values[:, self.names.index(name)]

    def region(self, name: str) -> np.ndarray | None:
        """Return the volumes (rows,) of one of our structures, whatever the table calls it, or None if it has none."""
        own = name if name in self.names and self.measure(name).kind != OTHER else self.structures.get(name)
        if own:  # in the units of the head size, so that any two can be added
            ml, head_ml = (ML_PER_UNIT.get(self.measure(one).units, 1.0) for one in (own, self.head_size or own))
            return self.column(own) * (ml / head_ml)
        parts = [self.region(f"{side}_{name}") for side in SIDES] if not name.startswith(SIDES) else [None]
        return None if any(part is None for part in parts) else np.sum(np.array(parts), axis=0)

    def take(self, rows: np.ndarray) -> "MeasureTable":
        """Return these rows, in this order. An index of -1 gives a row with nothing measured."""
        values = self.values.T.take(rows, axis=1).T  # each measure stays in one piece of memory
        values[rows < 0] = np.nan
        protocols = {kind: np.where(rows < 0, "", own[rows]) for kind, own in self.protocols.items()}
        return replace(self, values=values, protocols=protocols)

    @property
    def icv(self) -> np.ndarray | None:
        """The intracranial volume (rows,), in the units of the other volumes."""
        return None if self.head_size is None else self.column(self.head_size)

    def measured(self, kind: str | None = None) -> np.ndarray:
        """Mark the rows that have any measure, or any of this `kind`."""
        return np.isfinite(self.values)[:, [kind in (None, measure.kind) for measure in self.measures]].any(axis=1)


@dataclass(frozen=True)
class Observation:
    """One row of a cohort: a T1w scan with an ASL scan of its session, or a row of measures made elsewhere.

    `stems` says where each usable result lies, by suffix, as in ``{"T1w": "sub-01/anat/sub-01"}``. `months` counts from
    the person's first session, and is NaN if that is unknown. `acquisition` is the T1w scan's protocol, and `warned`
    has the suffixes of the scans that passed QC with a warning.
    """

    participant: str
    session: str = ""
    stems: Mapping[str, str] = field(default_factory=dict)
    months: float = float("nan")
    acquisition: Acquisition = field(default_factory=dict)
    warned: tuple[str, ...] = ()

    @property
    def key(self) -> tuple[str, str]:
        return self.participant, self.session

    @property
    def t1w(self) -> str:
        return self.stems.get("T1w", "")

    @property
    def label(self) -> str:
        """The name of the row's first scan, without folders and suffix."""
        return next(iter(self.stems.values()), "").rpartition("/")[2]

    def left_out(self, reason: str) -> "Exclusion":
        return Exclusion(self.participant, self.session, reason)


@dataclass(frozen=True)
class Visit:
    """A diagnosis at a session, scanned or not, `months` after the person's first (NaN if unknown)."""

    session: str
    months: float
    group: str


@dataclass(frozen=True)
class Exclusion:
    """A person, scan or value that was left out, with the reason."""

    participant: str
    session: str
    reason: str

    @property
    def key(self) -> tuple[str, str]:
        return self.participant, self.session


@dataclass(frozen=True)
class ColumnReading:
    """How one column of `--measures` was read. The last three fields are those of a measure."""

    column: str
    read_as: str
    units: str = ""
    abnormal: str = ""
    structure: str = ""


@dataclass(frozen=True)
class Cohort:
    """The scans that can be used, sorted by person and then by time. Every array has one entry for each scan.

    `groups` holds the diagnosis at that session (``""`` if unknown), and `control` the healthy one (None if nobody is
    known to be healthy). A covariate is a float array (NaN if missing) or, for a category such as ``sex``, ``site``
    or ``field_strength``, a string array (``""`` if missing). `constants` are the categories that everyone shares:
    nothing can be fitted to them, but norms remember them. `group_aliases` maps other spellings of a group, in lower
    case, to its name. `same_as` maps an id to an earlier one that has the very same scan. `notes` are findings that
    the user should read; `conflicts` forbid any statistics.

    `categories` has sex, site and field strength, whether or not they are covariates.
    `tested` holds the columns of `--test`, typed as covariates are, but for the diagnosis: `tests_groups` says whether
    that is to be tested. `cautioned` marks the scans that each caution holds for, whatever the model.
    """

    scans: tuple[Observation, ...]
    groups: np.ndarray
    control: str | None
    covariates: Mapping[str, np.ndarray]
    sources: Mapping[str, MeasureTable]
    constants: Mapping[str, np.ndarray] = field(default_factory=dict)
    visits: Mapping[str, tuple[Visit, ...]] = field(default_factory=dict)
    group_aliases: Mapping[str, str] = field(default_factory=dict)
    same_as: Mapping[str, str] = field(default_factory=dict)
    excluded: tuple[Exclusion, ...] = ()
    notes: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    categories: Mapping[str, np.ndarray] = field(default_factory=dict)
    tested: Mapping[str, np.ndarray] = field(default_factory=dict)
    tests_groups: bool = True
    cautioned: Mapping[Caution, np.ndarray] = field(default_factory=dict)
    simulated: bool = False
    rejected: Mapping[tuple[str, str], str] = field(default_factory=dict)  # `--exclude`'s reasons: see `Rejections`
    columns: tuple[ColumnReading, ...] = ()

    def __len__(self) -> int:
        return len(self.scans)

    @cached_property
    def people(self) -> np.ndarray:
        """The participant of each scan, such as ``sub-01``."""
        return np.array([scan.participant for scan in self.scans], str)

    @cached_property
    def individuals(self) -> np.ndarray:
        """A number for the person of each scan. Two ids that share a scan share a number."""
        return np.unique(
            [self.same_as.get(scan.participant, scan.participant) for scan in self.scans], return_inverse=True
        )[1]

    @property
    def is_control(self) -> np.ndarray:
        return self.groups == self.control if self.control else np.zeros(len(self), bool)

    @property
    def unfitted(self) -> np.ndarray:
        """Whether each scan has a covariate so wild that nothing should be fitted to it."""
        wild = [rows for caution, rows in self.cautioned.items() if caution.concern is Concern.WILD]
        return np.any([np.zeros(len(self), bool), *wild], axis=0)

    def cautioning(self, cautions: Mapping[Caution, np.ndarray]) -> "Cohort":
        """Return the cohort with those of these cautions that hold for any scan."""
        return replace(self, cautioned={**self.cautioned, **{one: at for one, at in cautions.items() if at.any()}})

    def first_scans(self, usable: np.ndarray) -> np.ndarray:
        """Mark each person's earliest scan among the `usable` ones.

        It is the only scan of theirs that a fit may see.
        """
        rows = np.flatnonzero(usable)
        first = np.zeros(len(self), bool)
        first[rows[np.unique(self.individuals[rows], return_index=True)[1]]] = True
        return first

    def adding(self, notes: Iterable[str] = (), excluded: Iterable[Exclusion] = ()) -> "Cohort":
        """Return the cohort with more notes and exclusions, each listed once."""
        notes, excluded = dict.fromkeys((*self.notes, *notes)), dict.fromkeys((*self.excluded, *excluded))
        return replace(self, notes=tuple(notes), excluded=tuple(excluded))

    def find_group(self, name: str) -> str | None:
        """Return the group that a user means by `name`, in any letter case, by its code or its label."""
        known = {str(group).casefold(): str(group) for group in np.unique(self.groups) if group}
        return {**self.group_aliases, **known}.get(name.strip().casefold())
