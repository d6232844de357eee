"""Fit the network that finds the intracranial boundary, and print its error on the heads that are set aside.

    python -m scripts.fit_intracranial FOLDER

FOLDER is the BIDS dataset of IXI heads that bids_app/templates/tpl-IXI/NOTICE describes, with `derivatives/dlmuse` and
`derivatives/icv.tsv`. The boundary is DLMUSE's, moved evenly so that the volumes are in proportion to `reference_ml`.
All are healthy heads from one scanner, so each is also seen with other contrasts, skulls and amounts of atrophy.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.optimize import brentq
from scipy.special import expit

from bids_app.anatomy.head import BRAIN_CENTRE
from bids_app.anatomy.intracranial import HIGHEST_MM, PROFILE_MM, ray_features, ray_profiles
from bids_app.anatomy.normalisation import TemplateFit
from bids_app.anatomy.pipeline import prepare
from bids_app.anatomy.rays import intracranial_rays
from bids_app.anatomy.tissue import TissueContrast
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume
from bids_app.templates.builtin import load_template
from bids_app.templates.networks import Network
from scripts.training import SET_ASIDE, parse_folder, people, read_person, save_network, smooth_field, train

STEP_MM = 0.5
FINE_MM = np.arange(-16.0, 24.0, STEP_MM, dtype=np.float32)
VARIANTS, RAYS_EACH = 20, 400  # of each head
WIDTHS, EPOCHS = (128, 64, 1), 10
BONE = 0.1  # over white matter, in these scans
RAYS = intracranial_rays(load_template().signed_distance)
EVEN_SHRINKING = np.sum((RAYS.feet - BRAIN_CENTRE) * RAYS.normals, axis=1, keepdims=True, dtype=np.float32) / 80


@dataclass(frozen=True, eq=False)
class Example:
    profiles: np.ndarray  # (rays, `FINE_MM`), over white matter
    boundary: np.ndarray  # mm along each ray
    fluid: float
    grey: float
    template_to_scan: Transform


def example(corrected: Volume, contrast: TissueContrast, fit: TemplateFit, labels: Volume, wanted_ml: float) -> Example:
    cavity = RAYS.sample(labels.with_data(labels.data > 0), fit.template_to_scan, FINE_MM)
    cavity[:, FINE_MM < -7] = 1  # further in, a ray can leave the cavity again
    found = FINE_MM[0] + STEP_MM * (np.minimum.accumulate(cavity, axis=1).sum(axis=1) - 0.5)
    found = np.minimum(found, HIGHEST_MM)
    shift = brentq(lambda mm: RAYS.enclosed_ml(fit.template_to_scan, found + mm) - wanted_ml, -3, 3)
    profiles = ray_profiles(RAYS, corrected, contrast, fit, FINE_MM)
    fluid, grey = contrast.fluid / contrast.white, contrast.grey / contrast.white
    return Example(profiles, found + shift, fluid, grey, fit.template_to_scan)


def read_at(profiles: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Interpolate each of the fine profiles at its own `distances`."""
    at = np.clip((distances - FINE_MM[0]) / STEP_MM, 0, len(FINE_MM) - 1.001).astype(np.float32)
    first = at.astype(np.int32)
    index = first + len(FINE_MM) * np.arange(len(profiles), dtype=np.int32)[:, None]
    low, high = profiles.take(index), profiles.take(index + 1)
    return low + (at - np.floor(at)) * (high - low)


def variant(head: Example, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the features and boundary of a head as it might have been."""
    uniform, (_, y, z) = random.uniform, RAYS.feet.T[..., None].astype(np.float32)
    profiles, boundary, fluid, grey = head.profiles, head.boundary[:, None].astype(np.float32), head.fluid, head.grey

    def sometimes(chance: float) -> bool:
        return random.random() < chance

    def field(length_mm: float = 40) -> np.ndarray:
        return smooth_field(RAYS.feet, length_mm, random)[:, None].astype(np.float32)

    def painted(
        start: np.ndarray, stop: np.ndarray, value: np.ndarray | float, share: np.ndarray | float
    ) -> np.ndarray:
        layer = expit(2 * (FINE_MM - start)) - expit(2 * (FINE_MM - stop))
        return profiles + share * layer * (value - profiles)

    vault = np.clip((z - 0.25 * np.minimum(y, 0) + uniform(0, 30)) / 20, 0, 1)
    if sometimes(0.8):  # another sequence. In an MPRAGE, CSF is nearly as dark as bone.
        fluid = uniform(0.08, 0.2) if sometimes(0.6) else uniform(0.2, 0.38)
        grey, bone = 1 - (1 - fluid) * uniform(0.25, 0.5), min(fluid * uniform(0.3, 0.9), 0.13)
        knots = [0, BONE, head.fluid, head.grey, 1, 3], [uniform(0, bone), bone, fluid, grey, 1, uniform(2, 6)]
        profiles = np.interp(profiles, *knots).astype(np.float32)
    if sometimes(0.85 if fluid < 0.25 else 0.4):  # dura and vessels show, or are enhanced
        middle, half = boundary + uniform(-1, 0.7), uniform(0.5, 1.1)
        level = uniform(0.3, 0.75) if sometimes(0.9) else uniform(0.8, 1.6)
        profiles = np.maximum(
            profiles, painted(middle - half, middle + half, level, (1 + 0.5 * field(15)).clip(0, 1.6))
        )
    if sometimes(0.6):  # fat is suppressed, or nearer to the coil
        profiles = profiles * (1 + expit(FINE_MM - boundary - 2) * (uniform(-0.45, 0.6) + 0.15 * field()))
    if sometimes(0.35):  # fatty marrow, or none
        start, level = boundary + uniform(0.7, 2.2) + 0.3 * field(), uniform(0.4, 1.3) if sometimes(0.75) else fluid / 2
        profiles = painted(start, start + uniform(2, 4), level, vault)
    source = np.broadcast_to(FINE_MM, profiles.shape)
    if sometimes(0.4):  # a thicker or thinner skull
        more = vault * (uniform(-1.5, 4) + 0.4 * field())
        source = source - more * np.clip(
            (source - boundary - uniform(0.5, 1.5)) / (uniform(3, 5) + np.maximum(more, 0)), 0, 1
        )
        profiles = read_at(profiles, source)
    shift = uniform(-0.4, 0.4) + 0.3 * field()  # the template's fit varies with the contrast
    if sometimes(0.55):  # atrophy: the template follows the brain, and CSF fills the gap
        shape = EVEN_SHRINKING if sometimes(0.65) else np.maximum(vault, uniform(0.1, 0.6)) * (1 + 0.25 * field())
        gap = uniform(0.3, 3.6) * np.maximum(shape, 0)
        shift = shift + uniform(0, 0.3) * gap
        start = np.minimum(uniform(-1.5, 1.2), boundary + 1)  # under the dura, or above it
        profiles = read_at(profiles, FINE_MM - np.clip(FINE_MM - start, 0, gap))
        profiles, boundary = painted(start, start + gap, fluid, 1), boundary + gap
    if sometimes(0.25):  # defacing, or a tight field of view
        direction = np.array([0, 1, -0.5]) if sometimes(0.6) else random.normal(size=3)
        along = RAYS.feet @ direction
        profiles = painted(
            boundary + uniform(1, 7), boundary + 99, 0, (along > np.quantile(along, uniform(0.6, 0.95)))[:, None]
        )
    if sometimes(0.35):
        profiles = ndimage.gaussian_filter1d(profiles, uniform(0.3, 0.9) / STEP_MM, axis=1)
    profiles = read_at(profiles, PROFILE_MM * uniform(0.95, 1.05) + shift) * (1 + 0.03 * field())
    profiles += uniform(0, 0.03) * random.standard_normal(profiles.shape, np.float32)
    return ray_features(RAYS, profiles, fluid + random.normal(0, 0.01), grey + random.normal(0, 0.02)), boundary - shift


def plain_features(head: Example) -> np.ndarray:
    return ray_features(RAYS, read_at(head.profiles, PROFILE_MM), head.fluid, head.grey)


def training_rows(head: Example, random: np.random.Generator) -> np.ndarray:
    """Return some rays of the head and of its variants: the features, and then the boundary."""
    plain = plain_features(head), head.boundary[:, None]
    variants = [plain, plain, plain, plain, *(variant(head, random) for _ in range(VARIANTS))]
    chosen = (random.choice(len(head.boundary), RAYS_EACH, replace=False) for _ in variants)
    return np.vstack([np.c_[x[rays], y[rays]] for (x, y), rays in zip(variants, chosen, strict=True)], dtype=np.float16)


def fit(rows: list[np.ndarray]) -> Network:
    table = np.vstack(rows)
    return train(table[:, :-1], table[:, -1:], WIDTHS, lambda found, true: np.clip(found - true, -1.5, 1.5), EPOCHS)


def error_percent(network: Network, head: Example) -> float:
    found, true = (
        RAYS.enclosed_ml(head.template_to_scan, mm) for mm in (network(plain_features(head))[:, 0], head.boundary)
    )
    return 100 * np.log(found / true)


def main() -> None:
    folder, random, heads = parse_folder(__doc__), np.random.default_rng(0), []
    volumes = pd.read_csv(folder / "derivatives/icv.tsv", sep="\t", index_col=0).loc[people(folder)]
    wanted = volumes["reference_ml"] * (volumes["dlmuse_ml"] / volumes["reference_ml"]).median()
    for person, wanted_ml in wanted.items():
        scan, labels = read_person(folder, person)
        prepared = prepare(scan)
        heads.append(example(prepared.corrected, prepared.contrast, prepared.rough, labels, wanted_ml))
    network = fit([training_rows(head, random) for index, head in enumerate(heads) if index % SET_ASIDE])
    save_network("intracranial", network)
    errors = np.array([error_percent(network, head) for head in heads[::SET_ASIDE]])
    print(f"SD of the log ratio: {errors.std(ddof=1):.2f}%; worst {np.abs(errors - np.median(errors)).max():.1f}%")


if __name__ == "__main__":
    main()
