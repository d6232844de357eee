"""What a classifier is given: features in blocks of columns, and the recipe by which they are prepared."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

ON_EVERYONE = "_all"  # ends the name of a set of grey matter that also takes the people who have no flow
BASELINE_SET = "covariates"  # the feature set that sees no image
MIN_MEASURED = 0.5  # the share of people that a feature needs, and of features that a person needs
MAPPED_MODALITIES = ("gm", "cbf", "table")


@dataclass(frozen=True)
class Preprocessing:
    """The steps that are fitted to each training fold, beside imputation and centring."""

    detrend: bool = False
    correct_sites: bool = True
    scale: bool = True
    select: bool = False
    hard_margin: bool = False


BRON = Preprocessing()
SCHMITTER = Preprocessing(detrend=True)
VBM = Preprocessing(detrend=True, scale=False, select=True, hard_margin=True)
BASELINE = Preprocessing(correct_sites=False)


@dataclass(frozen=True, eq=False)
class Channel:
    """One kind of feature. `values` yields blocks (people, some features), NaN where missing, as often as asked.

    A table is a single block. `times`, if given, is multiplied in. A feature is used only where the training people's
    mean of `support` (by default, of the feature itself) is at least `min_support`.
    """

    values: Iterable[np.ndarray]
    times: Iterable[np.ndarray] | None = None
    support: Iterable[np.ndarray] | None = None
    min_support: float = -np.inf

    def blocks(self) -> Iterator[np.ndarray]:
        if self.times is None:
            return iter(self.values)
        return (first * second for first, second in zip(self.values, self.times, strict=True))

    def supported_blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        if self.support is None:
            return ((block, None) for block in self.blocks())
        return zip(self.blocks(), self.support, strict=True)


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """One set of features of one source, such as our lobes, as grey matter and perhaps as flow.

    `channels` holds `gm` or `table`, or all of `gm`, `cbf` and `multiplication`. Every channel has `size` features,
    which `columns` names unless they are voxels.
    """

    source: str
    name: str
    preprocessing: Preprocessing
    channels: Mapping[str, Channel]
    size: int
    columns: tuple[str, ...] = ()

    @property
    def machines(self) -> dict[str, tuple[str, ...]]:
        """The modalities that have a support vector machine of their own, and the channels that each sees."""
        machines: dict[str, tuple[str, ...]] = {name: (name,) for name in self.channels}
        return machines | ({"concatenation": ("gm", "cbf")} if "cbf" in self.channels else {})

    def measured_in(self, people: int) -> np.ndarray:
        """Mark the people who have enough of a table's features, among those that anyone has, to be classified."""
        if not self.columns or self.name == BASELINE_SET:
            return np.ones(people, bool)
        (table,) = self.channels["gm" if "gm" in self.channels else "table"].blocks()
        known = np.isfinite(table)
        return known.sum(axis=1) >= max(MIN_MEASURED * known.any(axis=0).sum(), 1)

    def without_flow(self) -> "FeatureSet":
        return replace(self, channels={"gm": self.channels["gm"]}) if "cbf" in self.channels else self


def with_flow(grey: Channel, flow: Channel) -> dict[str, Channel]:
    """Return the channels of grey matter, of flow and of their product, which takes the flow's mask."""
    return {"gm": grey, "cbf": flow, "multiplication": replace(flow, times=grey.values)}


@dataclass(frozen=True, eq=False)
class People:
    """The covariates of each row of the features: `age` (NaN if unknown), `sex` and `site` (``""`` if unknown).

    `scanner` is the site together with its field strength, and is what gets an offset. `is_control` marks those whom
    age slopes are fitted to, so it leaves out a control with a wild age or head size.
    """

    age: np.ndarray
    sex: np.ndarray
    site: np.ndarray
    scanner: np.ndarray
    is_control: np.ndarray

    @property
    def has_control_ages(self) -> bool:
        return bool(np.isfinite(self.age[self.is_control]).any())

    @property
    def varying(self) -> tuple[str, ...]:
        """Which of age, sex and site differ between people."""
        known = {"age": self.age[np.isfinite(self.age)], "sex": self.sex[self.sex != ""], "site": self.scanner}
        return tuple(name for name, values in known.items() if len(np.unique(values)) > 1)
