"""Telling another study from a moved, copied, grown or corrected one, by the content of its scans."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bids_app.dataset.discovery import IMAGE_EXTENSIONS
from bids_app.dataset.scan import MAIN_SUFFIXES, STAND_INS
from bids_app.derivatives.records import find_records
from bids_app.errors import OutputError
from bids_app.io.files import sha256

SHOWN_PEOPLE = 5


def refuse_other_study(output_dir: Path, bids_dir: Path) -> None:
    """Raise if the dataset has other scans under labels that have results, and none of the scans behind any result.

    Everyone with results counts, selected or not, so that each job of an array comes to the same answer.
    """
    different = []
    for person in sorted(path.name for path in output_dir.glob("sub-*") if path.is_dir()):
        recorded, present = _recorded_images(output_dir, person), _raw_images(bids_dir / person)
        sizes, hashes = {known["Stamp"][0] for known in recorded.values()}, {k["SHA256"] for k in recorded.values()}
        if any(path.is_file() and path.stat().st_size in sizes and sha256(path) in hashes for path in present):
            return
        unfetched = any((bids_dir / name).is_symlink() and not (bids_dir / name).exists() for name in recorded)
        if recorded and present and not unfetched:
            different.append(person)
    if different:
        people = ", ".join(different[:SHOWN_PEOPLE]) + (" and others" if len(different) > SHOWN_PEOPLE else "")
        raise OutputError(
            f"{output_dir} holds the results of another study: {bids_dir} has other scans for {people}, and none of "
            "those that were processed. Give another output folder, or --force to overwrite these people's results."
        )


def _recorded_images(output_dir: Path, person: str) -> dict[str, Mapping[str, Any]]:
    records = find_records(output_dir, person.removeprefix("sub-"))
    inputs = (item for record in records for item in record.provenance["Inputs"].items())
    return {name: known for name, known in inputs if name.endswith(IMAGE_EXTENSIONS)}


def _raw_images(person: Path) -> list[Path]:
    suffixes = (*MAIN_SUFFIXES.values(), *STAND_INS)
    endings = tuple(f"_{suffix}{extension}" for suffix in suffixes for extension in IMAGE_EXTENSIONS)
    paths = (path for session in ("", "ses-*/") for path in person.glob(f"{session}*/sub-*"))
    return sorted(path for path in paths if path.name.endswith(endings))
