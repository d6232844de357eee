"""The built-in template: ICBM152 2009c symmetric with labels derived from CerebrA. See NOTICE beside its files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip

from bids_app.imaging.resample import coarsen
from bids_app.imaging.threads import threaded_map
from bids_app.imaging.volume import Grid, Volume, scaling
from bids_app.templates.structures import LABEL_LIMIT

TEMPLATE_NAME = "MNI152NLin2009cSym"
FOLDER = Path(__file__).parent / f"tpl-{TEMPLATE_NAME}"
FILES = {
    "t1w": "T1w",
    "icv": "desc-icv_mask",
    "signed_distance": "desc-icv_distance",
    "gm": "label-GM_probseg",
    "wm": "label-WM_probseg",
    "labels": "seg-structures_dseg",
    "territories": "seg-territories_dseg",
}
BRAIN_CORNERS = np.array([[-78.0, -113.0, -78.0], [78.0, 81.0, 91.0]])  # mm: the intracranial mask and 6 mm around it
DEEP_CORNERS = np.array([[-50.0, -88.0, -62.0], [50.0, 42.0, 42.0]])  # mm: the nuclei and the ventricles
TISSUE_MEANS = np.array([26.0, 66.0, 85.0])  # of CSF, grey and white matter in its T1w


def template_path(name: str) -> Path:
    return FOLDER / f"tpl-{TEMPLATE_NAME}_res-1_{FILES[name]}.nii.gz"


@dataclass(frozen=True, eq=False)
class Template:
    """The template's maps, on one RAS grid of 1 mm. All callers share them: do not write to them."""

    t1w: Volume  # whole head, float32
    icv: Volume  # bool
    signed_distance: Volume  # mm above the surface of `icv`, negative within; stops at 20 either way
    gm: Volume  # probabilities, float32
    wm: Volume
    labels: Volume  # int16, the numbers of `templates.structures`; fills `icv`
    territories: Volume  # int16: the label that grey matter takes at each point; white matter's where there is none

    @cached_property
    def coarse_t1w(self) -> Volume:
        """The image at 2 mm, for the first fits."""
        return coarsen(self.t1w, 2.0)

    @property
    def csf(self) -> Volume:
        return self.gm.with_data(np.maximum(self.icv.data - self.gm.data - self.wm.data, 0))


def read_packed(path: Path, dtype: type) -> Volume:
    """Read one of the package's own images."""
    image: Any = nib.Nifti1Image.from_bytes(igzip.decompress(path.read_bytes()))
    stored = image.dataobj.get_unscaled()
    data: np.ndarray = np.empty(stored.shape, dtype)
    for y in range(stored.shape[1]):  # a plane stays in the processor's cache while its axes are swapped
        data[:, y] = stored[:, y] * np.float32(image.dataobj.slope) if dtype is np.float32 else stored[:, y]
    return Volume(data, image.affine)


@cache
def load_template() -> Template:
    types = {"icv": bool, "labels": np.int16, "territories": np.int16}
    maps = threaded_map(lambda name: read_packed(template_path(name), types.get(name, np.float32)), FILES)
    return Template(**dict(zip(FILES, maps, strict=True)))


def label_table(members: Sequence[int]) -> np.ndarray:
    """Return a table that says of each label whether it is one of these. Indexing it is faster than `np.isin`."""
    return np.isin(np.arange(LABEL_LIMIT), members)


def analysis_grid() -> Grid:
    """Return the grid of template-space outputs: 1.5 mm, symmetric about the midline, around the intracranial mask."""
    return Grid((113, 137, 113), scaling(1.5, np.array([-84.0, -120.0, -78.0])))
