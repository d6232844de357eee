"""One ASL scan, from its files to its outputs."""

from collections.abc import Iterator, Sequence

from bids_app.anatomy.inputs.atlas_files import read_labels
from bids_app.anatomy.inputs.references import References
from bids_app.anatomy.inputs.spaces import Parcellation
from bids_app.anatomy.outputs.stored import LabelImage, StoredAnatomy
from bids_app.anatomy.result import Anatomy
from bids_app.choices import ConstantSet
from bids_app.dataset.scan import Scan
from bids_app.derivatives.regions import BUILT_IN
from bids_app.derivatives.results import ResultWriter
from bids_app.errors import DataError
from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume
from bids_app.perfusion.alignment import TargetAnatomy, template_anatomy
from bids_app.perfusion.inputs.series import AslScan, open_asl
from bids_app.perfusion.outputs import PerfusionWriter
from bids_app.perfusion.pipeline import measure_perfusion
from bids_app.perfusion.regions import RegionalFlows, warp_flow
from bids_app.perfusion.result import Perfusion
from bids_app.templates.builtin import load_template


def check(scan: Scan) -> None:
    """Raise if the scan cannot be quantified. No voxel is read."""
    open_asl(scan)


def process(out: ResultWriter, references: References) -> None:
    """Write the flow of the scan of `out.job`. If the person has no usable T1w scan, the template stands in."""
    asl, parameters = open_asl(out.job.scan), out.job.parameters
    anatomy = StoredAnatomy(out.job.basis) if out.job.basis else None
    head, labels = target_anatomy(anatomy)
    perfusion = measure_scan(asl, head, parameters["asl_constants"], parameters["m0_scale"])

    writer = PerfusionWriter(out, perfusion, anatomy.prefix.name if anatomy else None)
    writer.native_maps()
    writer.motion()

    if anatomy:
        writer.grey_flow(
            "space-T1w", warp_flow(perfusion.gm_cbf, anatomy.corrected.grid, Transform(perfusion.t1w_to_asl))
        )
    for space in references.spaces:
        to_head = anatomy.space_to_scan(space.name) if anatomy else space.to_template
        flow = warp_flow(perfusion.gm_cbf, space.grid, to_head.then(perfusion.t1w_to_asl))
        writer.grey_flow(space.entities, flow, Resolution=space.resolution)

    flows = RegionalFlows(perfusion, head.gm, head.wm)
    writer.regions(BUILT_IN, flows.of_structures(labels))
    for name, atlas in _atlases(anatomy, references.parcellations):
        writer.regions(name, flows.of_atlas(atlas.labels, atlas.regions))
    writer.verdict(asl)


def target_anatomy(anatomy: Anatomy | StoredAnatomy | None) -> tuple[TargetAnatomy, Volume]:
    """Return the anatomy that the scan is registered to, and the structures on its grid. None gives the template's."""
    if anatomy is None:
        return template_anatomy(), load_template().labels
    return TargetAnatomy(anatomy.brain, anatomy.gm, anatomy.wm, anatomy.csf), anatomy.labels


def measure_scan(asl: AslScan, head: TargetAnatomy, constant_set: ConstantSet, m0_scale: float | None) -> Perfusion:
    series, m0 = asl.read_images()
    try:
        return measure_perfusion(series, asl.acquisition, head, m0, constant_set, m0_scale)
    except DataError as error:
        raise DataError(f"{asl.scan.path}: {error}") from error


def _atlases(anatomy: StoredAnatomy | None, parcellations: Sequence[Parcellation]) -> Iterator[tuple[str, LabelImage]]:
    """Yield the label images beside the built-in one: the T1w scan's own, or else those of the template."""
    if anatomy:
        yield from ((name, anatomy.segmentation(name)) for name in anatomy.qc["Segmentations"] if name != BUILT_IN)
        return
    for atlas in parcellations:
        labels = resample(read_labels(atlas.image), load_template().labels.grid, atlas.space.from_template, order=0)
        yield atlas.name, LabelImage(labels, atlas.regions)
