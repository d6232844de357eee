"""One ASL scan, from its files to its outputs."""

from typing import cast

from bids_app.dataset.anatomy import STRUCTURES, StoredAnatomy
from bids_app.dataset.asl import AslScan, open_asl
from bids_app.dataset.perfusion import PerfusionWriter
from bids_app.dataset.results import ResultWriter
from bids_app.dataset.scan import Scan
from bids_app.errors import DataError
from bids_app.imaging.transform import Transform
from bids_app.perfusion.alignment import Head
from bids_app.perfusion.constants import ConstantSet
from bids_app.perfusion.pipeline import measure_perfusion
from bids_app.perfusion.regions import RegionalFlows, carry
from bids_app.perfusion.result import Perfusion
from bids_app.settings import Settings
from bids_app.steps.spaces import Space
from bids_app.templates.builtin import load_template


def check_asl(scan: Scan, settings: Settings) -> None:
    """Raise if the scan cannot be quantified. No voxel is read."""
    open_asl(scan)


def process_asl(
    out: ResultWriter, anatomy: StoredAnatomy | None, settings: Settings, spaces: tuple[Space, ...]
) -> None:
    """Write the flow of `out.job.scan`. With no `anatomy`, the template stands in for it."""
    asl = open_asl(out.job.scan)
    head = Head(anatomy.cropped(anatomy.corrected), anatomy.gm, anatomy.wm, anatomy.csf) if anatomy else template_head()
    perfusion = measure_scan(asl, head, cast(ConstantSet, settings.asl_constants), settings.m0_scale)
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
    writer.regions(STRUCTURES, flows.of_structures(anatomy.labels if anatomy else load_template().labels))
    for name in anatomy.qc["Segmentations"] if anatomy else ():
        if anatomy and name != STRUCTURES:
            segmentation = anatomy.segmentation(name)
            writer.regions(name, flows.of_atlas(segmentation.labels, segmentation.regions))
    writer.verdict(asl)


def template_head() -> Head:
    template = load_template()
    return Head(template.t1w, template.gm, template.wm, template.csf, is_template=True)


def measure_scan(asl: AslScan, head: Head, constant_set: ConstantSet, m0_scale: float | None) -> Perfusion:
    series, m0 = asl.read_images()
    try:
        return measure_perfusion(series, asl.acquisition, head, m0, constant_set, m0_scale)
    except DataError as error:
        raise DataError(f"{asl.scan.path}: {error}") from error
