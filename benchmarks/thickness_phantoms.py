"""Cortex of a known thickness, as shells and folds. Run as `python -m benchmarks.thickness_phantoms`."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage

from bids_app.anatomy.thickness.cortex import trace_cortex
from bids_app.anatomy.thickness.measure import PARCELS, parcel_means
from bids_app.imaging.volume import Volume, scaling
from bids_app.templates.structures import LABELS

SIZE_MM, MARGIN_MM, POINTS_PER_VOXEL = 48, 7, 2
FLUID, WHITE = 0.2, 1.0
BALL_MM, BLADE_MM, SULCUS_DEPTH_MM = 9.0, 4.0, 16.0
PARCEL, BORDER = LABELS["left_insula"], LABELS["left_lingual"]


@dataclass(frozen=True)
class Phantom:
    """Two banks of cortex with `gap_mm` of fluid between them. `blur_mm` is a sigma, on top of the voxel's own."""

    shape: str  # "shell" or "folds"
    thickness_mm: float
    gap_mm: float
    blur_mm: float = 0.5
    noise: float = 0.03  # over white matter
    grey: float = 0.63
    voxel_mm: tuple[float, float, float] = (1.0, 1.0, 1.0)

    def maps(self) -> tuple[Volume, Volume, Volume]:
        """Return the scan, and a share of white matter and labels that come from thresholds on it."""
        voxel = np.array(self.voxel_mm)
        counts, step = np.rint(SIZE_MM / voxel).astype(int), voxel / POINTS_PER_VOXEL
        axes = [(np.arange(n * POINTS_PER_VOXEL) + 0.3) * mm - SIZE_MM / 2 for n, mm in zip(counts, step, strict=True)]
        height, touching = self._height(*np.meshgrid(*axes, indexing="ij", sparse=True))
        white, brain = (np.clip(0.5 - (height - mm) / step.mean(), 0, 1) for mm in (0, self.thickness_mm))
        ideal = FLUID + (self.grey - FLUID) * np.maximum(brain, touching) + (WHITE - self.grey) * white
        ventricle = (slice(0, 5),) * 3
        ideal[:12, :12, :12] = FLUID
        blurred = ndimage.gaussian_filter(ideal, self.blur_mm / step)
        image = blurred.reshape([n for count in counts for n in (count, POINTS_PER_VOXEL)]).mean(axis=(1, 3, 5))
        image = np.abs(image + np.random.default_rng(0).normal(0, self.noise, image.shape)).astype(np.float32)

        seen = ndimage.gaussian_filter(image, 0.5)
        wm = np.clip((seen - self.grey) / (WHITE - self.grey), 0, 1)
        labels = np.select([wm > 0.5, seen > (FLUID + self.grey) / 2], [2, BORDER], 24).astype(np.int16)
        core = labels[tuple(slice(n, -n) for n in np.rint(MARGIN_MM / voxel).astype(int))]
        core[core == BORDER] = PARCEL
        labels[ventricle] = LABELS["left_lateral_ventricle"]
        return Volume(image, scaling(voxel)), Volume(wm, scaling(voxel)), Volume(labels, scaling(voxel))

    def measured_mm(self) -> float:
        cortex = trace_cortex(*self.maps())
        assert cortex is not None
        return float(parcel_means(cortex)[PARCELS == PARCEL][0])

    def _height(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the signed distance from white matter, and where banks touch with no fluid between them."""
        half = self.thickness_mm + self.gap_mm / 2
        if self.shape == "shell":
            radius = np.sqrt(x**2 + y**2 + z**2)
            return half - abs(radius - BALL_MM - half), np.array(self.gap_mm == 0)
        across, up = 0.9 * x + 0.37 * y + 0.2304 * z, -0.3802 * x + 0.9249 * y  # oblique to the voxels
        period, top = 2 * half + BLADE_MM, SULCUS_DEPTH_MM / 2
        across = abs(across % period - period / 2)
        crown = np.hypot(period / 2 - across, up - top) - BLADE_MM / 2
        return np.where(up > top, crown, half - np.hypot(across, np.minimum(up + top, 0))), (up < top) & (
            not self.gap_mm
        )


def main() -> None:
    variants: dict[str, dict] = {
        "1 mm": {},
        "more blur": {"blur_mm": 0.8},
        "more noise": {"noise": 0.05},
        "half the contrast": {"grey": 0.8, "noise": 0.02},
        "1 x 1.33 x 1.33 mm": {"voxel_mm": (1.0, 4 / 3, 4 / 3)},
        "1.5 mm": {"voxel_mm": (1.5, 1.5, 1.5)},
    }
    cases = list(product(("shell", "folds"), (0.0, 0.6, 3.0)))
    print("Error in mm. Columns:", ", ".join(f"{shape} with a gap of {gap} mm" for shape, gap in cases))
    for (name, options), mm in product(variants.items(), (1.5, 2.0, 2.5, 3.0, 4.0)):
        errors = [Phantom(shape, mm, gap, **options).measured_mm() - mm for shape, gap in cases]
        print(f"{name:20} {mm} mm:", *(f"{error:+.2f}" for error in errors), flush=True)


if __name__ == "__main__":
    main()
