"""The file of `--exclude`: scans that were rejected by eye."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from bids_app.cohort.people.identifiers import Key, entities, split_name, with_prefix
from bids_app.cohort.people.table import ID_COLUMNS, SESSION_COLUMNS, VISIT_COLUMNS
from bids_app.io.tables import read_table

SCAN_COLUMNS = ("scan", "filename", "file", "scan_id", "bids_name")
MODALITY_COLUMNS = ("modality", "suffix", "datatype", "type")
REASON_COLUMNS = ("reason", "reasons", "comment", "note", "notes")
DATATYPES = {"t1w": "anat", "t1": "anat", "anat": "anat", "all": "", "both": "", "": ""}
DATATYPES |= dict.fromkeys(("asl", "perf", "cbf", "pcasl", "pasl", "m0scan"), "perf")


@dataclass(frozen=True)
class Rejection:
    """One row of `--exclude`.

    An empty `session` or `datatype` means every one; `entities`, such as ``run-2``, must all be in the name.
    """

    participant: str
    session: str
    datatype: str
    entities: frozenset[str]
    reason: str

    def respelt(self, spelling: Mapping[str, str]) -> "Rejection":
        participant, session = (spelling.get(name, name) for name in (self.participant, self.session))
        return replace(self, participant=participant, session=session)


class Rejections:
    """The rows of `--exclude`, with a record of those that have matched no scan."""

    def __init__(self, rejections: Iterable[Rejection] = ()) -> None:
        self._by_person: dict[str, list[Rejection]] = {}
        for rejection in rejections:
            self._by_person.setdefault(rejection.participant, []).append(rejection)
        self.matched: dict[tuple[str, str], str] = {}  # the user's reason, by the scan's datatype and stem
        self.unmatched = {rejection for listed in self._by_person.values() for rejection in listed}

    @property
    def keys(self) -> list[Key]:
        return [(one.participant, one.session) for listed in self._by_person.values() for one in listed]

    def reason(self, key: Key, datatype: str, stem: str = "") -> str | None:
        """Return the reason why this scan was rejected, or None."""
        matches = [
            rejection
            for rejection in self._by_person.get(key[0], ())
            if rejection.session in ("", key[1])
            and rejection.datatype in ("", datatype)
            and rejection.entities <= entities(stem)
        ]
        self.unmatched.difference_update(matches)
        if matches and stem:
            self.matched[datatype, stem] = matches[0].reason
        return f"rejected with --exclude: {matches[0].reason or 'no reason given'}" if matches else None


def read_rejections(path: Path) -> list[Rejection]:
    """Read `--exclude`. Each row names a person or a scan, and may narrow that down by a session and a modality."""
    table = read_table(path, (*ID_COLUMNS, *SCAN_COLUMNS))
    columns = [
        table.find(*names)
        for names in (ID_COLUMNS, SCAN_COLUMNS, (*SESSION_COLUMNS, *VISIT_COLUMNS), MODALITY_COLUMNS, REASON_COLUMNS)
    ]
    rows = zip(*(table.text(column) if column else [""] * len(table) for column in columns), strict=True)
    rejections = []
    for row, (person, scan, session, modality, reason) in enumerate(rows):
        if scan.lower() in DATATYPES:
            scan, modality = "", modality or scan
        name = (scan or person).rpartition("/")[2]
        participant, named_session = split_name(name)
        if not participant or (scan and not name.startswith("sub-")):
            raise table.fault(row, columns[1] or columns[0] or "", "name a participant, or a scan such as sub-01_asl")
        suffix = re.search(r"_(T1w|asl|m0scan)(\.|$)", name, re.IGNORECASE)
        datatype = DATATYPES.get((modality or (suffix[1] if suffix else "")).lower())
        if datatype is None:
            raise table.fault(row, columns[3] or "", f"'{modality}' is neither T1w nor asl. Write one of those, or n/a")
        session = with_prefix(session, "ses") or named_session
        rejections.append(Rejection(participant, session, datatype, entities(name), reason))
    return rejections
