"""Read the images of a cohort's scans, once each, into matrices of people by voxels on disk."""

import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from bids_app.anatomy.normalisation import modulate
from bids_app.anatomy.outputs.stored import ANALYSIS_SPACE, MODULATED_GM, StoredAnatomy
from bids_app.cohort.cohort import Observation
from bids_app.cohort.store import VoxelStore
from bids_app.cohort.voxels import GREY_PROBABILITY, VoxelSpace
from bids_app.dataset.scan import derivative
from bids_app.imaging.filters import FWHM_PER_SIGMA, smooth
from bids_app.imaging.volume import Volume
from bids_app.io.files import exclusive, remove_folder
from bids_app.io.images import read_volume
from bids_app.perfusion.regions import warp_flow

LEAST_KNOWN_SHARE = 0.2  # of a smoothing kernel, for it to give a value


class MapKind(NamedTuple):
    """Modulated grey matter, the flow of pure grey matter, or where a scan with flow has grey matter; and its FWHM."""

    image: Literal["gm", "cbf", "votes"]
    smoothing_mm: float = 0.0


@contextmanager
def scratch_folder(output_dir: Path, name: str) -> Iterator[Path]:
    """Provide a folder that workers on any node can read.

    One run has it at a time, and clears what a killed run left.
    """
    folder = output_dir / ".cache" / f"voxels-{name}"
    with exclusive(folder):
        remove_folder(folder)
        folder.mkdir()
        try:
            yield folder
        finally:
            remove_folder(folder)


def map_path(output_dir: Path, scan: Observation, image: str) -> Path:
    """Return the file of a scan's `gm` or `cbf` in the template's space."""
    stem, name = (scan.t1w, MODULATED_GM) if image == "gm" else (scan.stems["asl"], "desc-pvcGM_cbf")
    return derivative(output_dir / stem, f"{ANALYSIS_SPACE}_{name}.nii.gz")


def store_maps(
    output_dir: Path,
    scans: Sequence[Observation],
    wanted: Sequence[Collection[MapKind]],
    space: VoxelSpace,
    scratch: Path,
    run: Callable[[Sequence[Callable[[], Any]], str], Iterable[Any]],
) -> dict[MapKind, VoxelStore]:
    """Read what is `wanted` of each scan. A store has a row for every scan, of NaN if that map was not wanted of it."""
    folder, kinds = Path(tempfile.mkdtemp(dir=scratch)), sorted({kind for own in wanted for kind in own})
    stores = {kind: VoxelStore(folder / str(place), len(scans), space.size) for place, kind in enumerate(kinds)}
    tasks = [partial(_read_maps, output_dir, scan, space, own) for scan, own in zip(scans, wanted, strict=True)]
    missing = np.full(space.size, np.nan, np.float32)
    for person, values in enumerate(run(tasks, "Reading voxels")):
        for kind, store in stores.items():
            store.write(person, values.get(kind, missing))
    return stores


def stripped_brain(anatomy: StoredAnatomy) -> Volume:
    """Return the bias-corrected image, with zeros outside the intracranial mask."""
    return anatomy.icv_mask.with_data(anatomy.brain.data * anatomy.icv_mask.data)


def _read_maps(
    output_dir: Path, scan: Observation, space: VoxelSpace, wanted: Collection[MapKind]
) -> dict[MapKind, np.ndarray]:
    if not scan.t1w or not wanted:
        return {}
    anatomy, grid, images = StoredAnatomy(output_dir / scan.t1w), space.mask.grid, {kind.image for kind in wanted}
    to_scan = space.study.to_scan(stripped_brain(anatomy), anatomy.template_to_scan) if space.study else None
    maps = {}
    if images != {"cbf"}:
        maps["gm"] = modulate(anatomy.gm, to_scan, grid) if to_scan else anatomy.modulated_gm
    if "cbf" in images:
        flow = read_volume(map_path(output_dir, scan, "cbf"))
        maps["cbf"] = warp_flow(flow, grid, to_scan.followed_by(anatomy.scan_to_template, grid)) if to_scan else flow
    if "votes" in images:
        stretch = (to_scan or anatomy.template_to_scan).jacobian(grid)
        maps["votes"] = maps["gm"].with_data(maps["gm"].data > GREY_PROBABILITY * stretch)  # modulation undone
    return {kind: _smoothed(maps[kind.image], kind.smoothing_mm, space.mask.data) for kind in wanted}


def _smoothed(image: Volume, fwhm_mm: float, mask: np.ndarray) -> np.ndarray:
    """Return the smoothed values in the mask. Missing voxels neither spread nor count as zero."""
    if not fwhm_mm:
        return image.data[mask]
    sigma_mm, known = fwhm_mm / FWHM_PER_SIGMA, np.isfinite(image.data)
    if known.all():
        return smooth(image, sigma_mm).data[mask]
    totals, shares = (smooth(image.with_data(own), sigma_mm).data[mask] for own in (np.nan_to_num(image.data), known))
    return totals / np.where(shares >= LEAST_KNOWN_SHARE, shares, np.nan)
