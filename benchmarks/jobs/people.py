"""Jobs on one person: `morphoflow-patient`, and change between visits."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.jobs.job import OUT, Bench, Job, morphoflow
from benchmarks.jobs.scans import with_more_voxels
from benchmarks.known_change import new_pose, rescanned, warped
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume
from bids_app.io.images import read_volume, write_image
from bids_app.io.tables import write_table
from tests.patient.dicoms import write_series

WHITE_PERCENTILE = 90  # of a whole head's image: near enough to white matter to scale the noise of a rescan


def another_visit(head: Volume, random: np.random.Generator) -> Volume:
    """Return the head in a new pose, with new bias and noise."""
    white = float(np.percentile(head.data, WHITE_PERCENTILE))
    return rescanned(warped(head, Transform(new_pose(head, random))), white, random)


def patient(bench: Bench) -> Iterator[Job]:
    """Each is scored with the built-in norms."""
    for factor in bench.factors:
        folder = with_more_voxels(bench, "patient", factor)
        nifti = next(folder.rglob("*_T1w.nii.gz"))
        for kind, scan in (("NIfTI", nifti), ("DICOM", write_series(folder / "dicom", read_volume(nifti)))):
            command = ["morphoflow-patient", scan, OUT, "--age", 72, "--sex", "F"]
            yield Job(f"`morphoflow-patient`, {kind}, {8 * factor} million voxels", folder, command)


def visits(bench: Bench) -> Iterator[Job]:
    head, random = read_volume(bench.head), np.random.default_rng(0)
    for count in (1 + intervals for intervals in bench.factors):
        bids, ages = bench.dataset(f"visits{count}"), [60 + visit / 2 for visit in range(count)]
        sessions = [f"ses-{visit + 1:02}" for visit in range(count)]
        paths = [bids / f"sub-1/{session}/anat/sub-1_{session}_T1w.nii.gz" for session in sessions]
        for path in paths:
            write_image(path, another_visit(head, random), step=1)
        write_table(bids / "participants.tsv", {"participant_id": ["sub-1"], "sex": ["F"]})
        write_table(bids / "sub-1/sub-1_sessions.tsv", {"session_id": sessions, "age": ages})
        call = f"measure_change({list(map(str, paths))}, {ages})"
        yield morphoflow(f"{count} visits at 1 mm, and their change", bids, "participant", call=call)


if __name__ == "__main__":  # for scripts/check_image.sh: a NIfTI file, and the folder for two DICOM exams of it
    scan, exams = read_volume(Path(sys.argv[1])), Path(sys.argv[2])
    write_series(exams / "first", scan)
    write_series(exams / "second", another_visit(scan, np.random.default_rng(0)), StudyDate="20250901")
