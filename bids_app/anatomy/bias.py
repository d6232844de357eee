"""The bias field: a polynomial fitted by EM to four classes with template priors (Schmitter 2015, A.2.2)."""

from dataclasses import dataclass

import numpy as np

from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.resample import coarsen, resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume, apply_matrix
from bids_app.templates.builtin import Template

DEGREE = 3
SAMPLE_MM = 4.0
ITERATIONS = 20
PRIOR_FLOOR = 0.02  # lets a voxel overrule a template that does not fit it
FIELD_MM = 4.0  # the polynomial is evaluated this far apart, and interpolated
GREY, WHITE = 0, 1


@dataclass(frozen=True, eq=False)
class _Samples:
    points: np.ndarray  # (n, 3) in the scan, mm
    log_values: np.ndarray
    priors: np.ndarray  # (4, n): grey matter, white matter, CSF, not brain


def _sample(image: Volume, template_to_scan: Transform, template: Template) -> _Samples:
    grid = template.icv.grid.with_spacing(SAMPLE_MM)
    inside = resample(template.icv, grid, order=0).data
    gm, wm = (resample(tissue, grid).data[inside] for tissue in (template.gm, template.wm))
    points = template_to_scan.on_grid(grid)[inside]
    values = interpolate(image.data, apply_matrix(np.linalg.inv(image.affine), points))
    usable = values > 0.05 * np.median(values)
    priors = np.stack([gm, wm, np.maximum(1 - gm - wm, 0), np.zeros_like(gm)]) + PRIOR_FLOOR
    return _Samples(points[usable], np.log(values[usable]), priors[:, usable])


def _monomials(points: np.ndarray) -> np.ndarray:
    """Return the polynomial's terms (n, terms), without the constant, at points (n, 3) scaled to about -1 to 1."""
    powers = np.polynomial.polynomial.polyvander(points.T, DEGREE)
    terms = [term for term in np.ndindex(*[DEGREE + 1] * 3) if 0 < sum(term) <= DEGREE]
    return np.stack([powers[0, :, a] * powers[1, :, b] * powers[2, :, c] for a, b, c in terms], axis=1)


def _fit(samples: _Samples, basis: np.ndarray) -> np.ndarray:
    coefficients, shares = np.zeros(basis.shape[1]), samples.priors / samples.priors.sum(axis=0)
    terms = np.ascontiguousarray(basis.T, np.float32)
    for _ in range(ITERATIONS):
        corrected = samples.log_values - coefficients.astype(np.float32) @ terms
        totals = shares.sum(axis=1, keepdims=True) + 1e-9
        means = shares @ corrected[:, None] / totals
        squares = (corrected - means) ** 2
        variances = (shares * squares).sum(axis=1, keepdims=True) / totals + 1e-4
        means[3], variances[3] = corrected.mean(), 4 * corrected.var() + 1e-4  # vessels, fat and bone: anything goes
        shares = samples.priors * np.exp(-0.5 * (corrected - means) ** 2 / variances) / np.sqrt(variances) + 1e-30
        shares /= shares.sum(axis=0)
        # CSF is too dark, and too mixed with tissue, to tell the field.
        precisions = shares[[GREY, WHITE]] / variances[[GREY, WHITE]]
        weights = precisions.sum(axis=0)
        residual = (precisions * (samples.log_values - means[[GREY, WHITE]])).sum(axis=0, dtype=np.float32)
        weighted = terms * np.sqrt(weights, dtype=np.float32)
        normal = weighted @ weighted.T
        coefficients = np.linalg.solve(normal + 1e-6 * weights.sum() * np.eye(len(normal)), terms @ residual)
    return coefficients


def _polynomial(image: Volume, template_to_scan: Transform, template: Template) -> Volume:
    samples = _sample(image, template_to_scan, template)
    centre, radius = samples.points.mean(axis=0), 2 * samples.points.std(axis=0).max()
    basis = _monomials((samples.points - centre) / radius)
    offset = basis.mean(axis=0)
    coefficients = _fit(samples, basis - offset)
    in_brain = (basis - offset) @ coefficients
    grid = image.grid.with_spacing(FIELD_MM)
    nodes = Transform().on_grid(grid).reshape(-1, 3)
    log_field = (_monomials((nodes - centre) / radius) - offset) @ coefficients
    # A polynomial runs wild beyond the data that it was fitted to.
    log_field = np.clip(log_field, in_brain.min(), in_brain.max()).reshape(grid.shape)
    return Volume(np.exp(log_field).astype(np.float32), grid.affine)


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
