"""`statistics.tsv`, and the voxel-wise maps with their table of clusters."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from bids_app.classification.outputs.maps import file_label, short_code
from bids_app.classification.outputs.tables import MAPS
from bids_app.io.files import write_json
from bids_app.io.images import write_image
from bids_app.io.tables import write_described
from bids_app.statistics.options import StatisticsOptions
from bids_app.statistics.regional import Effect, RegionalTest
from bids_app.statistics.results import MAP_NAMES, Statistics, VoxelTest
from bids_app.templates.builtin import TEMPLATE_NAME

STATISTICS_TABLE = "statistics"
TERM = "POSITIVE:NEGATIVE for the first group minus the second, COLUMN=A:B for two categories, or a numeric column."
EFFECTS = {
    "source": "Whose measures: morphoflow, freesurfer or measures.",
    "outcome": "level, at each person's first usable scan, or rate, in percent a year.",
    "term": TERM,
    "measure": "What was measured.",
    "n": "People in the model.",
    "estimate": "The adjusted difference, or the slope for one unit of the column.",
    "low": "Lower end of its 95% interval.",
    "high": "Upper end of its 95% interval.",
    "units": "Of the estimate.",
    "effect_size": "Of a difference, Cohen's d (the estimate over the residual SD); of a slope, the partial r.",
    "t": "The estimate over its HC3 standard error, which allows unequal variances.",
    "p": "Two-sided, from Student's distribution, uncorrected.",
    "p_fdr": "Benjamini and Hochberg's adjustment, within the source, outcome and term.",
    "p_fwe": "Family-wise p within the same, by the largest |t|: the larger of wild bootstrap and permutation.",
    "effect_low": "Lower end of the effect size's 95% interval.",
    "effect_high": "Upper end of the effect size's 95% interval.",
    "df": "Residual degrees of freedom.",
    "adjusted_for": "The model's other terms.",
}
CLUSTERS = {
    "term": TERM,
    "map": "gm for modulated grey matter, or cbf for the flow of grey matter.",
    "sign": "negative where values are lower on the positive side, or fall as the column rises; otherwise positive.",
    "volume_ml": "Of the touching voxels whose family-wise p is under 0.05.",
    "peak_t": "The t farthest from zero.",
    **{axis: f"The peak's {axis} in {TEMPLATE_NAME}, in mm." for axis in "xyz"},
    "p_fwe": "The smallest family-wise p in the cluster.",
    "regions": "The grey matter structures nearest to most of its voxels, each with its share of them.",
    "peak_region": "The one nearest to the peak.",
}
IMAGES = {
    "t": "The term's estimate over its HC3 standard error.",
    "pfwe": "Family-wise p over all voxels and both signs, from permutations of the enhanced t.",
}


def write_statistics(folder: Path, found: Statistics, options: StatisticsOptions) -> None:
    parameters: dict[str, float] = {"permutations": options.permutations, "seed": options.seed}
    if found.regional:
        sidecar = _sidecar("A linear model of each term in each measure.", EFFECTS, parameters)
        write_described(folder / f"{STATISTICS_TABLE}.tsv", effect_columns(found.regional), sidecar)
    if found.voxelwise:
        parameters = {**parameters, "smoothing_mm": options.smoothing_mm}
        labels = term_labels({test.term.name for test in found.voxelwise})
        for test in found.voxelwise:
            _write_maps(folder / MAPS, labels[test.term.name], test, parameters)
        sidecar = _sidecar("The significant clusters of the voxel-wise tests.", CLUSTERS, parameters)
        write_described(folder / MAPS / "clusters.tsv", _cluster_columns(found.voxelwise), sidecar, digits=5)


def term_labels(names: Collection[str]) -> dict[str, str]:
    """Spell each term for its files' names, as `sexMvsF`. Terms that would then look alike get a short code."""
    plain = {name: file_label(re.sub(r"[\s=_.-]", "", name) or name) for name in names}
    uses = Counter(label.lower() for label in plain.values())  # some file systems ignore case
    return {name: label if uses[label.lower()] == 1 else label + short_code(name) for name, label in plain.items()}


def effect_columns(tests: Sequence[RegionalTest]) -> dict[str, list[Any]]:
    rows = [vars(effect) | _effect_words(test, effect) for test in tests for effect in test.effects]
    return {name: [row[name] for row in rows] for name in EFFECTS}


def _effect_words(test: RegionalTest, effect: Effect) -> dict[str, str]:
    return {
        "source": test.source,
        "outcome": test.outcome.name,
        "term": test.term.name,
        "measure": effect.measure.name,
        "units": test.term.units(effect.measure.units),
        "adjusted_for": ", ".join(effect.adjusted_for),
    }


def _cluster_columns(tests: Sequence[VoxelTest]) -> dict[str, list[Any]]:
    rows = [
        {
            **vars(cluster),
            **dict(zip("xyz", cluster.peak, strict=True)),
            "term": test.term.name,
            "map": test.map,
            "sign": "positive" if cluster.sign > 0 else "negative",
            "regions": ", ".join(f"{name} ({share:.0%})" for name, share in cluster.regions.items()),
        }
        for test in tests
        for cluster in test.clusters
    ]
    return {name: [row[name] for row in rows] for name in CLUSTERS}


def _write_maps(folder: Path, label: str, test: VoxelTest, parameters: Mapping[str, Any]) -> None:
    stem = f"test-{label}_map-{test.map}_space-{TEMPLATE_NAME}"
    model = {
        "SkullStripped": True,
        "Term": test.term.name,
        "People": test.n,
        "DegreesOfFreedom": test.df,
        "AdjustedFor": test.adjusted_for,
    }
    for name, image in (("t", test.t), ("pfwe", test.p_fwe)):
        description = f"Smoothed {MAP_NAMES[test.map]}. {IMAGES[name]} NaN where not tested."
        write_json(folder / f"{stem}_{name}.json", {"Description": description, **model, "Parameters": parameters})
        write_image(folder / f"{stem}_{name}.nii.gz", image)


def _sidecar(description: str, meanings: Mapping[str, str], parameters: Mapping[str, Any]) -> dict[str, Any]:
    columns = {name: {"Description": meaning} for name, meaning in meanings.items()}
    return {"Description": description, **columns, "Parameters": parameters}
