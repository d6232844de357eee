"""The bias field, fitted by EM to four classes with template priors (Schmitter 2015, A.2.2).

A polynomial takes the broad trend. A local mean of what is left takes what coils and high fields add to it.
"""

from dataclasses import dataclass

import numpy as np

from bids_app.imaging.arrays import dilated
from bids_app.imaging.filters import gaussian
from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.resample import coarsen, resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, apply_matrix
from bids_app.templates.builtin import Template
from bids_app.templates.structures import both_sides

DEGREE = 3
SAMPLE_MM = 4.0
ITERATIONS, LOCAL_ITERATIONS = 12, 10
LOCAL_SIGMA_MM = 14.0
LOCAL_SHRINKAGE = 0.05  # of the brain's mean weight: with less evidence than this, the polynomial stands
PRIOR_FLOOR = 0.02  # lets a voxel overrule a template that does not fit it
FIELD_MM = 4.0  # the polynomial is evaluated this far apart, and interpolated
GREY, WHITE = 0, 1
GREY_WEIGHT = 0.25  # grey matter is mixed with its neighbours by an amount that varies from lobe to lobe
# These are neither as dark as cortex nor as bright as white matter, and would pass for a bias.
PALE = [label for name in ("thalamus", "putamen", "pallidum", "ventral_diencephalon") for label in both_sides(name)]


@dataclass(frozen=True, eq=False)
class _Samples:
    points: np.ndarray  # (n, 3) in the scan, mm
    log_values: np.ndarray
    priors: np.ndarray  # (4, n): grey matter, white matter, CSF, not brain


def _sample(image: Volume, template_to_scan: Transform, template: Template) -> _Samples:
    grid = template.icv.grid.with_spacing(SAMPLE_MM)
    pale = dilated(np.isin(resample(template.labels, grid, order=0).data, PALE))  # the rough fit is a few mm off
    inside = resample(template.icv, grid, order=0).data & ~pale
    gm, wm = (resample(tissue, grid).data[inside] for tissue in (template.gm, template.wm))
    points = template_to_scan.on_grid(grid)[inside]
    # Interpolation would blur coarse voxels more than fine ones, and the field would follow the voxel size.
    values = interpolate(image.data, apply_matrix(np.linalg.inv(image.affine), points), order=0)
    usable = values > 0.05 * np.median(values)
    priors = np.stack([gm, wm, np.maximum(1 - gm - wm, 0), np.zeros_like(gm)]) + PRIOR_FLOOR
    return _Samples(points[usable], np.log(values[usable]), priors[:, usable])


def _monomials(points: np.ndarray) -> np.ndarray:
    """Return the polynomial's terms (n, terms), without the constant, at points (n, 3) scaled to about -1 to 1."""
    powers = np.polynomial.polynomial.polyvander(points.T, DEGREE)
    terms = [term for term in np.ndindex(*[DEGREE + 1] * 3) if 0 < sum(term) <= DEGREE]
    return np.stack([powers[0, :, a] * powers[1, :, b] * powers[2, :, c] for a, b, c in terms], axis=1)


def _residuals(samples: _Samples, log_field: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Update the classes' `shares` in place. Return each sample's weight, and its weighted distance from its class."""
    corrected = samples.log_values - log_field
    totals = shares.sum(axis=1, keepdims=True) + 1e-9
    means = shares @ corrected[:, None] / totals
    variances = (shares * (corrected - means) ** 2).sum(axis=1, keepdims=True) / totals + 1e-4
    means[3], variances[3] = corrected.mean(), 4 * corrected.var() + 1e-4  # vessels, fat and bone: anything goes
    shares[:] = samples.priors * np.exp(-0.5 * (corrected - means) ** 2 / variances) / np.sqrt(variances) + 1e-30
    shares /= shares.sum(axis=0)
    # CSF is too dark, and too mixed with tissue, to tell the field.
    precisions = shares[[GREY, WHITE]] / variances[[GREY, WHITE]]
    precisions[GREY] *= GREY_WEIGHT
    return precisions.sum(axis=0), (precisions * (corrected - means[[GREY, WHITE]])).sum(axis=0)


def _trend(samples: _Samples, shares: np.ndarray, grid: Grid) -> np.ndarray:
    """Fit the polynomial, and return the logarithm of its field on `grid`."""
    centre, radius = samples.points.mean(axis=0), 2 * samples.points.std(axis=0).max()
    basis = _monomials((samples.points - centre) / radius)
    offset = basis.mean(axis=0)
    terms, coefficients = np.ascontiguousarray((basis - offset).T, np.float32), np.zeros(len(offset), np.float32)
    for _ in range(ITERATIONS):
        weights, residuals = _residuals(samples, coefficients @ terms, shares)
        weighted = terms * np.sqrt(weights, dtype=np.float32)
        normal = weighted @ weighted.T + 1e-6 * weights.sum() * np.eye(len(terms))
        coefficients += np.linalg.solve(normal, terms @ residuals.astype(np.float32))
    in_brain, nodes = coefficients @ terms, Transform().on_grid(grid).reshape(-1, 3)
    log_field = (_monomials((nodes - centre) / radius) - offset) @ coefficients
    # A polynomial runs wild beyond the data that it was fitted to.
    return np.clip(log_field, in_brain.min(), in_brain.max()).reshape(grid.shape).astype(np.float32)


def _polynomial(image: Volume, template_to_scan: Transform, template: Template) -> Volume:
    samples, grid = _sample(image, template_to_scan, template), image.grid.with_spacing(FIELD_MM)
    shares = samples.priors / samples.priors.sum(axis=0)
    log_field = _trend(samples, shares, grid)
    voxels = apply_matrix(np.linalg.inv(grid.affine), samples.points)
    nodes = np.ravel_multi_index(tuple(np.rint(voxels).astype(int).T), grid.shape, mode="clip")
    for _ in range(LOCAL_ITERATIONS):
        weights, residuals = (
            gaussian(np.bincount(nodes, values, log_field.size).reshape(grid.shape), LOCAL_SIGMA_MM / FIELD_MM)
            for values in _residuals(samples, interpolate(log_field, voxels, fill=None), shares)
        )
        log_field += residuals / (weights + LOCAL_SHRINKAGE * weights.ravel()[nodes].mean())
    return Volume(np.exp(log_field - log_field.ravel()[nodes].mean()), grid.affine)


def _n4(image: Volume, template_to_scan: Transform, template: Template) -> Volume:
    import ants

    coarse = coarsen(image, FIELD_MM)
    brain = resample(template.icv, coarse.grid, template_to_scan.inverse(coarse.grid)).data > 0.5
    brain &= coarse.data > 0.05 * np.median(coarse.data[brain])
    scan, mask = (
        ants.from_numpy(data.astype(np.float32), spacing=tuple(coarse.grid.spacing)) for data in (coarse.data, brain)
    )
    field = ants.n4_bias_field_correction(scan, mask, shrink_factor=1, return_bias_field=True).numpy()
    return coarse.with_data(np.clip(field, field[brain].min(), field[brain].max()) / field[brain].mean())


def estimate_bias(image: Volume, template_to_scan: Transform, template: Template, method: str) -> Volume:
    """Estimate the bias field, on a coarse grid. It multiplies the true image, and averages about 1 over the brain."""
    return {"polynomial": _polynomial, "n4": _n4}[method](image, template_to_scan, template)


def without_bias(image: Volume, field: Volume) -> Volume:
    factors = resample(field, image.grid, fill=None).data
    return image.with_data(np.divide(image.data, factors, out=factors))
