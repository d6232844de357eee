"""Laying one person's scans out as a BIDS dataset, inside their output folder.

Only the voxels, their geometry and a fixed list of acquisition fields are kept. Messages call a scan by its place on
the command line, since the name of its file or folder is often the patient's.
"""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from bids_app.dataset.layout import BIDS_VERSION, DESCRIPTION_FILE
from bids_app.derivatives.folders import prepare_output_folder
from bids_app.errors import DataError, OutputError, UsageError
from bids_app.io.files import exclusive, read_json, write_bytes, write_json
from bids_app.io.images import read_header, read_volume, write_image
from bids_app.io.tables import read_rows, write_table
from bids_app.patient.series import choose_series

if TYPE_CHECKING:
    from bids_app.patient.dicom import Identity

NUMBER_FIELDS = ("MagneticFieldStrength", "RepetitionTime", "EchoTime", "InversionTime", "FlipAngle")
TEXT_FIELDS = (
    "Manufacturer",
    "ManufacturersModelName",
    "MRAcquisitionType",
    "ScanningSequence",
    "SequenceName",
    "ImageType",
)
DAYS_PER_YEAR = 365.25

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """What the user said of the person. `dates` and `series` are empty, or have a value for each scan."""

    label: str
    age: float | None
    sex: str | None
    dates: Sequence[date]
    series: Sequence[int]
    same_person: bool


@dataclass(frozen=True)
class StagedScan:
    """A scan that is ready to be filed: its clean `image` in a temporary folder, and what its headers said."""

    image: Path
    digest: str  # of the voxels, by which it is known again
    sidecar: Mapping[str, Any]
    day: date | None
    age: float | None
    sex: str
    identity: "Identity | None"


def dataset_in(output_dir: Path) -> Path:
    """Return the BIDS dataset that holds the scans of everyone in this output folder."""
    return output_dir / "sourcedata" / "bids"


def file_scans(scans: Sequence[Path], output_dir: Path, request: Request) -> None:
    """Make each scan a session of the person. Nothing is written unless all of them can be."""
    _check_output_folder(scans, output_dir)
    with TemporaryDirectory() as scratch:
        staged = [_stage(path, place, Path(scratch), request) for place, path in enumerate(scans)]
        _check_one_person(staged, request)
        dataset = dataset_in(output_dir)
        if not (dataset / DESCRIPTION_FILE).exists():
            prepare_output_folder(output_dir, dataset)  # which refuses a folder that is not ours, or cannot be written
            write_json(dataset / DESCRIPTION_FILE, {"Name": "morphoflow-patient", "BIDSVersion": BIDS_VERSION})
        prepare_output_folder(output_dir, dataset)
        with exclusive(dataset):
            _file(staged, dataset / f"sub-{request.label}", request)


def _check_output_folder(scans: Sequence[Path], output_dir: Path) -> None:
    """Refuse a folder with other content, which is what the last scan looks like if OUTPUT_DIR is forgotten."""
    visible = output_dir.is_dir() and any(not path.name.startswith(".") for path in output_dir.iterdir())
    if output_dir.is_file() or (visible and not dataset_in(output_dir).is_dir() and not _is_started(output_dir)):
        raise OutputError("The last argument is OUTPUT_DIR, and it holds other data. Give a new or empty folder.")
    if any(output_dir.resolve().is_relative_to(scan.resolve()) for scan in scans):
        raise OutputError("OUTPUT_DIR lies within a folder of scans. Give a folder beside it.")


def _is_started(output_dir: Path) -> bool:
    """Tell whether a folder holds only what a run writes before it files its first scan."""
    return {path.name for path in output_dir.glob("[!.]*")} <= {DESCRIPTION_FILE, "sourcedata"}


def _stage(path: Path, place: int, scratch: Path, request: Request) -> StagedScan:
    name, folder, identity = f"Scan {place + 1}", scratch / str(place), None
    folder.mkdir()
    if path.is_dir():
        from bids_app.patient.dicom import convert, read_exam  # pydicom is slow to import

        exam = read_exam(path, name)
        series = choose_series(exam.series, name, request.series[place] if request.series else None)
        log.info("%s: using %s", name, series)
        image, identity, (day, age) = convert(series, folder, name), exam.identity, exam.date_and_age(series)
        sidecar, sex = read_json(image.with_suffix(".json")), identity.sex
    elif path.name.lower().endswith((".nii", ".nii.gz")):
        image = folder / ("scan.nii.gz" if path.suffix.lower() == ".gz" else "scan.nii")
        image.symlink_to(path)
        sidecar = _sidecar_beside(path, name)
        day, age, sex = _described_person(sidecar)
    else:
        raise DataError(
            f"{name} is neither a .nii or .nii.gz file nor a folder. For DICOM, give the folder of the files."
        )
    clean = folder / "clean.nii.gz"
    digest = _rewrite(image, clean, name)
    fields = {key: sidecar[key] for key in NUMBER_FIELDS if isinstance(sidecar.get(key), int | float)}
    fields |= {key: sidecar[key] for key in TEXT_FIELDS if key in sidecar}
    return StagedScan(clean, digest, fields, request.dates[place] if request.dates else day, age, sex, identity)


def _sidecar_beside(path: Path, name: str) -> dict[str, Any]:
    sidecar = path.with_name(path.name[: path.name.lower().rindex(".nii")] + ".json")
    try:
        return read_json(sidecar) if sidecar.is_file() else {}
    except DataError as error:
        raise DataError(str(error).replace(str(sidecar), f"The JSON file beside {name.lower()}")) from None


def _described_person(sidecar: Mapping[str, Any]) -> tuple[date | None, float | None, str]:
    """Return the date, age and sex that dcm2niix writes into a sidecar when it is told not to anonymise."""
    day, age, sex = None, sidecar.get("PatientAge"), sidecar.get("PatientSex")
    with suppress(ValueError):
        day = date.fromisoformat(str(sidecar.get("AcquisitionDateTime"))[:10])
    return day, int(age) if isinstance(age, int | float) and 0 < age < 200 else None, sex if sex in ("F", "M") else ""


def _rewrite(image: Path, clean: Path, name: str) -> str:
    """Write the image again under a header of geometry alone, and return a hash of its voxels."""
    try:
        header, volume = read_header(image), read_volume(image, dtype=None)
    except DataError as error:
        raise DataError(str(error).replace(str(image), name)) from None
    for warning in header.warnings:
        log.warning("%s: %s", name, warning)
    write_image(clean, volume, like=header)
    return hashlib.sha256(volume.reoriented().data.astype("f4").tobytes()).hexdigest()


def _check_one_person(staged: Sequence[StagedScan], request: Request) -> None:
    for (first, one), (second, other) in combinations(enumerate(staged, start=1), 2):
        if one.digest == other.digest:
            raise UsageError(f"Scans {first} and {second} are the same image. Give each visit once.")
        if one.identity and other.identity and one.identity.contradicts(other.identity) and not request.same_person:
            raise DataError(
                f"Scans {first} and {second} are of different patients, by the name, birth date, sex or number in "
                "their headers. Run each patient alone. If they are one person after all, give --same-person."
            )


def _file(staged: Sequence[StagedScan], folder: Path, request: Request) -> None:
    """Write the person's sessions. A scan that was filed before keeps its session, and its results with it."""
    table = folder / f"{folder.name}_sessions.tsv"
    filed = {row["voxels_sha256"]: row for row in read_rows(table, "session_id", numbers=("age",))}
    if not set(filed) <= {scan.digest for scan in staged}:
        raise OutputError(
            f"The output folder already holds other scans under the label '{request.label}'. For another patient, give "
            "another --label or folder. For a new visit of the same patient, give the earlier scans again with it."
        )
    sessions = {digest: row["session_id"] for digest, row in filed.items()}
    days = [scan.day.isoformat() if scan.day else filed.get(scan.digest, {}).get("acq_time", "") for scan in staged]
    for place in sorted(range(len(staged)), key=lambda place: days[place] if all(days) else ""):
        sessions.setdefault(staged[place].digest, f"ses-{len(sessions) + 1}")
    sex = request.sex or next(
        filter(None, [*(scan.sex for scan in staged), *(row["sex"] for row in filed.values())]), ""
    )
    columns = {
        "session_id": [sessions[scan.digest] for scan in staged],
        "acq_time": days,
        "age": _ages(staged, days, request.age, [filed.get(scan.digest, {}).get("age") for scan in staged]),
        "sex": [sex] * len(staged),
        "voxels_sha256": [scan.digest for scan in staged],
    }
    write_table(table, columns)  # first, so that no image is ever there unrecorded
    for scan in staged:
        stem = folder / sessions[scan.digest] / "anat" / f"{folder.name}_{sessions[scan.digest]}_T1w"
        if not stem.with_suffix(".nii.gz").exists():
            write_json(stem.with_suffix(".json"), scan.sidecar)
            write_bytes(stem.with_suffix(".nii.gz"), scan.image.read_bytes())
    if None in columns["age"]:
        remedy = "--dates" if any(columns["age"]) else "--age"
        log.warning("A scan whose age is unknown is not compared with norms. Give %s.", remedy)


def _ages(
    staged: Sequence[StagedScan], days: Sequence[str], first: float | None, earlier: Sequence[float | None]
) -> list[float | None]:
    """Return the age at each scan. It counts on by the dates, from `first` or else a header's or a filed one."""
    stated = [scan.age or (age if age and age > 0 else None) for scan, age in zip(staged, earlier, strict=True)]
    stated[0] = first or stated[0]
    anchor = next((place for place, age in enumerate(stated) if age), 0)
    start = stated[anchor]

    def counted(day: str) -> float | None:
        if not (start and day and days[anchor]):
            return None
        return round(start + (date.fromisoformat(day) - date.fromisoformat(days[anchor])).days / DAYS_PER_YEAR, 2)

    # Headers give whole years, so another visit's may show that the person was up to a year older.
    ahead = [scan.age - age for scan, day in zip(staged, days, strict=True) if scan.age and (age := counted(day))]
    if start and not first:
        start += max((years for years in ahead if 0 < years < 1), default=0)
    return [counted(day) or age for day, age in zip(days, stated, strict=True)]
