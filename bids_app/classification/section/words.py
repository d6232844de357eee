"""What the classifiers are called in a report, and their paragraph of the methods text."""

import re
from collections.abc import Iterable, Iterator

from bids_app.classification.features import BASELINE_SET, ON_EVERYONE
from bids_app.classification.options import MAX_CHANCE_PERMUTATIONS, ClassifierOptions
from bids_app.classification.results import Classification, ClassifierKey, Result
from bids_app.figures.words import SOURCES, listed
from bids_app.quantities import QUANTITIES

COVARIATES_ONLY = BASELINE_SET

SHORT_SOURCES = SOURCES | {"measures": "table"}
SET_NAMES = {
    "volumes10": "ten volumes",
    "hippocampus": "hippocampal volume",
    "measures": "supplied measures",
    "vbm": "voxel-based morphometry",
    "region": "all regions",
    "selection": "selected regions",
    "lobe": "lobes",
    "hemisphere": "hemispheres",
    "brain": "whole brain",
    "voxel": "voxels",
    "covariates": "covariates alone",
}
SCHMITTER_WORDS = {
    "volumes10": "ten volumes (total grey matter, total CSF, the third and fourth ventricles, and on each side the "
    "temporal grey matter, hippocampus and lateral ventricle)",
    "hippocampus": "the volume of both hippocampi",
    "vbm": "smoothed modulated grey matter in voxels selected by a t-test",
}
BRON_WORDS = {
    "region": "each cerebral region",
    "selection": "regions typical of Alzheimer's disease and frontotemporal dementia",
    "lobe": "each lobe",
    "hemisphere": "each hemisphere",
    "brain": "the whole cerebrum",
    "voxel": "each voxel",
}
SCHEME_WORDS = {
    "loo": "leave-pair-out cross-validation, in which each person in turn was left out together with a random person "
    "of each other group",
    "repeated": "stratified four-fold cross-validation, repeated {repeats} times",
    "holdout": "testing on a held-out half of each group, matched to the other half in age and sex",
    "site": "leave-one-site-out cross-validation",
}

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
    "loo": "leave-pair-out cross-validation",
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


def set_name(features: str) -> str:
    """Name a feature set in words, such as "ten volumes" for `volumes10`."""
    name = features.removesuffix(ON_EVERYONE)
    if quantity := QUANTITIES.get(name):
        words = quantity.title.lower()
    else:
        words = SET_NAMES.get(name) or f"regions of the atlas {name.partition('_')[2]}"
    return words + " (everyone)" * (name != features)


def feature_name(key: ClassifierKey) -> str:
    """Name the feature set, with its source where that could be ambiguous."""
    plain = key.source == "morphoflow" or key.is_baseline or key.features == "measures"
    return set_name(key.features) + ("" if plain else f" ({SHORT_SOURCES.get(key.source, key.source)})")


def classifier_name(key: ClassifierKey) -> str:
    return feature_name(key) + ("" if key.modality == "table" else f", {MODALITY_NAMES[key.modality].lower()}")


def classifier_names(keys: Iterable[ClassifierKey]) -> str:
    """Name several classifiers, with each feature set once."""
    sets: dict[str, list[str]] = {}
    for key in sorted(keys, key=lambda key: list(MODALITY_NAMES).index(key.modality)):
        modalities = sets.setdefault(feature_name(key), [])
        modalities += [MODALITY_NAMES[key.modality].lower()] * (key.modality != "table")
    return "; ".join(f"{name}, by {listed(own)}" if own else name for name, own in sets.items())


def classifier_methods(found: Classification, options: ClassifierOptions, from_reference: bool) -> str:
    """Write the classifiers' paragraph of the methods text."""
    sizes = sorted(found.results, key=lambda result: len(result.rows))
    contrasts = listed(map(_contrast_with_sizes, {result.key.contrast: result for result in sizes}.values()))
    origin = "that had been trained on a reference cohort were applied" if from_reference else "were trained"
    sentences = [
        f"Linear support vector machines {origin} to distinguish {contrasts}, with one scan of each person.",
        *_feature_sentences(found),
        *(() if from_reference else _training_sentences(found, options)),
        f"Probabilities assumed a prevalence of {options.prevalence}." if options.prevalence else "",
        *_test_sentences(found, options, from_reference),
    ]
    return " ".join(filter(None, sentences))


def _contrast_with_sizes(result: Result) -> str:
    positive, negative = contrast_sides(result.key.contrast)
    return f"{positive} (n = {result.truth.sum()}) from {negative} (n = {(~result.truth).sum()})"


def _feature_sentences(found: Classification) -> Iterator[str]:
    keys = [result.key for result in found.results if not result.key.is_baseline]
    sets = dict.fromkeys(key.features.removesuffix(ON_EVERYONE) for key in keys)
    if own := [SCHMITTER_WORDS[name] for name in sets if name in SCHMITTER_WORDS]:
        yield f"Following Schmitter et al., 2015, classifiers were given {listed(own, 'or')}."
    if own := [BRON_WORDS[name] for name in sets if name in BRON_WORDS]:
        measured = "grey matter and blood flow" if any(key.modality == "cbf" for key in keys) else "grey matter"
        yield f"Following Bron et al., 2014, classifiers were given the {measured} of {listed(own, 'or')}."
    if own := [f"the {set_name(name)}" for name in sets if name not in SCHMITTER_WORDS | BRON_WORDS]:
        yield f"{'Further classifiers' if len(own) < len(sets) else 'They'} were given {listed(own, 'or')}."
    if any(key.modality == "concatenation" for key in keys):
        yield (
            "Grey matter and flow were used alone, and combined by concatenation, by multiplication, and by the "
            "product and the mean of their probabilities."
        )
    if found.covariates:
        yield f"A baseline classifier was given only {listed(found.covariates)}."


def _training_sentences(found: Classification, options: ClassifierOptions) -> Iterator[str]:
    keys = [result.key for result in found.results]
    if found.detrended:
        names = listed(f"the {set_name(name)}" for name in found.detrended)
        yield f"A linear effect of age, fitted to the controls, was removed from {names}."
    if options.space == "study" and any(weights.images for weights in found.maps):
        yield "Voxels were compared in a template built from the study."
    if found.corrects_sites:
        yield (
            "Classifiers learnt from differences within sites, with both groups weighted equally at each site, and "
            "each site's scores were corrected for its offset."
        )
        yield "Sites with one group only were neither learnt from nor corrected." * bool(found.alerts)
    else:
        yield "Both groups were weighted equally."
    yield (
        "All preprocessing, the choice of the cost parameter by an inner cross-validation, and the calibration of "
        "probabilities used the training people alone."
    )
    repeats = 1 + max(result.scores.repeat.max() for result in found.results)
    schemes = dict.fromkeys(SCHEME_WORDS[key.cv].format(repeats=repeats) for key in keys)
    yield f"Performance was estimated by {'; and by '.join(schemes)} (random seed {options.seed})."


def _test_sentences(found: Classification, options: ClassifierOptions, from_reference: bool) -> Iterator[str]:
    folded = any(result.scores.fold.any() for result in found.results)
    if folded:
        yield (
            "The area under the ROC curve (AUC), sensitivity and specificity were computed within each test fold, "
            "and averaged with each fold weighted by its number of pairs of people from different groups."
        )
    widened = ", with the variance inflated for the dependence between folds" * folded
    yield f"The 95% intervals are score intervals (for the AUC, those of Newcombe, 2006){widened}."
    if options.permutations:
        refitted = "" if from_reference else ", through a simplified validation at a fixed cost"
        most = min(options.permutations, MAX_CHANCE_PERMUTATIONS)
        yield f"Each AUC was tested against chance by up to {most} permutations of the labels{refitted}."
    if options.permutations and found.maps:
        yield (
            f"The classifiers' weights were tested by {options.permutations:,} permutations, with family-wise "
            "correction by the largest weight."
        )
    yield (
        "Classifiers were compared by McNemar's exact test with Holm's correction, and a baseline that did no better "
        "than chance was counted as chance."
    )
