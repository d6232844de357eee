"""The template's cerebral hemispheres, seen from the side and from the midline, with a colour for each parcel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image
from scipy import ndimage

from bids_app.imaging.filters import gaussian
from bids_app.imaging.volume import bounding_box
from bids_app.templates.builtin import load_template
from bids_app.templates.structures import LABEL_LIMIT, STRUCTURES

PIXELS_PER_MM, OUTLINE_PIXELS = 4, 3
GREY_WEIGHT, SURFACE_LEVEL = 0.55, 0.6  # the surface runs through the deep cortex, where the sulci are open
PARCEL_BLUR_MM = 1.2
LIGHT = np.array([-0.25, -0.45, 0.86])  # across, down, and towards the reader
SHADES = 40  # of brightness: enough to look smooth, and they halve the file
UNCOLOURED = (175, 178, 182)
CEREBRUM = (
    "cerebral_white_matter",
    "thalamus",
    "caudate",
    "putamen",
    "pallidum",
    "accumbens",
    "hippocampus",
    "amygdala",
)


@dataclass(frozen=True, eq=False)
class View:
    """One side of a hemisphere: the parcel of each pixel, its brightness from 0 to 1, and how much of it is covered."""

    labels: np.ndarray
    brightness: np.ndarray
    cover: np.ndarray

    def mirrored(self, labels: np.ndarray) -> "View":
        """Return the view of the other hemisphere, in which each label is replaced by its entry in `labels`."""
        return View(labels[self.labels[:, ::-1]], self.brightness[:, ::-1], self.cover[:, ::-1])

    def painted(self, colours: Mapping[int, np.ndarray], outlined: Sequence[int] = ()) -> np.ndarray:
        """Return a uint8 image (rows, columns, 3) on white, given the colours of some labels and those to outline."""
        palette = np.full((LABEL_LIMIT, 3), UNCOLOURED, np.float32)
        for label, colour in colours.items():
            palette[label] = colour
        shaded = palette[self.labels] * (self.brightness * self.cover)[..., None]
        marked = np.where(np.isin(self.labels, outlined) & (self.cover > 0.5), self.labels, 0)
        shaded[ndimage.morphological_gradient(marked, size=OUTLINE_PIXELS) > 0] = 0
        return (shaded + 255 * (1 - self.cover[..., None])).astype(np.uint8)


@cache
def hemisphere_views() -> dict[str, View]:
    """Return the four views by name. The template is symmetric, so the right ones mirror the left."""
    template = load_template()
    left = [s for s in STRUCTURES if s.name.startswith("left_")]
    parcels = [s.label for s in left if s.kind == "cortex"]
    inside = np.isin(template.labels.data, parcels + [s.label for s in left if s.name[5:] in CEREBRUM])
    box = bounding_box(inside, np.full(3, 4))
    tissue = gaussian((template.wm.data[box] + GREY_WEIGHT * template.gm.data[box]) * inside[box], 0.7)
    labels = np.where(np.isin(template.territories.data[box], parcels), template.territories.data[box], 0)
    # The axes become depth, down the page, and across it.
    lateral = _view(*(data.transpose(0, 2, 1)[:, ::-1, ::-1] for data in (tissue, labels)))
    medial = _view(*(data.transpose(0, 2, 1)[::-1, ::-1] for data in (tissue, labels)))
    to_right = np.zeros(LABEL_LIMIT, np.int16)
    to_right[parcels] = [s.label for s in STRUCTURES if s.kind == "cortex" and s.label not in parcels]
    return {
        "Left, lateral": lateral,
        "Left, medial": medial,
        "Right, medial": medial.mirrored(to_right),
        "Right, lateral": lateral.mirrored(to_right),
    }


def _view(tissue: np.ndarray, labels: np.ndarray) -> View:
    """Follow a ray along the first axis from each pixel to the surface."""
    rows, columns = np.indices(tissue.shape[1:])
    densest, first = tissue.max(axis=0), (tissue > SURFACE_LEVEL).argmax(axis=0)
    after, before = tissue[first, rows, columns], tissue[first - 1, rows, columns]
    depth = first - (after - SURFACE_LEVEL) / np.maximum(after - before, 1e-3)
    nearest = tuple(
        ndimage.distance_transform_edt(densest <= SURFACE_LEVEL, return_distances=False, return_indices=True)
    )
    depth, seen = ndimage.gaussian_filter(depth[nearest], 0.6), labels[first - 1, rows, columns][nearest]
    down, across = np.gradient(depth)
    facing = np.stack([across, down, np.ones_like(depth)], axis=-1) @ LIGHT / np.sqrt(1 + down**2 + across**2)
    sunken = np.clip((depth - ndimage.gaussian_filter(depth, 5)) / 8, 0, 1)
    brightness = (0.58 + 0.42 * np.clip(facing, 0, 1)) * (1 - 0.3 * sunken)
    cover = np.clip((_enlarged(densest) - SURFACE_LEVEL) * 12 + 1, 0, 1)
    return View(_smooth_labels(seen), np.rint(_enlarged(brightness) * SHADES) / SHADES, cover)


def _smooth_labels(labels: np.ndarray) -> np.ndarray:
    """Enlarge a map of labels, with rounded borders."""
    present = np.unique(labels)
    return present[
        np.argmax(
            [_enlarged(ndimage.gaussian_filter(1.0 * (labels == one), PARCEL_BLUR_MM)) for one in present], axis=0
        )
    ]


def _enlarged(image: np.ndarray) -> np.ndarray:
    size = image.shape[1] * PIXELS_PER_MM, image.shape[0] * PIXELS_PER_MM
    return np.asarray(Image.fromarray(image.astype(np.float32)).resize(size, Image.Resampling.BILINEAR))
