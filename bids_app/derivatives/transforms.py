"""Transforms as ITK displacement fields, which ANTs reads.

ITK maps points as we do (see `imaging.transform`), but its vectors are in LPS, and stored with shape (x, y, z, 1, 3).
"""

from pathlib import Path

import numpy as np

from bids_app.derivatives.results import ResultWriter
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, apply_matrix
from bids_app.io.images import read_series
from bids_app.io.typed import read_matrix

FIELD_SPACING_MM = 2.0
FIELD_STEPS_PER_MM = 64  # a power of two leaves the low bits of each float empty, which halves the file
RAS_TO_LPS = np.array([-1, -1, 1], np.float32)


def transform_name(moving: str, fixed: str) -> str:
    return f"from-{moving}_to-{fixed}_mode-image_xfm"


def write_transform(out: ResultWriter, moving: str, fixed: str, transform: Transform, fixed_grid: Grid) -> None:
    """Write the field that brings images of the space `moving` onto `fixed_grid`. `transform` maps points back."""
    field = transform.dense(_field_grid(transform, fixed_grid))
    vectors = field.data
    vectors *= np.tile(RAS_TO_LPS * FIELD_STEPS_PER_MM, (vectors.shape[2], 1))  # whole rows are faster than triples
    np.rint(vectors, out=vectors)
    vectors /= FIELD_STEPS_PER_MM
    sidecar = {
        "Description": f"ITK displacement field, affine part included, that brings {moving} images into {fixed} space.",
        "Units": "mm",
        "SkullStripped": False,
        "AffinePartRAS": transform.matrix,
    }
    out.image(transform_name(moving, fixed), field.with_data(vectors[:, :, :, None]), sidecar, intent="vector")


def read_transform(path: Path) -> Transform:
    """Read the transform of a file that `write_transform` made, split again into its matrix and the rest."""
    field = read_series(path)
    matrix = read_matrix(path.with_name(path.name.replace(".nii.gz", ".json")), "AffinePartRAS")
    rest = Transform(np.eye(4) - matrix).on_grid(field.grid)
    rest += field.data * RAS_TO_LPS
    return Transform(matrix, Volume(rest, field.affine))


def _field_grid(transform: Transform, image: Grid) -> Grid:
    """Return the transform's own lattice, extended over the whole image: ITK does not move points outside its field."""
    own = transform.displacement.grid if transform.displacement else Grid.around(image.corners, FIELD_SPACING_MM)
    voxels = apply_matrix(np.linalg.inv(own.affine), image.corners)
    low, high = np.floor(voxels.min(axis=0)), np.ceil(voxels.max(axis=0))
    return own.crop(tuple(slice(int(start), int(end) + 1) for start, end in zip(low, high, strict=True)))
