"""The options behind `--atlas-dir`, `--parcellation` and `--output-space`."""

from dataclasses import dataclass
from pathlib import Path

from bids_app.choices import BiasMethod, Engine


@dataclass(frozen=True)
class ReferenceOptions:
    """The options that add templates and atlases, and those by which they are prepared."""

    cache: Path
    registration: Engine
    bias: BiasMethod
    atlas_dir: Path | None
    parcellation: tuple[str, ...]
    output_space: tuple[str, ...]
