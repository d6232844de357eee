"""Finding the head in a scan, whatever its header says, and making the intensities usable."""

from dataclasses import dataclass

import numpy as np

from bids_app.errors import DataError
from bids_app.imaging.arrays import c_ordered
from bids_app.imaging.filters import box_mean, smooth, smooth_within
from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.jit import kernel
from bids_app.imaging.resample import coarsen, resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, apply_matrix, scaling
from bids_app.registration.linear import pose_starts, register_linear
from bids_app.templates.builtin import BRAIN_CORNERS, Template

BRAIN_CENTRE = np.array([0.0, -20.0, 10.0])  # in the template, mm
CENTRE_BELOW_CROWN_MM = 80.0
SEARCH_DEGREES = 30.0
TYPICAL_SIZE, SIZES = 0.9, (0.78, 0.85, 0.92, 1.0)  # of a head, as a multiple of the template's length
BROAD_SIGMA_MM = 25.0
OUTLIER_FACTOR = 2.5  # times the 99th percentile of the head; fat and arteries stay under it
FEWEST_NEIGHBOURS = 5.4  # a fifth of the cube: with fewer, a mended voxel fades towards zero
DARKEST_PERCENTILE = 0.2  # stands for no signal, where no background is filled in
FILLED_SHARE = 0.05  # of the voxels on the image's faces
RINGING_SHARE = 0.15  # of the range of intensities: interpolation undershoots the background by less
NOISY_AIR_SHARE = 0.25  # of bright tissue: a quarter of neighbouring voxels differ by more than this in noisy air
ROUGH_SHARE = 0.7  # of the air's roughness
STRIPPED_SCALP_SHARE = 0.1  # a scan with signal in less than this share of its scalp has been stripped
FIELD_OF_VIEW_MM = (20.0, 1500.0)


@dataclass(frozen=True, eq=False)
class Head:
    image: Volume  # RAS, float32, cropped to the template's field of view
    from_template: np.ndarray  # 4 x 4: maps template points to the scan
    skull_stripped: bool
    similarity: float  # normalised mutual information with the template

    def intracranial_corners(self, margin_mm: float) -> np.ndarray:
        """Return the corners, in the scan, of the box around the template's intracranial mask."""
        return apply_matrix(self.from_template, Grid.around(BRAIN_CORNERS, 1.0, margin_mm).corners)


def _foreground(values: np.ndarray) -> np.ndarray:
    return values > 0.5 * values[values >= values.mean()].mean()


def _without_noisy_air(data: np.ndarray) -> np.ndarray:
    """Darken the air and bone of an MP2RAGE scan, which the division of its two images fills with bright noise."""
    pairs = data[::4, ::4]
    steps = np.abs(np.diff(pairs, axis=2))[pairs[..., 1:] > 0]
    if np.percentile(steps, 75) < NOISY_AIR_SHARE * np.percentile(pairs[pairs > 0], 90):
        return data
    roughness = box_mean(np.abs(data - box_mean(data, 1)), 1)
    return np.where(roughness > ROUGH_SHARE * np.percentile(roughness[::4, ::4], 85), 0, data)


def _background(data: np.ndarray) -> float | None:
    """Return the one value with which masking or padding has filled the image's faces, if there is one."""
    faces = np.concatenate([data.take([0, -1], axis).ravel()[::3] for axis in range(3)])
    values, counts = np.unique(faces[np.isfinite(faces)], return_counts=True)
    next_most, most = np.sort(np.append(counts, [0, 0]))[-2:]
    return float(values[counts.argmax()]) if most > max(FILLED_SHARE * faces.size, 3 * next_most) else None


def _remove_offset(data: np.ndarray, some: np.ndarray) -> None:
    """Shift the intensities in place so that no signal is zero. `some` is a sample of the finite ones."""
    background = _background(data)
    rest = some if background is None else some[some != background]
    if not rest.size:
        data[:] = 0
        return
    darkest, dark, bright = np.percentile(rest, [DARKEST_PERCENTILE, 5, 99]).tolist()
    if background is None:
        data -= darkest
    elif 2 * darkest - bright < background < dark + RINGING_SHARE * (bright - dark):
        data -= background
    else:  # it was filled in afterwards, as by standardising within a mask, or padding with -1024
        np.subtract(data, np.where(data == background, background, darkest), out=data, casting="unsafe")


@kernel
def _neighbour_means(data: np.ndarray, voxels: np.ndarray, ceiling: float, out: np.ndarray) -> None:
    """Give each of these flat indices the mean of the values around it that are no larger than `ceiling`."""
    nx, ny, nz = data.shape
    for n in range(len(voxels)):
        x, y, z, total, count = voxels[n] // (ny * nz), voxels[n] // nz % ny, voxels[n] % nz, 0.0, 0
        for i in range(max(x - 1, 0), min(x + 2, nx)):
            for j in range(max(y - 1, 0), min(y + 2, ny)):
                for k in range(max(z - 1, 0), min(z + 2, nz)):
                    if abs(data[i, j, k]) <= ceiling:
                        total, count = total + data[i, j, k], count + 1
        out[n] = total / max(count, FEWEST_NEIGHBOURS)


def repair(t1w: Volume) -> Volume:
    """Return the scan in RAS order with no offset. A NaN, infinity or spike takes the mean of its neighbours."""
    upright = t1w.reoriented()
    data = c_ordered(upright.data)
    some = data.ravel()[:: data.size // 200_000 | 1]  # a view
    _remove_offset(data, some[np.isfinite(some)])
    some = some[np.isfinite(some) & (some > 0)]
    if some.size < 100 or some.min() == some.max():
        raise DataError("the image is empty: it has no contrast. Check its conversion from DICOM.")
    ceiling = OUTLIER_FACTOR * np.percentile(some[some >= np.median(some)], 99)
    broken = np.flatnonzero(~((data >= -ceiling) & (data <= ceiling)))
    means = np.empty(len(broken), np.float32)
    _neighbour_means(data, broken, float(ceiling), means)
    data.put(broken, means)
    return upright.with_data(_without_noisy_air(np.maximum(data, 0, out=data)))


def _likely_centres(coarse: Volume) -> list[np.ndarray]:
    """Return starting points for the brain's centre.

    The centre of mass suits a stripped scan; the crown, one with a long neck; the grid, one with noisy air.
    """
    points = apply_matrix(coarse.affine, np.argwhere(_foreground(coarse.data)))
    crown = np.percentile(points[:, 2], 99.8)
    skull = points[points[:, 2] > crown - CENTRE_BELOW_CROWN_MM].mean(axis=0)
    return [points.mean(axis=0), np.array([*skull[:2], crown - CENTRE_BELOW_CROWN_MM]), coarse.grid.centre]


def levelled(image: Volume) -> Volume:
    """Divide an image by a heavily blurred copy of itself, since a strong bias field blurs the joint histogram."""
    coarse = coarsen(image, 6.0)
    broad = smooth_within(coarse, _foreground(coarse.data), BROAD_SIGMA_MM)
    floor = 0.25 * float(np.median(broad.data[_foreground(coarse.data)]))
    return image.with_data(image.data / np.maximum(resample(broad, image.grid, fill=None).data, floor))


def _resized(from_template: np.ndarray, factor: float) -> np.ndarray:
    return from_template @ scaling(factor, (1 - factor) * BRAIN_CENTRE)


def _is_stripped(image: Volume, from_template: np.ndarray, icv_mask: Volume) -> bool:
    def sampled(where: np.ndarray) -> np.ndarray:
        points = apply_matrix(icv_mask.affine, np.argwhere(where))
        points = points[points[:, 2] > BRAIN_CENTRE[2]]  # defacing and tight fields of view spare the upper head
        return interpolate(image.data, apply_matrix(np.linalg.inv(image.affine) @ from_template, points), fill=np.nan)

    halo = smooth(icv_mask, 8.0).data
    scalp, brain = sampled((halo > 0.02) & (halo < 0.15)), sampled(icv_mask.data > 0.5)
    scalp, brain = scalp[np.isfinite(scalp)], brain[np.isfinite(brain)]
    return bool(scalp.size and brain.size and np.mean(scalp > 0.2 * np.median(brain)) < STRIPPED_SCALP_SHARE)


def find_head(scan: Volume, template: Template) -> Head:
    """Fit the template's brain to a repaired scan by an affine transform."""
    extent = np.array(scan.grid.shape) * scan.grid.spacing
    if extent.min() < FIELD_OF_VIEW_MM[0] or extent.max() > FIELD_OF_VIEW_MM[1]:
        raise DataError(
            f"its header gives a field of view of {' x '.join(f'{mm:.3g}' for mm in extent)} mm, which is not a "
            "head's. Correct the voxel size and its unit, or convert the scan from DICOM again."
        )
    image, fixed = coarsen(scan, 2.0), template.coarse_t1w
    level, icv_mask = levelled(image), resample(template.icv, fixed.grid)
    halo = smooth(icv_mask, 4.0).data
    poses = pose_starts(BRAIN_CENTRE, _likely_centres(coarsen(image, 6.0)), SEARCH_DEGREES)
    pose = register_linear(fixed, level, "rigid", halo > 0.05, [_resized(p, TYPICAL_SIZE) for p in poses], (8.0, 6.0))
    # From the wrong size, the edge of the brain settles on that of the scalp. The inside of the brain tells them apart.
    sizes = [_resized(pose.matrix, size / TYPICAL_SIZE) for size in SIZES]
    fit = register_linear(fixed, level, "affine", halo > 0.4, sizes, (4.0,))
    stripped = _is_stripped(image, fit.matrix, icv_mask)
    fit = register_linear(fixed, level, "affine", halo > 0.2, [fit.matrix], (2.5,))
    box = scan.grid.box_around(Transform(fit.matrix)(template.t1w.grid.corners))
    return Head(scan.crop(box), fit.matrix, stripped, fit.similarity)
