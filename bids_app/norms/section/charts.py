"""Measures against age, and the ROC curves of single measures (Schmitter 2015, section 5.2)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bids_app.cohort.roc import roc_points
from bids_app.cohort.section.words import NO_GROUP
from bids_app.figures import charts, colours
from bids_app.figures.finished import Chart
from bids_app.figures.words import plain_name, plain_units
from bids_app.norms.detection import Detection

ADJUSTED = "Values are moved to the controls' typical head size, sex and site, which keeps each one's centile."


@dataclass(frozen=True, eq=False)
class AgePanel:
    """The 10th, 50th and 90th centiles `bands` (3, ages) of one measure, and the `values` to draw on them."""

    measure: str
    units: str
    ages: np.ndarray
    bands: np.ndarray
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class SingleMeasure:
    """The z-scores of one measure, for an ROC curve.

    `abnormality` is higher on the abnormal side, for the patients of one group and the controls.
    """

    abnormality: np.ndarray
    is_patient: np.ndarray
    found: Detection


@charts.styled()
def cohort_against_age(
    source: str, panels: Sequence[AgePanel], ages: np.ndarray, groups: np.ndarray, control: str | None
) -> Chart:
    """Draw each group on the centile curves. `groups` has an entry for each of `ages` and of a panel's values."""
    figure, all_axes = _centile_panels(panels)
    for axes, panel in zip(all_axes, panels, strict=True):
        for group, style in charts.group_styles(groups, control).items():
            rows, size = groups == group, {"markersize": 3} if group == control else {}
            charts.scatter(axes, ages[rows], panel.values[rows], group or NO_GROUP, **style | size)
    charts.legend_below(figure, all_axes)
    return charts.finish(
        figure, ["age", source], "Measures against age", f"Each person's first usable scan. {ADJUSTED}"
    )


@charts.styled()
def single_measure_rocs(source: str, group: str, control: str, measures: Sequence[SingleMeasure]) -> Chart:
    figure = Figure((charts.WIDTH_INCHES, 3.6), layout="constrained")
    axes = figure.add_subplot(1, 2, 1, anchor="E")
    for index, single in enumerate(measures):
        charts.roc_curve(axes, roc_points(single.abnormality, single.is_patient), single.found.measure, index)
    charts.roc_frame(axes)
    labels = [
        f"{charts.label(plain_name(one.measure))}: AUC {one.auc:.2f} ({one.auc_low:.2f} to {one.auc_high:.2f})"
        for one in (single.found for single in measures)
    ]
    beside = figure.add_subplot(1, 2, 2)
    beside.legend(axes.get_lines()[: len(labels)], labels, loc="center left")
    beside.set_axis_off()
    heading = f"{group} against {control}, one measure at a time"
    return charts.finish(
        figure, ["roc-single", source, group], heading, "ROC curves of z-scores, with each AUC's 95% interval."
    )


def _centile_panels(panels: Sequence[AgePanel]) -> tuple[Figure, list[Axes]]:
    figure, all_axes = charts.panels(len(panels), height_inches=2.6)
    for axes, panel in zip(all_axes, panels, strict=True):
        low, median, high = panel.bands
        axes.fill_between(panel.ages, low, high, color=colours.SKY, alpha=0.22, lw=0, label="10th to 90th centile")
        axes.plot(panel.ages, median, color=colours.BLUE, linewidth=1.3, label="Healthy median", zorder=3)
        axes.plot(panel.ages, low, panel.ages, high, color=colours.BLUE, linewidth=0.7, linestyle="--", zorder=3)
        axes.margins(y=0.12)
        axes.locator_params(nbins=5)
        axes.set(xlabel="Age (years)", ylabel=charts.label(plain_units(panel.units)))
        charts.title(axes, charts.label(plain_name(panel.measure)))
    return figure, all_axes
