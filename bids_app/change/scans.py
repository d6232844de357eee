"""One visit's scan, and how it is made ready to be compared with another."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bids_app.anatomy.result import Anatomy
from bids_app.imaging.arrays import c_ordered, dilated, eroded
from bids_app.imaging.filters import FWHM_PER_SIGMA, smooth
from bids_app.imaging.resample import resample
from bids_app.imaging.spline import Spline
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, apply_matrix, bounding_box
from bids_app.templates.structures import both_sides, labels_of

HEAD_MARGIN_MM = 16.0  # around the intracranial mask: the skull, and room to smooth it
STRIPPED_SHARE = 0.5  # of the ventricles' intensity: what is darker, away from them, was stripped
OUTLINE_STEP = 3


class AtlasLabels(NamedTuple):
    labels: Volume
    regions: Mapping[str, tuple[int, ...]]


@dataclass(frozen=True, eq=False)
class VisitScan:
    """What is needed of one visit's anatomy. `atlases` holds any further label images, by name."""

    image: Volume  # bias corrected, with the skull if there is one
    labels: Volume
    template_to_scan: Transform
    skull_stripped: bool
    atlases: Mapping[str, AtlasLabels] = field(default_factory=dict)

    @classmethod
    def of(cls, anatomy: Anatomy) -> "VisitScan":
        return cls(anatomy.corrected, anatomy.labels, anatomy.template_to_scan, anatomy.skull_stripped)


@dataclass(frozen=True, eq=False)
class PreparedScan:
    """A head with white matter at 1, no sharper than the scan that it is compared with."""

    image: Volume
    scanned: Volume  # bool: neither stripped nor defaced
    labels: Volume
    outline: np.ndarray  # world points (n, 3) spread through the intracranial mask

    @classmethod
    def of(cls, scan: VisitScan, other: Grid, to_other: np.ndarray, spacing_mm: float) -> "PreparedScan":
        """Prepare a scan for a grid of `spacing_mm`. The rigid `to_other` maps its points to the `other` scan's."""
        image, labels = scan.image.reoriented(), scan.labels
        extent = labels.grid.crop(bounding_box(labels.data > 0)).corners
        around = Grid.around(extent, 1.0, HEAD_MARGIN_MM).corners
        box = image.grid.box_around(around)
        image = Volume(c_ordered(image.data[box]), image.grid.crop(box).affine)
        within = resample(image, labels.grid, order=0).data[::2, ::2, ::2]
        white, fluid = (
            float(np.median(values)) if (values := within[np.isin(labels.data[::2, ::2, ::2], kind)]).size else 0.0
            for kind in (both_sides("cerebral_white_matter"), labels_of("ventricle"))
        )
        blank = image.data <= STRIPPED_SHARE * fluid if scan.skull_stripped else dilated(eroded(image.data <= 0))
        ventricles = labels.with_data(dilated(np.isin(labels.data, labels_of("ventricle")), 2))
        scanned = ~blank | resample(ventricles, image.grid, order=0).data

        # The length of the other scan's voxel along each of this one's axes.
        directions = to_other[:3, :3] @ (image.affine[:3, :3] / image.grid.spacing)
        theirs = np.linalg.norm(other.affine[:3, :3].T @ directions, axis=0)
        missing = np.sqrt(np.maximum(np.maximum(theirs, spacing_mm) ** 2 - image.grid.spacing**2, 0))
        matched = smooth(image.with_data(image.data / np.float32(white)), missing / FWHM_PER_SIGMA)
        some = OUTLINE_STEP * np.argwhere(labels.data[::OUTLINE_STEP, ::OUTLINE_STEP, ::OUTLINE_STEP])
        return cls(matched, image.with_data(scanned), labels, apply_matrix(labels.affine, some))

    def smoothed(self, sigma_mm: float) -> Volume:
        return smooth(self.image, sigma_mm)

    def on(self, grid: Grid, to_scan: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Resample the image onto `grid`, by a spline in the `wanted` voxels.

        Trilinear interpolation blurs by an amount that varies from place to place, which would pass for change.
        """
        data = resample(self.image, grid, Transform(to_scan)).data
        voxels = np.stack(np.unravel_index(np.flatnonzero(wanted), grid.shape), axis=1)
        to_voxels = np.linalg.inv(self.image.affine) @ to_scan @ grid.affine
        data[wanted] = np.nan_to_num(Spline(self.image.data, exact=True)(voxels, to_voxels))
        return data
