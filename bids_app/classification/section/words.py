"""What the classifiers are called in a report, and their paragraph of the methods text."""

import re

from bids_app.classification.options import ClassifierOptions
from bids_app.classification.results import Classification, ClassifierKey
from bids_app.figures.words import listed

COVARIATES_ONLY = "covariates"  # the feature set that sees no image

MODALITY_NAMES = {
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


def contrast_sides(contrast: str) -> tuple[str, str]:
    """Name the positive and the negative side of `POSITIVE:NEGATIVE`, or of a conversion's `FROM:TO:MONTHS`."""
    if conversion := re.fullmatch(r"(.+):(.+):([\d.]+)", contrast):
        start, end, months = conversion.groups()
        return f"conversion to {end} within {months} months", f"stable {start}"
    positive, _, negative = contrast.partition(":")
    return positive, negative


def feature_name(key: ClassifierKey) -> str:
    """Name the feature set, with its source where that could be ambiguous."""
    plain = key.source == "morphoflow" or key.features in (COVARIATES_ONLY, "measures")
    return key.features if plain else f"{key.features} ({key.source})"


def classifier_name(key: ClassifierKey) -> str:
    if key.features == COVARIATES_ONLY:
        return "covariates alone"
    return feature_name(key) + ("" if key.modality == "table" else f", {MODALITY_NAMES[key.modality].lower()}")


def classifier_methods(found: Classification, options: ClassifierOptions, from_reference: bool) -> str:
    keys = [result.key for result in found.results]
    origin = "trained on a reference cohort were applied to" if from_reference else "were trained on"
    combined = [MODALITY_NAMES[key.modality].lower() for key in keys if key.modality not in ("gm", "cbf", "table")]
    sentences = [
        f"Linear support vector machines {origin} {listed(key.contrast for key in keys)}, following Bron et al., 2014,"
        f" with the feature sets {listed(key.features for key in keys)}.",
        f"Grey matter and flow were combined by {listed(combined)}." if combined else "",
    ]
    if not from_reference:
        voxels = any(weights.images for weights in found.maps)
        sentences += [
            "Voxels were compared in a template built from the study." * (voxels and options.space == "study"),
            "Covariate correction, scaling and the choice of C used training people alone. Performance was estimated "
            f"by {listed(VALIDATIONS[key.cv] for key in keys)} (seed {options.seed}).",
            f"Weights were tested with {options.permutations} permutations."
            * bool(found.maps and options.permutations),
        ]
    sentences += [
        f"Probabilities assume a prevalence of {options.prevalence}." if options.prevalence else "",
        "Classifiers were compared by McNemar's test, with Holm's correction." * bool(found.comparisons),
    ]
    return " ".join(filter(None, sentences))
