"""Which measures lead a report, and what things are called on a page."""

import re

from bids_app.cohort.classification.results import Key
from bids_app.templates.structures import LOBES

MAIN_VOLUMES = (
    "hippocampus",
    "amygdala",
    *(f"{lobe}_gm" for lobe in LOBES),
    "lateral_ventricle",
    "inferior_lateral_ventricle",
)
TOTAL_VOLUMES = ("icv", "total_gm", "cortical_gm", "total_wm", "total_csf")
MAIN_FLOWS = (*(f"{lobe}_gm" for lobe in LOBES), "posterior_cingulate", "precuneus")
FOLLOWED_VOLUMES = ("hippocampus", "temporal_gm", "cortical_gm", "total_wm", "lateral_ventricle", "icv")
FOLLOWED_FLOWS = ("total_gm", "frontal_gm", "temporal_gm", "parietal_gm", "posterior_cingulate", "precuneus")
# Drawn against age: those of Schmitter's figures, then flow where Alzheimer's disease lowers it.
CURVE_MEASURES = (
    *("hippocampus", "temporal_gm", "total_gm", "total_csf", "left_lateral_ventricle", "right_lateral_ventricle"),
    *("total_gm_cbf_pvc", "left_precuneus_cbf_relative", "right_precuneus_cbf_relative"),
)

WORDS = {
    "icv": "intracranial volume",
    "total_gm": "total grey matter",
    "total_wm": "total white matter",
    "total_csf": "total CSF",
    "inferior_lateral_ventricle": "temporal horn",
    "gm": "grey matter",
    "csf": "CSF",
    "cbf_pvc": "flow",
    "cbf_relative": "relative flow",
    "cbf": "uncorrected flow",
}
WORD = re.compile(rf"(?<![a-z])({'|'.join(WORDS)})(?![a-z])")
BASELINE = "covariates"  # the feature set that sees no image
MODALITIES = {
    "gm": "Grey matter",
    "cbf": "Flow",
    "concatenation": "Concatenation",
    "multiplication": "Multiplication",
    "product_rule": "Product rule",
    "mean_rule": "Mean rule",
    "table": "Table",
}
VALIDATIONS = {
    "loo": "leave-one-out cross-validation",
    "repeated": "repeated four-fold cross-validation",
    "holdout": "a held-out test set",
    "site": "leave-one-site-out cross-validation",
    "external": "classifiers saved from another cohort",
}
SOURCES = {"morphoflow": "morphoflow", "freesurfer": "FreeSurfer", "measures": "the table of measures"}

# The entries of a QC file that a page shows: heading, and decimals.
QC_METRICS = {
    "SNR": ("Signal to noise", 1),
    "CNR": ("Contrast to noise", 1),
    "BackgroundArtefact": ("Ghosting", 2),
    "BiasRange": ("Bias range", 2),
    "TemplateFit": ("Fit to the template", 2),
    "GreyMatterCBF": ("Grey matter flow, uncorrected", 0),
    "GreyWhiteRatio": ("Grey over white flow", 2),
    "SpatialCoV": ("Spatial CoV", 2),
    "MeanFramewiseDisplacement": ("Mean motion (mm)", 2),
    "OutlierPairs": ("Pairs left out", 0),
    "Alignment": ("Alignment", 2),
    "Coverage": ("Coverage", 2),
}


def plain_name(measure: str) -> str:
    """`left_temporal_gm` as "Left temporal grey matter". A name in a user's own style is kept."""
    if not re.fullmatch(r"[a-z_]+", measure):
        return measure
    words = WORD.sub(lambda match: WORDS[match[1]], measure).replace("_", " ")
    return words[:1].upper() + words[1:]


def plain_units(units: str) -> str:
    return units.replace("mL/100g/min", "mL/100 g/min").replace("^3", "³").replace("^2", "²")


def contrast_sides(contrast: str) -> tuple[str, str]:
    """Who is positive and who negative, in `POSITIVE:NEGATIVE` or in a conversion's `FROM:TO:MONTHS`."""
    if conversion := re.fullmatch(r"(.+):(.+):([\d.]+)", contrast):
        start, end, months = conversion.groups()
        return f"conversion to {end} within {months} months", f"stable {start}"
    positive, _, negative = contrast.partition(":")
    return positive, negative


def feature_name(key: Key) -> str:
    """The feature set, with its source where that could be in doubt."""
    plain = key.source == "morphoflow" or key.features in (BASELINE, "measures")
    return key.features if plain else f"{key.features} ({key.source})"


def classifier_name(key: Key) -> str:
    if key.features == BASELINE:
        return "covariates alone"
    return feature_name(key) + ("" if key.modality == "table" else f", {MODALITIES[key.modality].lower()}")


def qc_heading(metric: str) -> str:
    return QC_METRICS[metric][0]
