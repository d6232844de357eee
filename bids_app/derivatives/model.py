"""The JSON files of `group/model`: versioned, checked against damage, and only used on comparable measures."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bids_app import __version__
from bids_app.errors import DataError
from bids_app.io.files import checksum, plain, read_json, write_text
from bids_app.io.typed import restore

FORMAT_VERSION = 2
HEAD_EXTENTS = {False: "whole-head scans", True: "skull-stripped scans"}
MODEL = "model"  # the folder under `group/`
UNFINISHED = "unfinished.txt"
REMEDY = "Copy the model again, or repeat the group run that made it."


def model_folder(reference: Path) -> Path:
    """Return the model's folder, given `--reference`, which may also name the `group` or output folder above it."""
    return next((path for path in (reference / "group" / MODEL, reference / MODEL) if path.is_dir()), reference)


def mark_unfinished(folder: Path) -> None:
    """Mark a folder of results or a model, so that some of its files never pass for all of them."""
    write_text(folder / UNFINISHED, "The group run that wrote this folder failed, or was stopped.\n")


def is_finished(folder: Path) -> bool:
    return not (folder / UNFINISHED).exists()


def require_finished(folder: Path) -> None:
    if not is_finished(folder):
        raise DataError(
            f"The saved model {folder} is incomplete, as its group run failed or was stopped. Repeat that run, "
            f"or delete {UNFINISHED} there to use what it saved."
        )


def write_model_json(path: Path, content: Mapping[str, Any]) -> None:
    body = plain(content)
    header = {"FormatVersion": FORMAT_VERSION, "Version": __version__, "SHA256": checksum(body)}
    write_text(path, json.dumps({**header, "Model": body}) + "\n")


def read_model_json(path: Path) -> dict[str, Any]:
    """Read what `write_model_json` was given. A file that was damaged or edited, or has a newer format, is refused."""
    try:
        saved = read_json(path)
    except DataError as error:
        raise DataError(f"The saved model {path} is corrupt: it is not valid JSON. {REMEDY}") from error
    version = saved.get("FormatVersion")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise DataError(
            f"The saved model {path} has the newer format {version}, and this morphoflow reads format "
            f"{FORMAT_VERSION}. Upgrade morphoflow."
        )
    body = saved.get("Model")
    if (
        version not in range(1, FORMAT_VERSION + 1)
        or not isinstance(body, dict)
        or saved.get("SHA256") != checksum(body)
    ):
        raise DataError(f"The saved model {path} is corrupt: its format version or its checksum is wrong. {REMEDY}")
    return body


@contextmanager
def restoring(path: Path) -> Iterator[None]:
    """Refuse the model at `path` if the block finds that its parts are not those of a model."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise DataError(
            f"The saved model {path} is corrupt: parts of it are missing, or do not fit together. {REMEDY}"
        ) from error


def read_provenance(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a model records of how its measures were made, in the current format.

    Format 1 gave the release in place of each method's version, and the kind of head size in words.
    """
    provenance = dict(saved)
    if release := provenance.pop("version", None):
        provenance["methods"] = {"volume": release, "flow": release}
    if extent := provenance.pop("head size from", None):
        provenance["skull_stripped"] = extent == "skull-stripped scans"
    restore(dict[str, str], provenance.get("methods", {}))
    restore(bool, provenance.get("skull_stripped", False))
    return provenance


def check_provenance(saved: Mapping[str, Any], current: Mapping[str, Any], path: Path) -> None:
    """Refuse a model whose measures were made in another way, in any respect that both sides record."""
    current, methods = plain(current), saved.get("methods", {})
    for kind, version in current.pop("methods", {}).items():
        if methods.get(kind, version) != version:
            raise DataError(
                f"The saved model {path} has its {kind} from the method of morphoflow {methods[kind]}, and these scans "
                f"from that of {version}. The two cannot be mixed. Run the participant level again on whichever is "
                "older and, if that is the model's cohort, the group level too."
            )
    differences = [
        f"head sizes come from {HEAD_EXTENTS[saved[name]]} in the model, and {HEAD_EXTENTS[value]} here"
        if name == "skull_stripped"
        else f"{name} is {saved[name]} in the model, and {value} here"
        for name, value in current.items()
        if saved.get(name, value) not in (value, _without_version(value) if name == "tool" else value)
    ]
    if differences:
        raise DataError(
            f"The saved model {path} was made from measures that are not comparable with these: "
            f"{'; '.join(differences)}. Process the scans as the model's were, or fit a new model."
        )


def _without_version(tool: str) -> str:
    """Return a tool's name as it is recorded where FastSurfer's version is not known, as in all of format 1."""
    return re.sub(r"^FastSurfer [0-9.]+", "FastSurfer", tool)
