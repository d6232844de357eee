"""Difficult scans, and scans with a known loss of tissue, made from a real head and its clean result."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bids_app.anatomy.intracranial import signed_distance_in_scan
from bids_app.anatomy.result import Anatomy
from bids_app.imaging.filters import smooth
from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, scaling
from bids_app.templates.builtin import load_template
from bids_app.templates.structures import both_sides


class Subject:
    """A scan in RAS order, with maps of its clean result on the same grid."""

    def __init__(self, scan: Volume, clean: Anatomy) -> None:
        self.scan, self.clean, self.random = scan, clean, np.random.default_rng(0)
        self.labels, self.icv_mask = (part.placed_on(scan.grid).data for part in (clean.labels, clean.icv_mask))
        self.white = float(np.median(scan.data[self.labelled("cerebral_white_matter")]))
        ventricles = ndimage.binary_erosion(self.labelled("lateral_ventricle"))
        self.fluid = float(np.median(scan.data[ventricles]))
        self.hippocampi = self.labelled("hippocampus")
        self.grey = float(np.median(scan.data[self.hippocampi]))
        self.voxels = Transform().on_grid(Grid(scan.grid.shape, np.eye(4)))
        self.mni = clean.scan_to_template.on_grid(scan.grid)

    def labelled(self, name: str) -> np.ndarray:
        return np.isin(self.labels, both_sides(name))

    def painted(self, share: np.ndarray, intensity: float) -> Volume:
        paint = np.abs(intensity + self.random.normal(0, 0.03 * self.white, share.shape))
        return self.scan.with_data((self.scan.data * (1 - share) + paint * share).astype(np.float32))


def turned(s: Subject) -> Volume:
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec(np.radians(30) * np.array([2, 1, 2]) / 3).as_matrix()
    pose[:3, 3] = [60, -60, 53]
    return Volume(s.scan.data, pose @ s.scan.affine)


def biased(s: Subject) -> Volume:
    x, y, z = np.moveaxis(s.mni / 70, -1, 0)
    shape = np.sin(1.2 * x + 0.5) + 0.7 * np.cos(1.5 * y) * np.sin(z + 0.4)
    shape = (shape - shape[s.icv_mask].min()) / np.ptp(shape[s.icv_mask])
    return s.scan.with_data(s.scan.data * (0.8 + 0.4 * shape))


def noisy(s: Subject) -> Volume:
    real, imaginary = s.random.normal(0, 0.05 * s.white, (2, *s.scan.grid.shape))
    return s.scan.with_data(np.hypot(s.scan.data + real, imaginary))


def spiked(s: Subject) -> Volume:
    chance = s.random.random(s.scan.grid.shape)
    return s.scan.with_data(np.where(chance < 0.001, 100 * s.white, np.where(chance > 0.999, np.nan, s.scan.data)))


def mp2rage(s: Subject) -> Volume:
    """Wherever there is no signal outside the cavity, air and bone alike, any intensity is as likely as any other."""
    silent = ~s.icv_mask & (smooth(s.scan, 1.0).data < 0.15 * s.white)
    return s.scan.with_data(np.where(silent, s.random.uniform(0, 1.3 * s.white, silent.shape), s.scan.data))


def defaced(s: Subject) -> Volume:
    face = (s.mni[..., 1] > -10) & (s.mni[..., 2] < 30) & ~ndimage.binary_dilation(s.icv_mask, iterations=2)
    return s.scan.with_data(np.where(face, 0, s.scan.data))


def with_voxels(*sizes_mm: float) -> Callable[[Subject], Volume]:
    def averaged(s: Subject) -> Volume:
        grid = s.scan.grid.with_spacing(np.maximum(sizes_mm, s.scan.grid.spacing))
        parts = np.array([[a, b, c] for a in (-1, 1) for b in (-1, 1) for c in (-1, 1)]) / 4
        parts *= grid.spacing > 1.4 * s.scan.grid.spacing
        shifted = (resample(s.scan, Grid(grid.shape, grid.affine @ scaling(1.0, part))).data for part in parts)
        return Volume(sum(shifted) / len(parts), grid.affine)

    return averaged


def subsampled(s: Subject) -> Volume:
    return resample(s.scan, s.scan.grid.with_spacing(2.0), order=0)


def faint(s: Subject) -> Volume:
    """Grey matter is brighter, in proportion, by 40% of its step to white matter."""
    gm = s.clean.gm.placed_on(s.scan.grid).data
    return s.scan.with_data(s.scan.data * (1 + 0.4 * gm * (s.white / np.median(s.scan.data[gm > 0.95]) - 1)))


def _above_the_cavity(s: Subject) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's distance in mm from the intracranial mask, and how far it belongs to the vault, from 0 to 1."""
    vault = np.clip((s.mni[..., 2] - 0.25 * np.minimum(s.mni[..., 1] + 20, 0) + 15) / 20, 0, 1)
    return ndimage.distance_transform_edt(~s.icv_mask, s.scan.grid.spacing), vault


def bright_marrow(s: Subject) -> Volume:
    distance, vault = _above_the_cavity(s)
    return s.painted(smooth(s.scan.with_data((np.abs(distance - 3) < 1.5) & (vault > 0.5)), 0.6).data, s.white)


def thick_skull(s: Subject) -> Volume:
    """The first 5 mm of the vault are stretched to 8."""
    distance, vault = _above_the_cavity(s)
    outwards = (s.voxels - np.argwhere(s.icv_mask).mean(axis=0)) * s.scan.grid.spacing
    outwards *= (3 * vault * np.clip((distance - 1) / 7, 0, 1) / (np.linalg.norm(outwards, axis=-1) + 1e-3))[..., None]
    source = np.moveaxis(s.voxels - outwards / s.scan.grid.spacing, -1, 0)
    return s.scan.with_data(ndimage.map_coordinates(s.scan.data, source, order=3, mode="nearest").clip(0))


DIFFICULT: dict[str, Callable[[Subject], Volume]] = {
    "Pose off by 30 degrees and 100 mm": turned,
    "40% bias field": biased,
    "5% Rician noise": noisy,
    "Intensities times 1e-3": lambda s: s.scan.with_data(s.scan.data * 1e-3),
    "Intensities times 1e4": lambda s: s.scan.with_data(s.scan.data * 1e4),
    "Bright outliers and NaN": spiked,
    "MP2RAGE background": mp2rage,
    "Heavy defacing": defaced,
    "1 x 1 x 2 mm": with_voxels(1, 1, 2),
    "2 mm, averaged": with_voxels(2, 2, 2),
    "2 mm, subsampled": subsampled,
    "Faint contrast": faint,
    "A gamma of 0.5": lambda s: s.scan.with_data(np.sqrt(s.scan.data)),
    "Bright marrow": bright_marrow,
    "A vault 3 mm thicker": thick_skull,
}


def _radial_pull(s: Subject, region: np.ndarray) -> np.ndarray:
    """A smooth field (x, y, z, 3), in voxels, whose divergence is 1 within `region`, by Poisson's equation."""
    waves = np.meshgrid(*map(np.fft.fftfreq, region.shape, s.scan.grid.spacing), indexing="ij", sparse=True)
    squared = sum((2 * np.pi * wave) ** 2 for wave in waves)
    source = smooth(s.scan.with_data(ndimage.binary_dilation(region)), 1.0).data
    potential = np.fft.ifftn(-np.fft.fftn(source) / np.where(squared > 0, squared, np.inf)).real
    return np.stack(np.gradient(potential, *s.scan.grid.spacing), axis=-1) / s.scan.grid.spacing


def warped(s: Subject, region: np.ndarray, factor: float) -> tuple[Volume, np.ndarray]:
    """The scan with `region` smoothly resized to about `factor` times its volume, and the region as it then is."""
    steps = 1 + int(6 * abs(np.log(factor)))
    source, inside = s.voxels, region
    for _ in range(steps):
        step = s.voxels - np.log(factor) / steps * 1.1 * _radial_pull(s, inside > 0.5).astype(np.float32)
        source = interpolate(source, step, fill=None)
        inside = interpolate(region, source)
    return s.scan.with_data(ndimage.map_coordinates(s.scan.data, np.moveaxis(source, -1, 0), order=3)), inside


def eroded(s: Subject, region: np.ndarray, factor: float) -> tuple[Volume, np.ndarray]:
    """The scan with the outermost voxels of `region` turned into CSF, and what is left of the region."""
    depth = smooth(s.scan.with_data(region), 1.0).data
    lost = region & (depth < np.quantile(depth[region], 1 - factor))
    return s.painted(lost, s.fluid), region & ~lost


def with_smaller_brain(s: Subject, factor: float, with_dura: bool = False) -> Volume:
    """The brain shrinks to `factor` of its volume, and CSF takes its place."""
    tissue = s.clean.gm.placed_on(s.scan.grid).data + s.clean.wm.placed_on(s.scan.grid).data > 0.5
    brain = (
        ndimage.binary_fill_holes(ndimage.binary_closing(ndimage.binary_dilation(tissue), iterations=4)) & s.icv_mask
    )
    if with_dura:
        brain = signed_distance_in_scan(s.scan.grid, s.clean.scan_to_template, load_template()) < 0.5
    centre = np.argwhere(brain).mean(axis=0)
    source = centre + (s.voxels - centre) / np.cbrt(factor)
    share = interpolate(brain, source)
    return s.scan.with_data(s.painted(brain, s.fluid).data * (1 - share) + interpolate(s.scan.data, source) * share)


def with_lesions(s: Subject) -> tuple[Volume, np.ndarray]:
    """Caps and a rim as dark as grey matter in the white matter around the lateral ventricles, and where they are."""
    distance = ndimage.distance_transform_edt(~s.labelled("lateral_ventricle"), sampling=s.scan.grid.spacing)
    cortex = ndimage.distance_transform_edt(s.labels < 1000, sampling=s.scan.grid.spacing)
    lesions = s.labelled("cerebral_white_matter") & (distance < 7) & (cortex > 4) & (np.abs(s.mni[..., 0]) > 14)
    lesions &= (s.mni[..., 2] > 18) | (s.mni[..., 1] > 22) | (s.mni[..., 1] < -45)
    return s.painted(smooth(s.scan.with_data(lesions), 0.6).data, s.grey), lesions
