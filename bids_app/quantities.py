"""Every quantity that morphoflow measures is declared here, once. The cohort, norms, classifiers and reports follow."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from bids_app.templates.structures import LOBES, SIDES, STRUCTURES

Direction = Literal["low", "high", "both"]

HEAD_SIZE = "icv"
OTHER = "other"  # the kind of a user's measure that is none of our quantities
FLOW_UNITS = "mL/100g/min"
# Fluid and lesions grow with disease. `VentralDC` and `BrainSegVolNotVent` are tissue.
_GROWING = re.compile(r"(?<!not)(?<!not_)vent(?!r[ao])|csf|horn|choroid|hyp(o|er).?intens|lesion|wmh|holes", re.I)


@dataclass(frozen=True)
class Measure:
    """A measure is one quantity in one region, and one column of a cohort. `abnormal` is the side that is flagged."""

    name: str
    kind: str  # a key of `QUANTITIES`, or `OTHER`
    units: str
    abnormal: Direction

    @property
    def per_head_size(self) -> bool:
        return self.kind != OTHER and QUANTITIES[self.kind].per_head_size

    @property
    def by_protocol(self) -> bool:
        return self.kind != OTHER and QUANTITIES[self.kind].by_protocol


@dataclass(frozen=True)
class Column:
    """A column of a scan's table of regions. Its measures are named by the region, followed by `ending`."""

    name: str
    ending: str
    units: str
    heading: str
    relative_to: str | None = None  # the region in which it is 1 by definition


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantity:
    """Something that is measured in each region of a scan, and written to `<src>_seg-*_<table>.tsv`.

    `version` names the method by the release that last changed its numbers. Results and saved models stay current
    while it, and that of each quantity in `builds_on`, is the same.
    """

    kind: str
    version: str
    builds_on: tuple[str, ...] = ()
    suffix: str  # of the modality that measures it
    table: str
    columns: tuple[Column, ...]
    abnormal: Callable[[str], Direction] = lambda region: "low"
    per_head_size: bool = False  # norms and classifiers divide it by the intracranial volume
    sides: Literal["add", "average"] = "average"
    by_protocol: bool = False  # each acquisition protocol has norms of its own
    classified: tuple[str, ...] = ()  # regions that make a feature set, which is named as `kind`

    # What the reports show.
    title: str
    note: str = ""
    first_column: int = 0
    main_regions: tuple[str, ...]  # shown with both sides on a person's first screen
    total_regions: tuple[str, ...]
    followed_regions: tuple[str, ...]  # shown from visit to visit
    curve_measures: tuple[str, ...]  # drawn against age

    def measure(self, region: str, column: Column | None = None) -> Measure:
        """Return the measure of one region, by default in the first column."""
        column = column or self.columns[0]
        return Measure(region + column.ending, self.kind, column.units, self.abnormal(region))


def abnormal_direction(name: str) -> Direction:
    """Tell from a volume's name which side is abnormal: high for fluid and lesions, and low for tissue."""
    return "both" if name == HEAD_SIZE else "high" if _GROWING.search(name) else "low"


_LOBES = tuple(f"{lobe}_gm" for lobe in LOBES)

VOLUME = Quantity(
    kind="volume",
    version="0.3.0",
    suffix="T1w",
    table="volumes",
    columns=(Column("volume_ml", "", "mL", "Volume"),),
    abnormal=abnormal_direction,
    per_head_size=True,
    sides="add",
    title="Volumes",
    main_regions=("hippocampus", "amygdala", *_LOBES, "lateral_ventricle", "inferior_lateral_ventricle"),
    total_regions=(HEAD_SIZE, "brain", "total_gm", "cortical_gm", "total_wm", "total_csf"),
    followed_regions=("hippocampus", "temporal_gm", "cortical_gm", "total_wm", "brain", "lateral_ventricle", HEAD_SIZE),
    curve_measures=("hippocampus", "temporal_gm", "total_gm", "total_csf", *(f"{s}_lateral_ventricle" for s in SIDES)),
)
THICKNESS = Quantity(
    kind="thickness",
    version="0.3.0",
    builds_on=("volume",),
    suffix="T1w",
    table="thickness",
    columns=(Column("thickness_mm", "_thickness", "mm", "Thickness"),),
    classified=tuple(structure.name for structure in STRUCTURES if structure.kind == "cortex"),
    title="Cortical thickness",
    note="The AD signature is the mean of the entorhinal, fusiform, inferior temporal and middle temporal cortex.",
    main_regions=("entorhinal", *_LOBES, "precuneus"),
    total_regions=("cortex", "ad_signature"),
    followed_regions=("ad_signature", "cortex", "entorhinal", "frontal_gm", "temporal_gm", "parietal_gm"),
    curve_measures=("ad_signature_thickness", "cortex_thickness"),
)
FLOW = Quantity(
    kind="flow",
    version="0.3.0",
    builds_on=("volume",),
    suffix="asl",
    table="cbf",
    columns=(
        Column("cbf", "_cbf", FLOW_UNITS, "Uncorrected flow"),
        Column("cbf_pvc", "_cbf_pvc", FLOW_UNITS, "Flow"),
        Column("cbf_relative", "_cbf_relative", "ratio", "Relative flow", relative_to="total_gm"),
    ),
    by_protocol=True,
    title="Grey matter blood flow",
    note="Flow is corrected for partial volume, so it is that of pure grey matter.",
    first_column=1,
    main_regions=(*_LOBES, "posterior_cingulate", "precuneus"),
    total_regions=("total_gm", "cortical_gm"),
    followed_regions=("total_gm", "frontal_gm", "temporal_gm", "parietal_gm", "posterior_cingulate", "precuneus"),
    curve_measures=("total_gm_cbf_pvc", *(f"{side}_precuneus_cbf_relative" for side in SIDES)),
)
QUANTITIES = {quantity.kind: quantity for quantity in (VOLUME, THICKNESS, FLOW)}


def quantities_of(suffix: str) -> list[Quantity]:
    """Return the quantities that are measured on scans with this BIDS suffix."""
    return [quantity for quantity in QUANTITIES.values() if quantity.suffix == suffix]


def method_versions(suffix: str) -> dict[str, str]:
    """Return the current version of each method that the results of such a scan depend on."""
    return {kind: QUANTITIES[kind].version for own in quantities_of(suffix) for kind in (*own.builds_on, own.kind)}
