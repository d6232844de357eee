"""What the group's report shows of change: each person's course, by group."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from bids_app.change.rates import Course, Rates, yearly_percent
from bids_app.cohort.cohort import Cohort, MeasureTable
from bids_app.figures import charts, words
from bids_app.figures.finished import Chart
from bids_app.quantities import QUANTITIES
from bids_app.templates.structures import SIDES

MOST_PANELS = 6
MAIN_MEASURES = ("brain", "hippocampus", *(f"{side}_lateral_ventricle" for side in SIDES))
SHOWN_PERCENTILES, ROOM = (0.5, 99.5), 0.15  # one wild course does not flatten the others


def trajectory_charts(cohort: Cohort, rates: Rates | None) -> list[Chart]:
    """Draw the change since the first visit of the main measures, in a chart for each source."""
    found = []
    for source, courses in rates.courses.items() if rates else ():
        assert rates is not None
        names = _shown(rates.cohort.sources[source])
        if not names:
            continue
        with charts.styled():
            figure, panels = charts.panels(len(names))
            for axes, name in zip(panels, names, strict=True):
                _draw(axes, cohort, courses, cohort.sources[source].names.index(name))
                charts.title(axes, charts.label(words.plain_name(name)))
            charts.legend_below(figure, panels)
            caption = (
                "A thin line for each person, by their first diagnosis. A thick line is a group's mean yearly rate."
            )
            title = f"Change since the first visit, by {words.SOURCES.get(source, source)}"
            found.append(charts.finish(figure, ("trajectories", source), title, caption))
    return found


def _shown(rates: MeasureTable) -> list[str]:
    """Choose the main measures that have rates; or, of a table with other names, the first."""
    known = [name for name, values in zip(rates.names, rates.values.T, strict=True) if np.isfinite(values).any()]
    curves = [quantity.curve_measures for quantity in QUANTITIES.values()]
    wanted = dict.fromkeys([*MAIN_MEASURES, *(own[0] for own in curves), *(name for own in curves for name in own)])
    return ([name for name in wanted if name in known] or known)[:MOST_PANELS]


def _draw(axes: Axes, cohort: Cohort, courses: list[Course], column: int) -> None:
    lines: dict[str, list[np.ndarray]] = {}
    slopes: dict[str, list[float]] = {}
    for course in courses:
        known = np.isfinite(course.values[:, column])
        years, values = course.years[known], course.values[known, column]
        if len(years) > 1 and values[0] > 0 and np.isfinite(rate := yearly_percent(years, values[:, None])[0]):
            group = str(cohort.groups[course.rows[0]])
            lines.setdefault(group, []).append(np.stack([years - years[0], 100 * (values / values[0] - 1)], axis=1))
            slopes.setdefault(group, []).append(rate)
    for group, style in charts.group_styles(cohort.groups, cohort.control).items():
        if own := lines.get(group):
            crowded = len(own) > charts.MOST_VECTOR_POINTS
            thin = LineCollection(own, colors=style["color"], linewidths=0.7, alpha=0.1 if crowded else 0.4)
            thin.set_rasterized(crowded)
            axes.add_collection(thin)
            span = np.array([0, np.percentile([line[-1, 0] for line in own], 90)])
            name = charts.label(group or "No diagnosis")
            axes.plot(span, span * np.mean(slopes[group]), linewidth=2.4, label=name, zorder=3, **style)
    axes.set(xlabel="Years", ylabel="Change, %")
    if lines:
        percents = np.concatenate([line[:, 1] for own in lines.values() for line in own])
        low, high = np.percentile(percents, SHOWN_PERCENTILES)
        room = ROOM * (high - low) or 1.0
        axes.set_ylim(low - room, high + room)
