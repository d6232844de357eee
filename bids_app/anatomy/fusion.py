"""Multi-atlas labels (Bron 2014, "Common Template Space"), fused by local similarity.

Each atlas is registered to the scan. It then votes at each voxel with the labels of its 27 nearest voxels, each
weighted by how much the patch around it (Coupé 2011) and the wider region look like the scan's.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bids_app.anatomy.pipeline import FINEST_MM, measure_anatomy
from bids_app.anatomy.result import Anatomy
from bids_app.anatomy.tissue import to_level
from bids_app.imaging.filters import gaussian
from bids_app.imaging.jit import Part, parallel_kernel
from bids_app.imaging.resample import coarsen, resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume
from bids_app.registration.pairwise import PAIR_LEVELS, deformation

PATCH_SIGMA_MM = 0.9
LEAST_DIFFERENCE = 0.007  # on the scale of `Tissues.level`, squared
REGION_SIGMA_MM = 4.0
LOCAL_MEAN_MM = 10.0
BRIGHTEST_FLUID = 0.5
CANDIDATES = 6  # labels that one voxel keeps count of


@dataclass(frozen=True, eq=False)
class Atlas:
    """An atlas that is ready for fusion: its normalised brain, its labels and its warp from the template."""

    image: Volume
    labels: Volume
    template_to_atlas: Transform


@dataclass(frozen=True, eq=False)
class Fusion:
    labels: Volume
    brain_mask: Volume


def levelled_brain(anatomy: Anatomy) -> Volume:
    """Return the scan within its intracranial mask, with intensities normalised: 0 is CSF, 1 grey
    and 2 white matter.
    """
    image = anatomy.brain
    grey, white = (np.median(image.data[tissue.data > 0.9]) for tissue in (anatomy.gm, anatomy.wm))
    fluid = np.percentile(image.data[(anatomy.csf.data > 0.5) & (image.data > 0)], 10)
    level = np.clip(to_level(image.data, np.array([fluid, grey, white])), 0, 2.3)
    np.minimum(level, BRIGHTEST_FLUID, out=level, where=anatomy.csf.data > 0.99)  # or marrow would pass for cortex
    return coarsen(image.with_data(level * anatomy.icv_mask.data), FINEST_MM)


def prepare_atlas(t1w: Volume, labels: Volume, registration: str = "native", bias: str = "polynomial") -> Atlas:
    anatomy = measure_anatomy(t1w, registration, bias)
    image = levelled_brain(anatomy)
    return Atlas(image, resample(labels, image.grid, order=0), anatomy.template_to_scan)


@parallel_kernel
def _vote(
    part: Part,
    labels: np.ndarray,
    differences: np.ndarray,
    regional: np.ndarray,
    inside: np.ndarray,
    candidates: np.ndarray,
    votes: np.ndarray,
) -> None:
    """Add each voxel's vote to its label's count. A new label takes the place of the weakest, if it outweighs it."""
    for i in range(*part):
        for j in range(labels.shape[1]):
            for k in range(labels.shape[2]):
                if not inside[i, j, k]:
                    continue
                label, weakest = labels[i, j, k], 0
                weight = regional[i, j, k] / (differences[i, j, k] + LEAST_DIFFERENCE) ** 2
                for slot in range(CANDIDATES):
                    if candidates[i, j, k, slot] == label:
                        votes[i, j, k, slot] += weight
                        break
                    if votes[i, j, k, slot] < votes[i, j, k, weakest]:
                        weakest = slot
                else:
                    if weight > votes[i, j, k, weakest]:
                        candidates[i, j, k, weakest], votes[i, j, k, weakest] = label, weight


def warp_atlas(atlas: Atlas, scan: Volume, anatomy: Anatomy, registration: str) -> tuple[np.ndarray, np.ndarray]:
    """Warp the atlas's image and labels onto the scan's grid, starting from their two warps to the template."""
    start = anatomy.scan_to_template.followed_by(atlas.template_to_atlas, scan.grid.with_spacing(3.0))
    domain = scan.grid.with_spacing(1.0)
    fit = deformation(registration)(scan, atlas.image, start, domain, PAIR_LEVELS, anatomy.icv_mask)
    return resample(atlas.image, scan.grid, fit).data, resample(atlas.labels, scan.grid, fit, order=0).data


def vote(scan: Volume, inside: np.ndarray, warped: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return the winning label at each voxel `inside`, from pairs of an image and its labels on the scan's grid."""
    spacing, shape = scan.grid.spacing, scan.grid.shape
    candidates, votes = np.zeros((*shape, CANDIDATES), np.int32), np.zeros((*shape, CANDIDATES), np.float32)
    squares, differences = np.empty(shape, np.float32), np.empty(shape, np.float32)
    for image, labels in warped:
        matched = image + gaussian(scan.data - image, LOCAL_MEAN_MM / spacing)  # what is left of the bias fields
        regional = 1 / (gaussian((scan.data - matched) ** 2, REGION_SIGMA_MM / spacing) + LEAST_DIFFERENCE)
        wide_image, wide_labels = np.pad(matched, 1, "edge"), np.pad(labels.astype(np.int32), 1, "edge")
        for shift in np.ndindex(3, 3, 3):
            box = tuple(slice(start, start + size) for start, size in zip(shift, shape, strict=True))
            np.square(np.subtract(scan.data, wide_image[box], out=squares), out=squares)
            gaussian(squares, PATCH_SIGMA_MM / spacing, differences)
            _vote(len(inside), wide_labels[box], differences, regional, inside, candidates, votes)
    return np.take_along_axis(candidates, votes.argmax(axis=-1)[..., None], axis=-1)[..., 0]


def fuse(anatomy: Anatomy, atlases: Iterable[Atlas], registration: str = "native") -> Fusion:
    """Fuse the atlases into labels and a brain mask on the grid of `anatomy.labels`, holding one atlas at a time."""
    scan = levelled_brain(anatomy)
    inside = resample(anatomy.icv_mask, scan.grid, order=0).data
    voted = vote(scan, inside, (warp_atlas(atlas, scan, anatomy, registration) for atlas in atlases))
    labels = resample(scan.with_data(voted), anatomy.icv_mask.grid, order=0)
    return Fusion(labels, labels.with_data(ndimage.binary_fill_holes(labels.data != 0)))
