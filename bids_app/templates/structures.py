"""The structures that are labelled, by FreeSurfer's numbers, and the regions that tables sum them into."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["cortex", "deep_grey", "cerebellar_grey", "white", "ventricle", "csf"]
SIDES = ("left", "right")


@dataclass(frozen=True)
class Structure:
    label: int
    name: str
    kind: Kind
    lobe: str | None = None


# DKT parcels by lobe, as on FreeSurfer's CorticalParcellation page. Add 1000 for left and 2000 for right.
PARCELS = {
    "frontal": {
        "caudal_middle_frontal": 3, "lateral_orbitofrontal": 12, "medial_orbitofrontal": 14, "paracentral": 17,
        "pars_opercularis": 18, "pars_orbitalis": 19, "pars_triangularis": 20, "precentral": 24,
        "rostral_middle_frontal": 27, "superior_frontal": 28,
        "caudal_anterior_cingulate": 2, "rostral_anterior_cingulate": 26,
    },
    "temporal": {
        "entorhinal": 6, "fusiform": 7, "inferior_temporal": 9, "middle_temporal": 15, "parahippocampal": 16,
        "superior_temporal": 30, "transverse_temporal": 34,
    },
    "parietal": {
        "inferior_parietal": 8, "postcentral": 22, "precuneus": 25, "superior_parietal": 29, "supramarginal": 31,
        "isthmus_cingulate": 10, "posterior_cingulate": 23,
    },
    "occipital": {"cuneus": 5, "lateral_occipital": 11, "lingual": 13, "pericalcarine": 21},
    None: {"insula": 35},
}  # fmt: skip
LOBES = tuple(lobe for lobe in PARCELS if lobe)

_PAIRED: dict[str, tuple[int, int, Kind]] = {
    "hippocampus": (17, 53, "deep_grey"),
    "amygdala": (18, 54, "deep_grey"),
    "thalamus": (10, 49, "deep_grey"),
    "caudate": (11, 50, "deep_grey"),
    "putamen": (12, 51, "deep_grey"),
    "pallidum": (13, 52, "deep_grey"),
    "accumbens": (26, 58, "deep_grey"),
    "ventral_diencephalon": (28, 60, "white"),
    "lateral_ventricle": (4, 43, "ventricle"),
    "inferior_lateral_ventricle": (5, 44, "ventricle"),
    "cerebral_white_matter": (2, 41, "white"),
    "cerebellum_cortex": (8, 47, "cerebellar_grey"),
    "cerebellum_white_matter": (7, 46, "white"),
}

STRUCTURES: tuple[Structure, ...] = (
    *(
        Structure(label, f"{side}_{name}", kind)
        for name, (left, right, kind) in _PAIRED.items()
        for side, label in zip(SIDES, (left, right), strict=True)
    ),
    Structure(14, "third_ventricle", "ventricle"),
    Structure(15, "fourth_ventricle", "ventricle"),
    Structure(16, "brainstem", "white"),
    Structure(24, "extraventricular_csf", "csf"),
    *(
        Structure(base + number, f"{side}_{name}", "cortex", lobe)
        for side, base in zip(SIDES, (1000, 2000), strict=True)
        for lobe, parcels in PARCELS.items()
        for name, number in parcels.items()
    ),
)
LABELS = {structure.name: structure.label for structure in STRUCTURES}
LABEL_LIMIT = max(LABELS.values()) + 1


def labels_of(*kinds: Kind) -> tuple[int, ...]:
    return tuple(structure.label for structure in STRUCTURES if structure.kind in kinds)


def both_sides(name: str) -> tuple[int, ...]:
    return tuple(LABELS[f"{side}_{name}"] for side in SIDES)


def _lobe(lobe: str, side: str = "") -> tuple[int, ...]:
    return tuple(s.label for s in STRUCTURES if s.lobe == lobe and s.name.startswith(side))


REGIONS: dict[str, tuple[int, ...]] = {
    "cortical_gm": labels_of("cortex"),
    "hippocampus": both_sides("hippocampus"),
    "temporal_gm": _lobe("temporal"),
    **{f"{side}_{lobe}_gm": _lobe(lobe, side) for lobe in LOBES for side in SIDES},
    **{
        f"{side}_cerebellum": (LABELS[f"{side}_cerebellum_cortex"], LABELS[f"{side}_cerebellum_white_matter"])
        for side in SIDES
    },
    **{name: (label,) for name, label in LABELS.items()},
}
