"""Cortical thickness on real scans. Run as `python -m benchmarks.thickness DATA [PART...]`.

DATA holds miccai2012, ds000011, heads and tables. Every scan, spoilt or not, goes through the whole anatomy.
"""

import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from bids_app.anatomy.pipeline import measure_anatomy
from bids_app.anatomy.result import Anatomy
from bids_app.anatomy.thickness.cortex import IS_CORTEX, IS_WHITE, trace_cortex
from bids_app.anatomy.thickness.measure import measure_thickness
from bids_app.anatomy.thickness.regions import PARCEL_NAMES
from bids_app.anatomy.thickness.surface import sample
from bids_app.cohort.sources.freesurfer import read_thickness
from bids_app.imaging.filters import smooth
from bids_app.imaging.volume import Volume
from bids_app.io.images import read_volume
from bids_app.templates.structures import LABELS

PARCELS = list(PARCEL_NAMES)
SPOILT = ("miccai2012/sub-1003/ses-1", "heads/sub-aomic")
THINNED_PARCELS = ("left_middle_temporal", "right_precuneus", "left_caudal_middle_frontal", "right_entorhinal")
SHARE, BLUR_MM, FAINTNESS = 0.1, 0.6, 0.4


def scan_in(folder: Path) -> Volume:
    return read_volume(next(folder.glob("anat/*_T1w.nii.gz")))


def thickness_of(anatomy: Anatomy) -> pd.Series:
    return pd.Series(measure_thickness(anatomy).regions_mm)


@cache
def clean(folder: Path) -> tuple[Anatomy, pd.Series]:
    anatomy = measure_anatomy(scan_in(folder))
    return anatomy, thickness_of(anatomy)


def percent_change(folder: Path, gain: Volume) -> pd.Series:
    """Multiply the raw scan by one plus `gain`, which lies on the grid of its maps, and measure it again."""
    scan = scan_in(folder)
    spoilt = scan.with_data(np.maximum(scan.data * (1 + gain.placed_on(scan.grid).data), 0))
    return 100 * (thickness_of(measure_anatomy(spoilt)) / clean(folder)[1] - 1)


def as_gain(anatomy: Anatomy, image: np.ndarray) -> Volume:
    before = anatomy.brain
    return before.with_data(np.divide(image - before.data, before.data, np.zeros_like(image), where=before.data > 0))


def intensities(anatomy: Anatomy) -> tuple[float, float, float]:
    image, labels = anatomy.brain.data, anatomy.labels.data
    fluid = np.percentile(image[np.isin(labels, (4, 43))], 2)
    return float(fluid), float(np.median(image[anatomy.gm.data > 0.95])), float(np.median(image[IS_WHITE[labels]]))


def thinned(anatomy: Anatomy, where: np.ndarray, outside: bool) -> Volume:
    """Return the gain that turns `SHARE` of the grey matter `where` into CSF at its outside, or white at its inside.

    Each voxel's part is carried along the distance from white matter, until it meets CSF, the opposite bank or white
    matter. So a sulcus whose banks touch opens.
    """
    (fluid, grey, white), spacing = intensities(anatomy), anatomy.gm.grid.spacing
    depth = smooth(anatomy.gm.with_data(ndimage.distance_transform_edt(anatomy.wm.data < 0.5, spacing)), BLUR_MM)
    uphill = depth.with_data(np.stack(np.gradient(depth.data, *spacing), axis=-1))
    left = anatomy.gm.with_data(anatomy.gm.data + anatomy.wm.data if outside else 1 - anatomy.wm.data)
    points, sign = np.argwhere(where) * spacing, 1 if outside else -1
    for _ in range(40):
        slope = sample(uphill, points)
        ahead = points + sign * 0.15 * slope / np.maximum(np.linalg.norm(slope, axis=1, keepdims=True), 1e-6)
        moves = (sample(left, ahead) > 0.5) & (sign * (sample(depth, ahead) - sample(depth, points)) > 0.05)
        points[moves] = ahead[moves]
    lost, (corner, part) = np.zeros(where.shape, np.float32), np.divmod(points / spacing, 1)
    for step in np.ndindex(2, 2, 2):
        voxels = np.clip(corner.astype(int) + step, 0, np.array(where.shape) - 1)
        np.add.at(lost, tuple(voxels.T), SHARE * anatomy.gm.data[where] * np.where(step, part, 1 - part).prod(axis=1))
    change = smooth(depth.with_data(lost), BLUR_MM).data * ((fluid if outside else white) - grey)
    return as_gain(anatomy, anatomy.brain.data + change)


def squeezed(anatomy: Anatomy) -> tuple[Volume, float]:
    """Return the gain that warps the cortex towards its middle, and the percentage by which that truly thins it."""
    grey = anatomy.gm.with_data(anatomy.gm.data * ndimage.binary_dilation(IS_CORTEX[anatomy.labels.data]))
    spacing = grey.grid.spacing
    pull = 1.9 * np.array(np.gradient(smooth(grey, 1.5).data, *spacing))  # mm; takes about a tenth
    voxels = np.indices(grey.grid.shape) - pull / spacing[:, None, None, None]
    cortex, field = trace_cortex(anatomy.brain, anatomy.wm, anatomy.labels), grey.with_data(np.moveaxis(pull, 0, -1))
    assert cortex is not None
    inner, outer = (mm + sample(field, mm + sample(field, mm)) for mm in map(cortex.white.at, (0, cortex.thickness_mm)))
    truth = 100 * (np.linalg.norm(outer - inner, axis=1).mean() / cortex.thickness_mm.mean() - 1)
    return as_gain(anatomy, ndimage.map_coordinates(anatomy.brain.data, voxels, order=3)), float(truth)


def dimmer_white(anatomy: Anatomy) -> Volume:
    """Return the gain that takes `FAINTNESS` off the contrast of white matter, and keeps mixtures in proportion."""
    return as_gain(
        anatomy, anatomy.brain.data - FAINTNESS * np.maximum(anatomy.brain.data - intensities(anatomy)[1], 0)
    )


def brighter_grey(anatomy: Anatomy) -> Volume:
    """Return the gain that takes `FAINTNESS` off that contrast, by multiplying each voxel by its share of grey."""
    _, grey, white = intensities(anatomy)
    return anatomy.gm.with_data(anatomy.gm.data * FAINTNESS * (white / grey - 1))


def freesurfer(data: Path) -> None:
    root = data / "miccai2012"
    theirs = pd.read_table(root / "derivatives/freesurfer/thickness.tsv", index_col=[0, 1])[PARCELS]
    scans = [key for key in theirs.index if root.joinpath(*key).is_dir()]
    ours = pd.DataFrame([thickness_of(measure_anatomy(scan_in(root.joinpath(*key))))[PARCELS] for key in scans])
    theirs = theirs.loc[scans]
    ours.index = theirs.index
    within = ours.corrwith(theirs, axis=1)
    across = pd.Series.corr(*(table.xs("ses-1", level=1).mean(axis=1) for table in (ours, theirs)))
    print(f"{len(ours)} scans, {ours.isna().sum().sum()} parcels n/a")
    print(f"Ours less FreeSurfer's: {(ours - theirs).mean(axis=None):+.2f} mm")
    print(f"r across parcels: median {within.median():.2f}, least {within.min():.2f}; across people {across:.2f}")
    later = ours.xs("ses-2", level=1)
    rescan = 100 * (later / ours.xs("ses-1", level=1).loc[later.index] - 1).abs()
    print(f"Rescans: median parcel {rescan.median(axis=None):.2f}% ({rescan.median(axis=1).round(2).to_dict()})")
    table = pd.DataFrame({"bias_mm": (ours - theirs).mean(), "sd_mm": (ours - theirs).std(), "rescan_%": rescan.mean()})
    print(table.groupby(lambda name: name.partition("_")[2]).mean().sort_values("sd_mm").round(2).to_string())


def others(data: Path) -> None:
    ours = clean(data / "heads/sub-aomic")[1][PARCELS]
    theirs = pd.Series(read_thickness(data / "heads/derivatives/freesurfer/sub-aomic/stats", "DKT"))[PARCELS]
    print(f"sub-aomic against FreeSurfer 6: {(ours - theirs).mean():+.2f} mm, r {ours.corr(theirs):.2f}")
    norms = pd.read_table(data / "tables/nomis.tsv").groupby("measure").age_25.mean()
    names = (name.partition("_") for name in PARCELS)
    theirs = pd.Series([norms[f"{side}-{name.replace('_', '')}_thickavg"] for side, _, name in names], PARCELS)
    people = pd.DataFrame([thickness_of(measure_anatomy(scan_in(one))) for one in sorted(data.glob("ds000011/sub-*"))])
    ours = people[PARCELS].mean()
    print(f"ds000011 against NOMIS at 25: {(ours - theirs).mean():+.2f} mm, r {ours.corr(theirs):.2f};", end=" ")
    print(f"{people[PARCELS].isna().sum().sum()} parcels n/a")


def thinning(data: Path) -> None:
    for name in SPOILT:
        anatomy = clean(data / name)[0]
        cortex = IS_CORTEX[anatomy.labels.data]
        ways = {
            "turned to CSF": (thinned(anatomy, cortex, outside=True), -100 * SHARE),
            "turned to white matter": (thinned(anatomy, cortex, outside=False), -100 * SHARE),
            "warped": squeezed(anatomy),
        }
        for way, (gain, truth) in ways.items():
            print(f"{name}, {way}: {percent_change(data / name, gain)['cortex'] / truth:.2f} of {truth:.1f}% is seen")


def parcels(data: Path) -> None:
    for name in SPOILT:
        anatomy = clean(data / name)[0]
        labels = anatomy.labels.data
        chosen = np.isin(labels, [LABELS[parcel] for parcel in THINNED_PARCELS])  # far apart, so thinned at once
        seen = percent_change(data / name, thinned(anatomy, chosen, outside=True)) / (-100 * SHARE)
        for parcel in THINNED_PARCELS:
            touching = np.bincount(labels[ndimage.binary_dilation(labels == LABELS[parcel])], minlength=3000)
            beside = seen[[other for other in PARCELS if other != parcel and touching[LABELS[other]] > 20]]
            print(f"{name}, {parcel}: {seen[parcel]:.2f} is seen;", end=" ")
            print(f"in its neighbours {beside.mean():.2f}, and at most {beside.max():.2f}")


def faint(data: Path) -> None:
    for name in SPOILT:
        for way in (brighter_grey, dimmer_white):
            print(f"{name}, {way.__name__}: {percent_change(data / name, way(clean(data / name)[0]))['cortex']:+.1f}%")


def speed(data: Path) -> None:
    for name in SPOILT:
        anatomy, start = clean(data / name)[0], time.process_time()
        measure_thickness(anatomy)
        print(f"{name}: {time.process_time() - start:.2f} CPU seconds")


PARTS: dict[str, Callable[[Path], None]] = {
    part.__name__: part for part in (freesurfer, others, thinning, parcels, faint, speed)
}

if __name__ == "__main__":
    for chosen in sys.argv[2:] or PARTS:
        PARTS[chosen](Path(sys.argv[1]))
