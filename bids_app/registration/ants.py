"""ANTsPy's SyN behind the interface of `register_diffeomorphic`. Importing this module takes seconds."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import ants
import numpy as np

from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume
from bids_app.registration.diffeomorphic import Level


def register_syn(
    fixed: Volume, moving: Volume, start: Transform, domain: Grid, levels: Sequence[Level], weight: Volume | None = None
) -> Transform:
    """Register by SyN with ANTsPy's defaults, which take the place of `levels` and `weight`.

    ITK refuses a sheared grid, so both images go to it on the voxels of `domain`, taken as 1 mm cubes.
    """
    linear = Transform(start.matrix)
    images = (ants.from_numpy(resample(image, domain, by).data) for image, by in ((fixed, None), (moving, linear)))
    with TemporaryDirectory() as folder:
        found = ants.registration(*images, "SyNOnly", "identity", outprefix=str(Path(folder) / "syn"))
        field = ants.image_read(found["fwdtransforms"][0]).numpy()
    in_voxels = Transform(np.linalg.inv(domain.affine), Volume(field, domain.affine))
    return in_voxels.then(start.matrix @ domain.affine)
