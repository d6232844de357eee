"""What a person's report shows of their scores: the regions in colour, and the main measures against age.

Neither uses Matplotlib, which takes longer to import than the whole report takes to draw.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from bids_app.figures import colours
from bids_app.figures.backdrop import Backdrop, Layout
from bids_app.figures.finished import ColourBar, Picture
from bids_app.figures.slices import AXIAL, CORONAL, SAGITTAL, Canvas
from bids_app.quantities import QUANTITIES
from bids_app.templates.structures import LABEL_LIMIT, STRUCTURES

TOP_Z = 3.0
SCORE_PLANES: Layout = [{AXIAL: (-18, 6, 40), CORONAL: (-20,), SAGITTAL: (-27,)}]
PLOT_LEFT, PLOT_RIGHT, PLOT_TOP, PLOT_BOTTOM = 44, 332, 8, 138  # within a panel's 340 by 160
ROOM = 0.08  # of the range, around what is drawn
MOST_TICKS = 5


@dataclass(frozen=True)
class AgeChart:
    """One measure against age, in the coordinates of its SVG. Each tick is a position and its text."""

    measure: str
    units: str
    band: str
    median: str
    point: tuple[float, float]
    age_ticks: list[tuple[float, str]]
    value_ticks: list[tuple[float, str]]


def score_picture(z: Mapping[str, float], quantity: str, width: int) -> Picture | None:
    """Colour the template's structures by a person's z-scores. A parcel without a score takes that of its lobe."""
    table = np.full(LABEL_LIMIT, np.nan, np.float32)
    for part in STRUCTURES:
        if part.kind not in ("white", "csf"):
            table[part.label] = z.get(part.name, z.get(f"{part.name.partition('_')[0]}_{part.lobe}_gm", np.nan))
    if np.isnan(table).all():
        return None
    canvas, labels = _template_slices(width)
    canvas, scores = canvas.copy(), table[labels]
    scored = np.isfinite(scores)
    canvas.paint(scored, colours.shades(colours.DIVERGING, 0.5 + scores[scored] / (2 * TOP_Z)), opacity=1.0)
    caption = (
        f"Drawn on the template. Blue regions have less {quantity} than is usual, red ones more, and grey ones no "
        "score. Cortex without a score of its own has its lobe's."
    )
    bar = ColourBar("z-score", np.arange(-TOP_Z, TOP_Z + 1), colours.DIVERGING)
    return Picture(f"Regional {quantity} against the norms", caption, canvas.jpeg(), bar=bar)


@lru_cache(maxsize=2)
def _template_slices(width: int) -> tuple[Canvas, np.ndarray]:
    template = Backdrop.of_template()
    montage = template.montage(SCORE_PLANES, width)
    canvas, labels = template.canvas(montage), montage.sample(template.labels, order=0)
    canvas.tint(np.ones(labels.shape, bool), colours.BLACK)
    return canvas, labels


def age_charts(rows: Mapping[str, Mapping[str, Any]], sidecar: Mapping[str, Any]) -> list[AgeChart]:
    """Place a scan's main measures on their centile curves, from what `read_scan_scores` gave."""
    curves, age = sidecar.get("Curves", {}), sidecar.get("Covariates", {}).get("age")
    return [
        _age_chart(name, rows[name]["units"], curves[name], age)
        for quantity in QUANTITIES.values()
        for name in quantity.curve_measures
        if name in curves and age is not None and rows[name]["flag"] and curves[name]["Adjusted"] is not None
    ]


def _age_chart(measure: str, units: str, curves: Mapping[str, Any], age: float) -> AgeChart:
    ages, bands, value = np.array(curves["Ages"], float), np.array(curves["Bands"], float), curves["Adjusted"]
    to_x, age_ticks = axis(np.append(ages, age), PLOT_LEFT, PLOT_RIGHT, room=ROOM / 4)
    to_y, value_ticks = axis(np.append(bands, value), PLOT_BOTTOM, PLOT_TOP, room=ROOM)
    low, median, high = ([f"{x:.1f},{y:.1f}" for x, y in zip(to_x(ages), to_y(band), strict=True)] for band in bands)
    point = round(float(to_x(age)), 1), round(float(to_y(value)), 1)
    return AgeChart(measure, units, " ".join(low + high[::-1]), " ".join(median), point, age_ticks, value_ticks)


def axis(values: np.ndarray, start: float, end: float, room: float) -> tuple[Callable, list[tuple[float, str]]]:
    """Return the map from values to positions between `start` and `end`, and ticks at round numbers."""
    span = float(np.nanmax(values) - np.nanmin(values)) or 1.0
    low, high = np.nanmin(values) - room * span, np.nanmax(values) + room * span
    position = partial(np.interp, xp=(low, high), fp=(start, end))
    steps = 10 ** np.floor(np.log10(span / MOST_TICKS)) * np.array([1, 2, 5, 10])
    step = steps[steps >= span / MOST_TICKS][0]
    ticks = step * np.arange(np.ceil(low / step), np.floor(high / step) + 1)
    return position, [(round(float(position(tick)), 1), f"{tick + 0:.6g}") for tick in ticks]
