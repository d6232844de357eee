"""The `morphoflow` command: arguments to frozen settings, then one of the two levels."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bids_app import __version__, options
from bids_app.errors import UsageError
from bids_app.running.arguments import Parser
from bids_app.running.logs import exit_status
from bids_app.running.resources import import_nibabel_alone, limit_threads, tune_memory
from bids_app.settings import Settings

# The classic positional arguments, and the options that the BIDS execution specification has for them.
POSITIONALS = {"bids_dir": "input-dataset", "output_dir": "output-location", "analysis_level": "analysis-level"}


class UnknownLevelError(UsageError):
    exit_code = 17


class MixedInvocationError(UsageError):
    exit_code = 19


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    return exit_status(lambda: run(parse_settings(argv)))


def run(settings: Settings) -> None:
    """Run one level in a process that has not yet imported NumPy."""
    limit_threads(settings.nprocs)  # before the imports below, which start the thread pools
    tune_memory()
    if settings.analysis_level == "participant":
        import_nibabel_alone()
        from bids_app.participant.run import run_participant

        run_participant(settings)
    else:
        from bids_app.dataset.layout import check_input_folder
        from bids_app.derivatives.folders import prepare_output_folder
        from bids_app.group import run_group

        check_input_folder(settings.bids_dir)
        prepare_output_folder(settings.output_dir, settings.bids_dir, settings.force)
        run_group(settings)


def parse_settings(argv: Sequence[str] | None = None) -> Settings:
    parser = build_parser()
    given = vars(parser.parse_intermixed_args(argv))
    if invocation := given.pop("invocation", None):
        if any(value is not None for value in given.values()):
            raise MixedInvocationError("Give either --invocation or arguments, not both.")
        from bids_app.descriptor import invocation_arguments

        return parse_settings(invocation_arguments(invocation))
    for field, name in POSITIONALS.items():
        values = {given.pop(key) for key in (field, name) if key in given} - {None}
        if len(values) != 1:
            parser.error(f"give {field.upper()} once, as an argument or as --{name}")
        given[field] = values.pop()
    if given["analysis_level"] not in options.LEVELS:
        raise UnknownLevelError(f"The analysis level is participant or group, not {given['analysis_level']!r}.")
    given["analysis_level"] = options.LEVELS[given["analysis_level"]]
    if given.get("reference") == options.NO_MODEL:
        del given["reference"]
        given["built_in_norms"] = False
    for option in options.OPTIONS:
        if (
            option.parse in (options.existing_path, options.model_or_none)
            and not given.get(option.field, Path()).exists()
        ):
            raise UsageError(f"--{option.name}: {given[option.field]} does not exist.")
    given["participant_label"] = _labels(given.get("participant_label", ()), "sub-")
    given["session_label"] = _labels(given.get("session_label", ()), "ses-")
    given |= {field: options.path(given[field]) for field in ("bids_dir", "output_dir")}
    given |= {key: tuple(dict.fromkeys(values)) for key, values in given.items() if isinstance(values, list)}
    return Settings(**given)


def build_parser() -> Parser:
    parser = Parser(
        prog="morphoflow",
        usage="%(prog)s BIDS_DIR OUTPUT_DIR {participant,group} [options]",
        description=options.DESCRIPTION,
        epilog="Every long option may also be spelt with underscores.",
        allow_abbrev=False,
    )
    parser.add_argument("bids_dir", nargs="?", metavar="BIDS_DIR", help="The BIDS dataset. It is only read.")
    parser.add_argument("output_dir", nargs="?", metavar="OUTPUT_DIR", help="Where the results go.")
    parser.add_argument("analysis_level", nargs="?", metavar="LEVEL", help="participant first, then group.")
    parser.add_argument("-v", "--version", action="version", version=f"morphoflow {__version__}")
    parser.add_argument(*_spellings("bids-exec-spec"), action=_PrintDescriptor, nargs=0, default=argparse.SUPPRESS,
                        help="Print the Boutiques descriptor.")  # fmt: skip
    parser.add_argument("--invocation", type=Path, metavar="FILE", help="Take all options from a Boutiques invocation.")
    for name in POSITIONALS.values():
        parser.add_argument(*_spellings(name), dest=name, help=argparse.SUPPRESS)
    for title, section in options.SECTIONS.items():
        group = parser.add_argument_group(title, argument_default=argparse.SUPPRESS)
        for option in section:
            shown, *others = _spellings(option.name, *option.aliases)
            group.add_argument(shown, help=options.explain(option), **_behaviour(option))
            if others:
                group.add_argument(*others, help=argparse.SUPPRESS, **_behaviour(option))
    return parser


class _PrintDescriptor(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from bids_app.descriptor import descriptor

        print(json.dumps(descriptor(), indent=2))
        parser.exit()


def _behaviour(option: options.Option) -> dict[str, Any]:
    if option.is_flag:
        return {"dest": option.field, "action": "store_true"}
    many = {"nargs": "+", "action": "extend"} if option.many else {}
    choices = option.choices or None
    return {"dest": option.field, "type": option.parse, "metavar": option.metavar, "choices": choices, **many}


def _spellings(*names: str) -> list[str]:
    return list(dict.fromkeys(f"--{form}" for name in names for form in (name, name.replace("-", "_"))))


def _labels(words: Sequence[str], prefix: str) -> list[str]:
    """Return labels without their prefix.

    One word that cannot be a label, but names a file, is read as a list of them.
    """
    if len(words) == 1 and not words[0].removeprefix(prefix).isalnum() and Path(words[0]).is_file():
        source, words = words[0], Path(words[0]).read_text(encoding="utf-8-sig", errors="replace").split()
        if not words:
            raise UsageError(f"{source} lists no label.")
    labels = [word.rstrip("/").removeprefix(prefix) for word in words]
    for label in labels:
        if not label.replace("+", "").isalnum():
            raise UsageError(f"{label!r} is not a BIDS label. Give letters and digits, with spaces between labels.")
    return labels
