"""Finding the T1w and ASL scans that were asked for, with their sidecars and companions.

The entities are those of pybids. Its `BIDSLayout` is not used, because it visits every person's folder, stops at any
broken sidecar, and takes entities from the names of folders above the dataset.
"""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from bids_app.dataset.filters import Query, matches, read_filters
from bids_app.dataset.scan import STAND_INS, Scan
from bids_app.io.files import read_json

IMAGE_EXTENSIONS = (".nii", ".nii.gz")
RAW_NAME = re.compile(r"sub-[a-zA-Z0-9+]+(_(?!desc-|space-|label-|seg-|res-)[a-z]+-[a-zA-Z0-9+]+)*_[a-zA-Z0-9]+")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    """A dataset, and the options that choose among its scans. Labels have no `sub-` or `ses-`."""

    bids_dir: Path
    participant_label: tuple[str, ...] = ()
    session_label: tuple[str, ...] = ()
    bids_filter_file: Path | None = None
    anat_only: bool = False


def discover(selection: Selection, datatypes: Mapping[str, str]) -> list[Scan]:
    """Find the selected scans of each suffix in `datatypes`, which gives its folder. No other person's is opened."""
    finder = _Finder(selection.bids_dir, selection.bids_filter_file, datatypes)
    wanted = [(suffix, folder) for suffix, folder in datatypes.items() if folder == "anat" or not selection.anat_only]
    return [
        finder.with_companions(scan)
        for session in _session_folders(selection)
        for suffix, folder in wanted
        for scan in finder.scans(session / folder, suffix)
    ]


def sessions_without_t1w(selection: Selection, scans: Sequence[Scan]) -> list[Path]:
    """Return the selected sessions, and people without sessions, that have no T1w among `scans`; relative to the
    dataset.
    """
    served = {scan.path.parents[1] for scan in scans if scan.suffix == "T1w"}
    lacking = (folder for folder in _session_folders(selection) if folder not in served)
    return [folder.relative_to(selection.bids_dir) for folder in lacking if not any(folder.glob("ses-*"))]


def _session_folders(selection: Selection) -> Iterator[Path]:
    root, sessions = selection.bids_dir, selection.session_label
    for person in sorted([root / f"sub-{label}" for label in selection.participant_label] or root.glob("sub-*")):
        if person.is_dir():  # the execution specification keeps files that lack a filtered entity
            yield person
        yield from (path for path in sorted(person.glob("ses-*")) if not sessions or path.name[4:] in sessions)


class _Finder:
    """A finder of scans that lists each folder, and reads the filter file, once."""

    def __init__(self, root: Path, filter_file: Path | None, suffixes: Iterable[str]) -> None:
        self._root = root
        self._filter_file = filter_file
        self._listing = cache(lambda folder: sorted(path.name for path in folder.iterdir()) if folder.is_dir() else [])
        self._named = cache(self._named_in)
        names = [suffix.lower() for suffix in (*suffixes, "m0scan")]
        self._queries = cache(lambda: read_filters(filter_file, names, _pybids_entities()))

    def scans(self, folder: Path, suffix: str) -> list[Scan]:
        """Find the selected scans with this suffix in a folder, or else those that stand in for them."""
        suffixes = (suffix, *(other for other, meant in STAND_INS.items() if meant == suffix))
        return next(filter(None, (self._selected(folder, one) for one in suffixes)), [])

    def _selected(self, folder: Path, suffix: str) -> list[Scan]:
        found = []
        for path in (path for extension in IMAGE_EXTENSIONS for path in self._named(folder, suffix + extension)):
            entities = {**_entities(path.name), "datatype": folder.name}
            query: Query = self._queries()[STAND_INS.get(suffix, suffix).lower()]
            if problem := self._misnamed(path, entities):
                log.warning("%s is left out: %s. Rename or remove it.", path, problem)
            elif matches(entities, query):
                found.append(Scan(self._root, path, entities, self._inherited(path, f"{suffix}.json")))
            elif self._filter_file is None:
                log.info("%s is left out, as phase and contrast-enhanced images are unless a filter asks", path.name)
        return sorted(found, key=lambda scan: scan.path)

    def with_companions(self, scan: Scan) -> Scan:
        """Give an ASL scan the M0 images of its folder and its context table, of which only the nearest counts."""
        if scan.suffix != "asl":
            return scan
        context = next(reversed(self._inherited(scan.path, "aslcontext.tsv")), None)
        return replace(scan, context=context, m0_scans=tuple(self.scans(scan.path.parent, "m0scan")))

    def _misnamed(self, path: Path, entities: dict[str, str]) -> str | None:
        if not RAW_NAME.fullmatch(path.name.removesuffix(".gz").removesuffix(".nii")):
            return "that is not the name of a raw BIDS image"
        folders = [f"{key[:3]}-{entities[key]}" for key in ("subject", "session") if key in entities]
        if tuple(folders) != path.relative_to(self._root).parts[:-2]:
            return "its name and its folder give different people or sessions"
        return None

    def _inherited(self, path: Path, ending: str) -> tuple[Path, ...]:
        """Return the files with this ending that the image inherits, by BIDS' principle, from the root down."""
        own = set(path.name.split("_")[:-1])
        folders = [self._root / folder for folder in reversed(path.relative_to(self._root).parents)]
        candidates = (other for folder in folders for other in self._named(folder, ending))
        return tuple(other for other in candidates if own.issuperset(other.name.split("_")[:-1]))

    def _named_in(self, folder: Path, ending: str) -> list[Path]:
        names = [name for name in self._listing(folder) if f"_{name}".endswith(f"_{ending}") and name[0] != "."]
        return [folder / name for name in sorted(names, key=lambda name: name.count("_"))]


@cache
def _pybids_entities() -> dict[str, re.Pattern[str]]:
    """Read the entities' patterns from pybids' configuration. Importing pybids would add a tenth to a scan's time."""
    package = find_spec("bids")
    assert package and package.origin
    entities = read_json(Path(package.origin).parent / "layout/config/bids.json")["entities"]
    return {entity["name"]: re.compile(entity["pattern"]) for entity in entities}


def _entities(name: str) -> dict[str, str]:
    return {entity: found[1] for entity, pattern in _pybids_entities().items() if (found := pattern.search(f"/{name}"))}
