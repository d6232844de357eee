"""What is measured on one ASL scan."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bids_app.imaging.quality import Quality
from bids_app.imaging.volume import Volume
from bids_app.perfusion.acquisition import Acquisition
from bids_app.perfusion.constants import Constant
from bids_app.perfusion.motion import Motion


@dataclass(frozen=True, eq=False)
class Perfusion:
    """The maps of one ASL scan.

    Every image is float32 on the series' own grid, with NaN for what was not measured. Flows are in mL/100 g/min if
    `absolute`. Otherwise there was no M0, and they are relative: grey matter averages 1.
    """

    cbf: Volume  # before partial volume correction
    gm_cbf: Volume  # of pure grey matter
    wm_cbf: Volume
    att: Volume | None  # arterial transit time in s, from several delays
    absolute: bool
    reference: Volume  # M0, or else the mean control, or else the mean difference; never NaN
    fractions: Volume  # (x, y, z, 3): grey matter, white matter and CSF, at the acquired resolution
    t1w_to_asl: np.ndarray  # 4 x 4, maps world points; from the template's space if there was no T1w
    motion: Motion
    outliers: tuple[int, ...]  # the volume number of the control of each pair that was left out
    acquisition: Acquisition
    constants: Mapping[str, Constant]
    quality: Quality
