"""Reading the headers of a DICOM folder, and converting one of its series with dcm2niix.

Names, birth dates and hospital numbers are compared in memory. They reach no file and no message.
"""

import re
import subprocess
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any

import dcm2niix
import pydicom

from bids_app.errors import DataError
from bids_app.patient.series import Series

MAX_FILES = 100_000
IDENTITY_TAGS = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex")
NO_AGENT = {"", "no", "none", "n/a", "na", "0"}
YEARS_PER = {"Y": 1.0, "M": 1 / 12, "W": 7 / 365.25, "D": 1 / 365.25}  # the units of DICOM's Age String
PLACEHOLDER_YEAR = 1901  # anonymisers write birth dates up to this one


@dataclass(frozen=True)
class Identity:
    """Whose scan a header says it is. An empty field is unknown."""

    number: str = field(repr=False)
    name: tuple[str, ...] = field(repr=False)
    born: str = field(repr=False)
    sex: str

    def contradicts(self, other: "Identity") -> bool:
        """Tell whether two headers are of two people. One name and birth date may have two hospitals' numbers."""
        if any(
            a and b and a != b
            for a, b in ((self.name[:2], other.name[:2]), (self.born, other.born), (self.sex, other.sex))
        ):
            return True
        recognised = self.name and other.name and self.born and other.born
        return bool(self.number and other.number and self.number != other.number and not recognised)

    def removed_from(self, text: str) -> str:
        """Blank out the person's name, number and birth date, which are sometimes typed into a description."""
        private = [re.escape(part) for part in (self.number, self.born, *self.name) if len(part) > 2]
        return re.sub("|".join(private), "*", text, flags=re.IGNORECASE) if private else text


@dataclass(frozen=True)
class Exam:
    """The MR series of one person in one folder, with the first header of each."""

    identity: Identity
    headers: Sequence[tuple[Series, pydicom.Dataset]] = field(repr=False)

    @property
    def series(self) -> list[Series]:
        return [series for series, _ in self.headers]

    def date_and_age(self, chosen: Series) -> tuple[date | None, float | None]:
        """Return the day of a series, and the person's age on it in whole years, which hides their birthday."""
        header = next(header for series, header in self.headers if series is chosen)
        day, born = _date(chosen.started[:8]), _date(self.identity.born)
        if (stated := re.fullmatch(r"(\d+)([YMWD]?)", _text(header, "PatientAge").upper())) and int(stated[1]):
            return day, int(stated[1]) * YEARS_PER[stated[2] or "Y"]
        if day and born and PLACEHOLDER_YEAR < born.year < day.year:
            return day, day.year - born.year - ((day.month, day.day) < (born.month, born.day))
        return day, None


def read_exam(folder: Path, name: str) -> Exam:
    """Read the headers of all MR images in a folder and below it. `name` is the folder's in messages."""
    paths = sorted(islice((path for path in folder.rglob("*") if path.is_file()), MAX_FILES + 1))
    if len(paths) > MAX_FILES:
        raise DataError(f"{name} holds over {MAX_FILES:,} files, which is the limit. Give the folder of one exam.")
    files: defaultdict[tuple[str, str], list[Path]] = defaultdict(list)
    identities: dict[Identity, None] = {}
    with warnings.catch_warnings(), pydicom.config.disable_value_validation():
        warnings.simplefilter("ignore")  # pydicom quotes the values that it objects to
        for path in paths:
            header = _header(path, (*IDENTITY_TAGS, "Modality", "SeriesInstanceUID", "SeriesNumber", "Rows"))
            if header and _text(header, "Modality") == "MR" and "Rows" in header:
                files[_text(header, "SeriesInstanceUID"), _text(header, "SeriesNumber")].append(path)
                identities[_identity(header)] = None
        if not files:
            raise DataError(f"{name} holds no MR image in DICOM format. Unpack any archive, or give a NIfTI file.")
        first = max(identities, key=lambda one: sum(map(bool, vars(one).values())))
        if any(first.contradicts(other) for other in identities):
            raise DataError(f"{name} holds scans of more than one patient. Give a folder with one person's exam.")
        headers = [(own, pydicom.dcmread(own[0], stop_before_pixels=True, force=True)) for own in files.values()]
        return Exam(first, [(_series(own, header, first), header) for own, header in headers])


def convert(series: Series, folder: Path, name: str) -> Path:
    """Convert a series into an empty `folder`, and return the path of the image. Its sidecar lies beside it."""
    links = folder / "dicom"
    links.mkdir()
    for number, path in enumerate(series.files):
        (links / f"{number}.dcm").symlink_to(path)
    # `-g i` ignores the user's own defaults. What dcm2niix prints is not passed on, since it can quote the headers.
    options = ["-g", "i", "-b", "y", "-ba", "y", "-z", "n", "-c", "", "-f", "scan", "-o", str(folder), str(links)]
    run = subprocess.run([dcm2niix.bin, *options], capture_output=True, check=False)
    images = sorted(folder.glob("scan*.nii"))
    # `_Eq_` marks an image that it resampled because the slices are uneven.
    if run.returncode or len(images) != 1 or "_Eq_" in images[0].name:
        raise DataError(
            f"{name}: dcm2niix cannot make one whole volume of {series}. Perhaps files are missing, or it has several "
            "echoes. Export it again, or convert it yourself and give the NIfTI file."
        )
    return images[0]


def _header(path: Path, tags: Sequence[str]) -> pydicom.Dataset | None:
    """Read some tags of a file, or return None if it is not DICOM. A disc holds viewers and indexes too."""
    with suppress(Exception):  # pydicom passes on whatever parsing other bytes raises
        header = pydicom.dcmread(
            path, stop_before_pixels=True, specific_tags=list(tags), force=path.suffix.lower() in ("", ".dcm", ".ima")
        )
        list(header.iterall())  # values are parsed on first use
        return header
    return None


def _identity(header: pydicom.Dataset) -> Identity:
    number, name, born, sex = (_text(header, tag) for tag in IDENTITY_TAGS)
    return Identity(
        number.lstrip("0"), tuple(re.findall(r"[^\W_]+", name.casefold())), born, sex if sex in ("F", "M") else ""
    )


def _series(files: list[Path], header: pydicom.Dataset, identity: Identity) -> Series:
    found: dict[str, Any] = {}  # enhanced DICOM keeps the timings within sequences
    with suppress(Exception):  # a vendor's private block may not parse, and holds nothing that is needed
        for element in header.iterall():
            if element.keyword and not element.is_empty:
                found.setdefault(element.keyword, element.value)

    def number(*keywords: str) -> float | None:
        with suppress(StopIteration, TypeError, ValueError):
            return float(next(found[keyword] for keyword in keywords if keyword in found))
        return None

    description = _text(header, "SeriesDescription") or _text(header, "ProtocolName")
    days = [_text(header, f"{level}Date") for level in ("Series", "Acquisition", "Study")]
    image_type = found.get("ImageType", [])
    return Series(
        number=int(number("SeriesNumber") or 0),
        description="".join(filter(str.isprintable, identity.removed_from(description))),
        files=files,
        slices=len(files) * int(number("NumberOfFrames") or 1),
        image_type=frozenset([image_type] if isinstance(image_type, str) else image_type),
        is_3d=found.get("MRAcquisitionType") != "2D",
        echo_time=number("EchoTime", "EffectiveEchoTime"),
        repetition_time=number("RepetitionTime"),
        flip_angle=number("FlipAngle"),
        names_contrast_agent=_text(header, "ContrastBolusAgent").lower() not in NO_AGENT
        or found.get("ContrastBolusAgentAdministered") == "YES",
        started=(day := next(filter(None, days), "")) and day + _text(header, "SeriesTime"),
    )


def _text(header: pydicom.Dataset, keyword: str) -> str:
    return str(header.get(keyword) or "").strip()


def _date(text: str) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(text)
    return None
