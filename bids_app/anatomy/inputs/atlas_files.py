"""Atlases as users and TemplateFlow keep them: label images, and a table that names the labels."""

import logging
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bids_app.errors import DataError, MissingInputError
from bids_app.imaging.volume import Volume
from bids_app.io.images import read_header, read_volume
from bids_app.io.tables import Table, read_table
from bids_app.templates.structures import SIDES

LABEL_TABLE = "dseg.tsv"
INDEX_COLUMNS = ("index", "label", "id")
MAX_LABEL = 32_767
MAX_ATLASES = 200
SAME_GRID_MM = 0.01
SIDE_WORDS = {"left": {"left", "l", "lh"}, "right": {"right", "r", "rh"}}
ATLAS_IMAGE = re.compile(r"(?P<name>[^.].*)_(?P<kind>T1w|dseg)\.nii(\.gz)?")

Regions = dict[str, tuple[int, ...]]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AtlasFiles:
    name: str
    t1w: Path
    labels: Path


def find_atlases(folder: Path) -> list[AtlasFiles]:
    """Find the pairs of images in `--atlas-dir`, and check that each pair lies on one grid."""
    layout = f"It must hold pairs NAME_T1w.nii[.gz] and NAME_dseg.nii[.gz], and one {LABEL_TABLE}."
    found: dict[tuple[str, str], Path] = {}
    for path in sorted(folder.glob("*")):
        if (match := ATLAS_IMAGE.fullmatch(path.name)) and found.setdefault((match[1], match[2]), path) != path:
            raise DataError(f"{path} is there both as .nii and as .nii.gz. Remove one.")
    names = sorted({name for name, _ in found})
    missing = [f"{name}_{kind}.nii[.gz]" for name in names for kind in ("T1w", "dseg") if (name, kind) not in found]
    if missing or not names:
        raise MissingInputError(f"--atlas-dir {folder} has no {', '.join(missing) or 'atlas'}. {layout}")
    if len(names) > MAX_ATLASES:
        raise DataError(f"--atlas-dir {folder} holds {len(names)} atlases; the limit is {MAX_ATLASES}. Choose some.")
    atlases = [AtlasFiles(name, found[name, "T1w"], found[name, "dseg"]) for name in names]
    for atlas in atlases:
        image, labels = read_header(atlas.t1w).grid, read_header(atlas.labels).grid
        if image.shape != labels.shape or abs(image.corners - labels.corners).max() > SAME_GRID_MM:
            raise DataError(f"{atlas.labels} does not lie on the grid of {atlas.t1w.name}. Resample the labels to it.")
    return atlases


def read_labels(path: Path) -> Volume:
    """Read a label image, as int16."""
    volume = read_volume(path)
    whole = np.rint(volume.data)
    if not (abs(volume.data - whole) < 0.01).all() or whole.min() < 0 or not 0 < whole.max() <= MAX_LABEL:
        raise DataError(
            f"{path} must hold labels: whole numbers from 0 to {MAX_LABEL:,}, not all 0. "
            "If it was resampled, do that again by nearest neighbour."
        )
    return volume.with_data(whole.astype(np.int16))


def labels_in(path: Path) -> set[int]:
    return set(np.flatnonzero(np.bincount(read_labels(path).data.ravel("K"))).tolist())


def read_regions(path: Path | None, used: Collection[int]) -> Regions:
    """Read the regions of an atlas: one for each label in `used` but 0, then one for each side of each lobe.

    A label that the table at `path` does not list is called `label_N`.
    """
    labels = sorted(set(used) - {0})
    names, lobes = _read_names(path) if path else ({}, {})
    if 0 in names and labels[-1] == max(names) + 1:
        log.warning("%s counts from 0 and its image from 1, so its names are not used.", path)
        names, lobes = {}, {}
    elif unnamed := [label for label in labels if label not in names]:
        log.warning("%s gives no name to labels %s.", path or "The atlas", ", ".join(map(str, unnamed[:20])))
    counts = Counter(names.get(label) for label in labels)
    regions: Regions = {}
    for label in labels:
        name = names.get(label)
        row = name if name and counts[name] == 1 else f"{name or 'label'}_{label}"
        while row in regions:
            row += f"_{label}"
        regions[row] = (label,)
    for lobe in sorted({lobes[label] for label in labels if label in lobes}):
        regions.setdefault(lobe, tuple(label for label in labels if lobes.get(label) == lobe))
    return regions


def _read_names(path: Path) -> tuple[dict[int, str], dict[int, str]]:
    """Read the name of each label, and the name of its lobe."""
    table = read_table(path, key=INDEX_COLUMNS)
    hemispheres, lobes = (_optional(table, *names) for names in (("hemi", "hemisphere", "side"), ("lobe",)))
    names, lobe_names = {}, {}
    for label, name, hemisphere, lobe in zip(
        _indices(table), table.text(table.require("name")), hemispheres, lobes, strict=True
    ):
        side, words = _side_and_words(f"{hemisphere} {name}")
        names[label] = "_".join(side + words)
        if lobe_words := [word for word in _side_and_words(lobe)[1] if word != "lobe"]:
            lobe_names[label] = "_".join([*(side or _side_and_words(lobe)[0]), *lobe_words, "lobe"])
    return names, lobe_names


def _indices(table: Table) -> list[int]:
    column = table.require(*INDEX_COLUMNS)
    seen: dict[int, None] = {}
    for row, number in enumerate(table.numbers(column).tolist()):
        if not number.is_integer() or int(number) in seen:
            raise table.fault(row, column, "each row needs a whole number of its own")
        seen[int(number)] = None
    return list(seen)


def _optional(table: Table, *names: str) -> list[str]:
    column = table.find(*names)
    return table.text(column) if column else [""] * len(table)


def _side_and_words(text: str) -> tuple[list[str], list[str]]:
    """Split a label's name into its side and its other words: `Hippocampus_L` gives `(["left"], ["hippocampus"])`."""
    words = re.findall(r"[^\W_]+", text.lower())
    sides = [side for side in SIDES if SIDE_WORDS[side] & set(words)]
    return (sides, [word for word in words if word not in SIDE_WORDS[sides[0]]]) if len(sides) == 1 else ([], words)
