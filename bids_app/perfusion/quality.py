"""The quality metrics of an ASL scan, under the names of its QC file, and the verdict that follows from them."""

from collections.abc import Iterator, Mapping

import numpy as np

from bids_app.imaging.quality import Quality
from bids_app.imaging.volume import Volume
from bids_app.perfusion.acquisition import Acquisition
from bids_app.perfusion.alignment import Alignment, TargetAnatomy
from bids_app.perfusion.masks import head_mask, mean_within, mostly, widened
from bids_app.perfusion.motion import Motion
from bids_app.perfusion.subtraction import Differences

# Mean grey matter flow in mL/100 g/min, before partial volume correction. Healthy adults have about 40 to 100.
LIVING_FLOW = (10.0, 160.0)
USUAL_FLOW = (30.0, 110.0)
LEAST_GREY_WHITE_RATIO = 1.1
MOST_SPATIAL_COV = 1.0
MOST_NEGATIVE = 0.15
NOISE_NEGATIVE = 0.4  # noise alone makes half the voxels negative
MOST_FRAMEWISE_MM = 1.0
MOST_OUTLIERS = 0.2
LEAST_COVERAGE = 0.6
FAILED_ALIGNMENT, DOUBTFUL_ALIGNMENT = 0.1, 0.2
FAILED_OVERLAP, DOUBTFUL_OVERLAP = 0.6, 0.8
# `DetailMatch` over `TemplateDetailMatch`. Real scans had about 2 with their own T1w, and up to 1 with a stranger's.
STRANGER_DETAIL, DOUBTFUL_DETAIL = 0.85, 1.15
LEAST_TEMPLATE_DETAIL = 0.1  # below this, both are mostly chance
MIRRORED = (
    "The scan fits the anatomy far better back to front or upside down, so its header has the wrong orientation. "
    "Convert it from DICOM again."
)
BACKGROUND_GAP_MM = 12.0
LEAST_BACKGROUND_VOXELS = 100


def judge(
    metrics: Mapping[str, float], acquisition: Acquisition, why_relative: str, is_template: bool, mirrored: bool
) -> Quality:
    """Return the verdict of quality control. `why_relative` is empty if flow is absolute."""
    failures = (MIRRORED,) if mirrored else tuple(_failures(metrics, acquisition, not why_relative))
    warnings = [*acquisition.cautions, *(() if failures else _warnings(metrics, not why_relative))]
    if why_relative:
        warnings.append(f"Flow is relative to grey matter, not absolute: {why_relative}.")
        metrics = {**metrics, "GreyMatterCBF": np.nan, "WhiteMatterCBF": np.nan}
    if is_template:
        warnings.append(
            "With no usable T1w scan, the tissue maps and regions are the template's, and atrophy reads as low flow."
        )
    return Quality(failures, tuple(warnings), metrics)


def _failures(metrics: Mapping[str, float], acquisition: Acquisition, absolute: bool) -> Iterator[str]:
    flow = metrics["GreyMatterCBF"]
    if not abs(flow) > 0:
        yield "The map is empty: there is no difference between control and label, or no grey matter has an M0."
    elif flow < 0 and metrics["NegativeFraction"] > 1 - NOISE_NEGATIVE:
        yield "The mean difference is negative: control and label are probably swapped. Check aslcontext.tsv."
    elif flow < 0 or metrics["NegativeFraction"] > NOISE_NEGATIVE:
        yield (
            f"{metrics['NegativeFraction']:.0%} of grey matter has negative flow, as noise would. Labelling probably "
            "failed, or aslcontext.tsv has the wrong order."
        )
    elif absolute and not LIVING_FLOW[0] <= flow <= LIVING_FLOW[1]:
        yield f"Grey matter flow is {flow:.4g} mL/100 g/min, which no living brain has. {_cause(flow, acquisition)}"
    elif metrics["Alignment"] < FAILED_ALIGNMENT or metrics["BrainOverlap"] < FAILED_OVERLAP:
        yield (
            "The scan does not fit the anatomy. Check that both images show this person's brain, and that their "
            "headers give the right orientation."
        )
    elif _detail_ratio(metrics) < STRANGER_DETAIL:
        yield (
            "The T1w scan is probably another person's: its folds fit this scan worse than the template's do. Check "
            "that both images are this person's, and that neither has left and right swapped."
        )


def _detail_ratio(metrics: Mapping[str, float]) -> float:
    """Return how much better the anatomy explains the scan's detail than the template does; NaN if that is unknown."""
    by_template = metrics["TemplateDetailMatch"]
    return metrics["DetailMatch"] / by_template if by_template >= LEAST_TEMPLATE_DETAIL else np.nan


def _cause(flow: float, acquisition: Acquisition) -> str:
    if acquisition.content == "cbf":
        return "The map is probably not in its stated Units: some Siemens scanners store ten times the flow."
    if flow < LIVING_FLOW[0]:
        return "Labelling may have failed, or M0 is on a larger scale than the series; if so, give --m0-scale below 1."
    if acquisition.m0.source == "control":
        return "The controls served as M0: if they were background suppressed, correct BackgroundSuppression."
    if flow > 20 * np.mean(USUAL_FLOW) or acquisition.ge_spiral:
        return (
            "The difference is on a larger scale than M0. GE's carries 32 times the number of excitations, often 96: "
            "state Manufacturer and NumberOfExcitations, or give the factor as --m0-scale."
        )
    return "M0 is on a smaller scale than the series, by 10 or 5 in some Siemens sequences: give that as --m0-scale."


def _warnings(metrics: Mapping[str, float], absolute: bool) -> Iterator[str]:
    flow, outliers = metrics["GreyMatterCBF"], metrics["OutlierPairs"]
    if absolute and flow < USUAL_FLOW[0]:
        yield f"Grey matter flow is low ({flow:.0f} mL/100 g/min): disease, late arrival or poor labelling."
    if absolute and flow > USUAL_FLOW[1]:
        yield f"Grey matter flow is high for an adult ({flow:.0f} mL/100 g/min). Check the scale of M0."
    if metrics["GreyWhiteRatio"] < LEAST_GREY_WHITE_RATIO:
        yield f"Grey matter has only {metrics['GreyWhiteRatio']:.2f} times the flow of white matter."
    if metrics["SpatialCoV"] > MOST_SPATIAL_COV:
        yield f"Flow is very uneven (spatial CoV {metrics['SpatialCoV']:.2f}): noise, or label still in the arteries."
    if metrics["NegativeFraction"] > MOST_NEGATIVE:
        yield f"{metrics['NegativeFraction']:.0%} of grey matter has negative flow: the scan is noisy."
    if metrics["MeanFramewiseDisplacement"] > MOST_FRAMEWISE_MM:
        yield f"The head moved {metrics['MeanFramewiseDisplacement']:.1f} mm from volume to volume, on average."
    if outliers > MOST_OUTLIERS * metrics["Pairs"]:
        yield f"{outliers:.0f} of {metrics['Pairs']:.0f} pairs were left out as outliers."
    if metrics["Coverage"] < LEAST_COVERAGE:
        yield f"The scan covers {metrics['Coverage']:.0%} of the grey matter."
    if metrics["Alignment"] < DOUBTFUL_ALIGNMENT or metrics["BrainOverlap"] < DOUBTFUL_OVERLAP:
        yield "The alignment with the anatomy is doubtful. Look at it in the report."
    if _detail_ratio(metrics) < DOUBTFUL_DETAIL:
        yield "The T1w scan's folds fit this scan no better than the template's do. Check that it is this person's."


def signal_to_noise(difference: Volume, reference: Volume, grey: np.ndarray) -> float:
    """Return the mean difference in grey matter over its SD in the background (Bron 2014, eq. 1).

    NaN if that is blanked.
    """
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


def fit_metrics(alignment: Alignment, head: TargetAnatomy, fractions: Volume, measured: np.ndarray) -> dict[str, float]:
    covered_ml = fractions.data[measured, 0].sum() * fractions.grid.voxel_ml * np.linalg.det(alignment.matrix)
    return {
        "Alignment": alignment.score,
        "BrainOverlap": alignment.overlap,
        "Coverage": min(float(covered_ml / (head.gm.data.sum() * head.gm.grid.voxel_ml)), 1.0),
    }
