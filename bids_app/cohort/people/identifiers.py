"""Participant and session ids, however each file spells them."""

import re
from collections.abc import Collection, Iterable

from bids_app.io.sheets import column_key

Key = tuple[str, str]  # participant and session, each with its prefix; a session of "" stands for the whole person


def with_prefix(label: str, prefix: str) -> str:
    """Make ``sub-01`` from ``01``, ``sub-01`` or ``SUB-01``. Leading zeros stay, and a spreadsheet's ``.0`` goes."""
    if label[:4].lower() == f"{prefix}-":
        label = label[4:]
    label = re.sub(r"^(\d+)\.0$", r"\1", label)
    return f"{prefix}-{label}" if label else ""


def split_name(name: str) -> Key:
    """Return the participant and session in a name such as ``sub-01_ses-2_T1w``; any other name is all participant."""
    found = re.fullmatch(r"(.+?)_ses-([^_.]+).*|(sub-[^_]+)_(?:[a-z]+-|T1w|asl).*", name)
    if found is None:
        return with_prefix(name, "sub"), ""
    return with_prefix(found[1] or found[3], "sub"), with_prefix(found[2] or "", "ses")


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
            key = keys.get(name) or keys.setdefault(name, re.sub(r"^0+(?=\d+$)", "", column_key(name[4:])))
            (distinct if key in seen else seen).add(key)
            spellings.setdefault(key, set()).add(name)
    return {
        name: max(sorted(names), key=lambda name: (name in on_disk, len(name)))
        for key, names in spellings.items()
        if len(names) > 1 and key not in distinct
        for name in names
    }
