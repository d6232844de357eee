"""What one run was asked to do. A field has the name of its option; `options.py` says what each means."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

from bids_app.choices import BiasMethod, ConstantSet, Engine, ModelName, SpaceName
from bids_app.running.resources import Limits, available_cpus, available_memory_mb

Options = TypeVar("Options")


@dataclass(frozen=True)
class Settings:
    """The frozen options of either level. Labels have no `sub-` or `ses-`; an empty tuple means "not given"."""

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
    built_in_norms: bool = True  # `--reference none` turns them off
    prevalence: float | None = None

    anat_only: bool = False
    no_change: bool = False
    same_person: bool = False
    registration: Engine = "native"
    bias: BiasMethod = "polynomial"
    atlas_dir: Path | None = None
    parcellation: tuple[str, ...] = ()
    output_space: tuple[str, ...] = ()
    m0_scale: float | None = None
    asl_constants: ConstantSet = "consensus"

    adapt_site: bool = False
    norm_model: ModelName = "auto"
    exclude: Path | None = None
    group_column: str | None = None
    control: str | None = None
    covariates: tuple[str, ...] = ()
    contrast: tuple[str, ...] = ()
    conversion: tuple[str, ...] = ()
    measures: Path | None = None
    measure_columns: tuple[str, ...] = ()
    freesurfer_dir: Path | None = None
    features: tuple[str, ...] = ()
    cv: tuple[str, ...] = ("repeated",)
    permutations: int = 5000
    seed: int = 0
    test: tuple[str, ...] = ()
    smoothing_mm: float = 8.0
    space: SpaceName = "template"

    def subset(self, kind: type[Options]) -> Options:
        """Fill a subject's own dataclass of options with the settings of the same names. No subject sees the rest."""
        names = (option.name for option in fields(cast(Any, kind)))
        return kind(**{name: getattr(self, name) for name in names if hasattr(self, name)})

    @property
    def limits(self) -> Limits:
        return Limits(self.nprocs, self.mem_mb, self.scheduler)

    @property
    def cache(self) -> Path:
        """The folder for prepared atlases and templates."""
        return self.cache_dir or self.output_dir / ".cache"

    @property
    def saves_model(self) -> bool:
        """Whether the group level replaces `group/model`, which may otherwise be the reference itself."""
        return self.reference is None or self.adapt_site
