"""A voxel-wise classifier's weights and p values on the template (Bron 2014, figure 7)."""

from functools import cache

import nibabel as nib
import numpy as np
from matplotlib.figure import Figure
from nilearn.plotting import plot_stat_map

from bids_app.cohort.classification.results import WeightMap
from bids_app.dataset.images import read_volume
from bids_app.imaging.resample import resample
from bids_app.imaging.volume import Volume
from bids_app.report import charts
from bids_app.report.names import MODALITIES, contrast_sides
from bids_app.report.page import Chart
from bids_app.templates.builtin import analysis_grid, load_template

AXIAL_MM = (-20, -6, 10, 28, 46)
SIGNIFICANT = 0.05
WEAKEST_SHOWN = 0.3  # of the colour bar's top
MAP_DOTS_PER_INCH = 100


@charts.styled()
def weight_chart(weights: WeightMap) -> Chart:
    key, tested = weights.key, "p" in weights.images
    figure = Figure((charts.WIDTH_INCHES, 2.2 * (1 + tested)), facecolor="white")
    weight = read_volume(weights.images["weight"])
    top = np.nanpercentile(np.abs(weight.data), 99.8) or 1.0
    _draw(figure, 0, 1 + tested, weight.with_data(weight.data / top), cmap="RdBu_r", threshold=WEAKEST_SHOWN, vmax=1)
    caption = f"Weights, scaled to 1: blue where lower values speak for {contrast_sides(key.contrast)[0]}."
    if tested:
        p = read_volume(weights.images["p"])
        strength, least = p.with_data(-np.log10(p.data)), -np.log10(SIGNIFICANT)
        most = max(np.nanmax(strength.data), least + 1)
        _draw(figure, 1, 2, strength, cmap="viridis", threshold=least, vmin=0, vmax=most, symmetric_cbar=False)
        corrected = np.count_nonzero(read_volume(weights.images["pfwe"]).data < SIGNIFICANT)
        caption += (
            f" Below, \N{MINUS SIGN}log10 p where p < {SIGNIFICANT}, uncorrected;"
            f" {corrected:,} voxels remain after correction for all of them."
        )
    heading = f"{MODALITIES[key.modality]}, {key.features} features"
    name = ["map", key.contrast, key.features, key.modality]
    return charts.finish(figure, name, heading, caption, "png", MAP_DOTS_PER_INCH)


def _draw(figure: Figure, row: int, rows: int, values: Volume, **style: object) -> None:
    plot_stat_map(
        nib.Nifti1Image(np.nan_to_num(values.data), values.affine),
        _brain(),
        cut_coords=list(AXIAL_MM),
        display_mode="z",
        figure=figure,
        axes=figure.add_axes((0, 1 - (row + 1) / rows, 0.99, 1 / rows)),
        radiological=True,
        black_bg=False,
        dim=0,
        resampling_interpolation="nearest",
        **style,
    )


@cache
def _brain() -> nib.Nifti1Image:
    template = load_template()
    brain = resample(template.t1w.with_data(template.t1w.data * template.icv.data), analysis_grid())
    return nib.Nifti1Image(brain.data, brain.affine)
