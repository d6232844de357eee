"""`logs/CITATION.md`: the methods text, written from what the outputs say was done."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from bids_app.change.section.methods import change_methods
from bids_app.cohort.cohort import Cohort
from bids_app.cohort.section.quality import used_records
from bids_app.derivatives.records import Record, find_records
from bids_app.io.files import exclusive, write_json, write_text
from bids_app.io.typed import read_typed
from bids_app.modalities import MODALITIES

Paragraphs = Mapping[str, str]  # by heading

# A work is listed if a paragraph cites it in these words.
REFERENCES = {
    "Alsop et al., 2015": "Alsop DC, Detre JA, Golay X, et al. (2015). Recommended implementation of arterial "
    "spin-labeled perfusion MRI for clinical applications. Magnetic Resonance in Medicine 73:102-116.",
    "Asllani et al., 2008": "Asllani I, Borogovac A, Brown TR (2008). Regression algorithm correcting for partial "
    "volume effects in arterial spin labeling MRI. Magnetic Resonance in Medicine 60:1362-1371.",
    "Avants et al., 2008": "Avants BB, Epstein CL, Grossman M, Gee JC (2008). Symmetric diffeomorphic image "
    "registration with cross-correlation. Medical Image Analysis 12:26-41.",
    "Benjamini and Hochberg, 1995": "Benjamini Y, Hochberg Y (1995). Controlling the false discovery rate: a practical "
    "and powerful approach to multiple testing. Journal of the Royal Statistical Society B 57:289-300.",
    "Bron et al., 2014": "Bron EE, Steketee RME, Houston GC, et al. (2014). Diagnostic classification of arterial spin "
    "labeling and structural MRI in presenile early stage dementia. Human Brain Mapping 35:4916-4931.",
    "Davidson and Flachaire, 2008": "Davidson R, Flachaire E (2008). The wild bootstrap, tamed at last. Journal of "
    "Econometrics 146:162-169.",
    "Fischl, 2012": "Fischl B (2012). FreeSurfer. NeuroImage 62:774-781.",
    "Fonov et al., 2011": "Fonov V, Evans AC, Botteron K, et al. (2011). Unbiased average age-appropriate atlases for "
    "pediatric studies. NeuroImage 54:313-327.",
    "Freeborough and Fox, 1997": "Freeborough PA, Fox NC (1997). The boundary shift integral: an accurate and robust "
    "measure of cerebral volume changes from registered repeat MRI. IEEE Transactions on Medical Imaging 16:623-629.",
    "Freedman and Lane, 1983": "Freedman D, Lane D (1983). A nonstochastic interpretation of reported significance "
    "levels. Journal of Business and Economic Statistics 1:292-298.",
    "Henschel et al., 2020": "Henschel L, Conjeti S, Estrada S, et al. (2020). FastSurfer - a fast and accurate deep "
    "learning based neuroimaging pipeline. NeuroImage 219:117012.",
    "MacKinnon and White, 1985": "MacKinnon JG, White H (1985). Some heteroskedasticity-consistent covariance matrix "
    "estimators with improved finite sample properties. Journal of Econometrics 29:305-325.",
    "Manera et al., 2020": "Manera AL, Dadar M, Fonov V, Collins DL (2020). CerebrA, registration and manual label "
    "correction of Mindboggle-101 atlas for MNI-ICBM152 template. Scientific Data 7:237.",
    "Newcombe, 2006": "Newcombe RG (2006). Confidence intervals for an effect size measure based on the Mann-Whitney "
    "statistic. Part 2: asymptotic methods and evaluation. Statistics in Medicine 25:559-573.",
    "Potvin et al., 2021": "Potvin O, Dieumegarde L, Duchesne S (2021). NOMIS: quantifying morphometric deviations "
    "from normality over the lifetime of the adult human brain. bioRxiv, doi:10.1101/2021.01.25.428063.",
    "Schmitter et al., 2015": "Schmitter D, Roche A, Maréchal B, et al. (2015). An evaluation of volume-based "
    "morphometry for prediction of mild cognitive impairment and Alzheimer's disease. NeuroImage: Clinical 7:7-17.",
    "Smith and Nichols, 2009": "Smith SM, Nichols TE (2009). Threshold-free cluster enhancement: addressing problems "
    "of smoothing, threshold dependence and localisation in cluster inference. NeuroImage 44:83-98.",
    "Tustison et al., 2010": "Tustison NJ, Avants BB, Cook PA, et al. (2010). N4ITK: improved N3 bias correction. "
    "IEEE Transactions on Medical Imaging 29:1310-1320.",
    "Woods et al., 2024": "Woods JG, Achten E, Asllani I, et al. (2024). Recommendations for quantitative cerebral "
    "perfusion MRI using multi-timepoint arterial spin labeling. Magnetic Resonance in Medicine 92:469-495.",
}

MARKDOWN = re.compile(r"([\\`*_\[\]<>&])")
GROUP_METHODS = Path("group/methods.json")  # so that a later participant run keeps the group's paragraphs

PARTICIPANTS = "Participants"  # the heading of the first paragraph
CITATION = Path("logs/CITATION.md")


def references(paragraphs: Paragraphs) -> list[str]:
    return [work for citation, work in REFERENCES.items() if any(citation in text for text in paragraphs.values())]


def as_markdown(paragraphs: Paragraphs) -> str:
    """Write the paragraphs and their references as Markdown, in which names of groups and atlases stay text."""
    sections = {heading: MARKDOWN.sub(r"\\\1", " ".join(text.split())) for heading, text in paragraphs.items()}
    sections["References"] = "\n".join(f"- {work}" for work in references(paragraphs))
    body = "".join(f"\n## {heading}\n\n{text}\n" for heading, text in sections.items() if text)
    return "# Methods\n" + (body or "\nNo scan has a result yet.\n")


def imaging_methods(records: Sequence[Record]) -> dict[str, str]:
    """Return a paragraph, by heading, for each modality that has results."""
    return {
        modality.section.METHODS_HEADING: " ".join(modality.section.methods(done))
        for modality in MODALITIES
        if (done := [record for record in records if record.complete and record.suffix == modality.suffix])
    }


def all_methods(records: Sequence[Record], group_methods: Paragraphs) -> dict[str, str]:
    """Put the paragraphs in a paper's order: the people, their images, and then the analyses."""
    people = {heading: text for heading, text in group_methods.items() if heading == PARTICIPANTS}
    return people | imaging_methods(records) | change_methods(records) | dict(group_methods)


def save_group_methods(folder: Path, paragraphs: Paragraphs) -> None:
    """Keep the group level's paragraphs in the `folder` that becomes `group/`."""
    write_json(folder / GROUP_METHODS.name, paragraphs)


def write_citation(output_dir: Path, cohort: Cohort | None = None) -> None:
    """Describe all that is in the output folder or, given a `cohort`, what the group level has just used."""
    saved, path = output_dir / GROUP_METHODS, output_dir / CITATION
    with exclusive(path):
        records = find_records(output_dir)
        if cohort is not None:
            records = used_records(records, cohort)
        paragraphs = read_typed(saved, dict[str, str]) if saved.exists() else {}
        write_text(path, as_markdown(all_methods(records, paragraphs)))
