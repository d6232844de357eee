"""What all of Matplotlib's figures share: one style, and one way to a file."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bids_app.figures import colours
from bids_app.figures.finished import Chart

WIDTH_INCHES = 10.5
PRINT_INCHES, PRINT_POINTS = 7.2, 6.5  # a figure of pixels is as wide as a journal's page, with type of this size
DOTS_PER_INCH = 300  # of whatever is drawn as pixels: what journals ask for
MOST_VECTOR_POINTS = 300  # in one series; more are drawn as pixels, to keep the file small
LONGEST_LABEL = 40
STYLE: Any = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": colours.GREY,
    "legend.frameon": False,
    "svg.fonttype": "none",  # text stays text, which a journal can edit
    "svg.hashsalt": "morphoflow",  # the same figure gives the same bytes
    "text.parse_math": False,  # a group may have dollar signs in its name
}


@contextmanager
def styled() -> Iterator[None]:
    """Draw and save inside this. The user's own matplotlibrc has no say."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the browser draws the text, with its own fonts
        yield


def panels(count: int, columns: int = 3, height_inches: float = 2.5) -> tuple[Figure, list[Axes]]:
    rows = -(-count // columns)
    figure = Figure((WIDTH_INCHES, rows * height_inches + 0.4), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def label(text: str, longest: int = LONGEST_LABEL) -> str:
    """Make a user's text fit a figure: XML has no control characters, and a panel has only so much room."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return printable if len(printable) <= longest else f"{printable[: longest - 1]}…"


def title(axes: Axes, text: str) -> None:
    axes.set_title(textwrap.fill(text, LONGEST_LABEL - 4))


def series_style(index: int) -> dict[str, Any]:
    return {
        "color": colours.SERIES[index % len(colours.SERIES)],
        "marker": colours.MARKERS[index % len(colours.MARKERS)],
    }


def group_styles(groups: Iterable[str], control: str | None) -> dict[str, dict[str, Any]]:
    """Give each group the colour and marker that it has in every figure. `groups` are those of the whole cohort.

    The healthy group comes first, so that patients are drawn on top of it. People without a diagnosis are `""`.
    """
    present = set(map(str, groups))
    styles: dict[str, dict[str, Any]] = (
        {control: {"color": colours.GREY, "marker": "s"}} if control and control in present else {}
    )
    named = sorted(present - set(styles), key=lambda group: (not group, group))
    return styles | {group: series_style(index) for index, group in enumerate(named)}


def scatter(axes: Axes, x: np.ndarray, y: np.ndarray, name: str, **style: Any) -> None:
    crowded = len(x) > MOST_VECTOR_POINTS
    size: dict[str, Any] = {"markersize": 2.5, "alpha": 0.5} if crowded else {"markersize": 4.5, "alpha": 0.85}
    axes.plot(x, y, linestyle="", markeredgewidth=0, rasterized=crowded, label=label(name), **size | style)


def roc_curve(axes: Axes, points: tuple[np.ndarray, np.ndarray], name: str, index: int) -> None:
    """Draw false positive rates against sensitivities, in the style of the series with this `index`."""
    style: dict[str, Any] = series_style(index) | {"markevery": (0.03 * index, 0.25), "markersize": 4, "linewidth": 1.3}
    axes.plot(*points, label=label(name), **style)


def unit_square(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xlabel=x_label, ylabel=y_label, aspect="equal")


def roc_frame(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], color=colours.GREY, linestyle=":", linewidth=1)
    unit_square(axes, "1 \N{MINUS SIGN} specificity", "Sensitivity")


def diverging_bar(axes: Axes, top: float, name: str, ticks: Mapping[float, str] | None = None) -> None:
    """Fill these axes with an upright colour bar from -`top` to `top`."""
    shades = colours.shades(colours.DIVERGING, np.linspace(1, 0, 128))
    axes.imshow(shades[:, None], extent=(0, 1, -top, top), aspect="auto")
    axes.set(xticks=[], frame_on=False)
    axes.yaxis.tick_right()
    axes.yaxis.set_label_position("right")
    axes.set_ylabel(name, fontsize=PRINT_POINTS)
    axes.locator_params(axis="y", nbins=5, symmetric=True)
    axes.tick_params(length=2, pad=2, labelsize=PRINT_POINTS)
    if ticks:
        axes.set_yticks(list(ticks), list(ticks.values()))


def legend_below(figure: Figure, all_axes: Sequence[Axes], columns: int = 5) -> None:
    entries: dict[str, Artist] = {}
    for axes in all_axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    longest = max(map(len, entries), default=1)
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=min(columns, 120 // (longest + 6)))


def finish(
    figure: Figure,
    name: Sequence[str],
    heading: str,
    caption: str,
    kind: Literal["svg", "png"] = "svg",
    dpi: int = DOTS_PER_INCH,
) -> Chart:
    """Save a figure as a `Chart`. The parts of `name` may be a user's text: only their letters and digits are kept."""
    file = io.BytesIO()
    figure.savefig(file, format=kind, dpi=dpi, metadata={"Date": None} if kind == "svg" else None)
    stem = "_".join(re.sub(r"[^A-Za-z0-9]+", "-", part).strip("-")[:LONGEST_LABEL] for part in name)
    return Chart(stem, heading, caption, file.getvalue(), kind)
