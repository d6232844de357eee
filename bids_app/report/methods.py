"""The methods paragraphs, written from what the outputs say was done."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from bids_app.cohort.classification.results import Classification
from bids_app.dataset.files import read_json
from bids_app.dataset.records import Record
from bids_app.dataset.scan import derivative
from bids_app.report.names import MODALITIES, SOURCES, VALIDATIONS
from bids_app.settings import Settings

if TYPE_CHECKING:  # SciPy is slow to import, and the participant level has no norms
    from bids_app.cohort.norms.model import Norms

Paragraphs = Mapping[str, str]  # by heading

# A work is listed if a paragraph cites it in these words.
REFERENCES = {
    "Alsop et al., 2015": "Alsop DC, Detre JA, Golay X, et al. (2015). Recommended implementation of arterial "
    "spin-labeled perfusion MRI for clinical applications. Magnetic Resonance in Medicine 73:102-116.",
    "Asllani et al., 2008": "Asllani I, Borogovac A, Brown TR (2008). Regression algorithm correcting for partial "
    "volume effects in arterial spin labeling MRI. Magnetic Resonance in Medicine 60:1362-1371.",
    "Avants et al., 2008": "Avants BB, Epstein CL, Grossman M, Gee JC (2008). Symmetric diffeomorphic image "
    "registration with cross-correlation. Medical Image Analysis 12:26-41.",
    "Bron et al., 2014": "Bron EE, Steketee RME, Houston GC, et al. (2014). Diagnostic classification of arterial spin "
    "labeling and structural MRI in presenile early stage dementia. Human Brain Mapping 35:4916-4931.",
    "Fischl, 2012": "Fischl B (2012). FreeSurfer. NeuroImage 62:774-781.",
    "Fonov et al., 2011": "Fonov V, Evans AC, Botteron K, et al. (2011). Unbiased average age-appropriate atlases for "
    "pediatric studies. NeuroImage 54:313-327.",
    "Manera et al., 2020": "Manera AL, Dadar M, Fonov V, Collins DL (2020). CerebrA, registration and manual label "
    "correction of Mindboggle-101 atlas for MNI-ICBM152 template. Scientific Data 7:237.",
    "Schmitter et al., 2015": "Schmitter D, Roche A, Maréchal B, et al. (2015). An evaluation of volume-based "
    "morphometry for prediction of mild cognitive impairment and Alzheimer's disease. NeuroImage: Clinical 7:7-17.",
    "Tustison et al., 2010": "Tustison NJ, Avants BB, Cook PA, et al. (2010). N4ITK: improved N3 bias correction. "
    "IEEE Transactions on Medical Imaging 29:1310-1320.",
    "Woods et al., 2024": "Woods JG, Achten E, Asllani I, et al. (2024). Recommendations for quantitative cerebral "
    "perfusion MRI using multi-timepoint arterial spin labeling. Magnetic Resonance in Medicine 92:469-495.",
}
REGISTRATIONS = {
    "native": "an affine and then a diffeomorphic transform that maximises local correlation",
    "ants": "ANTs' symmetric normalisation (Avants et al., 2008)",
}
BIASES = {"polynomial": "a polynomial field", "n4": "N4 (Tustison et al., 2010)"}
CONSTANTS = {
    "LabelingEfficiency": "labelling efficiency",
    "BloodT1": "blood T1",
    "PartitionCoefficient": "partition coefficient",
}
MARKDOWN = re.compile(r"([\\`*_\[\]<>&])")


def references(paragraphs: Paragraphs) -> list[str]:
    return [work for citation, work in REFERENCES.items() if any(citation in text for text in paragraphs.values())]


def as_markdown(paragraphs: Paragraphs) -> str:
    """Names of groups and atlases stay text."""
    sections = {heading: MARKDOWN.sub(r"\\\1", " ".join(text.split())) for heading, text in paragraphs.items()}
    sections["References"] = "\n".join(f"- {work}" for work in references(paragraphs))
    body = "".join(f"\n## {heading}\n\n{text}\n" for heading, text in sections.items() if text)
    return "# Methods\n" + (body or "\nNo scan has a result yet.\n")


def imaging_methods(records: Iterable[Record]) -> dict[str, str]:
    done = [record for record in records if record.complete]
    t1w, asl = ([record for record in done if record.datatype == kind] for kind in ("anat", "perf"))
    paragraphs = {"Brain volumes": t1w and _volumes(t1w), "Blood flow": asl and _flow(asl)}
    return {heading: " ".join(sentences) for heading, sentences in paragraphs.items() if sentences}


def _tool(records: Sequence[Record]) -> str:
    return f"morphoflow {listed((record.method['version'] for record in records), 'or')}"


def _volumes(records: Sequence[Record]) -> Iterator[str]:
    methods = [record.method for record in records]
    yield (
        f"T1-weighted scans were processed with {_tool(records)}, "
        "following Schmitter et al., 2015. Each was registered to the ICBM152 2009c symmetric template (Fonov et al., "
        f"2011) by {listed((REGISTRATIONS[m['registration']] for m in methods), 'or')}, and corrected for intensity "
        f"bias with {listed((BIASES[m['bias']] for m in methods), 'or')}. The intracranial cavity was divided into "
        "grey matter, white matter and CSF, and structures were labelled from the CerebrA atlas (Manera et al., 2020) "
        "and the scan's own intensities."
    )
    atlases = {name for record in records for name in record.qc.get("Segmentations", ())[1:]}
    if "multiatlas" in atlases:
        yield "Scans were also labelled by multi-atlas fusion."
    if others := sorted(atlases - {"multiatlas"}):
        yield f"Further atlases came from TemplateFlow: {listed(others)}."
    if any(record.qc["SkullStripped"] for record in records):
        yield "The intracranial volume of skull-stripped scans is an estimate."


def _flow(records: Sequence[Record]) -> Iterator[str]:
    protocols = [record.qc["Acquisition"] for record in records]
    kinds = (f"{p.get('MRAcquisitionType', '')} {p['ArterialSpinLabelingType']}".strip() for p in protocols)
    yield f"ASL scans ({listed(kinds)}) were processed with {_tool(records)}, following Bron et al., 2014."
    if any(record.qc.get("MaxDisplacement") is not None for record in records):
        yield "Series of controls and labels were corrected for motion, and outlying pairs were left out."
    sidecars = (derivative(record.prefix, "seg-structures_cbf.json") for record in records)
    if constants := [
        used for path in sidecars if path.exists() and "BloodT1" in (used := read_json(path).get("Constants", {}))
    ]:
        yield f"Flow came from the single-compartment model (Alsop et al., 2015), with {_constants(constants)}."
    if any(len(protocol["PostLabelingDelay"]) > 1 for protocol in protocols):
        yield "With several delays, arterial transit time was fitted too (Woods et al., 2024)."
    if not all(record.qc.get("AbsoluteFlow", True) for record in records):
        yield "Scans without an M0 gave flow relative to grey matter."
    anatomies = ("the T1-weighted scan" if record.qc["T1w"] else "the template" for record in records)
    yield (
        f"Each scan was registered to {listed(anatomies, 'or')}, whose tissue maps served to correct for partial "
        "volume by local linear regression (Asllani et al., 2008)."
    )


def _constants(used: Sequence[Mapping[str, Any]]) -> str:
    def span(name: str) -> str:
        entries = [constants[name] for constants in used]
        low, high = (extreme(entry["Value"] for entry in entries) for extreme in (min, max))
        return f"{listed((f'{low:.3g}', f'{high:.3g}'), 'to')} {entries[0].get('Units', '')}".strip()

    return listed(f"a {words} of {span(name)}" for name, words in CONSTANTS.items())


def norm_methods(models: Mapping[str, "Norms"], settings: Settings) -> str:
    return " ".join(sentence for source, norms in models.items() for sentence in _norms(source, norms, settings))


def _norms(source: str, norms: "Norms", settings: Settings) -> Iterator[str]:
    from bids_app.cohort.norms.fit import Recipe

    if not norms.families:
        return
    family = max(norms.families, key=lambda family: (family.scope.per_head_size, family.controls))
    recipe, design = Recipe.of(norms.model, family.controls), family.design
    scale = "after a fitted power transform" if recipe.flexible else "" if recipe.power else "on a logarithmic scale"
    terms = [name.replace("_", " ") for name in design.terms] + ["site"] * (len(family.sites) > 1)
    origin = "of a reference cohort" if settings.reference else "of this cohort"
    yield (
        f"Measures from {SOURCES[source]}{' (Fischl, 2012)' * (source == 'freesurfer')} were compared with "
        f"{family.controls} controls {origin}, following Schmitter et al., 2015."
    )
    if family.scope.per_head_size:
        yield "Volumes were taken as shares of the intracranial volume."
    yield f"Each measure was regressed {scale} on {listed(terms) or 'a constant'}.".replace("  ", " ")
    if recipe.flexible:
        yield "Age could enter as a spline, and the spread could vary."
    if settings.adapt_site:
        yield "Site offsets were fitted to this cohort's controls."
    own = "" if settings.reference else ", each control's from a fit without that person"
    yield f"Z-scores and centiles came from prediction intervals{own}."


def classifier_methods(found: Classification, settings: Settings) -> str:
    keys = [result.key for result in found.results]
    origin = "trained on a reference cohort were applied to" if settings.reference else "were trained on"
    combined = [MODALITIES[key.modality].lower() for key in keys if key.modality not in ("gm", "cbf", "table")]
    sentences = [
        f"Linear support vector machines {origin} {listed(key.contrast for key in keys)}, following Bron et al., 2014,"
        f" with the feature sets {listed(key.features for key in keys)}.",
        f"Grey matter and flow were combined by {listed(combined)}." if combined else "",
    ]
    if not settings.reference:
        voxels = any(weights.images for weights in found.maps)
        sentences += [
            "Voxels were compared in a template built from the study." * (voxels and settings.space == "study"),
            "Covariate correction, scaling and the choice of C used training people alone. Performance was estimated "
            f"by {listed(VALIDATIONS[key.cv] for key in keys)} (seed {settings.seed}).",
            f"Weights were tested with {settings.permutations} permutations."
            * bool(found.maps and settings.permutations),
        ]
    sentences += [
        f"Probabilities assume a prevalence of {settings.prevalence}." if settings.prevalence else "",
        "Classifiers were compared by McNemar's test, with Holm's correction." * bool(found.comparisons),
    ]
    return " ".join(filter(None, sentences))


def listed(items: Iterable[str], conjunction: str = "and") -> str:
    """The distinct items as "a, b and c"."""
    *most, last = list(dict.fromkeys(items)) or [""]
    return f"{', '.join(most)} {conjunction} {last}" if most else last
