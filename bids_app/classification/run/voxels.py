"""From each person's images to the voxel-wise feature sets, in the template's space or the study's own."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bids_app.anatomy.outputs.stored import StoredAnatomy
from bids_app.classification.analysis import Run
from bids_app.classification.features import FeatureSet
from bids_app.classification.voxels import VBM_FWHM_MM, voxel_features
from bids_app.cohort.cohort import OWN, Observation
from bids_app.cohort.inputs import MapKind, store_maps, stripped_brain
from bids_app.cohort.voxels import VoxelSpace
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume
from bids_app.registration.study import StudyTemplate, brain_in_study, study_to_template, without_pose
from bids_app.templates.builtin import analysis_grid

MAPS = {"gm": MapKind("gm"), "cbf": MapKind("cbf"), "votes": MapKind("votes"), "smoothed": MapKind("gm", VBM_FWHM_MM)}
SET_MAPS = {"voxel": (MAPS["gm"], MAPS["cbf"], MAPS["votes"]), "vbm": (MAPS["smoothed"],)}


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
        kinds = [kind for name in self.names for kind in SET_MAPS[name]]
        without_flow = [kind for kind in kinds if kind.image == "gm"]
        wanted = [kinds if flow else without_flow for flow in self.has_flow]
        stores = store_maps(self.output_dir, self.scans, wanted, space, self.scratch, self.run)
        return voxel_features(OWN, {name: stores[kind] for name, kind in MAPS.items() if kind in stores}, space.size)


def _shape(prefix: Path) -> Transform:
    return without_pose(StoredAnatomy(prefix).template_to_scan, analysis_grid())


def _brain(prefix: Path, to_template: Transform) -> np.ndarray:
    anatomy = StoredAnatomy(prefix)
    return brain_in_study(stripped_brain(anatomy), anatomy.template_to_scan, to_template, analysis_grid())
