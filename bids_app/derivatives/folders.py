"""Checks on the input and output folders, and the files that make the output a BIDS derivative."""

import tempfile
from contextlib import suppress
from pathlib import Path

from bids_app import __version__
from bids_app.dataset.layout import BIDS_VERSION, DESCRIPTION_FILE
from bids_app.errors import OutputError
from bids_app.io.files import read_json, write_json, write_text

NAME = "morphoflow"
# What BIDS has no name for.
BIDSIGNORE = (
    *("*.html", "logs/", "figures/", "group/"),
    *(
        f"*_{suffix}.*"
        for suffix in ("xfm", "qc", "volumes", "zscores", "predictions", "cbf", "att", "aslref", "timeseries")
    ),
)


def prepare_output_folder(output_dir: Path, bids_dir: Path) -> None:
    """Refuse a folder that holds other data, then mark it as ours. Many jobs may do this at once."""
    _refuse_raw_data(output_dir, bids_dir)
    _refuse_other_results(output_dir)
    description = {
        "Name": "morphoflow: brain volumes and blood flow",
        "BIDSVersion": BIDS_VERSION,
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": NAME, "Version": __version__}],
        "SourceDatasets": [{"URL": bids_dir.as_uri()}],
        "DatasetLinks": {"raw": bids_dir.as_uri()},
    }
    try:
        output_dir.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output_dir).close()
        kept = _description(output_dir)  # with what the user has added, such as authors
        if (merged := description | kept | {key: description[key] for key in ("GeneratedBy", "DatasetLinks")}) != kept:
            write_json(output_dir / DESCRIPTION_FILE, merged)
        if not (output_dir / ".bidsignore").exists():
            write_text(output_dir / ".bidsignore", "\n".join(BIDSIGNORE) + "\n")
    except OSError as error:
        raise OutputError(f"Cannot write in {output_dir}: {error.strerror}. Give another output folder.") from error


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


def _description(output_dir: Path) -> dict:
    path = output_dir / DESCRIPTION_FILE
    return read_json(path) if path.exists() else {}
