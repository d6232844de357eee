"""The `perf/` outputs of an ASL scan."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from bids_app.dataset.sidecar import Sidecar
from bids_app.derivatives.results import ResultWriter
from bids_app.errors import DataError
from bids_app.imaging.volume import Volume
from bids_app.perfusion.acquisition import Acquisition
from bids_app.perfusion.inputs.series import AslScan
from bids_app.perfusion.realignment import parameters_of
from bids_app.perfusion.regions import RegionalFlow
from bids_app.perfusion.result import Perfusion
from bids_app.quantities import FLOW_UNITS

REGION_COLUMNS = {
    "name": {"Description": "The region."},
    "cbf": {"Description": "Mean flow in the region's tissue, not corrected for partial volume.", "Units": FLOW_UNITS},
    "cbf_pvc": {"Description": "Mean flow of the pure tissue, corrected for partial volume.", "Units": FLOW_UNITS},
    "cbf_relative": {"Description": "cbf_pvc over that of total_gm. It needs no M0."},
    "coverage": {"Description": "The share of the region's tissue that has a flow."},
    "tissue": {"Description": "The tissue that is averaged.", "Levels": {"GM": "Grey matter", "WM": "White matter"}},
}
POSE_COLUMNS = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
MOTION_COLUMNS = {
    "volume": {"Description": "The volume's number in the series, from 0."},
    **{
        name: {"Description": "Shift of the head's centre along a RAS axis.", "Units": "mm"}
        for name in POSE_COLUMNS[:3]
    },
    **{name: {"Description": "Turn of the head about a RAS axis.", "Units": "rad"} for name in POSE_COLUMNS[3:]},
    "framewise_displacement": {"Description": "RMS movement of a 50 mm sphere since the row above.", "Units": "mm"},
    "outlier": {"Description": "1 if the volume's pair was left out."},
}


class PerfusionWriter:
    """The writer of one scan's flow. Every sidecar lists the constants, and says whose tissue maps were used."""

    def __init__(self, out: ResultWriter, perfusion: Perfusion, t1w: str | None) -> None:
        """Start on one scan. `t1w` is the stem of its T1w scan, or None if the template stood in for it."""
        self._out, self._perfusion = out, perfusion
        self._anatomy = {"TissueMaps": "T1w" if t1w else "template", "T1w": t1w}
        constants = {
            name: {key.capitalize(): value for key, value in asdict(constant).items() if value is not None}
            for name, constant in perfusion.constants.items()
        }
        self._method = {"M0Source": perfusion.acquisition.m0.source, "Constants": constants, **self._anatomy}
        self._map = {"SkullStripped": True, **self._method}  # flow is mapped in the brain alone

    def native_maps(self) -> None:
        perfusion = self._perfusion
        self._flow("", "", perfusion.cbf, "Blood flow, not corrected for partial volume.")
        self._flow("", "pvcGM", perfusion.gm_cbf, "Blood flow of pure grey matter.")
        self._flow("", "pvcWM", perfusion.wm_cbf, "Blood flow of pure white matter.")
        if perfusion.att is not None:
            self._out.image("att", perfusion.att, {"Description": "Arterial transit time.", "Units": "s", **self._map})
        description = "The image that was registered: M0, or else the mean control, or else the mean difference."
        to_anatomy = np.linalg.inv(perfusion.t1w_to_asl)
        self._out.image(
            "aslref",
            perfusion.reference,
            {"Description": description, "SkullStripped": False, "ToAnatomyRAS": to_anatomy, **self._anatomy},
        )

    def grey_flow(self, space: str, flow: Volume, **sidecar: Any) -> None:
        """Write the flow of pure grey matter in another space.

        `space` is the entities that name it, such as `space-T1w`.
        """
        self._flow(f"{space}_", "pvcGM", flow, "Blood flow of pure grey matter.", **sidecar)

    def regions(self, segmentation: str, rows: Mapping[str, RegionalFlow]) -> None:
        columns = {name: [getattr(row, name) for row in rows.values()] for name in REGION_COLUMNS if name != "name"}
        self._out.table(f"seg-{segmentation}_cbf", {"name": list(rows), **columns}, {**REGION_COLUMNS, **self._method})

    def motion(self) -> None:
        """Write the table of motion. Volumes that the scanner has already subtracted have none."""
        motion, outliers = self._perfusion.motion, self._perfusion.outliers
        if not motion.poses:
            return
        timings = self._perfusion.acquisition.timings
        pairs = (pair for timing in timings for pair in zip(timing.controls, timing.labels, strict=True))
        left_out = {volume for pair in pairs if pair[0] in outliers for volume in pair}
        parameters = np.array([parameters_of(pose, motion.centre) for pose in motion.poses.values()])
        columns = {
            "volume": list(motion.poses),
            **dict(zip(POSE_COLUMNS, parameters.T, strict=True)),
            "framewise_displacement": np.r_[np.nan, motion.framewise_mm],
            "outlier": [int(volume in left_out) for volume in motion.poses],
        }
        self._out.table("desc-motion_timeseries", columns, MOTION_COLUMNS)

    def verdict(self, asl: AslScan) -> None:
        details = {"AbsoluteFlow": self._perfusion.absolute, **self._anatomy}
        self._out.verdict(self._perfusion.quality, {**details, "Acquisition": _protocol(asl, self._perfusion.cbf)})

    def _flow(self, prefix: str, description: str, flow: Volume, meaning: str, **sidecar: Any) -> None:
        units = FLOW_UNITS
        if not self._perfusion.absolute:
            description, units = f"{description}relative", "arbitrary"
            meaning += " Relative, for want of a usable M0: the uncorrected flow of grey matter averages 1."
        name = f"{prefix}desc-{description}_cbf" if description else f"{prefix}cbf"
        self._out.image(
            name, flow, {"Description": f"{meaning} NaN is unknown.", "Units": units, **sidecar, **self._map}
        )


def _protocol(asl: AslScan, image: Volume) -> dict[str, Any]:
    """Return the series' acquisition parameters for its QC file."""
    acquisition: Acquisition = asl.acquisition
    sidecar = Sidecar(asl.scan.path, asl.scan.metadata)
    first = acquisition.timings[0].controls[0]

    def of_first_volume(name: str) -> float | None:
        with suppress(DataError):  # which the verdict has warned of
            if len(values := sidecar.numbers(name)):
                return values[min(first, len(values) - 1)]
        return None

    return {
        "MagneticFieldStrength": acquisition.field_strength,
        "Manufacturer": sidecar.get("Manufacturer"),
        "VoxelSize": image.grid.spacing.round(2),
        "RepetitionTime": of_first_volume("RepetitionTimePreparation") or of_first_volume("RepetitionTime"),
        "EchoTime": of_first_volume("EchoTime"),
        "ArterialSpinLabelingType": acquisition.labeling,
        "MRAcquisitionType": sidecar.text("MRAcquisitionType").upper(),
        "PostLabelingDelay": sorted({timing.delay for timing in acquisition.timings}),
        "LabelingDuration": sorted({timing.bolus for timing in acquisition.timings}),
        "BackgroundSuppression": acquisition.background_suppression,
        "M0Type": sidecar.text("M0Type").capitalize() or None,
    }
