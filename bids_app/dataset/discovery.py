"""Finding the T1w and ASL scans that were asked for, with their sidecars and companions.

pybids reads the entities. Its `BIDSLayout` is not used, because it visits every person's folder, stops at any
broken sidecar, and takes entities from the names of folders above the dataset.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from bids_app.dataset.filters import Query, matches, read_filters
from bids_app.dataset.scan import Scan
from bids_app.settings import Settings

IMAGE_EXTENSIONS = (".nii", ".nii.gz")
RAW_NAME = re.compile(r"sub-[a-zA-Z0-9+]+(_(?!desc-|space-|label-|seg-|res-)[a-z]+-[a-zA-Z0-9+]+)*_[a-zA-Z0-9]+")

log = logging.getLogger(__name__)


def find_scans(settings: Settings) -> list[Scan]:
    """The selected T1w and ASL scans, in order of their paths. Only the selected people's folders are opened."""
    finder = _Finder(settings.bids_dir, settings.bids_filter_file)
    scans: list[Scan] = []
    for folder in _session_folders(settings):
        scans += finder.scans(folder / "anat", "T1w")
        if not settings.anat_only:
            series = finder.scans(folder / "perf", "asl")
            m0_scans = tuple(finder.scans(folder / "perf", "m0scan")) if series else ()
            scans += [replace(scan, context=finder.context(scan), m0_scans=m0_scans) for scan in series]
    return scans


def sessions_without_t1w(settings: Settings, scans: Sequence[Scan]) -> list[Path]:
    """The selected sessions, and people without sessions, that have no T1w among `scans`; relative to the dataset."""
    served = {scan.path.parents[1] for scan in scans if scan.suffix == "T1w"}
    lacking = (folder for folder in _session_folders(settings) if folder not in served)
    return [folder.relative_to(settings.bids_dir) for folder in lacking if not any(folder.glob("ses-*"))]


def _session_folders(settings: Settings) -> Iterator[Path]:
    root, sessions = settings.bids_dir, settings.session_label
    for person in sorted([root / f"sub-{label}" for label in settings.participant_label] or root.glob("sub-*")):
        if person.is_dir():  # the execution specification keeps files that lack a filtered entity
            yield person
        yield from (path for path in sorted(person.glob("ses-*")) if not sessions or path.name[4:] in sessions)


class _Finder:
    """Lists each folder, and reads the filter file, once."""

    def __init__(self, root: Path, filter_file: Path | None) -> None:
        self._root = root
        self._filter_file = filter_file
        self._listing = cache(lambda folder: sorted(path.name for path in folder.iterdir()) if folder.is_dir() else [])
        self._named = cache(self._named_in)
        self._queries = cache(lambda: read_filters(filter_file, _pybids_entities()))

    def scans(self, folder: Path, suffix: str) -> list[Scan]:
        found = []
        for path in (path for extension in IMAGE_EXTENSIONS for path in self._named(folder, suffix + extension)):
            entities = {**_entities(path.name), "datatype": folder.name}
            query: Query = self._queries()[suffix.lower()]
            if problem := self._misnamed(path, entities):
                log.warning("%s is left out: %s. Rename or remove it.", path, problem)
            elif matches(entities, query):
                found.append(Scan(self._root, path, entities, self._inherited(path, f"{suffix}.json")))
            elif self._filter_file is None:
                log.info("%s is left out, as phase and contrast-enhanced images are unless a filter asks", path.name)
        return sorted(found, key=lambda scan: scan.path)

    def context(self, scan: Scan) -> Path | None:
        """Of inherited tables, only the nearest counts."""
        return next(reversed(self._inherited(scan.path, "aslcontext.tsv")), None)

    def _misnamed(self, path: Path, entities: dict[str, str]) -> str | None:
        if not RAW_NAME.fullmatch(path.name.removesuffix(".gz").removesuffix(".nii")):
            return "that is not the name of a raw BIDS image"
        folders = [f"{key[:3]}-{entities[key]}" for key in ("subject", "session") if key in entities]
        if tuple(folders) != path.relative_to(self._root).parts[:-2]:
            return "its name and its folder give different people or sessions"
        return None

    def _inherited(self, path: Path, ending: str) -> tuple[Path, ...]:
        """Files with this ending, from the root down, whose entities the image all has."""
        own = set(path.name.split("_")[:-1])
        folders = [self._root / folder for folder in reversed(path.relative_to(self._root).parents)]
        candidates = (other for folder in folders for other in self._named(folder, ending))
        return tuple(other for other in candidates if own.issuperset(other.name.split("_")[:-1]))

    def _named_in(self, folder: Path, ending: str) -> list[Path]:
        names = [name for name in self._listing(folder) if f"_{name}".endswith(f"_{ending}") and name[0] != "."]
        return [folder / name for name in sorted(names, key=lambda name: name.count("_"))]


@cache
def _pybids_entities() -> dict[str, Any]:
    from bids.layout.models import Config

    return dict(Config.load("bids").entities)


def _entities(name: str) -> dict[str, str]:
    from bids.layout import parse_file_entities

    found = parse_file_entities(f"/{name}", entities=_pybids_entities().values())
    return {entity: str(value) for entity, value in found.items()}
