"""A cohort: who was scanned, and what each tool measured."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

Kind = Literal["volume", "flow", "other"]
Direction = Literal["low", "high", "both"]
FLOW_COLUMNS = ("cbf", "cbf_pvc", "cbf_relative")  # a region's flows are the measures `<region>_<column>`


@dataclass(frozen=True)
class Measure:
    """One column of measures. Volumes are modelled against head size; `abnormal` is the side that is flagged."""

    name: str
    kind: Kind
    units: str
    abnormal: Direction


@dataclass(frozen=True)
class MeasureTable:
    """What one source measured on each row of a cohort.

    `values` is (rows, measures), NaN where not measured or left out. `head_size` names the measure that is the
    intracranial volume, if there is one. `provenance` is what must match for two cohorts' values to be comparable
    (tool, version, settings). `flow_protocols` describes each row's ASL protocol; flows are compared within one.
    """

    measures: tuple[Measure, ...]
    values: np.ndarray
    head_size: str | None = None
    provenance: Mapping[str, Any] = field(default_factory=dict)
    flow_protocols: np.ndarray | None = None

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(measure.name for measure in self.measures)

    def column(self, name: str) -> np.ndarray:
        """One measure, (rows,)."""
        return self.values[:, self.names.index(name)]

    def take(self, rows: np.ndarray) -> "MeasureTable":
        """These rows, in this order; an index of -1 gives a row with nothing measured."""
        values = self.values.T.take(rows, axis=1).T  # each measure stays in one piece of memory
        values[rows < 0] = np.nan
        protocols = None if self.flow_protocols is None else np.where(rows < 0, "", self.flow_protocols[rows])
        return replace(self, values=values, flow_protocols=protocols)

    @property
    def icv(self) -> np.ndarray | None:
        """Head size, (rows,), in the units of the volumes."""
        return None if self.head_size is None else self.column(self.head_size)

    def measured(self, kind: Kind | None = None) -> np.ndarray:
        """Which rows have any measure (of this kind), (rows,) bool."""
        return np.isfinite(self.values)[:, [kind in (None, measure.kind) for measure in self.measures]].any(axis=1)


@dataclass(frozen=True)
class Scan:
    """One row of a cohort: a T1w scan with an ASL scan of its session, or a row of measures made elsewhere.

    `t1w` and `asl` are the stems of the scan's derivatives (``sub-01/ses-1/anat/sub-01_ses-1``); each is ``""`` if
    there is no such result, or if it was left out. `months` counts from the person's first session, NaN if unknown.
    """

    participant: str
    session: str = ""
    t1w: str = ""
    asl: str = ""
    months: float = float("nan")

    @property
    def key(self) -> tuple[str, str]:
        return self.participant, self.session

    @property
    def label(self) -> str:
        """The name of the T1w scan, or else of the ASL scan, without folders and suffix."""
        return (self.t1w or self.asl).rpartition("/")[2]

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
    """Who or what was left out, and why."""

    participant: str
    session: str
    reason: str

    @property
    def key(self) -> tuple[str, str]:
        return self.participant, self.session


@dataclass(frozen=True)
class Cohort:
    """The scans that can be used, sorted by person and then by time. Every array has one entry for each scan.

    `groups` holds the diagnosis at that session (``""`` if unknown), and `control` the healthy one (None if nobody is
    known to be healthy). A covariate is a float array (NaN if missing) or, for a category such as ``sex``, ``site``
    or ``field_strength``, a string array (``""`` if missing). `constants` are the categories that everyone shares:
    nothing can be fitted to them, but norms remember them. `group_aliases` maps other spellings of a group, in lower
    case, to its name. `same_as` maps an id to an earlier one that has the very same scan. `notes` are findings that
    the user should read; `conflicts` forbid any statistics.
    """

    scans: tuple[Scan, ...]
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

    def first_scans(self, usable: np.ndarray) -> np.ndarray:
        """Each person's earliest scan among the `usable` ones: the only scan of theirs that a fit may see."""
        rows = np.flatnonzero(usable)
        first = np.zeros(len(self), bool)
        first[rows[np.unique(self.individuals[rows], return_index=True)[1]]] = True
        return first

    def adding(self, notes: Iterable[str] = (), excluded: Iterable[Exclusion] = ()) -> "Cohort":
        """With more notes and exclusions, each listed once."""
        notes, excluded = dict.fromkeys((*self.notes, *notes)), dict.fromkeys((*self.excluded, *excluded))
        return replace(self, notes=tuple(notes), excluded=tuple(excluded))

    def find_group(self, name: str) -> str | None:
        """The group that a user means by `name`, in any letter case, by its code or its label."""
        known = {str(group).casefold(): str(group) for group in np.unique(self.groups) if group}
        return {**self.group_aliases, **known}.get(name.strip().casefold())
