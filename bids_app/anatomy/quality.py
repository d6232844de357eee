"""Whether a T1w scan could be measured, and how well. docs/anatomy.md gives each metric and its limits."""

from dataclasses import dataclass

import numpy as np

from bids_app.anatomy.head import Head
from bids_app.anatomy.tissue import TissueContrast, Tissues
from bids_app.anatomy.volumes import sum_rows
from bids_app.errors import DataError
from bids_app.imaging.arrays import dilated, eroded
from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.quality import Quality
from bids_app.imaging.resample import coarsen, resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume, apply_matrix
from bids_app.templates.builtin import Template
from bids_app.templates.structures import LABEL_LIMIT, labels_of

COARSEST_VOXEL_MM = 2.5
PROBE_MM = 3.0
HEAD_SIZES = (0.6, 1.25)  # along any axis, as a multiple of the template's
MOST_STRETCH = 1.45  # the largest of those over the smallest
LEAST_WHITE_TO_GREY = 1.04
LEAST_SIMILARITY = 1.03
LEAST_NOISE = 0.005  # of white matter, which some programs flatten to one value
LEAST_COVERAGE, WHOLE_COVERAGE = 0.9, 0.985
FIT_FAILS, FIT_WARNS = 0.66, 0.75
# (fail below, warn below, warn above, fail above); the warning limits are wide enough for severe dementia.
PLAUSIBLE_ICV_ML = (800.0, 950.0, 2150.0, 2700.0)
PLAUSIBLE_PERCENT = {
    "total_gm": ("Grey matter", (20, 30, 60, 70)),
    "total_wm": ("White matter", (12, 22, 46, 58)),
    "hippocampus": ("The hippocampus", (0.05, 0.18, 0.8, 1.2)),
}


@dataclass(frozen=True)
class Limit:
    """The values of a metric beyond which a scan warns and fails. Low values are bad if `fails` is the lower."""

    metric: str
    warns: float
    fails: float  # at about this, some main volume is a tenth wrong
    reason: str

    def is_past(self, value: float, limit: float) -> bool:
        return value < limit if self.fails < self.warns else value > limit


FINE_METRICS = ("Ringing", "Sharpness")  # they mean nothing in voxels that are too coarse for volumes
LIMITS = (
    Limit("Ringing", 2.3, 4.0, "The white matter shows ripples, which suggests motion."),
    Limit("BackgroundArtefact", 0.25, np.inf, "The background shows ghosts, which suggests motion."),
    Limit("Sharpness", 0.595, 0.575, "The scan is blurred: it may have been smoothed, or resampled from thick slices."),
    Limit("CNR", 2.0, 1.2, "Grey and white matter are hard to tell apart: the scan is noisy or has little contrast."),
    Limit("Saturation", 0.1, 0.4, "The white matter is saturated: its intensities are clipped. Use the original scan."),
    Limit(
        "Blanked", 0.02, 0.1, "Parts of the brain are blank: dark intensities may be clipped. Use the original scan."
    ),
    Limit("Enhancement", 0.4, 1.5, "Vessels or dura are bright, which suggests a contrast agent. Use a scan without."),
    Limit("IntensitySteps", 16, 8, "The brain has very few different intensities. Use the original scan."),
    Limit("GreyLevel", 0.35, 0.25, "Grey matter is nearly as dark as CSF: the intensities may have been remapped."),
    Limit("GreyLevel", 0.74, 0.85, "Grey matter is nearly as bright as white matter, so their border is unsure."),
    Limit("BiasRange", 3.0, np.inf, "The brightness is very uneven, and may not be fully corrected."),
)


@dataclass(frozen=True, eq=False)
class Probe:
    """The scan's intensity at evenly spread points of the template's brain; NaN outside the field of view."""

    values: np.ndarray
    labels: np.ndarray
    distances: np.ndarray

    @classmethod
    def of(cls, image: Volume, template_to_scan: Transform, template: Template) -> "Probe":
        grid = template.labels.grid.with_spacing(PROBE_MM)
        labels, distances = (
            resample(known, grid, order=0).data for known in (template.labels, template.signed_distance)
        )
        inside = labels > 0
        voxels = apply_matrix(np.linalg.inv(image.affine), template_to_scan.on_grid(grid)[inside])
        return cls(interpolate(image.data, voxels, fill=np.nan), labels[inside], distances[inside])

    def median(self, labels: tuple[int, ...]) -> float:
        values = self.values[np.isin(self.labels, labels) & (self.values > 0)]
        return float(np.median(values)) if values.size else np.nan

    def coverage(self) -> dict[str, float]:
        """Return the share of each region that was scanned. Zeros well within the brain count as not scanned."""
        missing = np.isnan(self.values) | ((self.values == 0) & (self.distances < -10))
        missing &= ~np.isin(self.labels, labels_of("ventricle", "csf")) | np.isnan(self.values)
        lost, whole = (sum_rows(np.bincount(self.labels, counted, LABEL_LIMIT)) for counted in (missing, None))
        return {name: 1 - lost[name] / max(whole[name], 1) for name in whole}


def require_t1w_brain(head: Head, template: Template) -> None:
    """Stop where no map would mean anything."""
    probe = Probe.of(head.image, Transform(head.from_template), template)
    sizes = np.linalg.svd(head.from_template[:3, :3], compute_uv=False)
    covered = probe.coverage()["icv"]
    if covered < LEAST_COVERAGE:
        raise DataError(
            f"only {covered:.0%} of the brain was found in the image. It covers part of the brain or none, or its "
            "header has the wrong voxel size. Use a scan of the whole head."
        )
    head_shaped = sizes.min() >= HEAD_SIZES[0] and sizes.max() <= min(HEAD_SIZES[1], MOST_STRETCH * sizes.min())
    if head.similarity < LEAST_SIMILARITY or not head_shaped:
        raise DataError(
            "no whole brain was found. The image is noise, a phantom or a part of a head, or its header has the wrong "
            "orientation or voxel size. Look at it in a viewer, and convert it from DICOM again."
        )
    white, grey, fluid = (probe.median(labels_of(kind)) for kind in ("white", "cortex", "ventricle"))
    if not (white > LEAST_WHITE_TO_GREY * grey and white > fluid):
        raise DataError(
            "its contrast is not that of a T1w scan: white matter is not brighter than grey matter and CSF. "
            "It may be a T2w or FLAIR scan. Check which series was converted."
        )


def _artefact_share(head: Head, template: Template) -> float:
    """Return the share of the air above the ears that holds structured signal, such as ghosts (after Mortamet 2009)."""
    image = coarsen(head.image, 2.0)
    to_template = Transform(np.linalg.inv(head.from_template))
    signed_distance = resample(template.signed_distance, image.grid, to_template, fill=None).data
    brain = np.median(image.data[signed_distance < 0])
    head_mask = dilated(image.data > 0.4 * brain, 3)
    air = (signed_distance > 19) & (to_template.on_grid(image.grid)[..., 2] > 0) & ~head_mask & (image.data > 0)
    if np.count_nonzero(air) < 1000:
        return np.nan
    floor, median = np.percentile(image.data[air], [16, 50])
    raised = air & (image.data > max(median + 3 * (median - floor), 0.05 * brain))
    return float(np.count_nonzero(dilated(eroded(raised))) / np.count_nonzero(air))


def measure_quality(
    head: Head,
    tissues: Tissues,
    contrast: TissueContrast,
    bias: Volume,
    template_to_scan: Transform,
    template: Template,
) -> dict[str, float]:
    grid = template.t1w.grid.with_spacing(PROBE_MM)
    inside = resample(template.signed_distance, grid).data < -3
    warped = np.clip(resample(tissues.level, grid, template_to_scan).data[inside], 0, 2.5)
    field = np.percentile(resample(bias, grid, template_to_scan, fill=None).data[inside], [1, 99])
    noise = max(contrast.white_sd, LEAST_NOISE * contrast.white)
    return {
        "SNR": contrast.white / noise,
        "CNR": (contrast.white - contrast.grey) / (np.sqrt(2) * noise),
        "BackgroundArtefact": np.nan if head.skull_stripped else _artefact_share(head, template),
        "BiasRange": field[1] / field[0],
        "AffineSimilarity": head.similarity,
        "TemplateFit": np.corrcoef(warped, resample(template.t1w, grid).data[inside])[0, 1],
        "SmallestJacobian": template_to_scan.jacobian(grid)[inside].min(),
    }


def judge(
    metrics: dict[str, float], volumes: dict[str, float], coverage: dict[str, float], head: Head
) -> tuple[Quality, dict[str, float]]:
    """Return the verdict of quality control, and the volumes with NaN for each that cannot be trusted."""
    failures: list[str] = []
    warnings: list[str] = []
    voxel_mm = float(head.image.grid.spacing.max())
    too_coarse = voxel_mm > COARSEST_VOXEL_MM + 1e-3
    cut = [name for name, share in coverage.items() if share < WHOLE_COVERAGE]
    if not metrics["TemplateFit"] >= FIT_WARNS:
        (warnings if metrics["TemplateFit"] >= FIT_FAILS else failures).append(
            f"The template fits poorly (correlation {metrics['TemplateFit']:.2f}). Look for motion, a large lesion, "
            "or a header with the wrong orientation."
        )
    for limit in LIMITS:
        if limit.is_past(metrics[limit.metric], limit.warns) and not (too_coarse and limit.metric in FINE_METRICS):
            (failures if limit.is_past(metrics[limit.metric], limit.fails) else warnings).append(limit.reason)
    checks = [("The intracranial volume is {:.0f} mL", volumes["icv"], PLAUSIBLE_ICV_ML)]
    for name, (words, limits) in ({} if too_coarse else PLAUSIBLE_PERCENT).items():
        checks.append((words + " is {:.2g}% of the intracranial volume", 100 * volumes[name] / volumes["icv"], limits))
    for sentence, value, (lowest, low, high, highest) in checks:
        if not lowest <= value <= highest:
            failures.append(f"{sentence.format(value)}, which no adult has. Check the scan and its voxel size.")
        elif not low <= value <= high:
            warnings.append(f"{sentence.format(value)}, which is very unusual. Check the outlines.")
    cautions = {
        f"Voxels of {voxel_mm:.1f} mm are too coarse for volumes; the limit is {COARSEST_VOXEL_MM} mm.": too_coarse,
        "The scan is skull-stripped, so its intracranial volume is an estimate.": head.skull_stripped,
        f"The scan cuts off part of the brain, so {len(cut)} volumes are not given.": bool(cut),
    }
    warnings += [sentence for sentence, applies in cautions.items() if applies]
    trusted = {name: np.nan if failures or too_coarse or name in cut else ml for name, ml in volumes.items()}
    every = {name: float(value) for name, value in metrics.items()} | {"Coverage": coverage["icv"]}
    return Quality(tuple(failures), tuple(warnings), every), trusted
