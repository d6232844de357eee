"""`sub-X.html`: one person's scans, from their outputs on disk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import isnan
from pathlib import Path

from bids_app.anatomy.section import backdrop
from bids_app.cohort.people.register import Register, find_people_tables
from bids_app.cohort.people.table import PeopleTable
from bids_app.cohort.sources.own import key_of
from bids_app.derivatives.records import find_records
from bids_app.errors import MorphoflowError
from bids_app.figures.backdrop import Backdrop
from bids_app.figures.finished import Chart, Picture
from bids_app.io.files import exclusive, write_text
from bids_app.modalities import T1W
from bids_app.norms.cautions import FLAG_CENTILE
from bids_app.norms.section.person import age_chart, score_picture
from bids_app.quantities import QUANTITIES
from bids_app.report.change import follow
from bids_app.report.page import render
from bids_app.report.scan_result import ScanResult, pairs, singles

FULL_WIDTH = 1112  # pixels: the page's own width
FULL_WIDTH_PICTURES = 10  # with more, all are narrower, so that the page stays within 3 MB
NARROWING_POWER = 0.68  # narrower pictures hold more detail in each pixel, so bytes fall more slowly than area


@dataclass(frozen=True, eq=False)
class Section:
    """The figures of one scan: those that check the result, and those of its scores."""

    scan: ScanResult
    checks: Sequence[Picture] = ()
    regions: Sequence[Picture] = ()
    curves: Chart | None = None


def write_participant_report(bids_dir: Path, output_dir: Path, label: str, participants: Path | None = None) -> None:
    """Write one person's page. Results are read under its lock, so the last job to finish shows every session."""
    path = output_dir / f"sub-{label}.html"
    with exclusive(path):
        scans = [ScanResult(record, record.outdated(bids_dir)) for record in find_records(output_dir, label)]
        sex, notes = "", []
        try:
            scans, sex = _in_time(scans, find_people_tables(bids_dir, participants, [label]))
        except MorphoflowError as error:  # no measure depends on the table of people
            notes.append(f"Age, sex and the times of sessions are not shown. {error}")
        every = [readings for scan in scans for readings in scan.readings]
        series = [own for quantity in QUANTITIES.values() if (own := [r for r in every if r.quantity is quantity])]
        page = render(
            "participant.html",
            title=f"sub-{label}",
            scans=scans,
            sex=sex,
            notes=notes,
            latest=[next(r for r in own if r.scan.record.session == own[-1].scan.record.session) for own in series],
            changes=[follow(own, own[0].quantity.followed_regions) for own in series if len(own) > 1],
            sections=_sections(scans),
            flagged_share=FLAG_CENTILE / 100,
            pairs=pairs,
            singles=singles,
        )
        write_text(path, page)


def _in_time(scans: Sequence[ScanResult], people: Sequence[PeopleTable]) -> tuple[list[ScanResult], str]:
    """Return the scans in order of time, with their ages, and the person's sex."""
    keys = [key_of(scan.record) for scan in scans]
    register = Register(people, keys)
    timed = [
        (register.rank(key), replace(scan, age=age, years=register.months(key) / 12))
        for scan, key, age in zip(scans, keys, register.covariate("age", keys), strict=True)
    ]
    sex = next(filter(None, register.covariate("sex", keys).tolist()), "")
    return [scan for _, scan in sorted(timed, key=lambda pair: pair[0])], sex


def _sections(scans: Sequence[ScanResult]) -> list[Section]:
    drawn = [scan for scan in scans if scan.has_images]
    count = sum(s.modality.section.picture_count(s.record) + sum(bool(r.flags) for r in s.readings) for s in drawn)
    width = round(FULL_WIDTH * min(FULL_WIDTH_PICTURES / max(count, 1), 1) ** NARROWING_POWER)
    t1ws = {scan.record.stem: scan.record.prefix for scan in drawn if scan.modality is T1W}
    head = lru_cache(maxsize=1)(lambda stem: backdrop(t1ws[stem]) if stem else Backdrop.of_template())
    sections = []
    for scan in scans:
        stem = scan.record.stem if scan.modality is T1W else scan.record.qc.get(T1W.suffix)
        sections.append(_section(scan, head(stem), width) if scan in drawn and stem in (None, *t1ws) else Section(scan))
    return sections


def _section(scan: ScanResult, head: Backdrop, width: int) -> Section:
    regions = [
        score_picture(head, z, readings.quantity.kind, width)
        for readings in scan.readings
        if (z := {region: value.z for region, value in readings.values.items() if not isnan(value.z)})
    ]
    curves = age_chart(*scan.scores) if any(readings.flags for readings in scan.readings) else None
    return Section(scan, scan.modality.section.pictures(scan.record, head, width), regions, curves)
