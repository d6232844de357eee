"""One scan's outputs, read back for its person's report."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import nan
from pathlib import Path
from typing import Any

from bids_app.dataset.anatomy import STRUCTURES
from bids_app.dataset.files import read_json
from bids_app.dataset.records import Record
from bids_app.dataset.scan import derivative
from bids_app.dataset.tables import read_table
from bids_app.templates.structures import SIDES

VOLUME_COLUMNS = {"volume_ml": ("Volume", "mL")}
RELATIVE_COLUMNS = {"cbf_relative": ("Relative flow", "Relative to all grey matter")}
FLOW_COLUMNS = {"cbf_pvc": ("Flow", "mL/100 g/min"), **RELATIVE_COLUMNS, "cbf": ("Uncorrected flow", "mL/100 g/min")}


@dataclass(frozen=True)
class Value:
    """A measure, and its place among healthy people if it was scored. `flag` is `low`, `high` or empty."""

    amount: float = nan
    z: float = nan
    centile: float = nan
    flag: str = ""


@dataclass(frozen=True)
class Pair:
    """A structure on both sides."""

    name: str
    left: Value
    right: Value

    @property
    def asymmetry(self) -> float:
        """Left minus right, in percent of their mean."""
        total = self.left.amount + self.right.amount
        return 200 * (self.left.amount - self.right.amount) / total if total > 0 else nan


@dataclass(frozen=True, eq=False)
class ScanResult:
    """`outdated` says why the results no longer belong to the dataset's scan. `age` and `years` may be NaN."""

    record: Record
    outdated: str | None = None
    age: float = nan
    years: float = nan  # since the person's first session

    @property
    def is_t1w(self) -> bool:
        return self.record.datatype == "anat"

    @property
    def label(self) -> str:
        """What tells this scan from the person's others of its kind, such as `ses-01 run-2`; may be empty."""
        return " ".join(self.record.stem.split("_")[1:])

    @property
    def title(self) -> str:
        return f"{'T1w' if self.is_t1w else 'ASL'} {self.label}".strip()

    @property
    def status(self) -> str:
        return "fail" if self.outdated else self.record.status

    @property
    def reasons(self) -> list[str]:
        stale = f"These results are out of date: {self.outdated}. Run the participant level again."
        return [stale] if self.outdated else self.record.reasons

    @property
    def has_images(self) -> bool:
        return self.record.complete and not self.outdated

    @property
    def usable(self) -> bool:
        """A failed scan's numbers are never shown: they may look plausible."""
        return self.has_images and self.status != "fail"

    @property
    def absolute(self) -> bool:
        return self.record.qc.get("AbsoluteFlow", True)

    @property
    def atlases(self) -> list[str]:
        """The segmentations of a T1w scan beside the built-in one."""
        return [name for name in self.record.qc.get("Segmentations", ()) if name != STRUCTURES]

    def path(self, ending: str) -> Path:
        return derivative(self.record.prefix, ending)

    @property
    def columns(self) -> dict[str, tuple[str, str]]:
        """The columns of its table of regions, each with a heading and units. The main one is first."""
        return VOLUME_COLUMNS if self.is_t1w else FLOW_COLUMNS if self.absolute else RELATIVE_COLUMNS

    @cached_property
    def values(self) -> dict[str, Value]:
        """The main column, by region."""
        return self.column(next(iter(self.columns)))

    def column(self, name: str) -> dict[str, Value]:
        table = read_table(self.path(f"seg-{STRUCTURES}_{'volumes' if self.is_t1w else 'cbf'}.tsv"), key=("name",))
        ending = "" if self.is_t1w else f"_{name}"
        return {
            region: Value(amount, *self.scores.get(region + ending, ()))
            for region, amount in zip(table.text("name"), table.numbers(name).tolist(), strict=True)
        }

    @cached_property
    def scores(self) -> dict[str, tuple[float, float, str]]:
        """The z-score, centile and flag of each measure that has them."""
        rows = self._scored_rows
        flags = {"low": "low", "high": "high", "normal": ""}
        return {row["name"]: (row["z"], row["centile"], flags[row["flag"]]) for row in rows if row["flag"]}

    @cached_property
    def scoring(self) -> dict[str, Any]:
        """The sidecar of the scores, with their `Caution`; empty if there are none."""
        rows = self._scored_rows
        return {**read_json(self.path("zscores.json")), "Caution": rows[0]["caution"]} if rows else {}

    @property
    def flags(self) -> int:
        return sum(bool(flag) for *_, flag in self.scores.values())

    @property
    def flags_by_chance(self) -> float:
        """How many flags a healthy person gets, on average."""
        from bids_app.cohort.norms.scoring import FLAG_CENTILE  # brings in SciPy, which other reports do without

        return len(self.scores) * FLAG_CENTILE / 100

    @property
    def units(self) -> dict[str, str]:
        return {row["name"]: row["units"] for row in self._scored_rows}

    @cached_property
    def _scored_rows(self) -> list[dict[str, Any]]:
        return self._rows("zscores.tsv", "name", numbers=("z", "centile"))

    @cached_property
    def predictions(self) -> list[dict[str, Any]]:
        numbers = ("probability", "auc", "auc_low", "auc_high", "balanced_accuracy")
        return self._rows("predictions.tsv", "contrast", numbers)

    @cached_property
    def motion(self) -> list[dict[str, Any]]:
        return self._rows("desc-motion_timeseries.tsv", "volume", numbers=("framewise_displacement", "outlier"))

    def _rows(self, ending: str, key: str, numbers: tuple[str, ...] = ()) -> list[dict[str, Any]]:
        if not self.path(ending).exists():
            return []
        table = read_table(self.path(ending), key=(key,))
        columns = {name: table.numbers(name) if name in numbers else table.text(name) for name in table.columns}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def pairs(values: Mapping[str, Value], names: tuple[str, ...] = ()) -> list[Pair]:
    """These structures, or all that have two sides."""
    names = names or tuple(name.removeprefix("left_") for name in values if name.startswith("left_"))
    return [Pair(name, *(values.get(f"{side}_{name}", Value()) for side in SIDES)) for name in names]


def singles(values: Mapping[str, Value]) -> list[str]:
    return [name for name in values if not name.startswith(tuple(f"{side}_" for side in SIDES))]
