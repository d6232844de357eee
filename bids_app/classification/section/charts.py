"""The figures of Bron 2014: AUC bars (figure 4), ROC curves (5), and grey matter against flow (6).

Each takes results of one contrast under one validation scheme.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bids_app.classification.metrics import roc_curve
from bids_app.classification.results import Result
from bids_app.classification.section.words import MODALITY_NAMES, SET_NAMES, feature_name
from bids_app.cohort.cohort import Cohort
from bids_app.figures import charts, colours
from bids_app.figures.finished import Chart

BAR_COLOURS = (*colours.SERIES[:-1], colours.WINE)  # for each of `MODALITY_NAMES`; black would hide the error bar
HATCHES = ("", "////", "", "....", "", "xxxx", "")  # so that neighbours differ in print without colour too
CURVES = {
    "loo": "With each AUC. Scores are pooled, and one group's shifted so that the area is that within folds.",
    "repeated": "The mean of the folds' curves, with each AUC.",
    "site": "The mean of the sites' curves, with each AUC.",
}


@charts.styled()
def auc_bars(results: Sequence[Result]) -> Chart:
    figure, (axes,) = charts.panels(1, columns=1, height_inches=3.0)
    sets: dict[str, list[Result]] = {}
    for result in results:
        sets.setdefault(feature_name(result.key), []).append(result)
    start, ticks = 0, []
    for members in sets.values():
        for offset, result in enumerate(members):
            _bar(axes, start + offset, result)
        ticks.append(start + (len(members) - 1) / 2)
        start += len(members) + 1
    margin = max(12 - start / 2, 0)  # a few bars stay narrow
    axes.axhline(0.5, color=colours.BLACK, linestyle=":", linewidth=1)
    axes.set(ylim=(0, 1.02), xlim=(-1 - margin, start - 1 + margin), ylabel="AUC")
    axes.set_xticks(ticks, map(charts.label, sets), rotation=25, ha="right", rotation_mode="anchor")
    charts.legend_below(figure, [axes], columns=7)
    caption = "With 95% intervals. The dotted line is chance."
    return charts.finish(figure, _name("auc", results), "AUC by feature set and modality", caption)


def _colour(result: Result) -> str:
    """Return the colour that a classifier has in every figure."""
    return colours.GREY if result.key.is_baseline else BAR_COLOURS[list(MODALITY_NAMES).index(result.key.modality)]


def _bar(axes: Axes, position: int, result: Result) -> None:
    found, index = result.performance, list(MODALITY_NAMES).index(result.key.modality)
    height, errors = found["auc"], [[found["auc"] - found["auc_low"]], [found["auc_high"] - found["auc"]]]
    style: dict[str, Any] = {"label": "Covariates alone"}
    if not result.key.is_baseline:
        style = {"hatch": HATCHES[index], "label": MODALITY_NAMES[result.key.modality]}
    axes.bar(
        position,
        height,
        0.95,
        yerr=errors,
        color=_colour(result),
        edgecolor="white",
        linewidth=0,
        error_kw={"lw": 1},
        **style,
    )


@charts.styled()
def roc_and_probabilities(results: Sequence[Result], cohort: Cohort) -> Chart:
    """Draw ROC curves, and each person's two probabilities if there is flow.

    They are those of the voxel-wise classifiers, as in the paper, or else of the set with the most modalities.
    """
    imaged = [result for result in results if not result.key.is_baseline] or results
    names = [feature_name(result.key) for result in imaged]
    name = max(names, key=lambda name: (names.count(name), name in (SET_NAMES["voxel"], SET_NAMES["measures"])))
    chosen = {result.key.modality: result for result in imaged if feature_name(result.key) == name}
    both = "gm" in chosen and "cbf" in chosen
    figure, all_axes = charts.panels(1 + both, columns=1 + both, height_inches=3.1)
    curves = {MODALITY_NAMES[modality]: result for modality, result in chosen.items()}
    if baselines := [result for result in results if result.key.is_baseline and result not in imaged]:
        curves["Covariates alone"] = baselines[0]
    for curve, result in curves.items():
        entry = f"{curve} ({result.performance['auc']:.2f})"
        charts.roc_curve(all_axes[0], roc_curve(result.scores), entry, list(MODALITY_NAMES).index(result.key.modality))
        all_axes[0].lines[-1].set_color(_colour(result))
    charts.roc_frame(all_axes[0])
    if both:
        _grey_against_flow(all_axes[1], chosen["gm"], chosen["cbf"], cohort)
    for axes in all_axes:
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small")
    caption = CURVES.get(results[0].key.cv, "With each AUC.")
    caption += " On the right, each person's two probabilities; the line is the mean rule's." * both
    return charts.finish(figure, _name("roc", results), f"ROC curves: {name}", caption)


def _grey_against_flow(axes: Axes, grey: Result, flow: Result, cohort: Cohort) -> None:
    """Plot each person's probability from grey matter against that from flow.

    In a conversion, sides stand for groups.
    """
    own, styles = cohort.groups[grey.rows], charts.group_styles(cohort.groups, cohort.control)
    if set(own[grey.truth]) & set(own[~grey.truth]):
        own = np.where(grey.truth, grey.positive, grey.negative)
        styles = charts.group_styles(own, grey.negative)
    for group in (group for group in styles if group in own):
        rows = own == group
        charts.scatter(axes, grey.probability[rows], flow.probability[rows], group, **styles[group])
    axes.plot([0, 1], [1, 0], color=colours.GREY, linewidth=1)
    charts.unit_square(axes, "Probability from grey matter", "Probability from flow")


def _name(kind: str, results: Sequence[Result]) -> list[str]:
    return [kind, results[0].key.contrast, results[0].key.cv]
