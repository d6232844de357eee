"""The study template against Bron's pairwise construction, on the first six T1w results of a participant run.

python -m benchmarks.classification_study OUTPUT_DIR

The paper maps each scan into the study's space by the mean of its registrations to every scan. A point of our study
space, taken to a scan by our transform and back by the paper's, should return to where it began. About 3 minutes.
"""

import argparse
from pathlib import Path

import numpy as np

from bids_app.anatomy.outputs.stored import StoredAnatomy
from bids_app.classification.run.voxels import Images
from bids_app.cohort.cohort import Observation
from bids_app.cohort.inputs import stripped_brain
from bids_app.derivatives.records import find_records
from bids_app.imaging.volume import apply_matrix
from bids_app.registration.study import pose
from tests.registration.brains import register

SCANS = 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_dir", type=Path)
    folder = parser.parse_args().output_dir
    records = [one for one in find_records(folder) if one.datatype == "anat" and one.status != "fail"][:SCANS]
    scans = [
        Observation(record.participant, stems={"T1w": str(record.prefix.relative_to(folder))}) for record in records
    ]
    images = Images(folder, scans, np.zeros(len(scans), bool), (), folder, lambda tasks, _: (task() for task in tasks))
    space = images.study_space(np.arange(len(scans)))
    points = apply_matrix(space.mask.affine, np.argwhere(space.mask.data))
    anatomies = [StoredAnatomy(record.prefix) for record in records]
    brains = [stripped_brain(anatomy) for anatomy in anatomies]
    uprights = [np.linalg.inv(pose(anatomy.template_to_scan, space.mask.grid)) for anatomy in anatomies]

    print("| Scan | Mean distance over grey matter, mm | 95th centile | Mean before refinement |\n|---|---|---|---|")
    for record, anatomy, brain in zip(records, anatomies, brains, strict=True):
        refined = space.study.to_scan(brain, anatomy.template_to_scan)(points)
        in_scan = np.stack([refined, anatomy.template_to_scan(space.study.to_template(points))])
        in_each = [in_scan if other is brain else register(brain, other)(in_scan) for other in brains]
        back = np.mean([apply_matrix(upright, own) for upright, own in zip(uprights, in_each, strict=True)], axis=0)
        after, before = np.linalg.norm(back - points, axis=-1)
        print(
            f"| {record.stem} | {after.mean():.2f} | {np.percentile(after, 95):.2f} | {before.mean():.2f} |", flush=True
        )


if __name__ == "__main__":
    main()
