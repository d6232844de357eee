"""What a person's report shows of their change. Like the rest of that page, it is drawn without Matplotlib."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import isfinite
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from bids_app.anatomy.outputs.stored import StoredAnatomy
from bids_app.anatomy.section import backdrop
from bids_app.change.network import fit_levels, in_largest_group
from bids_app.change.outputs import ChangeFiles, restore_pair
from bids_app.change.series import SHORTEST_YEARS, ChangeRow, usual_range
from bids_app.figures import colours
from bids_app.figures.backdrop import Layout
from bids_app.figures.finished import ColourBar, Picture
from bids_app.figures.slices import AXIAL, CORONAL, SAGITTAL, Canvas
from bids_app.io.images import read_volume
from bids_app.io.locks import locked
from bids_app.modalities import T1W
from bids_app.norms.section.person import PLOT_BOTTOM, PLOT_LEFT, PLOT_RIGHT, PLOT_TOP, ROOM, axis
from bids_app.quantities import HEAD_SIZE, QUANTITIES, VOLUME, Quantity
from bids_app.templates.structures import SIDES

PLANES: Layout = [{AXIAL: (-16, 18), CORONAL: (-20,), SAGITTAL: (-28,)}]
TOP_PERCENT, CLEAR_PERCENT = 10.0, 2.0  # the ends of the map's colours, and the change that is left uncoloured
GAUGE_WIDTH, GAUGE_REACH = 100, 2.5  # a gauge spans this many times the usual range to each side of no change
SIDE_COLOURS = {"left": colours.VERMILION, "right": colours.BLUE, "": colours.BLACK}
MOST_PANELS = {VOLUME.kind: 4}  # of each quantity; one unless named


@dataclass(frozen=True)
class Gauge:
    """A change, with the places of its marks along a small bar."""

    row: ChangeRow
    band: tuple[float, float]
    ageing: float
    point: float

    @classmethod
    def of(cls, row: ChangeRow) -> "Gauge":
        ageing = row.expected_percent_per_year * row.years
        low, high = usual_range(row.noise_percent, ageing)
        reach = GAUGE_REACH * max(-low, high)
        marks = GAUGE_WIDTH / 2 * (1 + np.clip(np.array([low, high, ageing, row.percent]) / reach, -1, 1))
        start, end, expected, point = marks.round(1).tolist()
        return cls(row, (start, end), expected, point)


@dataclass(frozen=True)
class Interval:
    """One quantity's change between two sessions: of each region, the whole or both sides."""

    quantity: Quantity
    first: ChangeRow
    regions: Mapping[str, Sequence[Gauge]]
    spans_all: bool


@dataclass(frozen=True)
class VisitChart:
    """A region at every visit, in the coordinates of its SVG. `lines` holds the points of each side."""

    measure: str
    clock: str
    band: str
    lines: Mapping[str, list[tuple[float, float]]]
    time_ticks: list[tuple[float, str]]
    value_ticks: list[tuple[float, str]]


@dataclass(frozen=True)
class ChangeSection:
    intervals: Sequence[Interval]
    cautions: Sequence[tuple[str, str, str]]  # two sessions, and what is said of them
    withheld: bool
    charts: Sequence[VisitChart]
    pictures: Sequence[Picture]
    scans: Sequence[str]
    colours: ClassVar[Mapping[str, str]] = SIDE_COLOURS
    shortest_years: ClassVar[float] = SHORTEST_YEARS


def change_section(output_dir: Path, label: str, width: int) -> ChangeSection | None:
    """Lay out a person's change, with pictures `width` pixels wide; or None if they have no current table."""
    files = ChangeFiles(output_dir, label)
    if not files.sidecar.exists():
        return None
    with locked(files.table, shared=True):
        if not (sidecar := files.read_current()):
            return None
        rows, pictures = files.read_rows(), _pictures(files, sidecar, width)
    intervals: list[Interval] = []
    charts: list[VisitChart] = []
    for quantity in QUANTITIES.values():
        scans = [scan for scan in sidecar["Scans"] if scan["Suffix"] == quantity.suffix]
        intervals += _intervals(quantity, rows, [scan["Session"] for scan in scans])
        followed = ["brain", "hippocampus", "lateral_ventricle"] * (quantity is VOLUME) + [*quantity.followed_regions]
        drawn = (_chart(quantity, region, rows, scans) for region in dict.fromkeys(followed))
        charts += [chart for chart in drawn if chart][: MOST_PANELS.get(quantity.kind, 1)]
    cautions = list(dict.fromkeys((row.from_session, row.to_session, row.caution) for row in rows if row.caution))
    withheld = not all(pair["LogRatios"] for pair in sidecar["Pairs"].values())
    names = [f"{Path(scan['Prefix']).name}_{scan['Suffix']}" for scan in sidecar["Scans"]]
    return ChangeSection(intervals, cautions, withheld, charts, pictures, names)


def _names(quantity: Quantity, region: str, rows: Sequence[ChangeRow]) -> dict[str, str]:
    """Return the measures of a region by side, or else that of the whole, in the first column that has a change."""
    known = {row.name for row in rows if isfinite(row.percent)}
    for column in (quantity.columns[quantity.first_column], *quantity.columns[::-1]):
        sides = {side: f"{side}_{region}{column.ending}" for side in SIDES}
        if known.intersection(sides.values()):
            return sides
        if region + column.ending in known:
            return {"": region + column.ending}
    return {}


def _intervals(quantity: Quantity, rows: Sequence[ChangeRow], sessions: Sequence[str]) -> Iterator[Interval]:
    """Yield the whole span first, then each step."""
    totals = ["brain"] * (quantity is VOLUME) + [name for name in quantity.total_regions if name != HEAD_SIZE]
    for ends in dict.fromkeys([(*sessions[:1], *sessions[-1:]), *pairwise(sessions)]):
        own = {row.name: row for row in rows if (row.from_session, row.to_session) == ends}
        named = (
            _names(quantity, region, list(own.values())) for region in dict.fromkeys([*quantity.main_regions, *totals])
        )
        regions = {
            _region(names): [Gauge.of(own[name]) for name in names.values() if name in own] for names in named if names
        }
        if regions:
            yield Interval(quantity, next(iter(regions.values()))[0].row, regions, ends == (sessions[0], sessions[-1]))


def _region(names: Mapping[str, str]) -> str:
    side, name = next(iter(names.items()))
    return name.removeprefix(f"{side}_")


def _chart(
    quantity: Quantity, region: str, rows: Sequence[ChangeRow], scans: Sequence[Mapping[str, Any]]
) -> VisitChart | None:
    names, places = _names(quantity, region, rows), {scan["Session"]: place for place, scan in enumerate(scans)}
    sides = {side: own for side, name in names.items() if (own := [row for row in rows if row.name == name])}
    if not sides:
        return None
    own = next(iter(sides.values()))
    links = [(places[row.from_session], places[row.to_session]) for row in own]
    ratios = np.log1p(np.array([[row.percent / 100 for row in side] for side in sides.values()]).T)
    levels = in_largest_group(*fit_levels(len(scans), links, ratios))
    first = int(np.isfinite(levels).any(axis=1).argmax())
    percents = 100 * np.expm1(levels - levels[first])
    clocks = {"Age": "Age", "Year": "Years"}.items()
    timed = ((clock, np.array([scan[key] for scan in scans], float)) for clock, key in clocks)
    clock, times = next(
        ((clock, times) for clock, times in timed if np.ptp(times) > 0), ("Visit", 1.0 + np.arange(len(scans)))
    )
    ageing = np.cumsum(
        [0, *np.nan_to_num([row.expected_percent_per_year * row.years for row in own[: len(scans) - 1]])]
    )
    noise = max((row.noise_percent for side in sides.values() for row in side if row.noise_percent > 0), default=0.0)
    low, high = np.array([usual_range(noise, amount) for amount in ageing - ageing[first]]).T
    to_x, time_ticks = axis(times, PLOT_LEFT, PLOT_RIGHT, ROOM)
    to_y, value_ticks = axis(np.concatenate([low, high, percents.ravel()]), PLOT_BOTTOM, PLOT_TOP, ROOM)

    def points(values: np.ndarray) -> list[tuple[float, float]]:
        known = np.isfinite(values)
        return list(zip(to_x(times[known]).round(1).tolist(), to_y(values[known]).round(1).tolist(), strict=True))

    band = " ".join(f"{x},{y}" for x, y in points(low) + points(high)[::-1])
    lines = {side: points(values) for side, values in zip(sides, percents.T, strict=True)}
    return VisitChart(_region(names), clock, band, lines, time_ticks, value_ticks)


def _pictures(files: ChangeFiles, sidecar: Mapping[str, Any], width: int) -> list[Picture]:
    """Draw the first and the last scan in one position, and the map of change."""
    if not sidecar["Map"] or not files.map.exists():
        return []
    first, *_, last = (scan for scan in sidecar["Scans"] if scan["Suffix"] == T1W.suffix)
    head, pair = backdrop(files.output_dir / first["Prefix"]), restore_pair(sidecar["Pairs"][sidecar["Map"]])
    montage = head.montage(PLANES, width)
    before, inside = head.canvas(montage), head.icv_mask(montage)
    later = StoredAnatomy(files.output_dir / last["Prefix"]).brain
    after = Canvas(montage, montage.moved(pair.first_to_second).sample(later), inside)
    percent, mapped = montage.sample(read_volume(files.map)), before.copy()
    shown = inside & (np.abs(percent) >= CLEAR_PERCENT)
    mapped.paint(shown, colours.shades(colours.DIVERGING, 0.5 + percent[shown] / (2 * TOP_PERCENT)), opacity=0.8)
    bar = ColourBar("Change of volume, %", np.linspace(-TOP_PERCENT, TOP_PERCENT, 5), colours.DIVERGING)
    caption = (
        f"Blue has shrunk and red has grown, by {CLEAR_PERCENT:g}% or more. Small scattered patches are noise. The map "
        "shows only how borders moved. The tables also count grey matter that darkened at its edge with CSF, so they "
        "can show a loss where the map has none."
    )
    return [
        Picture(f"The first scan, {first['Session']}", "", before.jpeg()),
        Picture(
            f"The last scan, {last['Session']}", "Aligned to the first: each fold should be in its place.", after.jpeg()
        ),
        Picture("The map of change", caption, mapped.jpeg(), bar=bar),
    ]
