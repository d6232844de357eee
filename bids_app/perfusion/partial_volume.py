"""Partial volume correction by local linear regression (Asllani 2008), in 3 x 3 x 3 voxels as in Bron 2014.

`fractions` are (x, y, z, 3): the share of grey matter, white matter and CSF in each ASL voxel.
"""

import itertools

import numpy as np

from bids_app.imaging.filters import FWHM_PER_SIGMA, box_mean, smooth
from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, scaling

SAMPLE_SPACING_MM = 1.4  # between the points that are averaged within an ASL voxel
NEIGHBOURS = 27
LEAST_FRACTION = 0.1  # of a tissue in a voxel that gets a value for it
LEAST_EVIDENCE = 0.25  # in pure voxels; at this, an estimate has twice the noise of one pure voxel
RIDGE = 1e-3  # in pure voxels: lets a tissue that is absent drop out of the equations
M0_SPREAD = 0.4  # the SD of the tissues' M0 about the neighbourhood's, as a share of it
M0_RANGE = (0.5, 2.0)  # of a tissue's M0, over the neighbourhood's
WHOLLY_INSIDE = 0.9  # the rest of a voxel is skull or scalp, whose M0 is not modelled

BLUR_STEP_MM = 1.0
LARGEST_BLUR_MM = 16.0
BLUR_WINDOW_MM = 12.0  # half the width of the patches over which flow is taken as even
BLUR_GAIN = 0.005  # the share of the misfit that one more step of blur must remove


def average_over_voxels(maps: Volume, grid: Grid, to_maps: np.ndarray) -> Volume:
    """Return the mean of `maps` (x, y, z, channel) over each voxel of `grid`. `to_maps` takes its points to theirs."""
    counts = np.ceil(grid.spacing / max(SAMPLE_SPACING_MM, maps.grid.spacing.min() / 2)).astype(int)
    offsets = list(itertools.product(*((np.arange(count) + 0.5) / count - 0.5 for count in counts)))
    total = np.zeros(grid.shape + maps.data.shape[3:], np.float32)
    for offset in offsets:
        total += resample(maps, Grid(grid.shape, grid.affine @ scaling(1.0, np.array(offset))), Transform(to_maps)).data
    return Volume(total / len(offsets), grid.affine)


def blur(fractions: Volume, fwhm_mm: np.ndarray) -> Volume:
    return smooth(fractions, fwhm_mm / FWHM_PER_SIGMA)


def stated_blur(resolution_mm: tuple[float, ...] | None, grid: Grid) -> np.ndarray:
    """Return the full width at half maximum (3,), in mm, that takes voxels of this grid to the acquired resolution."""
    return np.sqrt(np.maximum(np.square(resolution_mm or 0.0) - grid.spacing**2, 0))


def measure_blur(flow: np.ndarray, fractions: Volume, least_mm: np.ndarray, slice_axis: int) -> np.ndarray:
    """Estimate the blur (3,), `least_mm` or more, with which the tissue maps best explain `flow`, which is NaN where
    unknown.

    Sidecars often state the reconstructed voxel as the acquired one, and never state the blur of a long echo train.
    """
    tissue = fractions.with_data(np.ascontiguousarray(fractions.data[..., :2]))
    radius = np.maximum(np.rint(BLUR_WINDOW_MM / fractions.grid.spacing), 1).astype(int)
    through = np.arange(3) == slice_axis
    # A sampled Gaussian narrower than this does next to nothing, so smaller steps would look like no gain.
    first_step = fractions.grid.spacing
    fwhm, misfit = least_mm, _misfit(flow, blur(tissue, least_mm).data, radius)
    while True:
        wider = np.minimum(np.maximum(fwhm + BLUR_STEP_MM, first_step), np.maximum(fwhm, LARGEST_BLUR_MM))
        trials = [np.where(axes, wider, fwhm) for axes in (through, ~through)]
        misfits = [_misfit(flow, blur(tissue, trial).data, radius) for trial in trials]
        if not min(misfits) < misfit * (1 - BLUR_GAIN):
            return fwhm
        fwhm, misfit = trials[int(np.argmin(misfits))], min(misfits)


def _misfit(flow: np.ndarray, tissue: np.ndarray, radius: np.ndarray) -> float:
    """Return the residual sum of squares of local regressions of `flow` on the two tissues."""
    known = np.isfinite(flow)
    grey, white, y = tissue[..., 0] * known, tissue[..., 1] * known, np.where(known, flow, 0)
    products = np.stack([grey * grey, grey * white, white * white, grey * y, white * y, y * y], axis=-1)
    gg, gw, ww, gy, wy, yy = box_mean(products, radius)[known].T.astype(float)
    gg, ww = gg + 1e-6, ww + 1e-6
    return float(np.sum(yy - (ww * gy**2 - 2 * gw * gy * wy + gg * wy**2) / (gg * ww - gw**2)))


def tissue_flows(flow: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Estimate the flow of pure grey and of pure white matter, (x, y, z, 2). CSF has none.

    NaN where the voxel has no flow or too little of the tissue, or its neighbours cannot tell the tissues apart.
    """
    known = np.isfinite(flow)
    gram, moments, _ = _normal_equations(flow, fractions[..., :2], known, known)
    inverse = np.linalg.inv(gram + RIDGE * np.eye(2))
    evidence = 1 / np.diagonal(inverse, axis1=1, axis2=2)
    usable = (evidence >= LEAST_EVIDENCE) & (fractions[known][:, :2] >= LEAST_FRACTION)
    flows = np.full((*flow.shape, 2), np.nan, np.float32)
    flows[known] = np.where(usable, np.einsum("nij,nj->ni", inverse, moments), np.nan)
    return flows


def tissue_m0(m0: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Estimate the M0 of pure grey and of pure white matter, (x, y, z, 2), from the unsmoothed `m0`. NaN where unknown.

    Three tissues are hard to tell apart in 27 voxels, so each is drawn towards their common M0, and the more so the
    worse the regression fits.
    """
    known = np.isfinite(m0)
    used = known & (fractions.sum(axis=-1) >= WHOLLY_INSIDE)
    wanted = known & (box_mean(used, 1) > 0)
    gram, moments, squares = _normal_equations(m0, fractions, used, wanted)
    count = gram.sum(axis=(1, 2))  # the fractions of a voxel add up to about 1
    common = (moments.sum(axis=1) / count)[:, None]

    def fit(ridge: np.ndarray) -> np.ndarray:
        return np.linalg.solve(gram + ridge[..., None] * np.eye(3), (moments + ridge * common)[..., None])[..., 0]

    free = fit(np.full_like(common, RIDGE))
    residual = squares - np.einsum("ni,ni->n", free, 2 * moments - np.einsum("nij,nj->ni", gram, free))
    noise = np.maximum(residual, 0) / np.maximum(count - 3, 1)
    fitted = fit(RIDGE + noise[:, None] / (M0_SPREAD * common) ** 2)[:, :2]
    pure = np.full((*m0.shape, 2), np.nan, np.float32)
    pure[wanted] = np.where((fitted > M0_RANGE[0] * common) & (fitted < M0_RANGE[1] * common), fitted, np.nan)
    return pure


def _normal_equations(
    image: np.ndarray, fractions: np.ndarray, used: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return X'X (n, tissues, tissues), X'y (n, tissues) and y'y (n,) over the `used` neighbours of each `wanted`
    voxel.
    """
    columns = np.where(used[..., None], np.concatenate([fractions, image[..., None]], axis=-1), 0).astype(np.float32)
    columns = np.pad(columns, [(1, 1)] * 3 + [(0, 0)])  # beyond the edge there are no neighbours
    products = columns[..., None] * columns[..., None, :]
    sums = box_mean(products.reshape(*columns.shape[:3], -1), 1)[1:-1, 1:-1, 1:-1][wanted].astype(float) * NEIGHBOURS
    sums = sums.reshape(-1, *products.shape[3:])
    return sums[:, :-1, :-1], sums[:, :-1, -1], sums[:, -1, -1]
