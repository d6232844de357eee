"""`sub-X.html`: one person's scans, from their outputs on disk."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import isnan
from pathlib import Path

import numpy as np

from bids_app.dataset.anatomy import StoredAnatomy
from bids_app.dataset.files import read_json
from bids_app.dataset.images import read_volume
from bids_app.report import names, pictures
from bids_app.report.backdrop import Backdrop
from bids_app.report.change import RESCAN_ERROR_PERCENT, follow
from bids_app.report.page import Chart, render
from bids_app.report.pictures import Picture
from bids_app.report.scan_result import ScanResult, pairs, singles

FULL_WIDTH = 1112  # pixels: the page's own width
FULL_WIDTH_PICTURES = 10  # with more, all are narrower, so that the page stays within 3 MB
PICTURES = {"anat": 5, "perf": 2}


@dataclass(frozen=True, eq=False)
class Section:
    """What is drawn for one scan."""

    scan: ScanResult
    checks: Sequence[Picture] = ()
    regions: Picture | None = None
    curves: Chart | None = None


def participant_page(participant: str, scans: Sequence[ScanResult], sex: str, notes: Sequence[str]) -> str:
    """`scans` are in order of time, with each session's T1w scans first."""
    t1w, asl = ([scan for scan in scans if scan.usable and scan.is_t1w == kind] for kind in (True, False))
    return render(
        "participant.html",
        title=f"sub-{participant}",
        scans=scans,
        sex=sex,
        notes=notes,
        t1w=_first_of_last_session(t1w),
        asl=_first_of_last_session(asl),
        volume_steps=follow(t1w, names.FOLLOWED_VOLUMES),
        flow_steps=follow(asl, names.FOLLOWED_FLOWS),
        rescan_error=RESCAN_ERROR_PERCENT,
        sections=_sections(scans),
        pairs=pairs,
        singles=singles,
    )


def _first_of_last_session(scans: Sequence[ScanResult]) -> ScanResult | None:
    return next((scan for scan in scans if scan.record.session == scans[-1].record.session), None)


def _sections(scans: Sequence[ScanResult]) -> list[Section]:
    count = sum(
        PICTURES[scan.record.datatype] + bool(scan.scores) + len(scan.atlases) for scan in scans if scan.has_images
    )
    # Narrower pictures hold more detail in each pixel, so their bytes fall more slowly than their area.
    width = round(FULL_WIDTH * min(FULL_WIDTH_PICTURES / max(count, 1), 1) ** 0.68)
    backdrop = lru_cache(maxsize=1)(_backdrop)
    t1w = {scan.record.stem: scan.record.prefix for scan in scans if scan.is_t1w and scan.has_images}
    sections = []
    for scan in scans:
        stem = scan.record.stem if scan.is_t1w else scan.record.qc.get("T1w")
        drawable = scan.has_images and (stem is None or stem in t1w)
        sections.append(_section(scan, backdrop(t1w.get(stem or "")), width) if drawable else Section(scan))
    return sections


def _backdrop(t1w: Path | None) -> Backdrop:
    return Backdrop.of_scan(StoredAnatomy(t1w)) if t1w else Backdrop.of_template()


def _section(scan: ScanResult, head: Backdrop, width: int) -> Section:
    checks = _anatomy_checks(scan, head, width) if scan.is_t1w else _flow_checks(scan, head, width)
    if not (scan.usable and scan.scores):
        return Section(scan, checks)
    z = {region: value.z for region, value in scan.values.items() if not isnan(value.z)}
    regions = pictures.score_picture(head, z, "volume" if scan.is_t1w else "flow", width) if z else None
    return Section(scan, checks, regions, _curves(scan))


def _anatomy_checks(scan: ScanResult, head: Backdrop, width: int) -> list[Picture]:
    stored = StoredAnatomy(scan.record.prefix)
    return [
        pictures.hippocampus_picture(head, width),
        pictures.cavity_picture(head, width),
        *pictures.segmentation_pictures(head, width),
        pictures.template_picture(head, width),
        *(pictures.atlas_picture(head, stored.segmentation(name).labels, name, width) for name in scan.atlases),
    ]


def _flow_checks(scan: ScanResult, head: Backdrop, width: int) -> list[Picture]:
    to_asl = np.linalg.inv(read_json(scan.path("aslref.json"))["ToAnatomyRAS"])
    flow = read_volume(scan.path("cbf.nii.gz" if scan.absolute else "desc-relative_cbf.nii.gz"))
    return [
        pictures.flow_picture(head, flow, to_asl, scan.absolute, width),
        pictures.alignment_picture(head, read_volume(scan.path("aslref.nii.gz")), to_asl, width),
    ]


def _curves(scan: ScanResult) -> Chart | None:
    curves, age = scan.scoring.get("Curves"), scan.scoring["Covariates"].get("age")
    if not curves or age is None:
        return None
    from bids_app.report.norm_charts import AgePanel, person_against_age  # Matplotlib is slow to import

    panels = [
        AgePanel(name, scan.units[name], *(np.array(curves[name][key], float) for key in ("Ages", "Bands", "Adjusted")))
        for name in names.CURVE_MEASURES
        if name in curves
    ]
    return person_against_age(panels, age)
