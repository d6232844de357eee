"""One T1w scan from top to bottom. The sections are those of Schmitter 2015, Appendix A."""

from dataclasses import dataclass

from bids_app.anatomy.artefacts import measure_artefacts
from bids_app.anatomy.bias import estimate_bias, without_bias
from bids_app.anatomy.deep import label_deep
from bids_app.anatomy.head import Head, find_head, repair
from bids_app.anatomy.intracranial import HIGHEST_MM, estimated_mask, intracranial_mask, signed_distance_in_scan
from bids_app.anatomy.labels import Segmentation, label_structures, on_finer_grid
from bids_app.anatomy.lesions import without_lesions
from bids_app.anatomy.normalisation import TemplateFit, fit_brain, fit_roughly, fit_ventricles, modulate
from bids_app.anatomy.quality import Probe, judge, measure_quality, require_t1w_brain
from bids_app.anatomy.result import Anatomy
from bids_app.anatomy.tissue import Samples, TissueContrast, Tissues, classify_tissue, measure_contrast, sample_scan
from bids_app.anatomy.volumes import sum_rows
from bids_app.imaging.arrays import c_ordered
from bids_app.imaging.jit import serial_blas
from bids_app.imaging.resample import coarsen
from bids_app.imaging.threads import together
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume, bounding_box
from bids_app.templates.builtin import analysis_grid, load_template

FINEST_MM = 0.85  # finer voxels are mostly the scanner's own interpolation, and add time and noise but no detail
BRAIN_REACH_MM = 1.0  # higher than this above the fitted template, the intracranial mask holds CSF and dura alone


@dataclass(frozen=True, eq=False)
class Prepared:
    """A scan that has been fitted roughly to the template, and freed of bias."""

    head: Head
    rough: TemplateFit
    field: Volume
    corrected: Volume
    samples: Samples
    contrast: TissueContrast


@dataclass(frozen=True, eq=False)
class Classified:
    """The tissue within the intracranial mask, and the template's final fits to it."""

    icv_mask: Volume
    tissues: Tissues
    fit: TemplateFit
    deep_fit: Transform  # from the scan to the template


def prepare(scan: Volume, bias: str = "polynomial") -> Prepared:
    """Register a repaired scan as far as its raw intensities allow (A.2.1), and remove its bias field (A.2.2)."""
    template = load_template()
    head = find_head(scan, template)
    require_t1w_brain(head, template)
    rough = fit_roughly(head, template)
    field = estimate_bias(head.image, rough.template_to_scan, template, bias)
    corrected = without_bias(scan, field)
    box = corrected.grid.box_around(head.intracranial_corners(HIGHEST_MM))
    samples = sample_scan(corrected.crop(box), rough.scan_to_template, template)
    return Prepared(head, rough, field, corrected, samples, measure_contrast(samples))


def classify(prepared: Prepared, registration: str = "native") -> Classified:
    """Find the intracranial mask (A.2.3) and the tissue in it (A.2.4), and finish the registration on that."""
    template, head, rough, corrected = load_template(), prepared.head, prepared.rough, prepared.corrected
    image = corrected.crop(corrected.grid.box_around(head.intracranial_corners(HIGHEST_MM)))
    signed_distance = signed_distance_in_scan(image.grid, rough.scan_to_template, template)
    inside = (
        estimated_mask(image, signed_distance)
        if head.skull_stripped
        else intracranial_mask(corrected, prepared.contrast, image.with_data(signed_distance), rough, template)
    )
    box = bounding_box(inside, margin=1)
    image, icv_mask = image.crop(box), image.with_data(inside).crop(box)

    brain = icv_mask.data if head.skull_stripped else icv_mask.data & (signed_distance[box] < BRAIN_REACH_MM)
    tissues = classify_tissue(image, brain, prepared.contrast)
    start = fit_ventricles(tissues.level, icv_mask, rough, template)
    tissues = without_lesions(tissues, start, template)
    return Classified(icv_mask, tissues, *fit_brain(tissues.level, icv_mask, start, template, registration))


def segment(classified: Classified) -> Segmentation:
    """Label the structures, and sum their volumes (A.2.5)."""
    template, tissues, icv_mask = load_template(), classified.tissues, classified.icv_mask
    deep = label_deep(tissues, icv_mask.data, classified.deep_fit, template)
    return label_structures(tissues, icv_mask, deep, classified.fit.scan_to_template, template)


@serial_blas()
def measure_anatomy(t1w: Volume, registration: str = "native", bias: str = "polynomial") -> Anatomy:
    """Measure a 3D scan of any orientation, whole head or skull-stripped. Raises `DataError` if it is no T1w brain."""
    template = load_template()
    repaired = repair(t1w)
    scan = coarsen(repaired, FINEST_MM)
    prepared = prepare(scan, bias)
    head, field, corrected = prepared.head, prepared.field, prepared.corrected
    classified = classify(prepared, registration)
    icv_mask, tissues, fit = classified.icv_mask, classified.tissues, classified.fit

    found, metrics, artefacts, coverage = together(
        lambda: segment(classified),
        lambda: measure_quality(head, tissues, prepared.contrast, field, fit.template_to_scan, template),
        lambda: measure_artefacts(scan, prepared.samples, prepared.contrast),
        lambda: Probe.of(head.image, prepared.rough.template_to_scan, template).coverage(),
    )
    quality, volumes_ml = judge(metrics | artefacts, sum_rows(found.label_ml), coverage, head)
    modulated_gm = modulate(found.gm, fit.template_to_scan, analysis_grid())
    if scan is not repaired:
        corrected = without_bias(repaired, field)
        found, icv_mask = on_finer_grid(found, icv_mask, repaired.grid)
    return Anatomy(
        corrected=Volume(c_ordered(corrected.reoriented(t1w.affine).data.T).T, t1w.affine),  # in NIfTI's own order
        icv_mask=icv_mask,
        gm=found.gm,
        wm=found.wm,
        csf=found.csf,
        labels=found.labels,
        modulated_gm=modulated_gm,
        scan_to_template=fit.scan_to_template,
        template_to_scan=fit.template_to_scan,
        volumes_ml=volumes_ml,
        skull_stripped=head.skull_stripped,
        quality=quality,
    )
