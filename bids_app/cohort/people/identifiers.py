"""Participant and session ids, however each file spells them."""

import re
from collections.abc import Collection, Iterable

from bids_app.io.sheets import column_key

Key = tuple[str, str]  # participant and session, each with its prefix; a session of "" stands for the whole person
_IMAGE = r"\.(nii(\.gz)?|mgz)$"
_PATH = re.compile(rf"{_IMAGE}|^(\.{{0,2}}/|[A-Z]:\\)|/$|[/\\](sub|ses)-")


def with_prefix(label: str, prefix: str) -> str:
    """Make ``sub-01`` from ``01``, ``sub-01`` or ``SUB-01``. Leading zeros stay, and a spreadsheet's ``.0`` goes."""
    if label[:4].lower() == f"{prefix}-":
        label = label[4:]
    label = re.sub(r"^(\d+)\.0$", r"\1", label)
    return f"{prefix}-{label}" if label else ""


def split_name(name: str) -> Key:
    """Return the participant and session in a name such as ``sub-01_ses-2_T1w``, or in the path of such a scan.

    Any other name is all participant.
    """
    name = _last_name(name) if _PATH.search(name) else name
    found = re.fullmatch(r"(.+?)_ses-([^_.]+).*|(sub-[^_]+)_(?:[a-z]+-|T1w|asl).*|(.+?)_T1w?(?:_synthseg)?", name)
    if found is None:
        return with_prefix(name, "sub"), ""
    return with_prefix(found[1] or found[3] or found[4], "sub"), with_prefix(found[2] or "", "ses")


def _last_name(path: str) -> str:
    """Return the part of a path that names the scan, without folders and extension."""
    parts = [part for part in re.split(r"[/\\]", re.sub(_IMAGE, "", path)) if part] or [path]
    name = next((part for part in reversed(parts) if part.startswith("sub-")), parts[-1])
    sessions = [part for part in parts if part.startswith("ses-") and "_ses-" not in name]
    return f"{name.partition('_')[0]}_{sessions[-1]}" if sessions and name.startswith("sub-") else name


def entities(name: str) -> frozenset[str]:
    """Return what tells a session's scans apart in a name, such as ``run-2``."""
    return frozenset(re.findall(r"(?<=_)(?!ses-)[a-z]+-[a-zA-Z0-9+]+", name))


def common_spelling(on_disk: Collection[str], others: Iterable[Collection[str]]) -> dict[str, str]:
    """Map ids that differ only in letter case, punctuation or leading zeros to one spelling.

    A spreadsheet turns ``007`` into ``7``. Ids stay apart if any one file has both, as they are then two people.
    """
    spellings: dict[str, set[str]] = {}
    distinct: set[str] = set()
    keys: dict[str, str] = {}
    for ids in (on_disk, *others):
        seen: set[str] = set()
        for name in set(ids) - {""}:
            key = keys.get(name) or keys.setdefault(name, _spelling_key(name))
            (distinct if key in seen else seen).add(key)
            spellings.setdefault(key, set()).add(name)
    return {
        name: max(sorted(names), key=lambda name: (name in on_disk, len(name)))
        for key, names in spellings.items()
        if len(names) > 1 and key not in distinct
        for name in names
    }


def _spelling_key(name: str) -> str:
    key = column_key(name[4:])
    if name.startswith("ses-"):  # ADNI's `bl` and `m12` are Clinica's `M000` and `M012`
        key = "m0" if key == "bl" else re.sub(r"^m0+(?=\d+$)", "m", key)
    return re.sub(r"^0+(?=\d+$)", "", key)
