"""`--output-space` and `--parcellation`: TemplateFlow's spaces and atlases, reached through the built-in template."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from bids_app.anatomy.inputs import templateflow
from bids_app.anatomy.inputs.atlas_files import Regions, labels_in, read_regions
from bids_app.anatomy.inputs.options import ReferenceOptions
from bids_app.anatomy.outputs.stored import ANALYSIS_SPACE, MULTIATLAS
from bids_app.derivatives.cache import entry_path, load_entry, make_once
from bids_app.derivatives.regions import BUILT_IN
from bids_app.errors import DataError, UsageError
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid
from bids_app.io.files import sha256
from bids_app.io.images import read_header, read_volume
from bids_app.templates.builtin import TEMPLATE_NAME, analysis_grid, load_template

LABEL = "[a-zA-Z0-9]+"

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Space:
    """A standard space and its grid.

    `registration` is the cached warp to the built-in template, or None if it is that.
    """

    name: str
    entities: str  # as in the names of outputs
    grid: Grid
    registration: Path | None = None

    @property
    def to_template(self) -> Transform:
        """The transform from points of this space to the built-in template."""
        return load_entry(self.registration)["to_template"] if self.registration else Transform()

    @property
    def from_template(self) -> Transform:
        return load_entry(self.registration)["from_template"] if self.registration else Transform()

    @property
    def resolution(self) -> str:
        """The voxel size, as the sidecar's `Resolution` gives it."""
        return " x ".join(f"{edge:g}" for edge in self.grid.spacing) + " mm"


@dataclass(frozen=True, eq=False)
class Parcellation:
    name: str  # its `seg-` label
    source: str  # as the user named it
    space: Space
    image: Path
    digest: str
    regions: Regions


def prepare_spaces(options: ReferenceOptions) -> tuple[Space, ...]:
    """Prepare the built-in space, and then each `--output-space`."""
    spaces = [Space(TEMPLATE_NAME, ANALYSIS_SPACE, analysis_grid())]
    for text in options.output_space:
        if text == TEMPLATE_NAME:
            continue
        match = re.fullmatch(rf"({LABEL})(?::res-(\d+))?", text)
        if not match or match[1] in [space.name for space in spaces]:
            raise UsageError(f"--output-space {text}: give each space once, as TEMPLATE or TEMPLATE:res-N.")
        spaces.append(_space(options, match[1], int(match[2]) if match[2] else None))
    return tuple(spaces)


def prepare_parcellations(options: ReferenceOptions) -> tuple[Parcellation, ...]:
    parcellations: list[Parcellation] = []
    for text in options.parcellation:
        match = re.fullmatch(rf"({LABEL}):({LABEL})(?::({LABEL}))?", text)
        if not match:
            example = "MNI152NLin2009cAsym:Schaefer2018:100Parcels7Networks"
            raise UsageError(f"--parcellation {text}: write it as TEMPLATE:ATLAS[:DESC], such as {example}.")
        template, atlas, desc = match.groups()
        name = atlas + (desc or "")
        if name in (BUILT_IN, MULTIATLAS, *(other.name for other in parcellations)):
            raise UsageError(f"--parcellation {text}: its outputs would be named seg-{name}, and that name is taken.")
        image, table = templateflow.atlas_files(template, atlas, desc)
        regions = read_regions(table, labels_in(image))
        space = Space(template, "", analysis_grid()) if template == TEMPLATE_NAME else _space(options, template)
        parcellations.append(Parcellation(name, text, space, image, sha256(image), regions))
    return tuple(parcellations)


def _space(options: ReferenceOptions, template: str, resolution: int | None = None) -> Space:
    image = templateflow.template_image(template, resolution)
    entry = entry_path(options.cache, "template", sha256(image), options.registration)
    make_once(entry, lambda: _register(image, options))
    res = re.search(r"_res-[^_]+", image.name)
    return Space(template, f"space-{template}{res[0] if res else '_res-native'}", read_header(image).grid, entry)


def _register(image: Path, options: ReferenceOptions) -> dict[str, Transform]:
    """Register another template to the built-in one as if it were a scan, which needs no mask, and then refine that."""
    from bids_app.anatomy.normalisation import fit_average
    from bids_app.anatomy.pipeline import measure_anatomy

    log.info("Registering %s to the built-in template, once", image.name)
    anatomy = measure_anatomy(read_volume(image), options.registration)
    if anatomy.quality.failures:
        raise DataError(f"{image} does not fit an adult human template. {' '.join(anatomy.quality.failures)}")
    fit = fit_average(
        anatomy.corrected, anatomy.icv_mask, anatomy.scan_to_template, load_template(), options.registration
    )
    return {"to_template": fit.scan_to_template, "from_template": fit.template_to_scan}
