"""`sub-X/anat/sub-X_change.*`: the table, its map, and the sidecar that both share; and `group/rates.tsv`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from math import nan
from pathlib import Path
from typing import Any

import numpy as np

from bids_app import __version__
from bids_app.change.pair import METHOD_VERSION, PairChange
from bids_app.change.rates import RATE_UNITS, Rates
from bids_app.change.series import ChangeRow
from bids_app.cohort.outputs import column_names
from bids_app.derivatives.records import Record, read_record
from bids_app.errors import MorphoflowError
from bids_app.io.files import checksum, partial_path, plain, read_json, sha256, write_json
from bids_app.io.tables import read_table, write_described, write_table

RATES_TABLE = "rates"
MAP_STEP_PERCENT = 0.02
COLUMNS = {
    "name": {"Description": "The measure, as in group/measures.tsv."},
    "from_session": {"Description": "The earlier session. `Scans` names the run that is used."},
    "to_session": {"Description": "The later session."},
    "years": {"Description": "The time between them.", "Units": "years"},
    "percent": {"Description": "100 * (later / earlier - 1).", "Units": "%"},
    "percent_per_year": {"Description": "percent / years; n/a under three months.", "Units": RATE_UNITS},
    "noise_percent": {"Description": "The 95% limit of `percent` in a person who has not changed.", "Units": "%"},
    "expected_percent_per_year": {
        "Description": "The norms' slope at the middle age. A parcel without a norm has its lobe's.",
        "Units": RATE_UNITS,
    },
    "flag": {
        "Description": "Whether the change is beyond ageing and noise together. Unknown ageing may be up to an "
        "80-year-old's, and what only that could explain is n/a.",
        "Levels": {"low": "A loss beyond them", "high": "A gain beyond them", "normal": "Within them"},
    },
    "caution": {"Description": "What differed between the scans, or why no change is given."},
}
PAIR_NUMBERS = {"likeness": "Likeness", "skull_ratio": "SkullRatio", "mismatch_mm": "Mismatch", "voxel_mm": "VoxelSize"}


def fingerprint(record: Record) -> str:
    """Return a digest that changes whenever a scan's results do."""
    made = record.provenance
    inputs = {name: known["SHA256"] for name, known in made["Inputs"].items()}
    parts = [record.methods, record.parameters, made.get("Extras"), inputs, made["Outputs"]]
    return checksum(parts)


def pair_key(first: Record, second: Record) -> str:
    return f"{fingerprint(first)[:16]}-{fingerprint(second)[:16]}"


@dataclass(frozen=True)
class ChangeFiles:
    """The files of one person's change. `label` has no `sub-`."""

    output_dir: Path
    label: str

    @property
    def table(self) -> Path:
        return self.output_dir / f"sub-{self.label}" / "anat" / f"sub-{self.label}_change.tsv"

    @property
    def sidecar(self) -> Path:
        return self.table.with_suffix(".json")

    @property
    def map(self) -> Path:
        return self.table.with_suffix(".nii.gz")

    def remove(self) -> None:
        for path in (self.table, self.map, self.sidecar):
            path.unlink(missing_ok=True)

    def read_sidecar(self) -> dict[str, Any]:
        """Read the sidecar; or nothing if it is absent, damaged, or of another version of the method."""
        with suppress(MorphoflowError):
            content = read_json(self.sidecar)
            if content.get("Methods") == {"change": METHOD_VERSION} and content.get("SHA256") == _checksum(content):
                return content
        return {}

    def read_current(self) -> dict[str, Any]:
        """Read the sidecar if its table, and the results of every scan behind that, are as they were."""
        content = self.read_sidecar()
        if not self.table.exists() or content.get("TableSHA256") != sha256(self.table):
            return {}
        for scan in content.get("Scans", ()):
            record = read_record(self.output_dir / scan["Prefix"])
            if record is None or fingerprint(record) != scan["Fingerprint"]:
                return {}
        return content

    def read_rows(self) -> list[ChangeRow]:
        table = read_table(self.table, ["name"], full_rows=True)
        columns: list[Any] = [
            table.text(column.name) if column.type is str else table.numbers(column.name).tolist()
            for column in fields(ChangeRow)
        ]
        return [ChangeRow(*cells) for cells in zip(*columns, strict=True)]

    def write(self, rows: Sequence[ChangeRow], details: Mapping[str, Any]) -> None:
        """Write the table and its sidecar, unless they hold just this already."""
        columns = {column.name: [getattr(row, column.name) for row in rows] for column in fields(ChangeRow)}
        content = {
            "Description": "Change between visits. The image holds the local change of volume from the first visit "
            "to the last, in percent, on the grid of the first visit's scan.",
            **COLUMNS,
            "SkullStripped": True,
            "SoftwareVersion": __version__,
            "Methods": {"change": METHOD_VERSION},
            **details,
        }
        table = partial_path(self.table)
        try:
            write_table(table, columns)
            content = plain(content) | {"TableSHA256": sha256(table), "SHA256": _checksum(plain(details))}
            if not self.table.exists() or content != self.read_sidecar():
                self.table.unlink(missing_ok=True)  # it comes back last, and so marks the rest as whole
                write_json(self.sidecar, content)
                table.replace(self.table)
        finally:
            table.unlink(missing_ok=True)


def _checksum(sidecar: Mapping[str, Any]) -> str:
    """Return a digest of what later runs take from a sidecar without measuring it again."""
    return checksum([sidecar.get(name) for name in ("Scans", "Pairs", "Map")])


def describe_pair(pair: PairChange) -> dict[str, Any]:
    numbers = {key: getattr(pair, name) for name, key in PAIR_NUMBERS.items()}
    return {**numbers, "FirstToSecond": pair.first_to_second, "LogRatios": pair.log_ratios}


def restore_pair(described: Mapping[str, Any]) -> PairChange:
    """Undo `describe_pair`, after a trip through JSON. The map is not kept."""
    numbers: dict[str, Any] = {name: _number(described[key]) for name, key in PAIR_NUMBERS.items()}
    ratios = {name: _number(value) for name, value in described["LogRatios"].items()}
    return PairChange(first_to_second=np.array(described["FirstToSecond"]), log_ratios=ratios, **numbers)


def _number(value: float | None) -> float:
    return nan if value is None else value


def write_rates(folder: Path, rates: Rates) -> None:
    people = rates.cohort
    columns: dict[str, Any] = {"participant_id": people.people, "years": rates.years, "visits": rates.visits}
    sidecar: dict[str, Any] = {
        "Description": "The slope of a line through each person's visits, in percent of its start. n/a under three "
        "months.",
        "years": {"Description": "From the first visit that is used to the last.", "Units": "years"},
        "visits": {"Description": "The number of sessions that are used."},
    }
    for source, names in column_names(people).items():
        for name, values in zip(names, people.sources[source].values.T, strict=True):
            own = f"{source}_{name}" if name in columns else name  # a user's table may have a column `years`
            columns[own], sidecar[own] = values, {"Source": source, "Units": RATE_UNITS}
    write_described(folder / f"{RATES_TABLE}.tsv", columns, sidecar)
