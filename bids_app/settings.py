"""What one run was asked to do. A field has the name of its option; `options.py` says what each means."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from bids_app.running.resources import available_cpus, available_memory_mb

FEATURE_SETS = (
    "volumes10",
    "hippocampus",
    "region",
    "selection",
    "lobe",
    "hemisphere",
    "brain",
    "voxel",
    "vbm",
    "measures",
)
CV_SCHEMES = ("loo", "repeated", "holdout", "site")
Engine = Literal["native", "ants"]
BiasMethod = Literal["polynomial", "n4"]


@dataclass(frozen=True)
class Settings:
    """Frozen options of either level. Labels have no `sub-` or `ses-`; an empty tuple means "not given"."""

    bids_dir: Path
    output_dir: Path
    analysis_level: Literal["participant", "group"] = "participant"

    participant_label: tuple[str, ...] = ()
    session_label: tuple[str, ...] = ()
    bids_filter_file: Path | None = None
    skip_bids_validation: bool = False
    participants: Path | None = None

    nprocs: int = field(default_factory=available_cpus)
    mem_mb: int = field(default_factory=available_memory_mb)
    scheduler: str | None = None
    force: bool = False
    no_report: bool = False
    cache_dir: Path | None = None

    reference: Path | None = None
    prevalence: float | None = None

    anat_only: bool = False
    registration: Engine = "native"
    bias: BiasMethod = "polynomial"
    atlas_dir: Path | None = None
    parcellation: tuple[str, ...] = ()
    output_space: tuple[str, ...] = ()
    m0_scale: float | None = None
    asl_constants: Literal["consensus", "ge"] = "consensus"

    adapt_site: bool = False
    norm_model: Literal["auto", "linear", "lognormal", "spline"] = "auto"
    exclude: Path | None = None
    group_column: str | None = None
    control: str | None = None
    covariates: tuple[str, ...] = ()
    contrast: tuple[str, ...] = ()
    conversion: tuple[str, ...] = ()
    measures: Path | None = None
    freesurfer_dir: Path | None = None
    features: tuple[str, ...] = ()
    cv: tuple[str, ...] = ("repeated",)
    permutations: int = 5000
    seed: int = 0
    space: Literal["template", "study"] = "template"

    @property
    def cache(self) -> Path:
        """The folder for prepared atlases and templates."""
        return self.cache_dir or self.output_dir / ".cache"

    @property
    def saves_model(self) -> bool:
        """Whether the group level replaces `group/model`, which may otherwise be the reference itself."""
        return self.reference is None or self.adapt_site
