"""`morphoflow-brainlife`: run what `config.json` in the working folder asks for, and write `product.json`."""

import re
import shutil
from pathlib import Path
from typing import Any

from bids_app import cli
from bids_app.dataset.layout import BIDS_VERSION, DESCRIPTION_FILE
from bids_app.errors import MorphoflowError, UsageError
from bids_app.io.files import read_json, require_file, write_json
from bids_app.running.logs import describe, exit_status

DATASET, OUTPUT, PRODUCT = Path("morphoflow-input"), Path("derivatives"), Path("product.json")
IMAGES = {"t1": ("anat", "T1w"), "asl": ("perf", "asl"), "m0scan": ("perf", "m0scan")}  # by key in config.json
PARAMETERS = ("registration", "bias", "m0_scale", "asl_constants", "nprocs")
MESSAGE_TYPES = {"pass": "success", "warn": "warning", "fail": "error"}
MAX_MESSAGE_CHARACTERS = 600  # product.json must stay within a few kilobytes


def main() -> int:
    return exit_status(_run)


def _run() -> None:
    PRODUCT.unlink(missing_ok=True)
    try:
        config = read_json(Path("config.json"))
        person = _assemble(config)
        given = [f"--{name}={config[name]}" for name in PARAMETERS if config.get(name) not in (None, "")]
        cli.run(cli.parse_settings([str(DATASET), str(OUTPUT), "participant", *given]))
    except (MorphoflowError, OSError, MemoryError) as error:
        _write_product([("error", describe(error))])
        raise
    _write_product(_verdicts(person))


def _assemble(config: dict[str, Any]) -> str:
    """Link the input files into a BIDS dataset, and return its person's label."""
    if not config.get("t1"):
        raise UsageError('config.json has no "t1". Give the path of a T1w image.')
    person = _label(_meta(config, "t1").get("subject")) or "01"
    session = _label(_meta(config, "t1").get("session"))
    folders = [f"sub-{person}", *([f"ses-{session}"] if session else [])]
    shutil.rmtree(DATASET, ignore_errors=True)
    write_json(DATASET / DESCRIPTION_FILE, {"Name": "brainlife inputs", "BIDSVersion": BIDS_VERSION})
    for key, (datatype, suffix) in IMAGES.items():
        if config.get(key):
            stem = DATASET.joinpath(*folders, datatype, "_".join([*folders, suffix]))
            sidecar = read_json(Path(config[f"{key}_json"])) if config.get(f"{key}_json") else {}
            # IntendedFor names files of the dataset that the image came from.
            write_json(stem.with_suffix(".json"), _meta(config, key) | sidecar | {"IntendedFor": None})
            _link(stem.with_suffix(".nii.gz" if config[key].endswith(".gz") else ".nii"), config[key])
            if key == "asl" and config.get("aslcontext"):
                _link(stem.with_name(f"{stem.name}context.tsv"), config["aslcontext"])
    return person


def _meta(config: dict[str, Any], key: str) -> dict[str, Any]:
    """Return an input's sidecar, which brainlife keeps with its subject and session under `_inputs`."""
    inputs = (item for item in config.get("_inputs", []) if key == item.get("id") or key in item.get("keys", []))
    return next((item.get("meta", {}) for item in inputs), {})


def _label(value: object) -> str:
    return re.sub(r"^(sub|ses)-|[^a-zA-Z0-9]", "", str(value or ""))


def _link(link: Path, target: str) -> None:
    require_file(Path(target))
    link.symlink_to(Path(target).absolute())


def _verdicts(person: str) -> list[tuple[str, str]]:
    from bids_app.derivatives.records import find_records

    return [
        (
            MESSAGE_TYPES[record.status],
            f"{record.stem} ({record.datatype}): QC {record.status}. {' '.join(record.reasons)}",
        )
        for record in find_records(OUTPUT, person)
    ]


def _write_product(messages: list[tuple[str, str]]) -> None:
    shown = [{"type": kind, "msg": text.strip()[:MAX_MESSAGE_CHARACTERS]} for kind, text in messages]
    write_json(PRODUCT, {"brainlife": shown})
