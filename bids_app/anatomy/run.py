"""One T1w scan: read it, measure it, and write its `anat/` outputs."""

from bids_app.anatomy.inputs.atlas_files import Regions, read_labels
from bids_app.anatomy.inputs.atlases import AtlasSet
from bids_app.anatomy.inputs.references import References
from bids_app.anatomy.inputs.spaces import Parcellation, Space
from bids_app.anatomy.normalisation import modulate
from bids_app.anatomy.outputs.stored import MODULATED_GM, MULTIATLAS, PREPROC
from bids_app.anatomy.outputs.writer import MODULATED_STEP, acquisition, intensity_step, write_maps, write_segmentation
from bids_app.anatomy.pipeline import measure_anatomy
from bids_app.anatomy.result import Anatomy
from bids_app.anatomy.thickness.measure import Thickness, measure_thickness
from bids_app.anatomy.volumes import atlas_volumes
from bids_app.choices import Engine
from bids_app.derivatives.cache import load_entry
from bids_app.derivatives.regions import BUILT_IN
from bids_app.derivatives.results import ResultWriter
from bids_app.derivatives.transforms import write_transform
from bids_app.errors import DataError
from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume
from bids_app.io.images import read_volume
from bids_app.quantities import THICKNESS
from bids_app.templates.structures import REGIONS

THICKNESS_STEP_MM = 0.01


def process(out: ResultWriter, references: References) -> None:
    """Measure the scan of `out.job`, and write its outputs."""
    scan, engine, bias = out.job.scan, out.job.parameters["registration"], out.job.parameters["bias"]
    details: dict[str, object] = {"Acquisition": acquisition(out)}  # a broken sidecar fails before the long part
    t1w = read_volume(scan.path)
    try:
        anatomy = measure_anatomy(t1w, engine, bias)
    except DataError as error:
        raise DataError(f"{scan.path}: {error}") from error
    del t1w

    write_maps(out, anatomy)
    for space in references.spaces:
        _write_space(out, anatomy, space)
    volumes = {"volume_ml": anatomy.volumes_ml}
    write_segmentation(out, BUILT_IN, anatomy.labels, REGIONS, volumes, anatomy, "FreeSurfer's label numbers.")
    thickness = measure_thickness(anatomy)
    _write_thickness(out, thickness)
    names = [BUILT_IN]
    if references.atlases:
        _write_fusion(out, anatomy, references.atlases, engine)
        names.append(MULTIATLAS)
    for parcellation in references.parcellations:
        labels = _warp_parcellation(parcellation, anatomy)
        source = f"TemplateFlow's {parcellation.source}."
        _write_atlas(out, parcellation.name, labels, parcellation.regions, anatomy, source)
        names.append(parcellation.name)
    not_measured = {} if thickness.image else {THICKNESS.kind: " ".join(thickness.reasons)}
    details |= {"Segmentations": names, "NotMeasured": not_measured}
    out.verdict(anatomy.quality, {"SkullStripped": anatomy.skull_stripped, **details})


def _write_thickness(out: ResultWriter, thickness: Thickness) -> None:
    """Write the table of thickness, and its image if any of the cortex was measured."""
    if thickness.image:
        about = "The thickness of the cortex around each of its voxels; 0 elsewhere, and where it was not measured."
        sidecar = {"Description": about, "Units": "mm", "SkullStripped": True}
        out.image("desc-cortex_thickness", thickness.image, sidecar, THICKNESS_STEP_MM)
    (column,), rows = THICKNESS.columns, thickness.regions_mm
    meanings = {
        "name": {"Description": "A DKT parcel, a lobe, a hemisphere, the whole cortex, or the AD signature."},
        column.name: {"Description": "Its mean thickness; n/a for the `Reasons` given.", "Units": column.units},
    }
    table = {"name": list(rows), column.name: list(rows.values())}
    out.table(f"seg-{BUILT_IN}_{THICKNESS.table}", table, {**meanings, "Reasons": thickness.reasons})


def _write_space(out: ResultWriter, anatomy: Anatomy, space: Space) -> None:
    """Write both transforms and the modulated grey matter; in an `--output-space`, also the corrected image."""
    resolution = {"Resolution": space.resolution}
    to_scan, modulated = anatomy.template_to_scan, anatomy.modulated_gm
    if space.registration:
        to_scan = _chain(space.to_template, to_scan)
        modulated = modulate(anatomy.gm, to_scan, space.grid)
        image = resample(anatomy.corrected, space.grid, to_scan)
        sidecar = {"Description": "Bias corrected.", "SkullStripped": anatomy.skull_stripped, **resolution}
        out.image(f"{space.entities}_{PREPROC}", image, sidecar, intensity_step(image))
    write_transform(out, "T1w", space.name, to_scan, space.grid)
    write_transform(out, space.name, "T1w", _from_scan(anatomy, space), anatomy.corrected.grid)
    sidecar = {"Description": "The scan's grey matter for each mL of template.", "Units": "mL/mL", **resolution}
    out.image(f"{space.entities}_{MODULATED_GM}", modulated, sidecar, MODULATED_STEP)


def _from_scan(anatomy: Anatomy, space: Space) -> Transform:
    return _chain(anatomy.scan_to_template, space.from_template) if space.registration else anatomy.scan_to_template


def _chain(first: Transform, second: Transform) -> Transform:
    assert first.displacement is not None
    return first.followed_by(second, first.displacement.grid)


def _write_fusion(out: ResultWriter, anatomy: Anatomy, atlases: AtlasSet, engine: Engine) -> None:
    from bids_app.anatomy.fusion import Atlas, fuse

    fusion = fuse(anatomy, (Atlas(**load_entry(entry)) for entry in atlases.entries), engine)
    source = f"Fused from the atlases {', '.join(atlases.names)}."
    _write_atlas(out, MULTIATLAS, fusion.labels, atlases.regions, anatomy, source)
    out.image("desc-brain_mask", fusion.brain_mask, {"Description": source, "Type": "Brain"})


def _warp_parcellation(parcellation: Parcellation, anatomy: Anatomy) -> Volume:
    to_atlas = _from_scan(anatomy, parcellation.space)
    labels = resample(read_labels(parcellation.image), anatomy.icv_mask.grid, to_atlas, order=0)
    return labels.with_data(labels.data * anatomy.icv_mask.data)


def _write_atlas(
    out: ResultWriter, name: str, labels: Volume, regions: Regions, anatomy: Anatomy, description: str
) -> None:
    volumes = atlas_volumes(labels, regions, anatomy)
    columns = {"volume_ml": volumes.whole_ml, "gm_ml": volumes.grey_ml}
    write_segmentation(out, name, labels, regions, columns, anatomy, description)
