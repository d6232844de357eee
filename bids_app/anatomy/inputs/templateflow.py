"""Finding templates and atlases with TemplateFlow's client, in `TEMPLATEFLOW_HOME` or else from its server."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Any

from bids_app.errors import MissingInputError, UsageError
from bids_app.io.files import exclusive
from bids_app.io.images import DamagedImageError, read_series

NETWORK_TIMEOUT_SECONDS = 5
IMAGE_EXTENSIONS = [".nii", ".nii.gz"]
ADULT_VOLUME = {"extension": IMAGE_EXTENSIONS, "cohort": None, "space": None, "hemi": None}
TABLE_SPELLINGS = {"CerebrA": "CerebA"}  # as in TemplateFlow's own file name


def template_image(template: str, resolution: int | None = None) -> Path:
    """Return the path of a template's T1w image, by default the finest at hand. It is downloaded if need be."""
    wanted: dict[str, Any] = {"suffix": "T1w", "desc": None}
    return _fetch(template, wanted | ({"resolution": resolution} if resolution else {}))


def atlas_files(template: str, atlas: str, desc: str | None) -> tuple[Path, Path | None]:
    """Return the paths of an atlas's label image and, where there is one, its table of names."""
    image = _fetch(template, {"suffix": "dseg", "atlas": atlas, "desc": desc})
    spellings = list({atlas, TABLE_SPELLINGS.get(atlas, atlas)})
    for table_desc in (desc, None):
        if tables := _client().ls(template, suffix="dseg", atlas=spellings, desc=table_desc, extension=".tsv"):
            return image, tables[0]
    return image, None


def _fetch(template: str, entities: dict[str, Any]) -> Path:
    client = _client()
    listed = client.ls(template, **ADULT_VOLUME, **entities)
    if not listed:
        raise UsageError(f"TemplateFlow, in {client.cache.config.root}, {_what_there_is(template, entities)}.")
    # The client lists an empty file for each that it has yet to download.
    best = min(listed, key=lambda path: (_is_empty(path), _resolution(path) or 0, len(path.name)))
    if not _is_whole(best):
        query = entities | {"resolution": _resolution(best)}
        try:
            with exclusive(best):
                if not _is_whole(best):  # the client downloads in place, and keeps what an interruption leaves
                    if not _is_empty(best):
                        best.write_bytes(b"")
                    client.get(template, **ADULT_VOLUME, **query)
        except (OSError, RuntimeError) as error:
            arguments = "".join(f", {key}={value!r}" for key, value in query.items())
            raise MissingInputError(
                f"{best} is not on this machine and could not be downloaded ({type(error).__name__}). Where there is a "
                f'network, run: python -c "from templateflow import api; api.get({template!r}{arguments})". '
                "Then set TEMPLATEFLOW_HOME to the folder that it filled."
            ) from error
    return best


def _what_there_is(template: str, entities: dict[str, Any]) -> str:
    client = _client()
    if template not in (templates := client.templates()):
        return f"has no template {template}. It has: {', '.join(templates) or 'none'}"
    names = [path.name for path in client.ls(template, suffix=entities["suffix"], extension=IMAGE_EXTENSIONS)]
    if "atlas" in entities:
        found = (re.search(r"atlas-([^_]+)(?:_desc-([^_]+))?_dseg", name) for name in names)
        names = sorted({":".join(filter(None, match.groups())) for match in found if match})
    asked = ", ".join(f"{key} {value}" for key, value in entities.items() if value)
    return f"has no image of {template} with {asked}. It has: {', '.join(names) or 'none'}"


def _is_empty(path: Path) -> bool:
    return not (path.is_file() and path.stat().st_size)


def _is_whole(path: Path) -> bool:
    try:
        read_series(path, dtype=None)
    except (DamagedImageError, MissingInputError):
        return False
    return True


def _resolution(path: Path) -> int | None:
    """Return TemplateFlow's index of the grid, which is not a size in mm."""
    match = re.search(r"_res-(\d+)_", path.name)
    return int(match[1]) if match else None


@cache
def _client() -> Any:
    try:
        from templateflow import TemplateFlowClient  # the import itself fills an empty home with a listing
    except OSError as error:
        home = os.environ.get("TEMPLATEFLOW_HOME", "its default folder")
        raise UsageError(f"TemplateFlow cannot use {home} ({error}). Set TEMPLATEFLOW_HOME to another.") from error
    return TemplateFlowClient(timeout=NETWORK_TIMEOUT_SECONDS)
