"""A voxel-wise classifier's weights and p values on the template (Bron 2014, figure 7)."""

from functools import cache

import nibabel as nib
import numpy as np
from matplotlib.figure import Figure
from nilearn.plotting import plot_stat_map

from bids_app.classification.results import WeightMap
from bids_app.classification.section.words import MODALITY_NAMES, contrast_sides, feature_name
from bids_app.figures import charts
from bids_app.figures.finished import Chart
from bids_app.figures.words import SIGNIFICANT
from bids_app.imaging.resample import resample
from bids_app.imaging.volume import Volume
from bids_app.io.images import read_volume
from bids_app.templates.builtin import analysis_grid, load_template

AXIAL_MM = (-20, -6, 10, 28, 46)
LOG_P = "\N{MINUS SIGN}log10 p"
WEAKEST_SHOWN = 0.3  # of the colour bar's top
MAP_DOTS_PER_INCH = 100


@charts.styled()
def weight_chart(weights: WeightMap) -> Chart:
    key, weight = weights.key, read_volume(weights.images["weight"])
    p = read_volume(weights.images["p"]) if "p" in weights.images else None
    rows = 2 if p is not None and (p.data < SIGNIFICANT).any() else 1
    figure = Figure((charts.WIDTH_INCHES, 2.2 * rows), facecolor="white")
    top = np.nanpercentile(np.abs(weight.data), 99.8) or 1.0
    _draw(
        figure, 0, rows, weight.with_data(weight.data / top), "Weight", cmap="RdBu_r", threshold=WEAKEST_SHOWN, vmax=1
    )
    caption = f"Weights, scaled to 1: blue where lower values speak for {contrast_sides(key.contrast)[0]}."
    if p is not None and rows == 2:
        strength, least = p.with_data(np.where(p.data < SIGNIFICANT, -np.log10(p.data), 0)), -np.log10(SIGNIFICANT)
        most = max(strength.data.max(), least + 1)
        _draw(
            figure, 1, rows, strength, LOG_P, cmap="viridis", threshold=least, vmin=0, vmax=most, symmetric_cbar=False
        )
        corrected = np.count_nonzero(read_volume(weights.images["pfwe"]).data < SIGNIFICANT)
        caption += (
            f" Below, {LOG_P} where p < {SIGNIFICANT}, uncorrected;"
            f" {corrected:,} voxels remain after correction for all of them."
        )
    elif p is not None:
        caption += f" No voxel has p < {SIGNIFICANT}."
    heading = f"{MODALITY_NAMES[key.modality]}, {feature_name(key)}"
    name = ["map", key.contrast, key.features, key.modality]
    return charts.finish(figure, name, heading, caption, "png", MAP_DOTS_PER_INCH)


def _draw(figure: Figure, row: int, rows: int, values: Volume, label: str, **style: object) -> None:
    display = plot_stat_map(
        nib.Nifti1Image(np.nan_to_num(values.data), values.affine),
        _brain(),
        cut_coords=list(AXIAL_MM),
        display_mode="z",
        figure=figure,
        axes=figure.add_axes((0, 1 - (row + 0.96) / rows, 0.96, 0.92 / rows)),
        radiological=True,
        black_bg=False,
        dim=0,
        resampling_interpolation="nearest",
        annotate=False,
        **style,
    )
    display.annotate(size=8)
    figure.text(0.98, 1 - (row + 0.5) / rows, label, rotation=90, ha="center", va="center")


@cache
def _brain() -> nib.Nifti1Image:
    template = load_template()
    t1w, icv_mask = (resample(volume, analysis_grid()) for volume in (template.t1w, template.icv))
    return nib.Nifti1Image(t1w.data * (icv_mask.data == 1), t1w.affine)
