"""One ASL scan, from its files to its outputs."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast, get_args

from bids_app.anatomy.result import Anatomy
from bids_app.dataset.anatomy import STRUCTURES, Segmentation, StoredAnatomy
from bids_app.dataset.asl import AslScan, open_asl
from bids_app.dataset.atlases import read_labels
from bids_app.dataset.discovery import find_scans
from bids_app.dataset.files import require_file
from bids_app.dataset.perfusion import PerfusionWriter
from bids_app.dataset.results import ResultWriter
from bids_app.dataset.scan import Scan
from bids_app.errors import DataError, UsageError
from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume
from bids_app.perfusion.alignment import Head
from bids_app.perfusion.constants import ConstantSet
from bids_app.perfusion.pipeline import measure_perfusion
from bids_app.perfusion.regions import RegionalFlow, RegionalFlows, carry
from bids_app.perfusion.result import Perfusion
from bids_app.settings import Settings
from bids_app.steps.spaces import Parcellation, Space
from bids_app.templates.builtin import load_template


def check_asl(scan: Scan, settings: Settings) -> None:
    """Raise if the scan cannot be quantified. No voxel is read."""
    open_asl(scan)


def process_asl(
    out: ResultWriter,
    anatomy: StoredAnatomy | None,
    settings: Settings,
    spaces: Sequence[Space],
    parcellations: Sequence[Parcellation] = (),
) -> None:
    """Write the flow of `out.job.scan`. With no `anatomy`, the template stands in for it."""
    asl = open_asl(out.job.scan)
    head, labels = _head(anatomy)
    perfusion = _measure(asl, head, settings.asl_constants, settings.m0_scale)
    writer = PerfusionWriter(out, perfusion, anatomy.prefix.name if anatomy else None)
    writer.native_maps()
    writer.motion()

    if anatomy:
        writer.grey_flow("space-T1w", carry(perfusion.gm_cbf, anatomy.corrected.grid, Transform(perfusion.t1w_to_asl)))
    for space in spaces:
        to_head = anatomy.space_to_scan(space.name) if anatomy else space.to_template
        flow = carry(perfusion.gm_cbf, space.grid, to_head.then(perfusion.t1w_to_asl))
        writer.grey_flow(space.entities, flow, Resolution=space.resolution)

    flows = RegionalFlows(perfusion, head.gm, head.wm)
    writer.regions(STRUCTURES, flows.of_structures(labels))
    for name, atlas in _atlases(anatomy, parcellations):
        writer.regions(name, flows.of_atlas(atlas.labels, atlas.regions))
    writer.verdict(asl)


def quantify_asl(
    path: Path | str, anatomy: Anatomy | None = None, *, m0_scale: float | None = None, asl_constants: str = "consensus"
) -> tuple[Perfusion, dict[str, RegionalFlow]]:
    """The flow maps of one `*_asl.nii[.gz]` in a BIDS dataset, and the flow of each region. Nothing is written.

    `anatomy` is that of the person's T1w; without it the template stands in. The rest are as on the command line.
    """
    if asl_constants not in get_args(ConstantSet) or not (m0_scale is None or m0_scale > 0):
        raise UsageError(f"asl_constants must be one of {', '.join(get_args(ConstantSet))}, and m0_scale above 0.")
    head, labels = _head(anatomy)
    perfusion = _measure(open_asl(_scan_at(Path(path).absolute())), head, asl_constants, m0_scale)
    return perfusion, RegionalFlows(perfusion, head.gm, head.wm).of_structures(labels)


def _scan_at(path: Path) -> Scan:
    require_file(path)
    for person in (folder for folder in path.parents[1:3] if folder.name.startswith("sub-")):
        settings = Settings(person.parent, person.parent, participant_label=(person.name.removeprefix("sub-"),))
        for scan in find_scans(settings):
            if scan.path == path and scan.suffix == "asl":
                return scan
    raise UsageError(f"{path} is not an ASL scan of a BIDS dataset, such as sub-01/perf/sub-01_asl.nii.gz.")


def _head(anatomy: Anatomy | StoredAnatomy | None) -> tuple[Head, Volume]:
    """What the scan is registered to, and the structures on its grid."""
    if anatomy is None:
        template = load_template()
        return Head(template.t1w, template.gm, template.wm, template.csf, is_template=True), template.labels
    return Head(resample(anatomy.corrected, anatomy.gm.grid), anatomy.gm, anatomy.wm, anatomy.csf), anatomy.labels


def _measure(asl: AslScan, head: Head, constant_set: str, m0_scale: float | None) -> Perfusion:
    series, m0 = asl.read_images()
    try:
        return measure_perfusion(series, asl.acquisition, head, m0, cast(ConstantSet, constant_set), m0_scale)
    except DataError as error:
        raise DataError(f"{asl.scan.path}: {error}") from error


def _atlases(
    anatomy: StoredAnatomy | None, parcellations: Sequence[Parcellation]
) -> Iterator[tuple[str, Segmentation]]:
    """The labellings that were asked for beside the built-in one: the T1w's own, or else those of the template."""
    if anatomy:
        yield from ((name, anatomy.segmentation(name)) for name in anatomy.qc["Segmentations"] if name != STRUCTURES)
        return
    for atlas in parcellations:
        labels = resample(read_labels(atlas.image), load_template().labels.grid, atlas.space.from_template, order=0)
        yield atlas.name, Segmentation(labels, atlas.regions)
