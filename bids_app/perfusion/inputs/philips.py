"""Philips scales each series on its own, so only its floating-point values compare between a series and its M0.

With SV stored in DICOM, dcm2niix's notes on Philips give three kinds of value:

    displayed       DV = SV * PhilipsRescaleSlope + PhilipsRescaleIntercept
    real world      WV = SV * PhilipsRWVSlope + PhilipsRWVIntercept
    floating point  FP = DV / (PhilipsRescaleSlope * PhilipsScaleSlope)
"""

import math
import re
from dataclasses import replace
from typing import Literal

from bids_app.dataset.sidecar import Sidecar
from bids_app.errors import DataError
from bids_app.io.images import read_slope
from bids_app.perfusion.acquisition import M0Description, Rescaling

Values = Literal["displayed", "real world", "floating point"]

FLAG = "UsePhilipsFloatNotDisplayScaling"
SLOPES = ("PhilipsRescaleSlope", "PhilipsScaleSlope", "PhilipsRWVSlope")
FIRST_SOUND_DCM2NIIX = 20210317  # earlier ones wrote real-world values wherever those were defined, whatever the flag
SLOPE_RANGE = (1e-20, 1e20)
SAME_SLOPE = 1e-4  # sidecars give six digits
REMEDY = f"Convert it again with dcm2niix v1.0.{FIRST_SOUND_DCM2NIIX} or later, and its default scaling"


def on_one_scale(series: Sidecar, separate: Sidecar | None, m0: M0Description) -> tuple[Rescaling, M0Description]:
    """Return the series' rescaling, and `m0` with that of its `separate` image or with the reason that it has none."""
    own = _rescaling(series)
    if m0.source == "estimate" and own != Rescaling():
        why = f"{series.path.name} is not in Philips' floating-point values, and M0Estimate may or may not be"
        return Rescaling(), replace(m0, why_relative=f"{why}. {REMEDY}")
    if m0.source != "separate" or separate is None:
        if any(isinstance(stated := series.get(name), list) and len(set(map(str, stated))) > 1 for name in SLOPES):
            return Rescaling(), replace(m0, why_relative=m0.why_relative or _unknown(series))
        return own or Rescaling(), m0  # within one file the factor cancels
    theirs = _rescaling(separate)
    for sidecar, rescaling, other in ((series, own, theirs), (separate, theirs, own)):
        # Beside an image that needs rescaling, one that says nothing has more likely lost its fields than been scaled.
        if rescaling is None or (not _declares(sidecar) and other not in (None, Rescaling())):
            return Rescaling(), replace(m0, why_relative=_unknown(sidecar))
    return own or Rescaling(), replace(m0, rescaling=theirs or Rescaling())


def _unknown(sidecar: Sidecar) -> str:
    return f"the sidecar of {sidecar.path.name} does not say how Philips' scaling of it can be undone. {REMEDY}"


def _declares(sidecar: Sidecar) -> bool:
    """Tell whether a sidecar speaks of Philips' scaling. dcm2niix writes PhilipsRWVSlope for any maker's scans."""
    maker = sidecar.text("Manufacturer")
    return bool(sidecar.text(FLAG, *SLOPES[:2]) or (sidecar.text(SLOPES[2]) and (not maker or "philips" in maker)))


def _rescaling(sidecar: Sidecar) -> Rescaling | None:
    """Return what turns an image into floating-point values, or None if that cannot be known."""
    if not _declares(sidecar):
        return Rescaling()  # BIDS requires scaled data
    try:
        values = _values(sidecar)
        if values == "floating point":
            return Rescaling()
        rescale, scale = (sidecar.number(name, *SLOPE_RANGE) for name in SLOPES[:2])
        if not (values and rescale and scale):
            return None
        if values == "displayed":
            return Rescaling(1 / (rescale * scale))
        world = sidecar.number("PhilipsRWVSlope", *SLOPE_RANGE) or math.nan
        offset, world_offset = (
            sidecar.number(name, -math.inf, math.inf) or 0.0
            for name in ("PhilipsRescaleIntercept", "PhilipsRWVIntercept")
        )
        return Rescaling(1 / (world * scale), (offset / rescale - world_offset / world) / scale)
    except DataError:
        return None


def _values(sidecar: Sidecar) -> Values | None:
    """Tell which kind of value an image holds, from its sidecar or else from the slope in its header."""
    if sidecar.get("PhilipsRWVSlope") is not None:
        date = re.search(r"20[0-9]{6}", sidecar.text("ConversionSoftwareVersion"))
        if not date or "dcm2nii" not in (sidecar.text("ConversionSoftware") or "dcm2niix"):
            return _values_by_header(sidecar) or _displayed_either_way(sidecar)
        if int(date[0]) < FIRST_SOUND_DCM2NIIX:
            return "real world"
    flag = sidecar.flag(FLAG)
    return _values_by_header(sidecar) if flag is None else "floating point" if flag else "displayed"


def _values_by_header(sidecar: Sidecar) -> Values | None:
    """Find the kind whose slope is in the header, where dcm2niix puts it beside the stored integers."""
    rescale, scale, world = (sidecar.number(name, *SLOPE_RANGE) for name in SLOPES)
    slopes: dict[Values, float | None] = {
        "floating point": scale and 1 / scale,
        "real world": world,
        "displayed": rescale,
    }
    found = read_slope(sidecar.path)
    fitting = (kind for kind, slope in slopes.items() if slope and math.isclose(found, slope, rel_tol=SAME_SLOPE))
    return next(fitting, None)


def _displayed_either_way(sidecar: Sidecar) -> Values | None:
    """Tell whether display values were asked for, and equal the real-world ones of an old converter."""
    pairs = (("PhilipsRescaleSlope", "PhilipsRWVSlope"), ("PhilipsRescaleIntercept", "PhilipsRWVIntercept"))
    same = all(math.isclose(*(sidecar.numbers(name).sum() for name in pair), rel_tol=SAME_SLOPE) for pair in pairs)
    return "displayed" if same and sidecar.flag(FLAG) is False else None
