"""The change of volumes between two T1w scans of one head, from top to bottom."""

from collections.abc import Mapping, Sequence

import numpy as np

from bids_app.anatomy.volumes import sum_rows
from bids_app.change.borders import Borders
from bids_app.change.deformation import ImagePair
from bids_app.change.halfway import Matrices, fit_affine, rigid_start, volume_ratio
from bids_app.change.mixing import Mixing
from bids_app.change.nodes import STRIDE
from bids_app.change.pair import LEAST_LIKENESS, PairChange
from bids_app.change.scans import PreparedScan, VisitScan
from bids_app.imaging.arrays import dilated, eroded
from bids_app.imaging.filters import gaussian
from bids_app.imaging.jit import serial_blas
from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, apply_matrix, scaling
from bids_app.quantities import HEAD_SIZE
from bids_app.templates.builtin import label_table
from bids_app.templates.structures import LABEL_LIMIT, LABELS, labels_of

FINEST_MM, SPACING_PER_VOXEL = 1.0, 0.75  # the halfway grid is a little finer than a coarse scan
MARGIN_MM = 3.0
SURVEY_MM, SKULL_STEPS = 2.0, 4  # the skull is sought within this many such voxels of the intracranial mask
BRAIN_SAMPLES, SKULL_SAMPLES, LEAST_SKULL_SHARE = 15_000, 40_000, 0.3
BRAIN_SIGMA_MM, SKULL_SIGMA_MM = 1.5, 1.0
RIM_SIGMA_MM = 2.5
DENOISING_SIGMA = 0.4  # voxels
COARSE_STEPS, MIDDLE_STEPS, FINE_STEPS = 5, 4, 3
MAP_SIGMA_MM = 3.0
OUTER_CSF = LABELS["extraventricular_csf"]

Scans = tuple[PreparedScan, PreparedScan]


@serial_blas()
def measure_pair(first: VisitScan, second: VisitScan, same_person: bool = False) -> PairChange:
    """Measure the change between two scans, unless they are of two people and `same_person` does not overrule that."""
    spacing = max(FINEST_MM, *(SPACING_PER_VOXEL * np.cbrt(1000 * s.image.grid.voxel_ml) for s in (first, second)))
    start = rigid_start(first.template_to_scan, second.template_to_scan)
    scans = (
        PreparedScan.of(first, second.image.grid, start[1] @ np.linalg.inv(start[0]), spacing),
        PreparedScan.of(second, first.image.grid, start[0] @ np.linalg.inv(start[1]), spacing),
    )

    survey = _grid(scans, start, SURVEY_MM, MARGIN_MM + SKULL_STEPS * SURVEY_MM)
    labels, scanned = _labels_and_coverage(scans, start, survey)
    inside = eroded((labels[0] > 0) & (labels[1] > 0) & scanned, 2)
    matrices = _fit(scans, start, survey, inside, BRAIN_SAMPLES, BRAIN_SIGMA_MM)

    grid = _grid(scans, matrices, spacing, MARGIN_MM)
    stripped = first.skull_stripped or second.skull_stripped
    fine, labels = _image_pair(scans, matrices, grid, stripped)
    middle = fine.halved()
    coarse = middle.halved()
    shifts = middle.refined(coarse.fit(coarse.at_rest(), COARSE_STEPS))
    likeness, aligned = middle.likeness(shifts), matrices[1] @ np.linalg.inv(matrices[0])
    if not (likeness >= LEAST_LIKENESS or same_person):
        return PairChange(likeness, aligned)

    shifts = fine.refined(middle.fit(shifts, MIDDLE_STEPS))
    labels = fine.labels_halfway(labels[0], labels[1], shifts)
    borders = Borders(labels, LABEL_LIMIT)
    shifts = fine.fit(shifts, FINE_STEPS, borders)
    left = fine.remainder(shifts)
    mixing = Mixing(left, labels)

    skull_ratio = np.nan if stripped else _skull_ratio(scans, matrices, survey)
    scale = volume_ratio(matrices) / np.nan_to_num(skull_ratio, nan=1.0)
    earlier, later = _sizes(borders.voxels, borders.growth(shifts) + mixing.growth(labels, LABEL_LIMIT), scale)
    # The skull is the ruler: fluid takes whatever room the brain gives up. Without it, that fluid was not scanned.
    later[OUTER_CSF] += earlier.sum() - later.sum() if np.isfinite(skull_ratio) else np.nan
    log_ratios = _log_ratios(sum_rows(earlier), sum_rows(later))
    log_ratios[HEAD_SIZE] = 0.0 if np.isfinite(skull_ratio) else np.nan
    for name, atlas in first.atlases.items():
        if (other := second.atlases.get(name)) and other.regions == atlas.regions:
            one, two = _placed((atlas.labels, other.labels), matrices, grid)
            limit = 1 + max(int(one.max()), int(two.max()), *map(max, atlas.regions.values()))
            own = Borders(halfway := fine.labels_halfway(one, two, shifts), limit)
            sizes = _sizes(own.voxels, own.growth(shifts) + mixing.growth(halfway, limit), scale)
            regions = {f"{name}_{region}": list(members) for region, members in atlas.regions.items()}
            log_ratios |= _log_ratios(*({row: size[at].sum() for row, at in regions.items()} for size in sizes))
    voxel_mm = float(max(scan.image.grid.spacing.max() for scan in (first, second)))
    percent_map = _percent_map(shifts, scale, grid, matrices[0], first.labels)
    return PairChange(likeness, aligned, log_ratios, skull_ratio, left.mismatch_mm, voxel_mm, percent_map)


def _grid(scans: Scans, matrices: Matrices, spacing_mm: float, margin_mm: float) -> Grid:
    """Return a grid of the halfway space around both intracranial masks. Its voxels lie at multiples of the spacing."""
    points = np.vstack([apply_matrix(np.linalg.inv(m), scan.outline) for scan, m in zip(scans, matrices, strict=True)])
    low, high = np.floor((points.min(axis=0) - margin_mm) / spacing_mm), (points.max(axis=0) + margin_mm) / spacing_mm
    return Grid(tuple(np.ceil(high - low + 1).astype(int).tolist()), scaling(spacing_mm, spacing_mm * low))


def _placed(volumes: Sequence[Volume], matrices: Matrices, grid: Grid) -> list[np.ndarray]:
    return [resample(own, grid, Transform(m), order=0).data for own, m in zip(volumes, matrices, strict=True)]


def _labels_and_coverage(scans: Scans, matrices: Matrices, grid: Grid) -> tuple[list[np.ndarray], np.ndarray]:
    """Return both scans' labels on a grid of the halfway space, and where both hold something."""
    one, other = _placed([scan.scanned for scan in scans], matrices, grid)
    return _placed([scan.labels for scan in scans], matrices, grid), one & other


def _fit(scans: Scans, start: Matrices, grid: Grid, mask: np.ndarray, samples: int, sigma_mm: float) -> Matrices:
    # Points off the lattice keep interpolation from favouring any pose.
    generator, voxels = np.random.default_rng(0), np.argwhere(mask)
    jitter = generator.uniform(-0.5, 0.5, (*grid.shape, 3))
    chosen = generator.random(grid.shape)[mask] < samples / len(voxels)
    points = apply_matrix(grid.affine, (voxels + jitter[mask])[chosen])
    return fit_affine(scans[0].smoothed(sigma_mm), scans[1].smoothed(sigma_mm), start, points)


def _skull_ratio(scans: Scans, matrices: Matrices, grid: Grid) -> float:
    """Return the ratio of the skull's volumes, or NaN if too little of it is in both scans."""
    labels, scanned = _labels_and_coverage(scans, matrices, grid)
    cavity = (labels[0] > 0) | (labels[1] > 0)
    brain = np.any([(own > 0) & (own != OUTER_CSF) for own in labels], axis=0)
    shell = dilated(cavity, SKULL_STEPS) & ~cavity & ~dilated(brain, 2)
    usable = shell & eroded(scanned, 2)
    if np.count_nonzero(usable) <= LEAST_SKULL_SHARE * np.count_nonzero(shell):
        return np.nan
    return volume_ratio(_fit(scans, matrices, grid, usable, SKULL_SAMPLES, SKULL_SIGMA_MM))


def _image_pair(scans: Scans, matrices: Matrices, grid: Grid, stripped: bool) -> tuple[ImagePair, list[np.ndarray]]:
    """Resample both scans, once each, onto a grid of the halfway space; and their labels too."""
    labels, scanned = _labels_and_coverage(scans, matrices, grid)
    cavity, spacing = (labels[0] > 0) | (labels[1] > 0), float(grid.spacing[0])
    first, second = (
        gaussian(scan.on(grid, m, dilated(cavity, 3)), DENOISING_SIGMA) for scan, m in zip(scans, matrices, strict=True)
    )
    # Beside a cut, an edge is seen from one side only, and its shift cannot be told from a change of brightness.
    scanned = eroded(scanned, 2)
    depth = np.clip(2 * gaussian(scanned, RIM_SIGMA_MM / spacing) - 1, 0, 1)
    thin = label_table((0, OUTER_CSF, *labels_of("cortex", "cerebellar_grey")))
    # A stripped scan has been through other software, whose bias correction leaves fine marks in the cortex too.
    steady = ~dilated(thin[labels[0]] | thin[labels[1]]) | stripped
    return ImagePair(first, second, (cavity & scanned) * depth**2, steady, spacing), labels


def _sizes(voxels: np.ndarray, growth: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the size of each label at both visits, in one arbitrary unit. Label 0 has none."""
    half = growth / 2
    half[0] = 0
    return (voxels - half) / np.sqrt(scale), (voxels + half) * np.sqrt(scale)


def _log_ratios(earlier: Mapping[str, float], later: Mapping[str, float]) -> dict[str, float]:
    return {
        name: float(np.log(later[name] / size)) if size > 0 and later[name] > 0 else np.nan
        for name, size in earlier.items()
    }


def _percent_map(shifts: np.ndarray, scale: float, grid: Grid, to_first: np.ndarray, labels: Volume) -> Volume:
    divergence = np.sum([np.gradient(shifts[..., axis], STRIDE, axis=axis) for axis in range(3)], axis=0)
    percent = 100 * (scale * np.exp(gaussian(divergence, MAP_SIGMA_MM / (STRIDE * grid.spacing))) - 1)
    placed = resample(Volume(percent, to_first @ grid.affine @ scaling(STRIDE)), labels.grid)
    return placed.with_data(placed.data * (labels.data > 0))
