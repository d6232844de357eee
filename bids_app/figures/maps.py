"""Statistical maps on the template, in slices through their peaks. The right of the head is on the left."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bids_app.figures import charts, colours
from bids_app.figures.slices import AXIAL, CORONAL, SAGITTAL, Cut, Montage
from bids_app.figures.words import SIGNIFICANT
from bids_app.imaging.volume import Volume
from bids_app.templates.builtin import BRAIN_CORNERS, TISSUE_MEANS, load_template

PLANES = (CORONAL, AXIAL, SAGITTAL, CORONAL, AXIAL)
APART_MM = 15.0  # between two slices of one plane
ROW_INCHES, TOP_INCHES, SLICES_SHARE = 1.55, 0.16, 0.89  # the rest of the width is for the colour bar
GREY_LEVELS = 32  # enough for a backdrop, and they halve the file


@dataclass(frozen=True, eq=False)
class Layer:
    """A row of slices. `values` are NaN where nothing is drawn, and their colours run from -`top` to `top`."""

    values: Volume
    label: str
    top: float
    ticks: dict[float, str] | None = None


def p_layer(p: Volume, signs: np.ndarray, label: str) -> Layer:
    """Show where `p` is significant: blue where `signs` is negative, and red where it is positive."""
    strength = np.where(p.data < SIGNIFICANT, -np.log10(p.data) * np.sign(signs), np.nan)
    ticks = {sign * -np.log10(level): f"{level:g}" for sign in (-1, 1) for level in (SIGNIFICANT, 0.001)}
    return Layer(p.with_data(strength), label, max(np.nanmax(np.abs(strength)), 3.5), ticks)


def peak_cuts(statistic: Volume, significant: np.ndarray) -> list[Cut]:
    """Choose slices through the largest absolute values of a map on a RAS grid, the `significant` ones first."""
    strength = np.abs(np.nan_to_num(statistic.data))
    strength = strength + strength.max() * significant
    cuts: list[Cut] = []
    for axis in PLANES:
        best = strength.max(axis=tuple({0, 1, 2} - {axis}))
        positions = statistic.affine[axis, 3] + statistic.affine[axis, axis] * np.arange(len(best))
        for earlier in (cut for cut in cuts if cut.axis == axis):
            best[np.abs(positions - earlier.position) < APART_MM] = -1
        cuts.append(Cut(axis, float(positions[best.argmax()]), *BRAIN_CORNERS))
    return sorted(cuts, key=lambda cut: (cut.axis, cut.position))


def map_figure(layers: Sequence[Layer], cuts: Sequence[Cut]) -> Figure:
    montage, template = (
        Montage.of([cuts], round(SLICES_SHARE * charts.PRINT_INCHES * charts.DOTS_PER_INCH)),
        load_template(),
    )
    shade = np.clip(montage.sample(template.t1w) / (1.1 * TISSUE_MEANS.max()), 0, 1)
    inside = montage.sample(template.signed_distance) < 0
    backdrop = np.where(inside, np.rint(shade * GREY_LEVELS) * 255 / GREY_LEVELS, 255).astype(np.uint8)
    inches = ROW_INCHES * len(layers) + TOP_INCHES
    figure, height = Figure((charts.PRINT_INCHES, inches)), ROW_INCHES / inches
    for row, layer in enumerate(layers):
        pixels, bottom = np.repeat(backdrop[..., None], 3, axis=2), (len(layers) - row - 1) * height
        values, known = layer.values.data, np.isfinite(layer.values.data)
        shares = montage.sample(layer.values.with_data(known.astype(np.float32)))
        shown = shares > 0.5
        sampled = montage.sample(layer.values.with_data(np.nan_to_num(values)))[shown] / shares[shown]
        pixels[shown] = colours.shades(colours.DIVERGING, 0.5 + sampled / (2 * layer.top))
        axes = figure.add_axes((0, bottom, SLICES_SHARE, height), frame_on=False, xticks=[], yticks=[])
        axes.imshow(pixels, interpolation="nearest")
        if not row:
            _annotate(axes, cuts, montage)
        bar = figure.add_axes((SLICES_SHARE + 0.01, bottom + 0.12 * height, 0.012, 0.76 * height))
        charts.diverging_bar(bar, layer.top, layer.label, layer.ticks)
    return figure


def _annotate(axes: Axes, cuts: Sequence[Cut], montage: Montage) -> None:
    for cut, (left, *_), (right, *_) in zip(cuts, montage.marks[::2], montage.marks[1::2], strict=True):
        place = f"{'xyz'[cut.axis]} = {cut.position:zg}".replace("-", "\N{MINUS SIGN}")
        sides = ("", "") if cut.axis == SAGITTAL else cut.marks
        for x, y, text in ((left + 10, 40, sides[0]), ((left + right) / 2, -18, place), (right - 10, 40, sides[1])):
            axes.text(x, y, text, fontsize=charts.PRINT_POINTS, ha="center", va="center")
