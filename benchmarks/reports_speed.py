"""The time and size of both reports, beside nilearn drawing the pictures of one T1w scan.

Usage: python -m benchmarks.reports_speed BIDS_DIR OUTPUT_DIR LABEL   (a person who has been processed)

The group report is of 1,000 made-up people with that person's QC files, two groups, every tabular feature set, and the
brain maps of a smaller cohort, which take as long to draw.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from bids_app.derivatives.records import find_records
from bids_app.group import classify, write_reports
from bids_app.norms.run.step import score_cohort
from bids_app.report.participant import write_participant_report
from bids_app.report.results import GroupResults
from bids_app.settings import Settings
from tests.classification.cohorts import make_cohort, write_images

FRESH = """
import sys
from pathlib import Path
from bids_app.report.participant import write_participant_report
write_participant_report(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
"""
TABULAR = ("hippocampus", "volumes10", "region", "selection", "lobe", "hemisphere", "brain")


def row(name, work, path=None):
    def cpu():
        return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    started, used = time.perf_counter(), cpu()
    work()
    size = f"{path.stat().st_size / 2**20:.1f}" if path else ""
    print(f"| {name} | {time.perf_counter() - started:.1f} | {cpu() - used:.1f} | {size} |", flush=True)


def nilearn_pictures(prefix):
    """Five rows of five slices, with two outlines each."""
    from nilearn import plotting

    for mode in "zyxzy":
        display = plotting.plot_anat(
            f"{prefix}_desc-preproc_T1w.nii.gz", display_mode=mode, cut_coords=[-30, -15, 0, 15, 30]
        )
        for tissue in ("GM", "WM"):
            display.add_contours(f"{prefix}_label-{tissue}_probseg.nii.gz", levels=[0.5])
        with tempfile.TemporaryDirectory() as scratch:
            display.savefig(Path(scratch, "picture.png"))
        display.close()


def thousand_people(folder, records):
    settings = Settings(folder, folder, "group", features=TABULAR, cv=("holdout",), permutations=0, nprocs=1)
    cohort, few = make_cohort({"CN": 500, "AD": 500}, effect=1, sites=5), make_cohort({"CN": 8, "AD": 8})
    write_images(folder / "few", few, effect=2)
    voxels = replace(settings, output_dir=folder / "few", features=("voxel", "vbm"), permutations=99)
    for scan in cohort.scans:
        for record in records:
            prefix = folder / (scan.stems[record.suffix])
            prefix.parent.mkdir(parents=True)
            shutil.copy(f"{record.prefix}_qc.json", f"{prefix}_qc.json")
    classification = replace(classify(cohort, settings), maps=classify(few, voxels).maps)
    return GroupResults(cohort, find_records(folder), score_cohort(cohort, None), classification), settings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in (("bids_dir", Path), ("output_dir", Path), ("label", str)):
        parser.add_argument(name, type=kind)
    given = parser.parse_args()
    settings, page = Settings(given.bids_dir, given.output_dir), given.output_dir / f"sub-{given.label}.html"
    records, command = find_records(given.output_dir, given.label), [sys.executable, "-c", FRESH, *sys.argv[1:]]
    write_participant_report(settings.bids_dir, settings.output_dir, given.label)
    print("| Work | Seconds | CPU seconds | MB |\n|---|---|---|---|")
    row("`sub-X.html` in a new process, with every import", lambda: subprocess.run(command, check=True), page)
    row(
        "`sub-X.html` in a running process",
        lambda: write_participant_report(settings.bids_dir, settings.output_dir, given.label),
        page,
    )
    with tempfile.TemporaryDirectory() as scratch:
        results = thousand_people(Path(scratch), records)
        row("`group.html` of 1,000 people", lambda: write_reports(*results), Path(scratch, "group.html"))
    row("nilearn, five pictures of the T1w, once imported", lambda: nilearn_pictures(records[0].prefix))


if __name__ == "__main__":
    main()
