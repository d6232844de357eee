"""Which feature sets meet which designs and folds, and what has to be skipped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bids_app.classification.analysis import Trial
from bids_app.classification.contrasts import Contrast, Grouping, make_groupings, too_small
from bids_app.classification.features import BASELINE_SET, ON_EVERYONE, FeatureSet, People
from bids_app.classification.folds import FOLDS, REPEATS, Fold, make_folds
from bids_app.classification.sites import comparable

MAX_LOST_TO_FLOW = 0.2  # if a larger share has no flow, grey matter is also classified on everyone
SMALL_GROUP = 10
MOST_NAMED_SITES = 8
MAX_PEOPLE = 10_000  # in one contrast: time and memory grow with the square of the number
WORKER_MB = 300  # a process with its libraries and a few images
PERMUTATION_BYTES = 20  # for each person: a label, and a coefficient in two precisions
MIN_MEM_MB = 700  # nothing runs in less, whatever is asked


@dataclass(eq=False)
class Plan:
    """The classifiers to fit and to validate.

    `jobs` pairs each feature set with its groupings; `notes` are for the user, and `alerts` tell what may mislead.
    """

    jobs: list[tuple[FeatureSet, Grouping]] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    alerts: list[str] = field(default_factory=list)


def drop_small(signs: dict[Contrast, np.ndarray], notes: list[str], what: str = "") -> dict[Contrast, np.ndarray]:
    """Return the contrasts that can be cross-validated. The reason for each other is added to `notes`."""
    reasons = {contrast: too_small(contrast, own) for contrast, own in signs.items()}
    notes += [f"Skipped {what}{contrast.name}: {reason}." for contrast, reason in reasons.items() if reason]
    return {contrast: own for contrast, own in signs.items() if not reasons[contrast]}


def drop_large(
    signs: dict[Contrast, np.ndarray],
    notes: list[str],
    needs_mb: Callable[[np.ndarray], int],
    mem_mb: int,
    used_mb: int,
) -> dict[Contrast, np.ndarray]:
    """Return the contrasts that one worker has the memory for. The reason for each other is added to `notes`."""
    kept = {}
    for contrast, own in signs.items():
        people, needed = np.count_nonzero(own), used_mb + needs_mb(own)
        if people > MAX_PEOPLE:
            notes.append(f"Skipped {contrast.name}: its {people} people are over the limit of {MAX_PEOPLE}.")
        elif needed > max(mem_mb, MIN_MEM_MB):
            notes.append(f"Skipped {contrast.name}: its {people} people need --mem-mb {needed} or more.")
        else:
            kept[contrast] = own
    return kept


def task_megabytes(signs: np.ndarray, has_flow: bool, permutations: int) -> int:
    """Return a worker's least memory in MB: that of the test against chance, or of a map of p values."""
    people, machines = int(np.count_nonzero(signs)), 4 if has_flow else 1
    matrices = (FOLDS * machines + 1) * 8 * people**2
    return WORKER_MB + max(matrices, PERMUTATION_BYTES * permutations * people) // 2**20


def make_plan(
    feature_sets: Sequence[FeatureSet],
    signs: dict[Contrast, np.ndarray],
    has_flow: np.ndarray,
    people: People,
    schemes: Sequence[str],
    seed: int,
    repeats: int = REPEATS,
) -> Plan:
    """Pair each feature set with each grouping and its folds.

    A set takes only the people who have half of its features.
    Sets that have flow, and their namesakes from other sources, take only the people who have it.
    """
    plan = Plan()
    with_flow = {features.name for features in feature_sets if "cbf" in features.channels}
    flow_signs = {contrast: own * has_flow for contrast, own in signs.items()} if with_flow else {}
    flow_signs = drop_small(flow_signs, plan.notes, "the blood flow of ")
    lost = {contrast: 1 - has_flow[own != 0].mean() for contrast, own in signs.items()}
    everyone, flow_groupings = list(make_groupings(signs)), list(make_groupings(flow_signs))
    no_flow = list(make_groupings({contrast: own for contrast, own in signs.items() if contrast not in flow_signs}))
    also_everyone = list(make_groupings({one: signs[one] for one in flow_signs if lost[one] > MAX_LOST_TO_FLOW}))
    imaged = {features.name for features in feature_sets} - {BASELINE_SET}
    for features in feature_sets:
        if features.name in with_flow or (features.name == BASELINE_SET and imaged == with_flow):
            grey = features.without_flow()
            plan.jobs += [(features, grouping) for grouping in flow_groupings] + [
                (grey, grouping) for grouping in no_flow
            ]
            plan.jobs += [(replace(grey, name=grey.name + ON_EVERYONE), grouping) for grouping in also_everyone]
        else:
            plan.jobs += [(features, grouping) for grouping in everyone]
    plan.jobs = [job for whole in plan.jobs for job in _on_the_measured(*whole, plan.notes)]
    for scheme in schemes:
        groupings = dict.fromkeys(grouping for _, grouping in plan.jobs)
        made = {grouping: make_folds(scheme, grouping.classes, people, seed, repeats) for grouping in groupings}
        folds = {
            grouping: own for grouping, own in made.items() if _compares_every_pair(scheme, grouping, own, plan.notes)
        }
        plan.trials += [Trial(*job, scheme, folds[job[1]]) for job in plan.jobs if job[1] in folds]
    plan.notes += [
        f"{contrast.name} has a group of fewer than {SMALL_GROUP}: its results are very uncertain."
        for contrast, own in signs.items()
        if min((own > 0).sum(), (own < 0).sum()) < SMALL_GROUP
    ]
    compared = (
        (contrast, grouping.signs(contrast))
        for features, grouping in plan.jobs
        for contrast in grouping.pairs
        if features.preprocessing.correct_sites
    )
    plan.alerts += dict.fromkeys(filter(None, (_one_group_sites(*pair, people) for pair in compared)))
    return plan


def _on_the_measured(features: FeatureSet, grouping: Grouping, notes: list[str]) -> list[tuple[FeatureSet, Grouping]]:
    """Leave out of a job whoever lacks most of its features, and would be classified by the mean alone."""
    measured = features.measured_in(len(grouping.classes))
    if measured[grouping.classes >= 0].all():
        return [(features, grouping)]
    signs = {contrast: grouping.signs(contrast) * measured for contrast in grouping.pairs}
    return [(features, own) for own in make_groupings(drop_small(signs, notes, f"{features.name} for "))]


def _one_group_sites(contrast: Contrast, signs: np.ndarray, people: People) -> str:
    """Say which sites have one side of the contrast only, and what follows from that. It is empty if there is none."""
    mixed = comparable(signs, people.scanner)[signs != 0]
    names = [name or "unknown" for name in np.setxor1d(people.scanner[signs > 0], people.scanner[signs < 0]).tolist()]
    if not names:
        return ""
    listed = ", ".join(names[:MOST_NAMED_SITES]) + ", and more" * (len(names) > MOST_NAMED_SITES)
    sites = f"site {listed} has" if len(names) == 1 else f"{len(names)} sites ({listed}) have"
    start = f"In {contrast.name}, {sites} one group only, so a site's offset cannot be told from the disease."
    if not mixed.any():
        return f"{start} No site is corrected, and the classifiers may be telling scanners apart."
    return (
        f"{start} Those {np.count_nonzero(~mixed)} of {len(mixed)} people get no offset, and are tested but not "
        "learnt from. Their scanner may move their scores, and the performance with them."
    )


def _compares_every_pair(scheme: str, grouping: Grouping, folds: list[Fold], notes: list[str]) -> bool:
    tested = np.concatenate([fold.test for fold in folds] or [np.zeros(0, int)])
    names = ", ".join(contrast.name for contrast in grouping.pairs)
    present = [set(grouping.classes[fold.left_out].tolist()) for fold in folds]
    if not all(any(set(pair) <= own for own in present) for pair in grouping.pairs.values()):
        notes.append(f"Skipped --cv {scheme} for {names}: no site that can be left out has both groups.")
        return False
    for contrast, pair in grouping.pairs.items():
        unpaired = [fold.test for fold, own in zip(folds, present, strict=True) if not set(pair) <= own]
        if count := sum(np.count_nonzero(grouping.signs(contrast)[test]) for test in unpaired):
            notes.append(
                f"Under --cv {scheme}, {count} people of {contrast.name} get a prediction but count in no metric: "
                "their site has nobody of the other group to compare them with."
            )
    if scheme == "site" and (untested := int((grouping.classes >= 0).sum()) - len(tested)):
        notes.append(
            f"--cv site does not test {untested} people of {names}: they have no site, or it cannot be spared."
        )
    return True
