"""The one definition of the command line. `--help`, docs/options.md and descriptor.json all come from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from bids_app.choices import CV_SCHEMES, feature_set_names
from bids_app.settings import Settings

DESCRIPTION = (
    "Brain volumes from T1w scans, blood flow from ASL scans, and age norms and classifiers for a cohort. "
    "Research software, not a medical device."
)
# The classic levels, and the BIDS execution specification's names for them.
LEVELS = {"participant": "participant", "group": "group", "subject": "participant", "dataset": "group"}
NO_MODEL = "none"


@dataclass(frozen=True)
class Option:
    """A long option. It sets the field of `Settings` that has its name, which also holds its default."""

    name: str
    help: str
    metavar: str | None = None
    parse: Callable[[str], Any] = str
    many: bool = False
    choices: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()

    @property
    def field(self) -> str:
        return self.name.replace("-", "_")

    @property
    def is_flag(self) -> bool:
        return self.metavar is None and not self.choices


# argparse names the function in its message: "invalid positive_integer value: '0'".
def positive_integer(text: str) -> int:
    return _within(int(text), 0, math.inf)


def whole_number(text: str) -> int:
    return _within(int(text), -1, math.inf)


def positive_number(text: str) -> float:
    return _within(float(text), 0, math.inf)


def probability(text: str) -> float:
    return _within(float(text), 0, 1)


def _within(value: Any, low: float, high: float) -> Any:
    if not low < value < high:
        raise ValueError(value)
    return value


def path(text: str) -> Path:
    """Make a path absolute, because a cluster's workers have another working folder. Links are kept as they are."""
    return Path(text).expanduser().absolute()


def existing_path(text: str) -> Path:
    """Parse as `path` does. The command line checks that options of this type exist."""
    return path(text)


def model_or_none(text: str) -> Path | str:
    """Parse as `existing_path` does, but keep the word `none`. A folder of that name is `./none`."""
    return text if text == NO_MODEL else existing_path(text)


def _values(field: str) -> tuple[str, ...]:
    return get_args(Settings.__annotations__[field])


BOTH_LEVELS = (
    Option(
        "participant-label",
        "The people to process, with or without sub-, or a file with one on each line. Default: everyone.",
        "LABEL",
        many=True,
        aliases=("subject-label",),
    ),
    Option("session-label", "The sessions to process, with or without ses-. Default: all.", "LABEL", many=True),
    Option(
        "bids-filter-file", 'A JSON file of pybids entities for the queries "t1w" and "asl".', "FILE", existing_path
    ),
    Option("skip-bids-validation", "Skip the check of the dataset's layout.", aliases=("skip-bids-validator",)),
    Option(
        "participants",
        "The table of people. Default: participants.tsv in BIDS_DIR, joined with any sessions.tsv.",
        "FILE",
        existing_path,
    ),
    Option(
        "nprocs",
        "The most CPUs that the whole run may use. Default: what Slurm, the cgroup and the CPU affinity allow.",
        "N",
        positive_integer,
        aliases=("n-cpus", "nthreads"),
    ),
    Option(
        "mem-mb",
        "The most memory, in MB, that the whole run may use. Default: what Slurm, the cgroup and the machine allow.",
        "N",
        positive_integer,
    ),
    Option("scheduler", "Run on the Dask cluster with this address. Its workers must see the same files.", "ADDRESS"),
    Option("force", "Recompute results that are up to date, and overwrite those of another study."),
    Option("no-report", "Write no HTML and no figures."),
    Option("cache-dir", "Where prepared atlases and templates are kept. Default: .cache in OUTPUT_DIR.", "DIR", path),
    Option(
        "reference",
        "Score these people with the group/model folder of an earlier group run. "
        "Nothing is fitted, and nobody is assumed healthy. Default: the built-in norms, which none turns off.",
        "DIR",
        model_or_none,
    ),
    Option("prevalence", "The share of patients that probabilities assume. Default: equal priors.", "P", probability),
)

PARTICIPANT_LEVEL = (
    Option("anat-only", "Ignore ASL scans."),
    Option("no-change", "Do not measure change between a person's sessions."),
    Option("same-person", "Measure change even between scans whose anatomy says that they are of two people."),
    Option("registration", "Our own registration, or ANTsPy's SyN.", choices=_values("registration")),
    Option("bias", "Our own polynomial bias correction, or ANTsPy's N4.", choices=_values("bias")),
    Option(
        "atlas-dir",
        "Also label by multi-atlas fusion. DIR holds pairs NAME_T1w.nii[.gz], NAME_dseg.nii[.gz] and one dseg.tsv.",
        "DIR",
        existing_path,
    ),
    Option("parcellation", "More atlases from TemplateFlow, each as TEMPLATE:ATLAS[:DESC].", "ATLAS", many=True),
    Option("output-space", "More spaces from TemplateFlow, such as MNI152NLin2009cAsym.", "TEMPLATE", many=True),
    Option("m0-scale", "A vendor's factor on the M0 image.", "X", positive_number),
    Option(
        "asl-constants", "The consensus paper's constants, or those of GE's own maps.", choices=_values("asl_constants")
    ),
)

GROUP_LEVEL = (
    Option(
        "group-column",
        "The column of diagnoses, or none if the groups are not diagnoses. Default: found when it is unambiguous.",
        "COLUMN",
    ),
    Option("control", "The healthy value of that column. Default: found when it is unambiguous.", "VALUE"),
    Option("covariates", "Default: age; and sex, site and field strength where they vary.", "COLUMN", many=True),
    Option("exclude", "A table of scans rejected by eye, with reasons.", "FILE", existing_path),
    Option(
        "norm-model",
        "The model of the norms. linear is Schmitter's share of intracranial volume, linear in age.",
        choices=_values("norm_model"),
    ),
    Option("adapt-site", "With --control: fit this site's offset from the built-in norms, or from --reference."),
    Option("measures", "A table of measures made elsewhere, alone or beside ours.", "FILE", existing_path),
    Option(
        "measure-columns",
        "Exactly these columns of --measures are measures: names or glob patterns. "
        "Default: those whose names or sidecar say so.",
        "COLUMN",
        many=True,
    ),
    Option("freesurfer-dir", "A FreeSurfer subjects folder, alone or beside our measures.", "DIR", existing_path),
    Option(
        "contrast",
        "Groups to tell apart, as POSITIVE:NEGATIVE. AD+FTD:CN pools groups. Default: every pair.",
        "CONTRAST",
        many=True,
    ),
    Option("conversion", "Converters against non-converters, as FROM:TO:MONTHS (MCI:AD:36).", "CHANGE", many=True),
    Option(
        "features", "The feature sets. Default: all that the data allow.", "SET", many=True, choices=feature_set_names()
    ),
    Option("cv", "The cross-validation schemes.", "SCHEME", many=True, choices=CV_SCHEMES),
    Option("permutations", "The number of permutations, and of bootstrap samples, for p values.", "N", whole_number),
    Option("seed", "The seed of folds and permutations.", "N", whole_number, aliases=("random-seed",)),
    Option(
        "test",
        "The columns of the table of people that the statistics test. Default: the diagnosis.",
        "COLUMN",
        many=True,
    ),
    Option(
        "smoothing-mm",
        "The smoothing of voxel-wise statistics, as a full width at half maximum.",
        "FWHM",
        positive_number,
    ),
    Option("space", "The space of voxel-wise features.", choices=_values("space")),
)

SECTIONS = {"Both levels": BOTH_LEVELS, "Participant level": PARTICIPANT_LEVEL, "Group level": GROUP_LEVEL}
OPTIONS = BOTH_LEVELS + PARTICIPANT_LEVEL + GROUP_LEVEL


def default(option: Option) -> Any:
    """Return the option's default where that is a fixed value, else None."""
    value = None if option.is_flag else getattr(Settings, option.field, None)
    return (list(value) or None) if isinstance(value, tuple) else value


def explain(option: Option) -> str:
    """Return the option's help, with the choices that its usage does not show, and its default."""
    text, value = option.help, default(option)
    if option.choices and option.metavar:
        text += f" Any of: {', '.join(option.choices)}."
    return text if value is None else f"{text} Default: {' '.join(value) if option.many else value}."
