"""Who is in a simulated cohort, and what age and disease have done to each brain.

The figures are round numbers of a plausible size. None was fitted to data.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bids_app.templates.structures import LOBES, STRUCTURES

YOUNGEST, OLDEST = 55.0, 85.0  # years, at the first session, in every group
FOLLOW_UP_YEARS = (1.0, 2.0)  # from each visit to the next
ICV_ML, ICV_SPREAD = {"F": 1380.0, "M": 1540.0}, 0.07
SEVERITY_SPREAD = 0.45  # around 1, so that mild patients overlap with controls
PROGRESSION_PER_YEAR = 0.12  # of severity
MOST_LOSS, MOST_VENTRICLE_GROWTH = 0.6, 5.0
GREY_FLOW, WHITE_FLOW = 62.0, 21.0  # mL/100 g/min at the youngest age
FLOW_FALL_PER_YEAR, FLOW_SPREAD = 0.006, 0.13

# The share of grey matter that is lost at the youngest age, its yearly rise, and its spread between people.
AGEING = {"cortex": (0.05, 0.004, 0.015), "hippocampus": (0.08, 0.004, 0.04), "amygdala": (0.05, 0.003, 0.03)}
# What a severity of 1 takes, as a share. A structure's own name comes before its lobe's.
ATROPHY = {
    "CN": {},
    "AD": {"hippocampus": 0.20, "amygdala": 0.17, "entorhinal": 0.20, "temporal": 0.10, "parietal": 0.04},
    "FTD": {"frontal": 0.14, "insula": 0.12, "temporal": 0.04, "hippocampus": 0.06, "amygdala": 0.08},
}
HYPOPERFUSION = {
    "CN": {},
    "AD": {
        "posterior_cingulate": 0.28, "isthmus_cingulate": 0.28, "precuneus": 0.26, "postcentral": 0.04,
        "parietal": 0.20, "temporal": 0.08, "hippocampus": 0.08,
    },
    "FTD": {"precentral": 0.06, "paracentral": 0.06, "frontal": 0.24, "insula": 0.18, "temporal": 0.05},
}  # fmt: skip


@dataclass(frozen=True)
class StudyPlan:
    """The options of `morphoflow-simulate` that decide what is written."""

    controls: int
    patients: int
    ftd: int = 0
    follow_up: int = 0
    visits: int = 2  # of those who return
    sites: int = 1
    voxel_mm: float = 2.0
    effect: float = 1.0
    seed: int = 0
    anat_only: bool = False


@dataclass(frozen=True)
class PlannedVisit:
    """One person at one session."""

    seed: int
    number: int  # from 1
    group: str
    sex: str
    site: int  # from 0
    age: float
    effect: float
    session: int = 1
    years: float = 0.0  # since the first session

    def lasting(self, stream: int) -> np.random.Generator:
        """Return a generator whose numbers are the same at each of this person's sessions."""
        return np.random.default_rng([self.seed, self.number, 0, stream])

    def passing(self) -> np.random.Generator:
        """Return a generator of numbers for this session alone."""
        return np.random.default_rng([self.seed, self.number, self.session])


@dataclass(frozen=True, eq=False)
class Brain:
    """The atrophy and flow of one person's brain. The arrays have a value for each of `STRUCTURES`."""

    icv_ml: float  # before the random change of shape
    ventricle_growth: float  # times the template's share of the intracranial mask
    loss: np.ndarray  # the share that has turned to fluid
    flow: np.ndarray  # mL/100 g/min


def recruit(design: StudyPlan) -> list[PlannedVisit]:
    """Plan the visits of controls, then AD, then FTD. Sex and site take turns, and those who return
    are spread evenly.
    """
    groups = ["CN"] * design.controls + ["AD"] * design.patients + ["FTD"] * design.ftd
    returning = {(2 * n + 1) * len(groups) // (2 * design.follow_up) for n in range(design.follow_up)}
    visits = []
    for index, group in enumerate(groups):
        first = PlannedVisit(
            design.seed, index + 1, group, "FM"[index % 2], index // 2 % design.sites, 0.0, design.effect
        )
        random = first.lasting(0)
        age, years = round(random.uniform(YOUNGEST, OLDEST), 1), 0.0
        visits.append(replace(first, age=age))
        for session in range(2, design.visits + 1) if index in returning else ():
            years = round(years + random.uniform(*FOLLOW_UP_YEARS), 1)
            visits.append(replace(first, age=round(age + years, 1), session=session, years=years))
    return visits


def brain_of(visit: PlannedVisit) -> Brain:
    """Draw a person's brain.

    Every group draws the same numbers, so with no effect a patient is the control they would be.
    """
    random, aged = visit.lasting(1), visit.age - YOUNGEST
    shared, *own = random.standard_normal(3)
    strength = visit.effect * (visit.group != "CN")
    atrophy, hypoperfusion = (
        strength * (max(1 + SEVERITY_SPREAD * (0.7 * shared + 0.7 * part), 0) + PROGRESSION_PER_YEAR * visit.years)
        for part in own
    )
    left_bias = random.normal(0, 0.15)
    sides = np.array([1 + left_bias if s.name.startswith("left") else 1 - left_bias for s in STRUCTURES])
    loss = _healthy_loss(aged, random) + atrophy * sides * by_structure(ATROPHY[visit.group])
    spared = 1 - hypoperfusion * sides * by_structure(HYPOPERFUSION[visit.group])
    ventricles = np.exp(0.2 + 0.027 * aged + random.normal(0, 0.25) + 0.25 * atrophy)
    return Brain(
        icv_ml=ICV_ML[visit.sex] * random.lognormal(0, ICV_SPREAD),
        ventricle_growth=float(np.clip(ventricles, 1, MOST_VENTRICLE_GROWTH)),
        loss=np.clip(loss, 0, MOST_LOSS),
        flow=_healthy_flow(aged, random) * np.maximum(spared, 1 - MOST_LOSS),
    )


def _healthy_loss(aged: float, random: np.random.Generator) -> np.ndarray:
    lost = {name: start + rise * aged + random.normal(0, spread) for name, (start, rise, spread) in AGEING.items()}
    lost |= {lobe: lost["cortex"] + random.normal(0, 0.015) for lobe in LOBES}
    loss = by_structure(lost)
    return loss + (loss != 0) * random.normal(0, 0.015, len(loss))


def _healthy_flow(aged: float, random: np.random.Generator) -> np.ndarray:
    by_kind = dict.fromkeys(("cortex", "deep_grey", "cerebellar_grey"), GREY_FLOW) | {"white": WHITE_FLOW}
    whole = (1 - FLOW_FALL_PER_YEAR * aged) * random.lognormal(0, FLOW_SPREAD)
    regional = by_structure({lobe: random.normal(0, 0.05) for lobe in LOBES}) + random.normal(0, 0.04, len(STRUCTURES))
    return by_structure(by_kind) * whole * np.exp(regional)


def by_structure(values: Mapping[str, float]) -> np.ndarray:
    """Look up a value for each of `STRUCTURES`: by its name without the side, else by its lobe or kind, else zero."""
    keys = ((s.name.removeprefix("left_").removeprefix("right_"), s.lobe or "", s.kind) for s in STRUCTURES)
    return np.array([next((values[key] for key in choices if key in values), 0.0) for choices in keys])
