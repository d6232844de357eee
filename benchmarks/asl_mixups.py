"""The verdict on ASL scans that are given their own T1w scan, its mirror image, or other people's.

Usage: python -m benchmarks.asl_mixups ASL_DATA_DIR RESULTS_DIR...   (each a participant-level output of other people)
"""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from bids_app.anatomy.outputs.stored import StoredAnatomy
from bids_app.anatomy.pipeline import measure_anatomy
from bids_app.dataset.discovery import Selection
from bids_app.derivatives.records import find_records
from bids_app.imaging.filters import FWHM_PER_SIGMA
from bids_app.imaging.resample import coarsen
from bids_app.imaging.volume import Volume, scaling
from bids_app.io.images import read_volume
from bids_app.modalities import find_scans
from bids_app.perfusion.alignment import TargetAnatomy
from bids_app.perfusion.inputs.series import open_asl
from bids_app.perfusion.pipeline import measure_perfusion
from bids_app.perfusion.quality import DOUBTFUL_DETAIL, LEAST_TEMPLATE_DETAIL
from bids_app.perfusion.run import target_anatomy

SCANS = ("dro_single", "ds000240_full", "xa30", "pasl", "multipld")
BLUR_FWHM_MM = 8.0
WORKING_MM = 2.0


def target(anatomy):
    head = target_anatomy(anatomy)[0]
    return TargetAnatomy(*(coarsen(image, WORKING_MM) for image in (head.t1w, head.gm, head.wm, head.csf)))


def mirrored(head):
    images = (head.t1w, head.gm, head.wm, head.csf)
    return TargetAnatomy(*(Volume(one.data, scaling(np.array([-1, 1, 1])) @ one.affine).reoriented() for one in images))


def blurred(image):
    sigma = (*(BLUR_FWHM_MM / FWHM_PER_SIGMA / image.grid.spacing), 0) if image else None
    return image and image.with_data(gaussian_filter(image.data, sigma))


def variants(asl):
    """Yield the scan as it is, as a blurred readout would give it, and with two pairs for each delay."""
    (series, m0), acquisition = asl.read_images(), asl.acquisition
    yield "as acquired", series, acquisition, m0
    yield "blurred", blurred(series), acquisition, blurred(m0)
    few = tuple(replace(one, controls=one.controls[:2], labels=one.labels[:2]) for one in acquisition.timings)
    yield "two pairs", series, replace(acquisition, timings=few), m0


def verdict(series, acquisition, m0, head):
    """Return `fail`, `doubt` (of the person) or `accept`, and the two metrics."""
    quality = measure_perfusion(series, acquisition, head, m0).quality
    own, template = (quality.metrics[name] for name in ("DetailMatch", "TemplateDetailMatch"))
    doubted = template >= LEAST_TEMPLATE_DETAIL and own < DOUBTFUL_DETAIL * template
    return "fail" if quality.failures else "doubt" if doubted else "accept", own, template


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--people", type=int, default=4, help="from each folder")
    arguments = parser.parse_args()
    records = (record for folder in arguments.results for record in find_records(folder)[-arguments.people :])
    strangers = [target(StoredAnatomy(r.prefix)) for r in records if r.suffix == "T1w" and r.usable]
    for name in SCANS:
        *t1w, scan = find_scans(Selection(arguments.data / name))
        own = target(measure_anatomy(read_volume(t1w[0].path))) if t1w else None
        for variant, *inputs in variants(open_asl(scan)):
            for kind, head in {"own": own, "mirrored": mirrored(own)}.items() if own else ():
                print(name, variant, kind, "{} {:.2f} against {:.2f}".format(*verdict(*inputs, head)), sep="\t")
            found = [verdict(*inputs, head) for head in (strangers if variant == "as acquired" else strangers[::3])]
            verdicts, details, templates = zip(*found, strict=True)
            summary = f"{dict(Counter(verdicts))}, up to {max(details):.2f} against {np.nanmean(templates):.2f}"
            print(name, variant, "strangers", summary, sep="\t", flush=True)


if __name__ == "__main__":
    main()
