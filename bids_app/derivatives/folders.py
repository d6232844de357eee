"""Checks on the input and output folders, and the files that make the output a BIDS derivative."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bids_app import __version__
from bids_app.dataset.layout import BIDS_VERSION, DESCRIPTION_FILE
from bids_app.derivatives.studies import refuse_other_study
from bids_app.errors import MorphoflowError, OutputError
from bids_app.io.files import read_json, write_json, write_text

NAME = "morphoflow"
SOURCE_NAME = "SourceDatasetName"
# What BIDS has no name for, and nothing else: the validator is blind to whatever is listed.
OWN_SUFFIXES = (
    *("xfm", "qc", "volumes", "thickness", "*change", "zscores", "predictions"),
    *("cbf", "att", "aslref", "timeseries"),
)
BIDSIGNORE = ("*.html", "group/", *(f"*_{suffix}.*" for suffix in OWN_SUFFIXES))


def prepare_output_folder(output_dir: Path, bids_dir: Path, force: bool = False) -> None:
    """Refuse a folder that holds other data, then mark it as ours. Many jobs may do this at once.

    With `force`, the folder may hold our results of another study.
    """
    _refuse_raw_data(output_dir, bids_dir)
    _refuse_other_results(output_dir)
    if not force and not _is_recorded(bids_dir, _description(output_dir)):
        refuse_other_study(output_dir, bids_dir)
    description = {
        "Name": "morphoflow: brain volumes and blood flow",
        "BIDSVersion": BIDS_VERSION,
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": NAME, "Version": __version__}],
        "SourceDatasets": [{"URL": bids_dir.as_uri()}],
        "DatasetLinks": {"raw": bids_dir.as_uri()},
        SOURCE_NAME: _name_of(bids_dir),
    }
    try:
        output_dir.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output_dir).close()
        kept = _description(output_dir)  # with what the user has added, such as authors
        ours = {key: description[key] for key in ("GeneratedBy", "DatasetLinks", SOURCE_NAME)}
        if (merged := description | kept | ours) != kept:
            write_json(output_dir / DESCRIPTION_FILE, merged)
        _complete_bidsignore(output_dir / ".bidsignore")
    except OSError as error:
        raise OutputError(f"Cannot write in {output_dir}: {error.strerror}. Give another output folder.") from error


def _complete_bidsignore(path: Path) -> None:
    """Add the patterns that the file lacks, and keep the user's."""
    lines = path.read_text(encoding="utf-8", errors="replace").splitlines() if path.exists() else []
    if missing := [pattern for pattern in BIDSIGNORE if pattern not in lines]:
        write_text(path, "\n".join([*lines, *missing]) + "\n")


def _is_recorded(bids_dir: Path, description: dict) -> bool:
    """Tell whether the last run had this dataset. Its name counts too, since containers mount all at one path."""
    with suppress(LookupError, TypeError, AttributeError, ValueError):
        recorded, name = Path(unquote(urlsplit(description["DatasetLinks"]["raw"]).path)), _name_of(bids_dir)
        return os.path.realpath(recorded) == os.path.realpath(bids_dir) and description.get(SOURCE_NAME, name) == name
    return False


def _name_of(bids_dir: Path) -> object:
    with suppress(MorphoflowError):  # which `--skip-bids-validation` allows
        return _description(bids_dir).get("Name")
    return None


def _refuse_raw_data(output_dir: Path, bids_dir: Path) -> None:
    output, raw = output_dir.resolve(), bids_dir.resolve()
    if output == raw or (output.is_relative_to(raw) and output.relative_to(raw).parts[0].startswith("sub-")):
        raise OutputError(
            f"The output folder {output_dir} is the input dataset, or a part of it. "
            f"Give another, such as {bids_dir / 'derivatives' / NAME}."
        )


def _refuse_other_results(output_dir: Path) -> None:
    # People first: another job of ours writes the description before its first person.
    has_people = any(output_dir.glob("sub-*"))
    if description := _description(output_dir):
        with suppress(LookupError, TypeError):
            if description["GeneratedBy"][0]["Name"] == NAME:
                return
    elif not has_people or any(output_dir.glob("sub-*/**/*_seg-structures_*.tsv")):
        return
    raise OutputError(
        f"{output_dir} holds another dataset or another pipeline's results. "
        f"Give a folder of its own, such as {output_dir / NAME}."
    )


def _description(folder: Path) -> dict:
    path = folder / DESCRIPTION_FILE
    return read_json(path) if path.exists() else {}
