"""Make the atlas of the deep structures, and fit the network that corrects it.

    python -m scripts.fit_structures FOLDER

FOLDER is that of `fit_intracranial.py`, which must be run first. The labels are DLMUSE's. Every other head is
used, which leaves the rest to check the result on.
"""

import numpy as np
from scipy.special import softmax

from bids_app.anatomy.deep_priors import CLASSES, atlas_at, find_zone, patch_image, read_patches, voxel_features
from bids_app.anatomy.pipeline import Classified
from bids_app.imaging.filters import gaussian
from bids_app.imaging.resample import resample
from bids_app.imaging.volume import Grid, Volume
from bids_app.templates.builtin import DEEP_CORNERS, load_template
from bids_app.templates.networks import ATLAS_PATH, ATLAS_STEPS, Network, load_atlas
from scripts.training import classified_heads, parse_folder, save_image, save_network, smooth_field, train

# Neuromorphometrics' numbers, with DLMUSE's for the white matter. All others are CSF.
NUMBERS = {
    "hippocampus": (47, 48), "amygdala": (31, 32), "thalamus": (59, 60), "caudate": (36, 37), "putamen": (57, 58),
    "pallidum": (55, 56), "accumbens": (23, 30), "lateral_ventricle": (51, 52), "inferior_lateral_ventricle": (49, 50),
    "third_ventricle": (4,), "fourth_ventricle": (11,), "cortex": (38, 39, 71, 72, 73, 75, 76, *range(100, 208)),
    "white": (35, 40, 41, 61, 62, 69, *range(81, 96)),
}  # fmt: skip
MEDIAL_TEMPORAL = [CLASSES.index(name) for name in ("hippocampus", "amygdala", "inferior_lateral_ventricle")]
ATLAS_SIGMA_MM = 0.7
VARIANTS, VOXELS_EACH = 4, 4000  # of each head
WIDTHS, EPOCHS = (96, 64, len(CLASSES)), 6
RESIZING = 6.0  # mm²: the atlas's hippocampus is up to a quarter too large or too small


def as_classes(labels: Volume) -> Volume:
    table = np.full(256, CLASSES.index("csf"), np.uint8)
    for name, numbers in NUMBERS.items():
        table[list(numbers)] = CLASSES.index(name)
    return labels.with_data(table[labels.data.astype(int)])


def deep_part(head: Classified, labels: Volume) -> tuple[tuple[slice, ...], np.ndarray]:
    """Return the box that the deep fit covers, and the labels in it."""
    box = head.icv_mask.grid.box_around(head.deep_fit.displacement.grid.corners)
    return box, resample(labels, head.icv_mask.grid.crop(box), order=0).data


def make_atlas(heads: list[tuple[Classified, Volume]]) -> Volume:
    """Count each class at each point of the template's right half, with the left half mirrored onto it."""
    grid = Grid.around(np.maximum(DEEP_CORNERS, [0, -np.inf, -np.inf]), 1.0)
    counts = np.zeros((*grid.shape, len(CLASSES)), np.float32)
    for head, labels in heads:
        box, classes = deep_part(head, as_classes(labels))
        points = head.deep_fit.on_grid(head.icv_mask.grid.crop(box)).reshape(-1, 3)
        points[:, 0] = np.abs(points[:, 0])
        voxels = np.rint(points - grid.affine[:3, 3]).astype(int)
        kept = ((voxels >= 0) & (voxels < grid.shape)).all(axis=1)
        np.add.at(counts, (*voxels[kept].T, classes.ravel()[kept]), 1)
    counts = gaussian(counts, ATLAS_SIGMA_MM)
    return Volume(counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1e-6), grid.affine)


def save_atlas(atlas: Volume) -> None:
    save_image(ATLAS_PATH, atlas.with_data(np.rint(ATLAS_STEPS * np.sqrt(atlas.data)).astype(np.uint8)))


def outward_slope(atlas: Volume) -> Volume:
    blurred = gaussian(atlas.data[..., CLASSES.index("hippocampus")], 3.0)
    return atlas.with_data(np.stack(np.gradient(blurred), axis=-1))


def training_rows(
    head: Classified, labels: Volume, atlas: Volume, slope: Volume, random: np.random.Generator
) -> np.ndarray:
    """Return some voxels' features and then their class, under other contrasts and worse fits of the template."""
    box, classes = deep_part(head, as_classes(labels))
    zone = find_zone(head.tissues.level.crop(box), head.icv_mask.data[box], head.deep_fit, atlas, load_template())
    usual, voxels, image = atlas_at(atlas, zone.points), np.argwhere(zone.inside), patch_image(zone.level)
    chance = (1.15 - usual.max(axis=1)).astype(float) * (1 + 3 * (usual[:, MEDIAL_TEMPORAL].sum(axis=1) > 0.01))
    rows = []
    for _ in range(VARIANTS):
        chosen = random.choice(len(voxels), VOXELS_EACH, p=chance / chance.sum())
        points, patches = zone.points[chosen], read_patches(image, voxels[chosen], zone.points[chosen], zone.axes)
        knots = np.array([0, 0.5, 1, 1.5, 2, 2.3])
        patches = np.interp(patches, knots, knots + random.normal(0, [0.03, 0.07, 0.08, 0.08, 0.04, 0.04]))
        patches += 0.04 * smooth_field(points, 15, random)[:, None] + random.normal(
            0, random.uniform(0, 0.1), patches.shape
        )
        points = np.c_[np.abs(points[:, 0]), points[:, 1:]]
        points += random.uniform(-RESIZING, RESIZING) * atlas_at(slope, points)
        points += 0.3 * np.stack([smooth_field(points, 8, random) for _ in range(3)], axis=1)
        features = voxel_features(patches, atlas_at(atlas, points), points, zone.grown[chosen])
        rows.append(np.c_[features, classes[zone.inside][chosen]])
    return np.vstack(rows, dtype=np.float16)


def fit(rows: list[np.ndarray]) -> Network:
    table, one_hot = np.vstack(rows), np.eye(len(CLASSES), dtype=np.float32)

    def slope(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return softmax(np.maximum(scores, scores.max(axis=1, keepdims=True) - 20), axis=1) - one_hot[classes]

    return train(table[:, :-1], table[:, -1].astype(int), WIDTHS, slope, EPOCHS)


def main() -> None:
    heads, random = classified_heads(parse_folder(__doc__)), np.random.default_rng(0)
    save_atlas(make_atlas(heads))
    atlas = load_atlas()
    slope = outward_slope(atlas)
    save_network("structures", fit([training_rows(head, labels, atlas, slope, random) for head, labels in heads]))


if __name__ == "__main__":
    main()
