"""Which image calibrates an ASL series, and how long it had to recover."""

from pathlib import PurePosixPath

import numpy as np

from bids_app.dataset.scan import Scan
from bids_app.dataset.sidecar import Sidecar
from bids_app.errors import DataError
from bids_app.perfusion.acquisition import Content, M0Description
from bids_app.perfusion.constants import GE_M0_RECOVERY_S

LONGEST_REPETITION_S = 100.0
SHORTEST_TIME_S = 0.05  # of the recovery of M0, a bolus or a lone delay
ECHO_TOLERANCE_S = 0.002  # about 2% of the signal of grey matter


def choose_m0(scan: Scan) -> Scan | None:
    """Choose the m0scan beside `scan` that is intended for it, or else named like it, or else the only one that is
    free.
    """
    intended = [m0 for m0 in scan.m0_scans if scan.stem in _targets(m0)]
    namesakes = [m0 for m0 in intended or scan.m0_scans if m0.stem == scan.stem]
    candidates = namesakes or intended or [m0 for m0 in scan.m0_scans if not _targets(m0)]
    # One with reversed phase encoding is distorted the other way.
    direction = scan.metadata.get("PhaseEncodingDirection")
    candidates = [m0 for m0 in candidates if m0.metadata.get("PhaseEncodingDirection") == direction] or candidates
    if len(candidates) > 1 and not intended:
        names = ", ".join(m0.path.name for m0 in candidates)
        raise DataError(f"{scan.path} could be calibrated by any of {names}. Name it in the IntendedFor of one.")
    return candidates[0] if candidates else None


def _targets(m0: Scan) -> set[str]:
    """Return the stems of the ASL scans that IntendedFor names, as BIDS URIs or as relative paths."""
    stated = Sidecar(m0.path, m0.metadata).get("IntendedFor") or []
    paths = stated if isinstance(stated, list) else [stated]
    return {PurePosixPath(str(path).replace("\\", "/")).name.rpartition("_asl")[0] for path in paths} - {""}


def describe_m0(
    sidecar: Sidecar,
    types: np.ndarray,
    content: Content,
    separate: tuple[Sidecar, int] | None,
    suppressed: bool | None,
    ge_spiral: bool,
    cautions: list[str],
) -> M0Description:
    """Decide where the series' M0 comes from.

    `separate` is the chosen m0scan's sidecar and number of volumes. Warnings are added to `cautions`.
    """
    included = np.flatnonzero(types == "m0scan")
    kind = "Included" if len(included) else "Separate" if separate else "Absent"
    if sidecar.get("M0Type") is not None:
        kind = sidecar.choice("M0Type", ("Separate", "Included", "Estimate", "Absent"))

    def recovered(owner: Sidecar, count: int, volumes: np.ndarray) -> tuple[tuple[int, ...], tuple[float, ...]]:
        if content == "cbf":  # its M0 serves registration alone
            return tuple(volumes.tolist()), ()
        if ge_spiral:
            return tuple(volumes.tolist()), (GE_M0_RECOVERY_S,) * len(volumes)
        return tuple(volumes.tolist()), _repetition_times(owner, count, volumes, cautions)

    if kind == "Estimate" and content != "cbf":
        sidecar.require("M0Estimate", ", although M0Type is Estimate")
        return M0Description("estimate", blood_estimate=sidecar.number("M0Estimate", 1e-9, 1e15))
    if separate and (kind == "Separate" or (kind == "Included" and not len(included))):
        _compare_echo_times(sidecar, separate[0].without_faulty({"EchoTime": separate[0].numbers}, cautions), cautions)
        return M0Description("separate", *recovered(*separate, np.arange(separate[1])))
    if len(included):
        return M0Description("included", *recovered(sidecar, len(types), included))
    if kind == "Absent" and content == "pairs" and suppressed is False:
        return M0Description("control", *recovered(sidecar, len(types), np.flatnonzero(types == "control")))
    why = {
        "Separate": "M0Type is Separate, but no m0scan image in perf/ is intended for this series",
        "Included": "M0Type is Included, but aslcontext.tsv lists no m0scan volume",
    }
    return M0Description(
        "none", why_relative=why.get(kind, "there is no M0, and no control free of background suppression")
    )


def _repetition_times(sidecar: Sidecar, count: int, volumes: np.ndarray, cautions: list[str]) -> tuple[float, ...]:
    for name in ("RepetitionTimePreparation", "RepetitionTime"):
        times = sidecar.seconds(name, LONGEST_REPETITION_S, count)
        if len(times) and times[volumes].min() >= SHORTEST_TIME_S:
            if name == "RepetitionTime":
                cautions.append(
                    f"RepetitionTimePreparation of M0 is 0 or missing, so RepetitionTime ({times[0]:g} s) was used."
                )
            return tuple(times[volumes].tolist())
    raise sidecar.fault("RepetitionTimePreparation", "is 0 or missing for M0. Give the time that M0 had to recover")


def _compare_echo_times(series: Sidecar, m0: Sidecar, cautions: list[str]) -> None:
    ours, theirs = series.numbers("EchoTime"), m0.numbers("EchoTime")
    if len(ours) and len(theirs) and np.abs(theirs - ours[0]).max() > ECHO_TOLERANCE_S:
        cautions.append(
            f"M0 has an EchoTime of {theirs.max():g} s and the series {ours[0]:g} s. The decay between them is not "
            "corrected, and scales absolute flow."
        )
