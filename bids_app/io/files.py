"""Files that are complete or absent, and JSON in and out."""

import hashlib
import json
import math
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bids_app.errors import DataError, MissingInputError
from bids_app.io.locks import locked

MAX_JSON_BYTES = 200 * 2**20
MAX_INTEGER_DIGITS = 20  # of 64 bits; a longer one is read as a float, since it would overflow on its way to one
MAKE_AGAIN = "Delete it, and run the level that made it again."  # the remedy for a damaged output
PARTIAL_PREFIX = ".partial-"


def partial_path(path: Path) -> Path:
    """Return a new hidden name beside `path`, with the same ending."""
    return path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}-{path.name}")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a hidden name with the same extension beside `path`, and rename it to `path` if the block succeeds.

    Renaming replaces a link, where writing would go through it into DataLad's store.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Be the only process, on any node, at work on `path`; and remove what killed writers of it left behind."""
    with locked(path):
        for leftover in path.parent.glob(f"{PARTIAL_PREFIX}{'?' * 12}-{path.name}"):
            leftover.unlink()
        yield


def remove_leftovers(folder: Path) -> None:
    """Remove what killed writers left anywhere in a folder, which the caller has to itself."""
    for leftover in folder.rglob(f"{PARTIAL_PREFIX}*"):
        leftover.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, content: Any) -> None:
    """Write strict JSON: NumPy values become plain ones, and NaN and infinity become null."""
    write_text(path, json.dumps(plain(content), indent=2, ensure_ascii=False) + "\n")


def plain(value: Any) -> Any:
    """Convert a value to what it would be after a trip through JSON."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object. A key that is given twice with different values is refused."""

    def unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        content = dict(pairs)
        for key, value in pairs:
            if content[key] is not value and content[key] != value:
                raise DataError(f'{path} gives "{key}" twice, with different values. Keep one.')
        return content

    if require_file(path).st_size > MAX_JSON_BYTES:
        raise DataError(f"{path} is larger than the limit of {MAX_JSON_BYTES // 2**20} MB for a JSON file. Shorten it.")
    try:
        text = path.read_bytes()
        content = json.loads(text, object_pairs_hook=unambiguous, parse_int=_integer)
        if b"\\ud" in text.lower():  # half of a surrogate pair could be written to no table or page
            content = json.loads(json.dumps(content, ensure_ascii=False).encode(errors="replace"))
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON ({error}). Correct it.") from error
    if not isinstance(content, dict):
        raise DataError(f'{path} must hold one JSON object, such as {{"Name": "value"}}.')
    return content


def _integer(digits: str) -> int | float:
    return int(digits) if len(digits) <= MAX_INTEGER_DIGITS else float(digits)


def checksum(content: Any) -> str:
    """Return a digest of plain values, which a trip through JSON does not change."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def require_file(path: Path) -> os.stat_result:
    """Return the status of an input file, or raise an error that says why it is not there."""
    if path.is_file():
        return path.stat()
    if path.is_symlink() and not path.exists():
        raise MissingInputError(
            f"{path} is a link to content that is not here. Fetch it with `datalad get`, "
            "and in a container mount the whole dataset."
        )
    raise MissingInputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}. Check the path.")


def sha256(path: Path) -> str:
    require_file(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remove_folder(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
