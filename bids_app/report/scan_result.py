"""One scan's outputs, read back for its person's report."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import isnan, nan
from typing import Any

import numpy as np

from bids_app.classification.outputs.tables import read_scan_predictions
from bids_app.cohort.derived import FROM_VOLUMES, asymmetry
from bids_app.dataset.scan import derivative
from bids_app.derivatives.records import Record
from bids_app.derivatives.regions import BUILT_IN, read_values, segmentations
from bids_app.io.typed import read_typed
from bids_app.modalities import Modality, modality_of
from bids_app.norms.outputs import read_scan_scores
from bids_app.quantities import Column, Quantity, quantities_of
from bids_app.templates.structures import SIDES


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
        """The left value minus the right, in percent of their mean."""
        return float(asymmetry(np.array(self.left.amount), np.array(self.right.amount)))


@dataclass(frozen=True, eq=False)
class ScanResult:
    """One scan's results, as its person's report shows them.

    `outdated` says why the results no longer belong to the dataset's scan. `age` and `years` may be NaN.
    """

    record: Record
    outdated: str | None = None
    age: float = nan
    years: float = nan  # since the person's first session
    day: str = ""  # as the table of sessions writes it

    @property
    def modality(self) -> Modality:
        return modality_of(self.record)

    @property
    def label(self) -> str:
        """The entities that tell this scan from the person's others of its kind, such as `ses-01 run-2`.

        It may be empty.
        """
        return " ".join(self.record.stem.split("_")[1:])

    @property
    def title(self) -> str:
        return f"{self.modality.title} {self.label}".strip()

    @property
    def anchor(self) -> str:
        """The id of its section, by which the group report links to it."""
        return f"{self.record.stem}_{self.record.suffix}"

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
        """Whether its numbers may be shown. A failed scan's never are, since they may look plausible."""
        return self.has_images and self.status != "fail"

    @cached_property
    def readings(self) -> list["Readings"]:
        """The quantities that it measured; none if it is not usable."""
        quantities = quantities_of(self.record.suffix) if self.usable else []
        return [Readings(self, quantity) for quantity in quantities if segmentations(self.record, quantity)]

    @cached_property
    def scores(self) -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
        return read_scan_scores(self.record.prefix)

    @cached_property
    def predictions(self) -> list[dict[str, Any]]:
        return read_scan_predictions(self.record.prefix)


@dataclass(frozen=True, eq=False)
class Readings:
    """The values of one quantity in the regions of one scan, with their scores if it has any."""

    scan: ScanResult
    quantity: Quantity

    @cached_property
    def columns(self) -> dict[Column, dict[str, Value]]:
        """Each column that holds any value, by region, with the main one first."""
        table, first = read_values(self.scan.record.prefix, self.quantity), self.quantity.first_column
        order = self.quantity.columns[first:] + self.quantity.columns[:first]
        filled = [column for column in order if not all(map(isnan, table[column.name].values()))] or list(order[:1])
        return {
            column: {
                region: self._value(region + column.ending, amount) for region, amount in table[column.name].items()
            }
            for column in filled
        }

    @property
    def column(self) -> Column:
        return next(iter(self.columns))

    @property
    def values(self) -> dict[str, Value]:
        return self.columns[self.column]

    @cached_property
    def gaps(self) -> str:
        """Why some of its regions have no value, as the table's sidecar says; or nothing."""
        sidecar = derivative(self.scan.record.prefix, f"seg-{BUILT_IN}_{self.quantity.table}.json")
        return " ".join(read_typed(sidecar, list[str], "Reasons", [])).replace("_", " ") if sidecar.exists() else ""

    @cached_property
    def scores(self) -> list[dict[str, Any]]:
        """The rows of its measures in the scan's table of scores, with those of further atlases and derived ones."""
        others = [one for one in quantities_of(self.quantity.suffix) if one is not self.quantity]
        endings = tuple(column.ending for column in self.quantity.columns)
        theirs = tuple(column.ending for one in others for column in one.columns if column.ending)
        return [
            row for name, row in self.scan.scores[0].items() if name.endswith(endings) and not name.endswith(theirs)
        ]

    @property
    def main_measures(self) -> set[str]:
        """The names of the measures on the first screen."""
        sided = [f"{side}_{region}" for region in self.quantity.main_regions for side in SIDES]
        regions = (*sided, *self.quantity.main_regions, *self.quantity.total_regions)
        return {region + self.column.ending for region in regions} | {measure.name for measure in FROM_VOLUMES}

    def score(self, measure: str) -> Value:
        """Return a measure that only the table of scores holds, such as an asymmetry."""
        return self._value(measure, self.scan.scores[0].get(measure, {}).get("value", nan))

    @property
    def flags(self) -> list[bool]:
        """Whether each measure that has a score is flagged."""
        return [row["flag"] != "normal" for row in self.scores if row["flag"]]

    def _value(self, measure: str, amount: float) -> Value:
        row = self.scan.scores[0].get(measure)
        return Value(amount, row["z"], row["centile"], row["flag"].replace("normal", "")) if row else Value(amount)


def pairs(values: Mapping[str, Value], names: tuple[str, ...] = ()) -> list[Pair]:
    """Return the two sides of these structures, or of all that have two."""
    names = names or tuple(name.removeprefix("left_") for name in values if name.startswith("left_"))
    return [Pair(name, *(values.get(f"{side}_{name}", Value()) for side in SIDES)) for name in names]


def singles(values: Mapping[str, Value]) -> list[str]:
    return [name for name in values if not name.startswith(tuple(f"{side}_" for side in SIDES))]
