"""Slices of a head, side by side, drawn with NumPy and Pillow. The person's right is on the left, as in radiology."""

import io
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.ImageColor import getrgb

from bids_app.imaging.filters import gaussian
from bids_app.imaging.interpolation import interpolate
from bids_app.imaging.transform import map_points
from bids_app.imaging.volume import Volume

SAGITTAL, CORONAL, AXIAL = 0, 1, 2  # the RAS axis that each cuts
# The axes that run across and down the page. Both are drawn from high to low.
PAGE_AXES = {SAGITTAL: (1, 2), CORONAL: (0, 2), AXIAL: (0, 1)}
MARGIN_SIGMA_MM, MARGIN_LEVEL = 2.5, 0.05  # a blurred mask falls to this level about 4 mm beyond its edge
SKULL_SIGMA_MM = 8.0  # and with this blur, about 12 mm
MARKS_PER_WIDTH = 70
HEADROOM = 1.3  # over the brightest tissue, so that coloured lines stand out from it
GUTTER_PIXELS, NOWHERE_MM = 2, 1e5
JPEG_QUALITY = 85


@dataclass(frozen=True)
class Cut:
    """A slice through the box from `low` to `high`, at `position` along `axis`, in RAS mm."""

    axis: int
    position: float
    low: np.ndarray
    high: np.ndarray

    @property
    def size_mm(self) -> np.ndarray:
        return (self.high - self.low)[list(PAGE_AXES[self.axis])]

    @property
    def marks(self) -> tuple[str, str]:
        """The text at the left and the right of the slice."""
        if self.axis != SAGITTAL:
            return "R", "L"
        offset = self.position - (self.low[0] + self.high[0]) / 2
        return "Midline" if abs(offset) < 8 else "Left" if offset < 0 else "Right", ""


@dataclass(frozen=True, eq=False)
class Montage:
    """Slices side by side: the world point (rows, columns, 3) of each pixel, and marks as (x, y, Pillow's anchor,
    text).
    """

    points: np.ndarray
    pixel_mm: float
    marks: tuple[tuple[int, int, str, str], ...]
    _voxels: dict[bytes, np.ndarray] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, rows: Sequence[Sequence[Cut]], width: int) -> "Montage":
        """Lay out rows of cuts at one scale, the longest filling `width` pixels."""
        lengths = [sum(cut.size_mm[0] for cut in row) for row in rows]
        pixel_mm = float(max(lengths) / width)
        bands: list[np.ndarray] = []
        marks = []
        for row, length in zip(rows, lengths, strict=True):
            top, height = sum(map(len, bands)), round(max(cut.size_mm[1] for cut in row) / pixel_mm)
            edges = np.rint(np.cumsum([0, *(cut.size_mm[0] for cut in row)]) * width / length).astype(int).tolist()
            panels = list(zip(row, edges, edges[1:], strict=False))
            bands.append(np.hstack([_panel(cut, height, right - left, pixel_mm) for cut, left, right in panels]))
            inset = width // MARKS_PER_WIDTH
            for cut, left, right in panels:
                marks += [(left + inset, top + 4, "la", cut.marks[0]), (right - inset, top + 4, "ra", cut.marks[1])]
        return cls(np.vstack(bands), pixel_mm, tuple(marks))

    def moved(self, matrix: np.ndarray) -> "Montage":
        """Return the same montage in the space that this 4 x 4 matrix maps to."""
        return replace(self, points=map_points(matrix, self.points))

    def warped(self, transform: Callable[[np.ndarray], np.ndarray]) -> "Montage":
        return replace(self, points=transform(self.points).astype(np.float32))

    def sample(self, volume: Volume, order: int = 1) -> np.ndarray:
        """Return the volume's value at each pixel, and zero beyond it."""
        key = volume.affine.tobytes()
        if key not in self._voxels:
            self._voxels[key] = map_points(np.linalg.inv(volume.affine), self.points)
        return interpolate(volume.data, self._voxels[key], order)


def _panel(cut: Cut, height: int, width: int, pixel_mm: float) -> np.ndarray:
    (across, down), centre = PAGE_AXES[cut.axis], (cut.low + cut.high) / 2
    points = np.full((height, width, 3), cut.position, np.float32)
    points[..., across] = centre[across] - pixel_mm * (np.arange(width) - (width - 1) / 2)
    points[..., down] = centre[down] - pixel_mm * (np.arange(height)[:, None] - (height - 1) / 2)
    points[-GUTTER_PIXELS:] = points[:, -GUTTER_PIXELS:] = NOWHERE_MM
    return points


def _rim(mask: np.ndarray) -> np.ndarray:
    inner = mask.copy()
    inner[1:-1, 1:-1] &= mask[:-2, 1:-1] & mask[2:, 1:-1] & mask[1:-1, :-2] & mask[1:-1, 2:]
    return mask & ~inner


class Canvas:
    """A grey image to draw on. Only the intracranial mask and a thin margin ever show, so no face can."""

    def __init__(
        self, montage: Montage, image: np.ndarray, icv_mask: np.ndarray, skull_within: np.ndarray | None = None
    ) -> None:
        """`skull_within` marks the pixels, well away from the face, where the margin is wide enough for the skull."""
        self._montage = montage
        self._shown = self._blurred(icv_mask, MARGIN_SIGMA_MM) > MARGIN_LEVEL
        if skull_within is not None:
            self._shown |= skull_within & (self._blurred(icv_mask, SKULL_SIGMA_MM) > MARGIN_LEVEL)
        inside = image[::3, ::3][icv_mask[::3, ::3]]
        white = HEADROOM * np.percentile(inside, 99) if inside.size else 0
        grey = np.clip(image * np.float32(255 / white if white > 0 else 0), 0, 255).astype(np.uint8)
        self._pixels = np.array(Image.fromarray(grey).convert("RGB"))

    def outline(self, mask: np.ndarray, colour: str, smoothing_mm: float = 0.0, bold: bool = False) -> None:
        """Draw the pixels along the inside of the mask's edge; if `bold`, also those along the outside."""
        if smoothing_mm:
            mask = self._blurred(mask, smoothing_mm) > 0.5
        line = _rim(mask) | _rim(~mask) if bold else _rim(mask)
        self._pixels.reshape(-1, 3)[np.flatnonzero(line)] = getrgb(colour)

    def paint(self, mask: np.ndarray, colours: np.ndarray, opacity: float) -> None:
        """Cover the mask's pixels with these colours (pixels, 3)."""
        self._pixels[mask] = opacity * colours + (1 - opacity) * self._pixels[mask]

    def tint(self, mask: np.ndarray, colour: str) -> None:
        self.paint(mask, np.array(getrgb(colour)), opacity=0.35)

    def copy(self) -> "Canvas":
        twin = copy(self)
        twin._pixels = self._pixels.copy()
        return twin

    def jpeg(self) -> bytes:
        image = Image.new("RGB", self._shown.shape[::-1])
        image.paste(Image.fromarray(self._pixels), mask=Image.fromarray(self._shown))
        draw, font = ImageDraw.Draw(image), ImageFont.load_default(image.width // MARKS_PER_WIDTH)
        for x, y, anchor, text in self._montage.marks:
            draw.text((x, y), text, "white", font, anchor, stroke_width=2, stroke_fill="black")
        file = io.BytesIO()
        image.save(file, "JPEG", quality=JPEG_QUALITY, subsampling=0)  # thin lines need colour at every pixel
        return file.getvalue()

    def _blurred(self, mask: np.ndarray, sigma_mm: float) -> np.ndarray:
        return gaussian(mask[None], np.array([0, 1, 1]) * sigma_mm / self._montage.pixel_mm)[0]
