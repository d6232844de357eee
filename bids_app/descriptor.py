"""The Boutiques descriptor, as the BIDS execution specification has it, made from the command's own options."""

from pathlib import Path
from typing import Any

from bids_app import __version__, options
from bids_app.errors import UsageError
from bids_app.io.files import read_json

EXIT_CODES = {
    1: "Several kinds of failure, or an unexpected one.",
    16: "The input is not a BIDS dataset.",
    17: "The analysis level is unknown.",
    18: "The labels and filters select no scan.",
    19: "An invocation file was given together with other arguments.",
    64: "The options are wrong.",
    65: "An input cannot be used, or a scan failed QC.",
    66: "An input is missing.",
    73: "The output folder cannot be used.",
    74: "Reading or writing failed, as on a full disk.",
    75: "Memory ran out, a worker was killed, or another run interfered. Trying again may help.",
}
_INTEGER = {"type": "Number", "integer": True}
_POSITIVE = {"type": "Number", "minimum": 0, "exclusive-minimum": True}
TYPES: dict[Any, dict[str, Any]] = {
    str: {"type": "String"},
    options.path: {"type": "String"},  # a File must exist already
    options.existing_path: {"type": "File"},
    options.model_or_none: {"type": "String"},
    options.positive_integer: _INTEGER | {"minimum": 1},
    options.whole_number: _INTEGER | {"minimum": 0},
    options.positive_number: _POSITIVE,
    options.probability: _POSITIVE | {"maximum": 1, "exclusive-maximum": True},
}
SPECIFICATION_LEVELS = ("subject", "dataset")
SPECIFICATION_IDS = {"participant-label": "SubjectLabel", "seed": "RandomSeed"}


def descriptor() -> dict[str, Any]:
    inputs = [
        _input(
            "InputDataset",
            "input-dataset",
            "The BIDS dataset. There is one, so order does not matter.",
            {"type": "File", "list": True, "max-list-entries": 1},
        ),
        _input("OutputLocation", "output-location", "Where the results go.", {"type": "String"}),
        _input(
            "AnalysisLevel",
            "analysis-level",
            "subject first, then dataset. The command also knows them as participant and group.",
            {"type": "String", "value-choices": list(SPECIFICATION_LEVELS)},
        ),
        *(_option(option) for option in options.OPTIONS),
        _input("Help", "help", "Print the help.", {"type": "Flag", "optional": True}),
        _input("ToolVersion", "version", "Print the version.", {"type": "Flag", "optional": True}),
    ]
    return {
        "name": "morphoflow",
        "description": options.DESCRIPTION,
        "tool-version": __version__,
        "schema-version": "0.5",
        "command-line": " ".join(["morphoflow", *(item["value-key"] for item in inputs)]),
        "inputs": inputs,
        "output-files": [
            {"id": "Derivatives", "name": "The derivative dataset", "path-template": "[OutputLocation]"},
        ],
        "error-codes": [{"code": code, "description": text} for code, text in EXIT_CODES.items()],
        "suggested-resources": {"cpu-cores": 1, "ram": 2, "walltime-estimate": 120},
        "tags": {"domain": ["neuroinformatics", "mri"], "bids": True},
        "custom": {"BIDSAppSpecVersion": "0.1.0"},
    }


def invocation_arguments(path: Path) -> list[str]:
    """Return the command line that a Boutiques invocation stands for."""
    flags = {item["id"]: item["command-line-flag"] for item in descriptor()["inputs"]}
    arguments = []
    for identifier, value in read_json(path).items():
        if identifier not in flags:
            raise UsageError(f'{path}: "{identifier}" is not an input. See morphoflow --bids-exec-spec.')
        if value is True:
            arguments.append(flags[identifier])
        elif value is not False and value is not None:
            arguments += [flags[identifier], *map(str, value if isinstance(value, list) else [value])]
    return arguments


def _option(option: options.Option) -> dict[str, Any]:
    kind = {"type": "Flag"} if option.is_flag else TYPES[option.parse]
    kind = kind | {"optional": True} | ({"list": True} if option.many else {})
    kind |= {"value-choices": list(option.choices)} if option.choices else {}
    identifier = SPECIFICATION_IDS.get(option.name, option.name.title().replace("-", ""))
    return _input(identifier, option.name, options.explain(option), kind)


def _input(identifier: str, name: str, description: str, kind: dict[str, Any]) -> dict[str, Any]:
    keys = {"value-key": f"[{identifier}]", "command-line-flag": f"--{name}"}
    return {"id": identifier, "name": name, "description": description, **keys, **kind}
