"""`group/maps`: the weights of the final classifiers and their p values, as tables by region and as images."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from bids_app.classification.outputs.tables import MAPS, DescribedTable, key_columns
from bids_app.classification.results import ClassifierKey, WeightMap
from bids_app.derivatives.staging import GROUP
from bids_app.imaging.volume import Volume
from bids_app.io.files import write_json
from bids_app.io.images import write_image
from bids_app.templates.builtin import TEMPLATE_NAME

MEANINGS = {
    "name": "The region or measure.",
    "weight": "Of the prepared feature in the decision value. Above zero, a larger value speaks for the positive side.",
    "p": "Two-sided permutation p of the weight, uncorrected.",
    "p_fwe": "The same, corrected family-wise by the largest weight of each permutation.",
    "voxels": "The region's voxels that were tested.",
    "percent_significant": "The percentage of them with an uncorrected p under 0.05.",
    "percent_significant_fwe": "The percentage with a corrected p under 0.05.",
}
IMAGE_MEANINGS = {"weight": MEANINGS["weight"], "p": MEANINGS["p"], "pfwe": "Permutation p, corrected family-wise."}


def write_images(
    folder: Path, key: ClassifierKey, images: Mapping[str, Volume], parameters: Mapping
) -> dict[str, Path]:
    """Write `weight`, `p` and `pfwe`, which lie in the built-in template's space."""
    stem = f"contrast-{file_label(key.contrast)}_features-{key.features}_modality-{key.modality}_space-{TEMPLATE_NAME}"
    paths = {name: folder / f"{stem}_{name}.nii.gz" for name in images}
    for name, image in images.items():
        sidecar = {"Description": f"{IMAGE_MEANINGS[name]} NaN where not used.", "Contrast": key.contrast, **parameters}
        write_json(folder / f"{stem}_{name}.json", sidecar | {"SkullStripped": True})
        write_image(paths[name], image)
    return paths


def write_study_template(folder: Path, brain: Volume, purpose: str, people: int) -> None:
    stem = f"space-study_desc-{file_label(purpose)}_T1w"
    sidecar = {"Description": "The mean brain of these people, in their mean shape.", "People": people}
    # It defines its own space, so it is its own reference.
    sidecar |= {"SkullStripped": True, "SpatialReference": f"bids::{GROUP}/{MAPS}/{stem}.nii.gz"}
    write_json(folder / f"{stem}.json", sidecar)
    write_image(folder / f"{stem}.nii.gz", brain)


def map_tables(maps: Sequence[WeightMap]) -> Iterator[tuple[str, DescribedTable]]:
    regional, voxelwise = [one for one in maps if not one.images], [one for one in maps if one.images]
    for name, description, own in (
        ("region_weights", "The weight of each region or measure.", regional),
        ("significant_voxels", "The share of each region's voxels whose weight is significant.", voxelwise),
    ):
        if own:
            keys = key_columns(one.key for one in own for _ in one.table["name"])
            del keys["cv"]
            values = {column: np.concatenate([one.table[column] for one in own]) for column in own[0].table}
            yield name, DescribedTable(keys | values, description, MEANINGS)


def file_label(text: str) -> str:
    """Reduce text to letters and digits for a file's name, with a hash if other characters were dropped."""
    spelt = text.replace(":", "vs").replace("+", "and")
    label = re.sub(r"[^A-Za-z0-9]", "", spelt)[:60]
    return label if label == spelt else label + short_code(text)


def short_code(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:6]
