"""Checks on the top folder of the input dataset."""

from pathlib import Path

from bids_app.errors import InvalidDatasetError, MissingInputError, MorphoflowError
from bids_app.io.files import read_json

BIDS_VERSION = "1.11.0"

DESCRIPTION_FILE = "dataset_description.json"


def check_input_folder(bids_dir: Path) -> None:
    if not bids_dir.is_dir():
        raise MissingInputError(f"{bids_dir} is not a folder. In a container, give the path that it is mounted at.")


def check_layout(bids_dir: Path) -> None:
    """Check the dataset's top level. Each scan's own files are checked when they are used."""
    remedy = "Give the top folder of a BIDS dataset, or use --skip-bids-validation."
    try:
        description = read_json(bids_dir / DESCRIPTION_FILE)
    except MorphoflowError as error:
        raise InvalidDatasetError(f"{error} {remedy}") from error
    for field in ("Name", "BIDSVersion"):
        if field not in description:
            raise InvalidDatasetError(f'{bids_dir / DESCRIPTION_FILE} has no "{field}". {remedy}')
