"""From each person's images to the voxel-wise feature sets, in the template's space or the study's own."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bids_app.anatomy.normalisation import modulate
from bids_app.anatomy.outputs.stored import ANALYSIS_SPACE, StoredAnatomy
from bids_app.classification.analysis import Run
from bids_app.classification.features import FeatureSet
from bids_app.classification.voxels import smoothed, voxel_features
from bids_app.cohort.cohort import OWN, Observation
from bids_app.cohort.store import VoxelStore
from bids_app.cohort.voxels import GREY_PROBABILITY, VoxelSpace
from bids_app.dataset.scan import derivative
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume
from bids_app.io.files import exclusive, remove_folder
from bids_app.io.images import read_volume
from bids_app.perfusion.regions import warp_flow
from bids_app.registration.study import StudyTemplate, brain_in_study, study_to_template, without_pose
from bids_app.templates.builtin import analysis_grid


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


@dataclass(frozen=True, eq=False)
class Images:
    """The images of the `scans`, of which some have usable flow. `names` are the voxel-wise sets that are wanted."""

    output_dir: Path
    scans: Sequence[Observation]
    has_flow: np.ndarray
    names: Collection[str]
    scratch: Path
    run: Run

    def study_space(self, rows: np.ndarray) -> VoxelSpace:
        """Build a study template from these people alone, and return its voxels."""
        prefixes, grid = [self.output_dir / self.scans[row].t1w for row in rows], analysis_grid()
        shapes = self.run([partial(_shape, prefix) for prefix in prefixes], "Study template: mean shape")
        to_template = study_to_template(shapes, grid)
        brains = self.run([partial(_brain, prefix, to_template) for prefix in prefixes], "Study template: mean image")
        mean = np.asarray(sum(brains)) / np.float32(len(prefixes))
        return VoxelSpace.of_grey_matter(StudyTemplate(Volume(mean, grid.affine), to_template))

    def feature_sets(self, space: VoxelSpace) -> list[FeatureSet]:
        """Read everyone once, into stores on disk."""
        maps = ["gm", *(["cbf", "votes"] if self.has_flow.any() else [])] if "voxel" in self.names else []
        maps += ["smoothed"] if "vbm" in self.names else []
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        stores = {name: VoxelStore(folder / name, len(self.scans), space.size) for name in maps}
        tasks = [
            partial(_read_maps, self.output_dir, scan, space, maps if flow else set(maps) - {"cbf", "votes"})
            for scan, flow in zip(self.scans, self.has_flow, strict=True)
        ]
        missing = np.full(space.size, np.nan, np.float32)
        for person, values in enumerate(self.run(tasks, "Reading voxels")):
            for name, store in stores.items():
                store.write(person, values.get(name, missing))
        return voxel_features(OWN, stores, space.size)


def _read_maps(
    output_dir: Path, scan: Observation, space: VoxelSpace, wanted: Collection[str]
) -> dict[str, np.ndarray]:
    if not scan.t1w:
        return {}
    anatomy, grid = StoredAnatomy(output_dir / scan.t1w), space.mask.grid
    to_scan = space.study.to_scan(stripped_brain(anatomy), anatomy.template_to_scan) if space.study else None
    maps = {"gm": modulate(anatomy.gm, to_scan, grid) if to_scan else anatomy.modulated_gm}
    if "smoothed" in wanted:
        maps["smoothed"] = smoothed(maps["gm"])
    if "cbf" in wanted:
        flow = read_volume(derivative(output_dir / scan.stems["asl"], f"{ANALYSIS_SPACE}_desc-pvcGM_cbf.nii.gz"))
        maps["cbf"] = warp_flow(flow, grid, to_scan.followed_by(anatomy.scan_to_template, grid)) if to_scan else flow
        stretch = (to_scan or anatomy.template_to_scan).jacobian(grid)
        maps["votes"] = flow.with_data(maps["gm"].data > GREY_PROBABILITY * stretch)  # modulation undone
    return {name: maps[name].data[space.mask.data] for name in wanted}


def _shape(prefix: Path) -> Transform:
    return without_pose(StoredAnatomy(prefix).template_to_scan, analysis_grid())


def _brain(prefix: Path, to_template: Transform) -> np.ndarray:
    anatomy = StoredAnatomy(prefix)
    return brain_in_study(stripped_brain(anatomy), anatomy.template_to_scan, to_template, analysis_grid())


def stripped_brain(anatomy: StoredAnatomy) -> Volume:
    """Return the bias-corrected image, with zeros outside the intracranial mask."""
    return anatomy.icv_mask.with_data(anatomy.brain.data * anatomy.icv_mask.data)
