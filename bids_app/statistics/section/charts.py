"""The figures of a test: effect sizes as a forest plot and on the cortex, and voxel-wise maps."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bids_app.figures import charts, colours
from bids_app.figures.finished import Chart
from bids_app.figures.maps import Layer, map_figure, p_layer, peak_cuts
from bids_app.figures.surface import hemisphere_views
from bids_app.figures.words import SIGNIFICANT, plain_name
from bids_app.quantities import QUANTITIES
from bids_app.statistics.regional import RATE, Effect, RegionalTest
from bids_app.statistics.results import MAP_NAMES, VoxelTest
from bids_app.statistics.section.words import direction, effect_name, heading
from bids_app.templates.structures import STRUCTURES

FOREST_ROWS, FOREST_COLUMNS, ROW_INCHES = 16, 2, 0.19
LEAST_IN_PANEL = 4  # a kind with fewer measures, such as a single ratio, joins the first panel
LONGEST_NAME = 50
PARCELS = [structure for structure in STRUCTURES if structure.kind == "cortex"]
LEAST_PARCELS = 20  # a surface with fewer would be mostly blank
HEADROOM = 1.2  # keeps the darkest parcel lighter than its outline
WEAKEST_T = 2.0  # that is drawn
CORRECTED = f"family-wise p < {SIGNIFICANT}"


@charts.styled()
def forest_plot(test: RegionalTest) -> Chart:
    """Draw the effects with the strongest evidence, in a panel for each kind of measure."""
    counts = Counter(effect.measure.kind for effect in test.effects)
    large = [kind for kind, count in counts.items() if count >= LEAST_IN_PANEL] or [*counts][:1]
    kinds: dict[str, list[Effect]] = {kind: [] for kind in large}
    for effect in test.ranked:
        kinds.get(effect.measure.kind, kinds[large[0]]).append(effect)
    rows = min(max(map(len, kinds.values())), FOREST_ROWS)
    figure, all_axes = charts.panels(len(kinds), min(len(kinds), FOREST_COLUMNS), 0.8 + ROW_INCHES * rows)
    for axes, (kind, effects) in zip(all_axes, kinds.items(), strict=True):
        _forest(axes, sorted(effects[:rows], key=lambda effect: effect.effect_size), rows)
        mixed = any(effect.measure.kind != kind for effect in effects[:rows])
        unnamed = "Other measures" if len(kinds) > 1 else "Measures"
        name = QUANTITIES[kind].title + " and others" * mixed if kind in QUANTITIES else unnamed
        axes.set_title(name + f" ({rows} of {len(effects)})" * (len(effects) > rows))
        axes.set_xlabel(effect_name(test.term))
    charts.legend_below(figure, all_axes)
    caption = f"With 95% intervals. Left of the line is {direction(test.term, -1)}."
    if any(len(effects) > rows for effects in kinds.values()):
        caption += " These have the smallest p, so their sizes are likely to be overestimates."
    return charts.finish(figure, _name("forest", test), _title("Effect sizes", test), caption)


def _forest(axes: Axes, effects: Sequence[Effect], rows: int) -> None:
    sizes, low, high, p_fwe = np.array([(e.effect_size, e.effect_low, e.effect_high, e.p_fwe) for e in effects]).T
    places, significant = np.arange(len(effects)), p_fwe < SIGNIFICANT
    axes.axvline(0, color=colours.GREY, linewidth=0.8)
    axes.hlines(places, low, high, color=colours.BLACK, linewidth=1)
    kinds = (significant, CORRECTED.capitalize(), colours.BLACK), (~significant, "Not significant", "white")
    for chosen, name, fill in kinds:
        if chosen.any():
            axes.plot(sizes[chosen], places[chosen], "o", color=colours.BLACK, mfc=fill, markersize=5, label=name)
    axes.set_yticks(places, [charts.label(plain_name(e.measure.name), LONGEST_NAME) for e in effects], fontsize="small")
    axes.set_ylim(rows - 0.4, -0.6)


@charts.styled()
def cortex_chart(test: RegionalTest) -> Chart | None:
    """Paint each parcel's effect size, in a row for each quantity. Returns None if the measures are not our parcels."""
    effects, rows = {effect.measure.name: effect for effect in test.effects}, {}
    others = test.outcome.cohort.sources[test.source].structures  # another tool's names for our volumes
    effects |= {ours: effects[theirs] for ours, theirs in others.items() if theirs in effects}
    for quantity in QUANTITIES.values():
        ending = quantity.columns[quantity.first_column].ending
        found = {parcel.label: effects[parcel.name + ending] for parcel in PARCELS if parcel.name + ending in effects}
        if len(found) >= LEAST_PARCELS:
            rows[quantity.title] = found
    if not rows:
        return None
    top = HEADROOM * max(abs(effect.effect_size) for found in rows.values() for effect in found.values())
    figure, views = Figure((charts.PRINT_INCHES, 1.25 * len(rows) + 0.2)), hemisphere_views()
    grid = figure.add_gridspec(len(rows), len(views), left=0.025, right=0.91, bottom=0.01, top=0.92, wspace=0, hspace=0)
    for row, (title, found) in enumerate(rows.items()):
        shades = {
            label: colours.shades(colours.DIVERGING, 0.5 + e.effect_size / (2 * top)) for label, e in found.items()
        }
        marked = [label for label, effect in found.items() if effect.p_fwe < SIGNIFICANT]
        for column, (name, view) in enumerate(views.items()):
            axes = figure.add_subplot(grid[row, column], frame_on=False, xticks=[], yticks=[])
            axes.imshow(view.painted(shades, marked), interpolation="nearest")
            axes.set_title(name * (not row), loc="center", pad=0, fontsize=charts.PRINT_POINTS)
            axes.set_ylabel(title * (not column), fontsize=charts.PRINT_POINTS)
    charts.diverging_bar(figure.add_axes((0.915, 0.12, 0.012, 0.76)), top, effect_name(test.term))
    caption = f"Blue is {direction(test.term, -1)}. Outlined parcels have a {CORRECTED}; grey was not tested."
    return charts.finish(figure, _name("cortex", test), _title("Effect sizes on the cortex", test), caption, "png")


@charts.styled()
def voxel_chart(test: VoxelTest) -> Chart:
    t, significant = test.t, test.p_fwe.data < SIGNIFICANT
    strong = t.with_data(np.where(np.abs(t.data) >= WEAKEST_T, t.data, np.nan))
    layers = [Layer(strong, "t", max(float(np.nanmax(np.abs(t.data))), 2 * WEAKEST_T))]
    caption = f"t beyond ±{WEAKEST_T:g}, uncorrected."
    if significant.any():
        layers.insert(0, p_layer(test.p_fwe, t.data, "Family-wise p"))
        caption = f"Above, the voxels with a {CORRECTED}. Below, {caption}"
    elif np.isfinite(test.p_fwe.data).any():
        caption = f"No voxel has a {CORRECTED}. This is {caption}"
    caption += f" Blue is {direction(test.term, -1)}. The slices run through the peaks; {test.n} people."
    figure, title = map_figure(layers, peak_cuts(t, significant)), f"{MAP_NAMES[test.map].capitalize()} by voxel"
    return charts.finish(figure, ["voxels", test.term.name, test.map], f"{title}: {heading(test.term)}", caption, "png")


def _name(kind: str, test: RegionalTest) -> list[str]:
    return [kind, test.term.name, test.source, test.outcome.name]


def _title(what: str, test: RegionalTest) -> str:
    return f"{what}{', yearly change' * (test.outcome.name == RATE)}: {heading(test.term)}"
