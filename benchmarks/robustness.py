"""How the T1w path copes with difficult scans, and whether it measures a known loss of tissue.

    python -m benchmarks.robustness T1W [T1W ...] [--only WORD ...] [--manual DSEG ...]

Each scan is a real whole head. Prints a Markdown table with a column for each. `--manual` gives each scan's labels by
Neuromorphometrics, whose hippocampi then shrink in place of ours.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import distortions
from benchmarks.distortions import Subject
from bids_app.anatomy.pipeline import measure_anatomy
from bids_app.imaging.volume import Volume, scaling
from bids_app.io.images import read_volume
from tests.heads import dice

MANUAL_HIPPOCAMPI = (48, 47)


def change(s: Subject, volumes: dict[str, float], name: str) -> float:
    return 100 * (volumes[name] / s.clean.volumes_ml[name] - 1)


def difficult(make: Callable[[Subject], Volume], s: Subject) -> str:
    volumes = measure_anatomy(make(s)).volumes_ml
    return " / ".join(f"{change(s, volumes, name):+.1f}" for name in ("total_gm", "hippocampus", "icv"))


def atrophy(shrink: Callable, factor: float, s: Subject) -> str:
    region = s.hippocampi
    scan, left = shrink(s, region, factor)
    true_change = 100 * (left.sum() / region.sum() - 1)
    return f"{change(s, measure_anatomy(scan).volumes_ml, 'hippocampus') / true_change:.2f} of {-true_change:.0f}%"


def smaller_brain(s: Subject) -> str:
    scans = (distortions.with_smaller_brain(s, 0.92, with_dura) for with_dura in (False, True))
    return " / ".join(f"{change(s, measure_anatomy(scan).volumes_ml, 'icv'):+.1f}" for scan in scans)


def larger_head(s: Subject) -> str:
    icv = measure_anatomy(Volume(s.scan.data, scaling(1.05) @ s.scan.affine)).volumes_ml["icv"]
    return f"{change(s, {'icv': icv / 1.05**3}, 'icv'):+.1f}"


def wide_ventricles(s: Subject) -> str:
    region = s.labelled("lateral_ventricle")
    scan, wide = distortions.warped(s, region, 3.0)
    found, truth = Subject(scan, measure_anatomy(scan)).labelled("lateral_ventricle"), wide > 0.5
    return f"{dice(found, truth):.2f} at {truth.sum() / region.sum():.1f} times"


def lesions(s: Subject) -> str:
    scan, painted = distortions.with_lesions(s)
    found = measure_anatomy(scan)
    as_grey = (found.gm.placed_on(scan.grid).data - s.clean.gm.placed_on(scan.grid).data)[painted].mean()
    caudate = np.mean([change(s, found.volumes_ml, f"{side}_caudate") for side in ("left", "right")])
    return f"{100 * as_grey:.0f}% of {painted.sum() * scan.grid.voxel_ml:.0f} mL / {caudate:+.1f}"


CHECKS: dict[str, Callable[[Subject], str]] = {
    **{f"{name}: GM / hippocampus / ICV, %": partial(difficult, make) for name, make in distortions.DIFFICULT.items()},
    **{
        f"Hippocampal atrophy, {name}: measured over true loss, for {1 - factor:.0%}": partial(atrophy, shrink, factor)
        for name, shrink in (("smooth warp", distortions.warped), ("edge to CSF", distortions.eroded))
        for factor in (0.9, 0.75)
    },
    "Brain 8% smaller within the skull, without / with its dura: ICV, %": smaller_brain,
    "Head 16% larger: error of ICV, %": larger_head,
    "Wide ventricles: Dice": wide_ventricles,
    "Lesions: taken as grey matter / caudate, %": lesions,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scans", type=Path, nargs="+")
    parser.add_argument("--only", nargs="+", default=[""], help="run the checks whose names hold one of these")
    parser.add_argument("--manual", type=Path, nargs="+", help="the manual labels of each scan")
    arguments = parser.parse_args()
    scans = [read_volume(path).reoriented() for path in arguments.scans]
    subjects = [Subject(scan, measure_anatomy(scan)) for scan in scans]
    for subject, path in zip(subjects, arguments.manual, strict=True) if arguments.manual else ():
        subject.hippocampi = np.isin(read_volume(path, np.int16).reoriented().data, MANUAL_HIPPOCAMPI)
    print("| Check |", " | ".join(path.name.split("_")[0] for path in arguments.scans), "|")
    print("|---" * (len(scans) + 1) + "|")
    for name, check in CHECKS.items():
        if any(word in name for word in arguments.only):
            print(f"| {name} |", " | ".join(check(subject) for subject in subjects), "|", flush=True)


if __name__ == "__main__":
    main()
