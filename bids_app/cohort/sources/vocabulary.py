"""What a column's name says that it holds, in the words of FreeSurfer, FastSurfer, SynthSeg, CAT12, DLMUSE or a user.

`structures.tsv` has a row for each structure: our name, its tissue, whether it has two sides, the rough size of one
in an adult, its MUSE numbers (left, right), its older CAT12 abbreviations, and its spellings without side, case or
punctuation. `words.tsv` has the words that tell the quantity.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import nan
from pathlib import Path
from typing import Literal

from bids_app.io.sheets import column_key, words_of
from bids_app.io.tables import read_rows
from bids_app.templates.structures import SIDES

Content = Literal["volume", "thickness", "area", "flow", "derived", "surface"]

VOLUME_UNITS = {"mm3": "mm^3", "ul": "mm^3", "ml": "mL", "cm3": "mL", "cc": "mL", "l": "L"}
TOOL_COLUMNS = 3  # with this many of a tool's own names, a table is that tool's
_SIDES = dict(zip(SIDES, (("ctxlh", "left", "lh", "l"), ("ctxrh", "right", "rh", "r")), strict=True))
_UNITS = re.compile(r"[\s_.(\[]+(?:in )?(mm\^?3|cm\^?3|ml|cc|mm\^?2|mm)[)\]]?$", re.IGNORECASE)
_MUSE = re.compile(r"(?P<prefix>(?:h_)?(?:dl_?)?muse_(?:volume_)?)?x?(?P<number>[0-9]{1,3})", re.IGNORECASE)
_CAT12 = re.compile(r"[lr]([A-Z0-9].+)")
_CAT12_TISSUE = re.compile(r"_(?:V(gm|wm|csf)|(GM|WM|CSF)_Vol)$")
_TISSUES = {"gm": ("grey", "cortex"), "wm": ("white",), "csf": ("fluid",)}
_AREA = re.compile(r"^[lr]h_.+_area$|surf(ace)?.?area$", re.IGNORECASE)  # but "accumbens area" is a structure
_FREESURFER_LABEL = re.compile(r"(ctx|wm)[-_.][lr]h[-_.].+")


@dataclass(frozen=True)
class Meaning:
    """What a name says. `content` is None if it names a structure alone, which is then most often its volume."""

    content: Content | None = None
    structure: str = ""  # by our name
    tissue: str = ""
    typical_ml: float = nan
    units: str = ""


def meanings(columns: Sequence[str], file_name: str) -> dict[str, Meaning]:
    """Return the meaning of each column whose name has one. Its neighbours, and for CAT12 the file's name, may tell."""
    numbers = filter(None, map(_MUSE.fullmatch, columns))
    is_muse = sum(one["number"] in _index("muse") for one in numbers) >= TOOL_COLUMNS
    is_cat12 = "names" in columns or sum(bool(_abbreviated(name)) for name in columns) >= TOOL_COLUMNS
    is_tool = sum(bool(_structure(column_key(name))) for name in columns) >= TOOL_COLUMNS
    ending = _CAT12_TISSUE.search(file_name)
    file_content = _content(words_of(file_name)[-1:]) if is_cat12 else None
    found = {}
    for name in columns:
        tissue = _CAT12_TISSUE.search(name)
        bare = name[: tissue.start()] if tissue else name
        if (number := _MUSE.fullmatch(name)) and (number["prefix"] or is_muse):
            meaning: Meaning | None = replace(_index("muse").get(number["number"], Meaning()), content="volume")
        else:
            meaning = _abbreviated(bare) or _of_words(bare, is_tool)
        if (is_cat12 and _CAT12.fullmatch(bare)) or tissue:
            meaning = meaning or Meaning()
        if meaning and meaning.tissue != "head" and (tissue or (ending and meaning.content is None)):
            meaning = _of_one_tissue(meaning, (tissue or ending or [""])[0])
        if meaning and meaning.content is None and meaning.tissue in ("cortex", ""):
            meaning = replace(meaning, content=file_content)
        if meaning:
            found[name] = meaning
    return found


def has_word(name: str, *kinds: str) -> bool:
    """Tell whether a name has a word with one of these meanings in `words.tsv`."""
    return any(_words()[kind].intersection(words_of(name)) for kind in kinds)


def _of_words(name: str, is_tool: bool) -> Meaning | None:
    if column_key(name) in _words()["named ratios"]:
        return Meaning("derived")
    name = unicodedata.normalize("NFKC", name)
    stated = _UNITS.search(name)
    units = column_key(stated[1]) if stated else ""
    name = name[: stated.start()] if stated else name
    words = [part for word in words_of(name) for part in _unglued(word)]
    content = _content(words) or ("area" if _AREA.search(name) else None)
    named = [word for word in words if not _content([word])]
    structure = (
        _structure("".join(words)) or _structure("".join(named)) or _structure(re.sub("^total", "", "".join(named)))
    )
    if not structure and _words()["unrelated"].intersection(words):
        return None
    if not structure and content == "derived":
        others = _content([word for word in words if word not in _words()["derived"]])
        structure = Meaning() if others else None
    elif not structure and content == "surface":
        structure = Meaning() if words[0] in ("lh", "rh") else None
    elif not structure:
        nouns, sided = _words()["anatomy"].intersection(words), not {*SIDES, "lh", "rh"}.isdisjoint(words)
        anatomical = nouns and (sided or (is_tool and set(words) - nouns <= _words()["places"]))
        structure = Meaning() if content or anatomical or _FREESURFER_LABEL.fullmatch(name) else None
    if structure and units:
        by_units: Content = "volume" if units in VOLUME_UNITS else "thickness" if units == "mm" else "area"
        content = content or by_units
    return structure and replace(structure, content=content, units=VOLUME_UNITS.get(units, ""))


def _unglued(word: str) -> list[str]:
    """Split the quantity off a word such as ``hippovol`` or ``volume12``."""
    found = re.fullmatch(r"(.{3,}?)(volume|vol|thickness)|(volume|vol|thickness)([0-9]+)", word)
    return [part for part in found.groups() if part] if found and not _content([word]) else [word]


def _content(words: Sequence[str]) -> Content | None:
    order: tuple[Content, ...] = ("derived", "surface", "flow", "thickness", "area", "volume")
    return next((content for content in order if _words()[content].intersection(words)), None)


def _structure(key: str) -> Meaning | None:
    for side, core in _sided(key):
        if row := _index("spellings").get(core):
            return _on_side(row, side) if side else _whole(row)
    return None


def _sided(key: str) -> Iterator[tuple[str, str]]:
    """Yield each way to read a name as a side and the rest. A single letter does not side a short word, as in `lwm`."""
    yield "", key
    for side, marks in _SIDES.items():
        for mark in marks:
            if len(mark) > 1 or len(key) > 4:
                yield from ((side, core) for core in (key.removeprefix(mark), key.removesuffix(mark)) if core != key)


def _abbreviated(name: str) -> Meaning | None:
    found = _CAT12.fullmatch(name)
    row = _index("cat12").get(found[1]) if found else None
    return row and _on_side(row, SIDES[name[0] == "r"])


def _on_side(row: Meaning, side: str) -> Meaning:
    if row.structure not in _paired():
        return Meaning(tissue=row.tissue if row.tissue != "head" else "")
    return replace(row, structure=f"{side}_{row.structure}")


def _whole(row: Meaning) -> Meaning:
    return replace(row, typical_ml=2 * row.typical_ml) if row.structure in _paired() else row


def _of_one_tissue(meaning: Meaning, ending: str) -> Meaning:
    """Read CAT12's volume of one tissue within a region. The fluid within the hippocampus is not the hippocampus."""
    tissues = _TISSUES[ending.lower().removeprefix("_v").removesuffix("_vol").strip("_")]
    return replace(meaning if meaning.tissue in tissues else Meaning(tissue=tissues[0]), content="volume", units="mL")


@cache
def _rows() -> list[dict]:
    return read_rows(Path(__file__).with_name("structures.tsv"), "structure", ["typical_ml"])


@cache
def _paired() -> frozenset[str]:
    return frozenset(row["structure"] for row in _rows() if row["paired"] == "yes" and row["structure"])


@cache
def _index(column: str) -> dict[str, Meaning]:
    index: dict[str, Meaning] = {}
    for row in _rows():
        meaning, names = Meaning(None, row["structure"], row["tissue"], row["typical_ml"]), row[column].split()
        if column == "muse" and len(names) == len(SIDES):
            index |= {name: _on_side(meaning, side) for name, side in zip(names, SIDES, strict=True)}
        else:
            index |= dict.fromkeys(
                filter(None, [*names, column_key(row["structure"]) * (column == "spellings")]), meaning
            )
    return index


@cache
def _words() -> dict[str, frozenset[str]]:
    rows = read_rows(Path(__file__).with_name("words.tsv"), "meaning", ())
    return {row["meaning"]: frozenset(row["words"].split()) for row in rows}
