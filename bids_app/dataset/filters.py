"""`--bids-filter-file`: which entities a scan must have, as in fMRIPrep."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from bids_app.errors import MorphoflowError, UsageError
from bids_app.io.files import read_json

Query = Mapping[str, Any]

# Left out unless a filter asks for them: phase images, and scans after a contrast agent.
DEFAULT_QUERY: Query = {"part": [None, "mag"], "ceagent": None}
OTHER_APPS_QUERIES = ("t2w", "flair", "bold", "sbref", "fmap", "roi", "dwi", "pet", "aslcontext")
INDEX_ENTITIES = ("run", "echo", "flip", "inv", "chunk")  # run-01 is run 1
PREFIXES = {"subject": "sub-", "session": "ses-"}


def read_filters(path: Path | None, names: Sequence[str], entities: Collection[str]) -> dict[str, Query]:
    """Read a query for each of `names`. `entities` are the names that a query may use."""
    queries = dict.fromkeys(names, DEFAULT_QUERY)
    try:
        given = read_json(path) if path else {}
    except MorphoflowError as error:
        raise UsageError(f"--bids-filter-file: {error}") from error
    for name, query in given.items():
        if name.lower() in OTHER_APPS_QUERIES and name.lower() not in names:
            continue
        if name.lower() not in names or not isinstance(query, dict):
            raise UsageError(
                f'{path}: "{name}" is not a query. Use {", ".join(names)}, as in {{"t1w": {{"session": "01"}}}}.'
            )
        for entity, wanted in query.items():
            if entity not in entities:
                raise UsageError(f'{path}: "{entity}" is not an entity. Use one of {", ".join(sorted(entities))}.')
            if not all(type(value) in (str, int, type(None)) for value in _alternatives(wanted)):
                raise UsageError(f'{path}: "{entity}" must be a label, null, "*" or a list of those, not {wanted}.')
        queries[name.lower()] = {**DEFAULT_QUERY, **query}
    return queries


def matches(entities: Mapping[str, str], query: Query) -> bool:
    """Tell whether a scan's entities meet a query.

    Null demands absence, `*` any value, and a list gives alternatives.
    """
    return all(
        any(_is(name, entities.get(name), value) for value in _alternatives(wanted)) for name, wanted in query.items()
    )


def _alternatives(wanted: Any) -> list[Any]:
    return wanted if isinstance(wanted, list) else [wanted]


def _is(name: str, found: str | None, wanted: str | int | None) -> bool:
    if found is None or wanted is None:
        return found is wanted
    if name in INDEX_ENTITIES and str(wanted).isdecimal():
        return int(found) == int(wanted)
    if name == "extension":
        return found.lstrip(".") == str(wanted).lstrip(".") or wanted == "*"
    return str(wanted).removeprefix(PREFIXES.get(name, "")) in ("*", found)
