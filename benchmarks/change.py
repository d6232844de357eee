"""Change between visits: the error on rescans, how much of a known change is seen, strangers and cost.

    python -m benchmarks.change rescans ../shared/data/miccai2012
    python -m benchmarks.change heads T1W [T1W ...]
    python -m benchmarks.change strangers OUTPUT_DIR
    python -m benchmarks.change simulated

`rescans` puts each known change into the second of two real scans. `heads` makes both visits from one whole head.
`strangers` takes the participant level's results of a study with one scan a person. `simulated` follows the
simulator's patients, whose atrophy turns tissue into CSF and moves nothing.
"""

import argparse
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from nibabel.nifti1 import Nifti1Image

from benchmarks.known_change import new_pose, rescanned, shrinking, true_percent, warped
from bids_app.anatomy.outputs.stored import StoredAnatomy
from bids_app.api.change import measure_change
from bids_app.api.scans import T1wResult, measure_t1w
from bids_app.change.pipeline import measure_pair
from bids_app.change.scans import VisitScan
from bids_app.derivatives.records import find_records
from bids_app.derivatives.regions import read_values
from bids_app.imaging.filters import gaussian
from bids_app.imaging.resample import resample
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume, scaling
from bids_app.io.images import read_volume
from bids_app.quantities import VOLUME
from bids_app.simulate.head import make_head
from bids_app.simulate.people import PlannedVisit
from bids_app.simulate.scanner import Site, scan_t1w
from bids_app.templates.structures import LABELS, both_sides, labels_of

HIPPOCAMPI = {"left_hippocampus": 48, "right_hippocampus": 47}  # Neuromorphometrics' numbers
VENTRICLES = {"left_lateral_ventricle": 52, "right_lateral_ventricle": 51}
BLUR_MM, GAMMA, STRANGERS, LOSSES, PATIENTS = 1.0, 1.25, 50, 5, 4
SHOWN = ["brain", "cortical_gm", *HIPPOCAMPI, *VENTRICLES]


def measured(image: Volume) -> T1wResult:
    return measure_t1w(Nifti1Image(image.data, image.affine))


def change(first: T1wResult, second: T1wResult) -> pd.DataFrame:
    return measure_change([first, second], [0, 1]).table.set_index("name")


def show_unchanged(title: str, table: pd.DataFrame, scan: T1wResult) -> None:
    median = table.percent[scan.volumes.index].abs().median()
    beyond = (table.percent.abs() / table.noise_percent).dropna() > 1
    named = ", ".join(f"{name} {table.percent[name]:+.2f}" for name in SHOWN)
    print(f"{title}: {named}; median region {median:.2f}; {beyond.sum()} of {len(beyond)} beyond noise", flush=True)


def show_seen(title: str, table: pd.DataFrame, unchanged: pd.DataFrame, truths: dict[str, float]) -> None:
    """Print the share of each true change that is seen: as it is, and less the pair's own difference."""
    for name, truth in truths.items():
        row = table.loc[name]
        net = 100 * ((100 + row.percent) / (100 + unchanged.percent[name]) - 1)
        seen = f"seen {row.percent / truth:.2f}, net {net / truth:.2f}"
        print(f"  {title}: {name} {truth:+.2f}%, {seen}; noise {row.noise_percent:.1f}", flush=True)


def known_changes(image: Volume, manual: Volume) -> Iterator[tuple[str, Transform, dict[str, float]]]:
    for title, numbers, loss in (
        *((f"hippocampi {percent}% smaller", HIPPOCAMPI, percent / 100) for percent in (3, 5, 10)),
        ("ventricles 5% larger", VENTRICLES, -0.05),
    ):
        warp = shrinking(manual.with_data(loss * np.isin(manual.data, list(numbers.values()))), BLUR_MM)
        yield title, warp, {name: true_percent(warp, manual.with_data(manual.data == n)) for name, n in numbers.items()}
    centre = image.grid.centre
    yield "brain 1% smaller", Transform(scaling(0.99 ** (-1 / 3), centre - centre * 0.99 ** (-1 / 3))), {"brain": -1.0}


def rescans(folder: Path) -> None:
    for path in sorted(folder.glob("sub-*/ses-2/anat/*_T1w.nii.gz")):
        person, image = path.parents[2].name, read_volume(path)
        earlier = read_volume(next(folder.glob(f"{person}/ses-1/anat/*_T1w.nii.gz")))
        first = measured(earlier)
        start = time.process_time()
        second = measured(image)
        scan_seconds = time.process_time() - start
        unchanged = change(first, second)
        show_unchanged(person, unchanged, first)
        start = time.process_time()
        back = change(second, first)
        print(f"  CPU seconds: {time.process_time() - start:.1f} for the pair, {scan_seconds:.1f} for one scan")
        print(
            f"  the other order: {((1 + back.percent / 100) * (100 + unchanged.percent) - 100).abs().max():.4f} at most"
        )
        show_unchanged(f"  with a gamma of {GAMMA}", change(first, measured(image.with_data(image.data**GAMMA))), first)
        manual = read_volume(next(folder.glob(f"derivatives/manual/{person}/ses-2/**/*_dseg.nii.gz")), np.int16)
        for title, warp, truths in known_changes(image, manual):
            last = measured(warped(image, warp))
            show_seen(title, table := change(first, last), unchanged, truths)
            if "10%" in title:
                show_ring(unchanged, change(second, last), table)


def show_ring(first_step: pd.DataFrame, second_step: pd.DataFrame, whole: pd.DataFrame) -> None:
    """Print how far three separate pairs disagree. A table of three visits spreads that over them, and has none."""
    gap = ((100 + first_step.percent) * (100 + second_step.percent) / (100 + whole.percent) - 100).abs()
    worst = gap[SHOWN].max()
    print(f"  three separate pairs: brain {gap.brain:.3f}, main measures {worst:.2f}, any {gap.max():.2f}")


def atrophy(scan: T1wResult) -> Iterator[tuple[str, Volume, dict[str, Volume]]]:
    """Yield losses within a skull that stays, with the tissue that each is judged in. Fluid nearby takes the room."""
    found = scan.anatomy
    labels, brain = found.labels, found.gm.with_data(found.gm.data + found.wm.data)
    cortex = brain.with_data(found.gm.data * np.isin(labels.data, labels_of("cortex")))
    fluid = found.csf.data * (labels.data == LABELS["extraventricular_csf"])

    def made_up(loss: np.ndarray) -> Volume:
        around, room = (gaussian(data, 8.0 / labels.grid.spacing) for data in (loss, fluid))
        gain = fluid * np.minimum(around / np.maximum(room, 0.01), 0.3)
        return brain.with_data(loss - gain * (loss.sum() / gain.sum()))

    sides = {name: labels.with_data(labels.data == LABELS[name]) for name in HIPPOCAMPI}
    yield "hippocampi 5% smaller", labels.with_data(0.05 * np.isin(labels.data, both_sides("hippocampus"))), sides
    yield "brain 1% smaller", made_up(0.01 * brain.data), {"brain": brain}
    yield "cortex 3% thinner", made_up(0.03 * cortex.data), {"cortical_gm": cortex, "brain": brain}


def heads(paths: list[Path]) -> None:
    random = np.random.default_rng(0)
    for number, path in enumerate(paths):
        image = read_volume(path)
        scan = measured(image)
        white = float(np.median(resample(image, scan.anatomy.wm.grid).data[scan.anatomy.wm.data > 0.95]))

        def visit(
            warp: Transform, stretch: tuple[float, ...] = (1, 1, 1), image: Volume = image, white: float = white
        ) -> T1wResult:
            return measured(rescanned(warped(image, warp.after(new_pose(image, random, stretch))), white, random))

        first = visit(Transform())
        stretched = change(first, visit(Transform(), tuple(np.roll([1.01, 1, 1], number))))
        show_unchanged(f"{path.name}, 1% longer along axis {number % 3}", stretched, first)
        for title, loss, shares in atrophy(scan):
            warp = shrinking(loss, BLUR_MM)
            truths = {name: true_percent(warp, share) for name, share in shares.items()}
            show_seen(title, change(first, visit(warp)), stretched.assign(percent=0.0), truths)


def strangers(output_dir: Path) -> None:
    records = [record for record in find_records(output_dir) if record.usable]
    sizes = {record: read_values(record.prefix, VOLUME)["volume_ml"]["icv"] for record in records}
    records.sort(key=sizes.__getitem__)
    neighbours = sorted(pairwise(records), key=lambda two: sizes[two[1]] / sizes[two[0]])[:STRANGERS]

    def read(prefix: Path) -> VisitScan:
        stored = StoredAnatomy(prefix)
        return VisitScan(stored.corrected, stored.labels, stored.template_to_scan, stored.qc["SkullStripped"])

    pairs = [measure_pair(read(one.prefix), read(other.prefix)) for one, other in neighbours]
    likeness = [pair.likeness for pair in pairs]
    refused = sum(not pair.measured for pair in pairs)
    print(
        f"{refused} of {len(pairs)} pairs of strangers refused; likeness {min(likeness):.2f} to {max(likeness):.2f}",
        flush=True,
    )
    random = np.random.default_rng(0)
    for record in records[:: len(records) // LOSSES][:LOSSES]:
        stored = StoredAnatomy(record.prefix)
        image, ventricles = stored.corrected, np.isin(stored.labels.data, labels_of("ventricle"))
        loss = 0.1 * (stored.gm.data + stored.wm.data) - 0.5 * ventricles
        warp = shrinking(stored.gm.with_data(loss), 2 * BLUR_MM).after(new_pose(image, random))
        later = measured(rescanned(warped(image, warp), np.median(stored.brain.data[stored.wm.data > 0.95]), random))
        pair = measure_pair(read(record.prefix), VisitScan.of(later.anatomy))
        print(
            f"{record.stem} after a 10% loss of brain: likeness {pair.likeness:.2f}, refused {not pair.measured}",
            flush=True,
        )


def simulated() -> None:
    names = ["brain", "cortical_gm", "temporal_gm", "hippocampus", "left_lateral_ventricle"]
    names.append("left_inferior_lateral_ventricle")
    for voxel_mm in (1.0, 2.0):
        true, seen = [], []
        for number in range(1, PATIENTS + 1):
            scans, truths = [], []
            for session, years in ((1, 0.0), (2, 2.0)):
                visit = PlannedVisit(0, number, "AD", "F", 0, 70 + years, 1.0, session, years)
                head = make_head(visit, voxel_mm, random := visit.passing())
                scans.append(measured(scan_t1w(head, Site.numbered(0), random)))
                truths.append(pd.Series(head.truth()[0])[names])
            true.append(100 * (truths[1] / truths[0] - 1))
            seen.append(change(*scans).percent[names])
        print(f"{voxel_mm:g} mm, the share seen: {(sum(seen) / sum(true)).round(2).to_dict()}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("rescans", "heads", "strangers", "simulated"))
    parser.add_argument("paths", type=Path, nargs="*")
    arguments = parser.parse_args()
    if arguments.part == "simulated":
        simulated()
    elif arguments.part == "heads":
        heads(arguments.paths)
    else:
        (rescans if arguments.part == "rescans" else strangers)(arguments.paths[0])


if __name__ == "__main__":
    main()
