"""The quality metrics of an ASL scan, under the names of its QC file."""

import numpy as np

from bids_app.imaging.volume import Volume
from bids_app.perfusion.acquisition import Acquisition
from bids_app.perfusion.alignment import Alignment, Head
from bids_app.perfusion.masks import head_mask, mean_within, mostly, widened
from bids_app.perfusion.motion import Motion
from bids_app.perfusion.subtraction import Differences

BACKGROUND_GAP_MM = 12.0
LEAST_BACKGROUND_VOXELS = 100


def signal_to_noise(difference: Volume, reference: Volume, grey: np.ndarray) -> float:
    """The mean difference in grey matter over its SD in the background (Bron 2014, eq. 1). NaN if that is blanked."""
    outside = ~widened(head_mask(reference), reference.grid.spacing, BACKGROUND_GAP_MM)
    background = difference.data[outside & np.isfinite(difference.data) & (reference.data != 0)]
    if len(background) < LEAST_BACKGROUND_VOXELS or not background.std():
        return np.nan
    return mean_within(difference.data, grey) / float(background.std())


def flow_metrics(cbf: np.ndarray, fractions: np.ndarray) -> dict[str, float]:
    grey, white = mostly(fractions[..., 0]), mostly(fractions[..., 1])
    in_grey, in_white = mean_within(cbf, grey), mean_within(cbf, white)
    return {
        "GreyMatterCBF": in_grey,
        "WhiteMatterCBF": in_white,
        "GreyWhiteRatio": in_grey / in_white if in_white > 0 else np.nan,
        "SpatialCoV": mean_within((cbf - in_grey) ** 2, grey) ** 0.5 / in_grey if in_grey > 0 else np.nan,
        "NegativeFraction": mean_within(np.where(np.isfinite(cbf), cbf < 0, np.nan), grey),
    }


def series_metrics(acquisition: Acquisition, motion: Motion, differences: Differences) -> dict[str, float]:
    return {
        "MeanFramewiseDisplacement": float(motion.framewise_mm.mean()) if motion.poses else np.nan,
        "MaxDisplacement": float(motion.displacement_mm.max()) if motion.poses else np.nan,
        "Pairs": sum(len(timing.controls) for timing in acquisition.timings),
        "OutlierPairs": len(differences.outliers),
    }


def fit_metrics(alignment: Alignment, head: Head, fractions: Volume, measured: np.ndarray) -> dict[str, float]:
    covered_ml = fractions.data[measured, 0].sum() * fractions.grid.voxel_ml * np.linalg.det(alignment.matrix)
    return {
        "Alignment": alignment.score,
        "BrainOverlap": alignment.overlap,
        "Coverage": min(float(covered_ml / (head.gm.data.sum() * head.gm.grid.voxel_ml)), 1.0),
    }
