"""Make the atlas of the deep structures, and fit the network that corrects it.

    python -m scripts.fit_structures FOLDER

FOLDER is that of `fit_intracranial.py`, which must be run first. The labels are DLMUSE's. The same heads are
set aside. The rest are healthy, so each is also seen with hippocampal atrophy and with faint contrast.
"""

import numpy as np
from scipy.special import softmax

from bids_app.anatomy.deep_priors import CLASSES, NUCLEI, atlas_at, find_zone, patch_image, read_patches, voxel_features
from bids_app.anatomy.pipeline import Classified, Prepared, classify, prepare
from bids_app.anatomy.subdivision import PART_MM
from bids_app.imaging.filters import gaussian, smooth
from bids_app.imaging.resample import resample
from bids_app.imaging.spline import resample_exactly
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Grid, Volume, apply_matrix
from bids_app.templates.builtin import DEEP_CORNERS, load_template
from bids_app.templates.networks import ATLAS_PATH, ATLAS_STEPS, Network, load_atlas
from scripts.training import parse_folder, save_image, save_network, seen_heads, smooth_field, train

# Neuromorphometrics' numbers, with DLMUSE's for the white matter. All others are CSF.
NUMBERS = {
    "hippocampus": (47, 48), "amygdala": (31, 32), "thalamus": (59, 60), "caudate": (36, 37), "putamen": (57, 58),
    "pallidum": (55, 56), "accumbens": (23, 30), "lateral_ventricle": (51, 52), "inferior_lateral_ventricle": (49, 50),
    "third_ventricle": (4,), "fourth_ventricle": (11,), "cortex": (38, 39, 71, 72, 73, 75, 76, *range(100, 208)),
    "white": (35, 40, 41, 61, 62, 69, *range(81, 96)),
}  # fmt: skip
MEDIAL_TEMPORAL = [CLASSES.index(name) for name in ("hippocampus", "amygdala", "inferior_lateral_ventricle")]
ATLAS_SIGMA_MM = 0.7
PLAIN_VARIANTS, PALE_VARIANTS, VOXELS_EACH = 4, 2, 4000  # of each head
WIDTHS, EPOCHS = (192, 96, len(CLASSES)), 8
# In mm², times the slope of a blurred label. Seven takes about a quarter of a hippocampus.
RESIZING, SHRINKING, WIDENING = 7.0, (-6.0, 13.0), (0.0, 12.0)
WARPED_SHARE = 0.85
FADING = (0.15, 0.5)  # of the step from grey to white matter
KNOTS, KNOT_SDS = np.array([0, 0.5, 1, 1.5, 2, 2.3]), np.array([0.03, 0.07, 0.08, 0.08, 0.04, 0.04])  # of levels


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


def atrophy(classes: Volume, random: np.random.Generator) -> Transform:
    """Return a warp that pulls an image so that the hippocampus shrinks, or grows a little, and the horn may widen."""

    def inwards(name: str, sigma_mm: float) -> np.ndarray:
        blurred = smooth(classes.with_data(classes.data == CLASSES.index(name)), sigma_mm).data
        return np.stack(np.gradient(blurred, *classes.grid.spacing), axis=-1)

    shifts = random.integers(2) * random.uniform(*WIDENING) * inwards("inferior_lateral_ventricle", 2.5)
    shifts -= random.uniform(*SHRINKING) * inwards("hippocampus", 3.0)
    return Transform(displacement=classes.with_data(np.float32(shifts * (random.random() < WARPED_SHARE))))


def training_rows(
    head: Classified, labels: Volume, variants: int, slope: Volume, random: np.random.Generator
) -> np.ndarray:
    """Return some voxels' features and then their class, with other shapes, contrasts and fits of the template.

    The labels are exact only at the voxels' centres, so each patch is read around the place that a centre moves to.
    """
    (box, classes), atlas = deep_part(head, as_classes(labels)), load_atlas()
    zone = find_zone(head.tissues.level.crop(box), head.icv_mask.data[box], head.deep_fit, atlas, load_template())
    usual, image = atlas_at(atlas, zone.points), patch_image(zone.level)
    centres, fine = apply_matrix(image.affine, np.argwhere(zone.inside)), image.grid.with_spacing(PART_MM)
    interest = (1.15 - usual.max(axis=1)).astype(float) * (1 + 3 * (usual[:, MEDIAL_TEMPORAL].sum(axis=1) > 0.01))
    rows = []
    for _ in range(variants):
        warp = atrophy(image.with_data(classes), random)
        chance = interest / np.maximum(warp.jacobian(image.grid)[zone.inside], 0.3)
        chosen = random.choice(len(centres), VOXELS_EACH, p=chance / chance.sum())
        moved, warped = warp.inverse(image.grid)(centres[chosen]), resample_exactly(image, fine, warp)
        voxels, turn = apply_matrix(np.linalg.inv(fine.affine), moved), zone.turn * random.uniform(0.95, 1.05)
        patches = read_patches(warped, voxels, zone.points[chosen], turn)
        # The template's fit follows the warp only in part.
        points = head.deep_fit(centres[chosen] + random.uniform(0, 0.7) * (moved - centres[chosen]))
        patches = np.interp(patches, KNOTS, KNOTS + random.normal(0, KNOT_SDS))
        patches += 0.04 * smooth_field(points, 15, random)[:, None]
        patches += random.uniform(0, 0.1) * random.standard_normal(patches.shape, np.float32)
        points = np.c_[np.abs(points[:, 0]), points[:, 1:]]
        points += random.uniform(-RESIZING, RESIZING) * atlas_at(slope, points)
        points += 0.3 * np.stack([smooth_field(points, 8, random) for _ in range(3)], axis=1)
        features = voxel_features(patches, atlas_at(atlas, points), points, zone.grown[chosen])
        rows.append(np.c_[features, classes[zone.inside][chosen]])
    return np.vstack(rows, dtype=np.float16)


def paler(prepared: Prepared, head: Classified, labels: Volume, random: np.random.Generator) -> Volume:
    """Return the scan with grey matter nearer to white, and the nuclei as bright as white matter or more."""
    scan, contrast = prepared.corrected, prepared.contrast
    grey = np.maximum(head.tissues.gm.placed_on(scan.grid).data, as_classes(labels).data < len(NUCLEI))
    return scan.with_data(scan.data * (1 + grey * random.uniform(*FADING) * (contrast.white / contrast.grey - 1)))


def fit(rows: list[np.ndarray]) -> Network:
    table, one_hot = np.vstack(rows), np.eye(len(CLASSES), dtype=np.float32)

    def slope(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return softmax(np.maximum(scores, scores.max(axis=1, keepdims=True) - 20), axis=1) - one_hot[classes]

    return train(table[:, :-1], table[:, -1].astype(int), WIDTHS, slope, EPOCHS)


def main() -> None:
    random, plain, pale = np.random.default_rng(0), [], []
    for scan, labels in seen_heads(parse_folder(__doc__)):
        head = classify(prepared := prepare(scan))
        plain.append((head, labels))
        pale.append((classify(prepare(paler(prepared, head, labels, random))), labels))
    save_atlas(make_atlas(plain))
    slope = outward_slope(load_atlas())
    rows = [training_rows(head, labels, PLAIN_VARIANTS, slope, random) for head, labels in plain]
    rows += [training_rows(head, labels, PALE_VARIANTS, slope, random) for head, labels in pale]
    save_network("structures", fit(rows))


if __name__ == "__main__":
    main()
