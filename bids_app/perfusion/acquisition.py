"""One typed description of how an ASL series was acquired. Times are in seconds."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Labeling = Literal["PCASL", "CASL", "PASL"]
Content = Literal["pairs", "deltam", "cbf"]
M0Source = Literal["separate", "included", "estimate", "control", "none"]

VOLUMES_OF: dict[Content, tuple[str, ...]] = {"pairs": ("control", "label"), "deltam": ("deltam",), "cbf": ("cbf",)}


@dataclass(frozen=True, eq=False)
class Timing:
    """The volumes that share a delay (or TI) and a bolus length (labelling duration or TI1).

    `controls` and `labels` are volume numbers, pair by pair. Volumes that the scanner has already subtracted or
    quantified are in `controls`, with no `labels`; quantified ones have NaN for their times.
    """

    delay: float
    bolus: float
    controls: np.ndarray
    labels: np.ndarray

    @property
    def volumes(self) -> np.ndarray:
        return np.sort(np.concatenate([self.controls, self.labels]))


@dataclass(frozen=True)
class Rescaling:
    """What turns the values of an image into ones that compare between series: times `slope`, plus `intercept`."""

    slope: float = 1.0
    intercept: float = 0.0


@dataclass(frozen=True, eq=False)
class M0Description:
    """The source of the M0 image that calibrates a series."""

    source: M0Source
    volumes: tuple[int, ...] = ()  # in the series, or in the separate image
    recovery: tuple[float, ...] = ()  # the time that each of those had to recover
    blood_estimate: float | None = None
    why_relative: str = ""  # why it cannot give absolute flow
    rescaling: Rescaling = Rescaling()  # of the separate image


@dataclass(frozen=True, eq=False)
class Acquisition:
    """The parameters of an ASL series. None stands for what the scanner's record does not say."""

    labeling: Labeling
    content: Content
    timings: tuple[Timing, ...]
    m0: M0Description
    field_strength: float  # tesla
    slice_axis: int = 2
    slice_times: tuple[float, ...] | None = None  # of a 2D readout, in the order of the voxels
    efficiency: float | None = None
    background_suppression: bool | None = None
    suppression_pulses: int | None = None
    resolution_mm: tuple[float, ...] | None = None  # as acquired, along each voxel axis
    ge_spiral: bool = False  # GE's product sequence, with its own scaling and M0 recovery
    excitations: float | None = None
    rescaling: Rescaling = Rescaling()  # of the series
    cautions: tuple[str, ...] = ()

    def slice_offsets(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return the time that the readout adds to the delay, at each voxel of a 3D `shape`."""
        along_axis = [-1 if axis == self.slice_axis else 1 for axis in range(3)]
        return np.broadcast_to(np.reshape(self.slice_times or (0.0,), along_axis), shape)
