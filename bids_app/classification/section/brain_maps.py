"""A voxel-wise classifier's weights and p values on the template (Bron 2014, figure 7)."""

import numpy as np

from bids_app.classification.results import WeightMap
from bids_app.classification.section.words import MODALITY_NAMES, contrast_sides, feature_name
from bids_app.figures import charts
from bids_app.figures.finished import Chart
from bids_app.figures.maps import Layer, map_figure, p_layer, peak_cuts
from bids_app.figures.words import SIGNIFICANT
from bids_app.imaging.filters import smooth
from bids_app.io.images import read_volume

WEAKEST_SHOWN = 0.3  # of the colour bar's top
PEAK_SIGMA_MM = 3.0  # a single voxel's weight is too noisy to choose a slice by
P_MAPS = {"pfwe": "Family-wise p", "p": "Uncorrected p"}


@charts.styled()
def weight_chart(weights: WeightMap) -> Chart:
    """Draw the corrected p first, if any voxel passes it; otherwise the uncorrected one. Then the weights."""
    key, weight = weights.key, read_volume(weights.images["weight"])
    scaled = weight.data / (np.nanpercentile(np.abs(weight.data), 99.8) or 1.0)
    layers = [Layer(weight.with_data(np.where(np.abs(scaled) >= WEAKEST_SHOWN, scaled, np.nan)), "Weight", 1)]
    caption = f"Weights, scaled to 1: blue where lower values speak for {contrast_sides(key.contrast)[0]}."
    counts, significant = [], np.zeros(scaled.shape, bool)
    for name in (name for name in P_MAPS if name in weights.images):
        p = read_volume(weights.images[name])
        counts.append(np.count_nonzero(p.data < SIGNIFICANT))
        if counts[-1] and not significant.any():
            significant = p.data < SIGNIFICANT
            layers.insert(0, p_layer(p, scaled, P_MAPS[name]))
    if counts:
        caption = (
            f"{counts[0]:,} voxels have a family-wise p < {SIGNIFICANT}, and {counts[-1]:,} uncorrected. {caption}"
        )
    cuts = peak_cuts(smooth(weight.with_data(np.nan_to_num(scaled)), PEAK_SIGMA_MM), significant)
    heading, stem = (
        f"{MODALITY_NAMES[key.modality]}, {feature_name(key)}",
        ["map", key.contrast, key.features, key.modality],
    )
    return charts.finish(map_figure(layers, cuts), stem, heading, caption, "png")
