"""`sub-X.html`: one person's scans, from their outputs on disk."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from math import isnan
from pathlib import Path

import numpy as np
from markupsafe import Markup

from bids_app import __version__
from bids_app.anatomy.section import backdrop
from bids_app.change.section.person import change_section
from bids_app.classification.section.answer import main_predictions
from bids_app.cohort.people.register import Register, find_people_tables
from bids_app.cohort.people.table import PeopleTable, gather
from bids_app.cohort.section.outliers import usual_metric
from bids_app.cohort.sources.own import key_of
from bids_app.dataset.timeline import DATE_COLUMNS
from bids_app.derivatives.records import find_records
from bids_app.errors import MorphoflowError
from bids_app.figures.backdrop import Backdrop
from bids_app.figures.finished import Picture
from bids_app.io.files import exclusive, write_text
from bids_app.modalities import T1W
from bids_app.norms.run.reference import why_not_built_in
from bids_app.norms.section.person import AgeChart, age_charts, score_picture
from bids_app.quantities import QUANTITIES
from bids_app.report.findings import Findings, notable_changes
from bids_app.report.page import render
from bids_app.report.scan_result import ScanResult, pairs, singles

FULL_WIDTH = 1112  # pixels: the page's own width
FULL_WIDTH_PICTURES = 10  # with more, all are narrower, so that the page stays within 3 MB
NARROWING_POWER = 0.68  # narrower pictures hold more detail in each pixel, so bytes fall more slowly than area


@dataclass(frozen=True, eq=False)
class Section:
    """The figures of one scan. `checks` is the HTML of the pictures of its result, and `regions` show its scores."""

    scan: ScanResult
    checks: Markup = field(default_factory=Markup)
    regions: Sequence[Picture] = ()
    curves: Sequence[AgeChart] = ()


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
        latest = [next(r for r in own if r.scan.record.session == own[-1].scan.record.session) for own in series]
        change = change_section(output_dir, label, _picture_width(scans))
        page = render(
            "participant.html",
            title=f"sub-{label}",
            scans=scans,
            sex=sex,
            notes=notes,
            latest=latest,
            findings=Findings.of(latest),
            why_unscored=_why_unscored(latest[0].scan) if latest else "",
            main_predictions=main_predictions,
            has_group_page=(output_dir / "group.html").exists(),
            change=change,
            changed=notable_changes(change) if change else [],
            sections=_sections(scans, path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""),
            usual_metric=usual_metric,
            pairs=pairs,
            singles=singles,
        )
        write_text(path, page)


def _in_time(scans: Sequence[ScanResult], people: Sequence[PeopleTable]) -> tuple[list[ScanResult], str]:
    """Return the scans in order of time, with their ages, and the person's sex."""
    keys = [key_of(scan.record) for scan in scans]
    register = Register(people, keys)
    moments = gather(people, DATE_COLUMNS, lambda sheet, column: sheet.table.text(column))
    days = {key: re.sub(r"T[0-9].*", "", moment) for key, moment in moments.items()}
    timed = [
        (register.rank(key), replace(scan, age=age, years=register.months(key) / 12, day=days.get(key, "")))
        for scan, key, age in zip(scans, keys, register.covariate("age", keys), strict=True)
    ]
    sex = next(filter(None, register.covariate("sex", keys).tolist()), "")
    return [scan for _, scan in sorted(timed, key=lambda pair: pair[0])], sex


def _why_unscored(scan: ScanResult) -> str:
    """Say why a scan without scores has none from the built-in norms."""
    record = scan.record
    provenance = {name: record.parameters.get(name) for name in T1W.options}
    provenance |= {"methods": record.methods, "skull_stripped": bool(record.qc.get("SkullStripped"))}
    if scan.modality is not T1W:
        return "The built-in norms need a T1w scan."
    return why_not_built_in(provenance, np.array([scan.age])) or ""


def _picture_width(scans: Sequence[ScanResult]) -> int:
    """Return the width in pixels that the pictures may have. Each scan has one more than its own, of its scores."""
    count = sum(scan.modality.section.picture_count(scan.record) + 1 for scan in scans if scan.has_images)
    return round(FULL_WIDTH * min(FULL_WIDTH_PICTURES / max(count, 1), 1) ** NARROWING_POWER)


def _sections(scans: Sequence[ScanResult], earlier_page: str) -> list[Section]:
    drawn, width = [scan for scan in scans if scan.has_images], _picture_width(scans)
    t1ws = {scan.record.stem: scan.record.prefix for scan in drawn if scan.modality is T1W}
    head = lru_cache(maxsize=1)(lambda stem: backdrop(t1ws[stem]) if stem else Backdrop.of_template())
    sections = []
    for scan in scans:
        stem = scan.record.stem if scan.modality is T1W else scan.record.qc.get(T1W.suffix)
        if scan in drawn and stem in (None, *t1ws):
            checks = _checks(scan, partial(head, stem), width, earlier_page)
            sections.append(Section(scan, checks, _score_pictures(scan, width), age_charts(*scan.scores) * scan.usable))
        else:
            sections.append(Section(scan))
    return sections


def _checks(scan: ScanResult, head: Callable[[], Backdrop], width: int, earlier_page: str) -> Markup:
    """Draw the pictures of a result, or take them from the earlier page if only the scores have changed since."""
    made_from = json.dumps([__version__, width, scan.anchor, scan.record.qc]).encode()
    mark = f"<!-- pictures {hashlib.sha256(made_from).hexdigest()} -->"
    if len(parts := earlier_page.split(mark)) == 3:
        return Markup(mark + parts[1] + mark)
    return Markup(
        mark + render("pictures.html", pictures=scan.modality.section.pictures(scan.record, head(), width)) + mark
    )


def _score_pictures(scan: ScanResult, width: int) -> list[Picture]:
    scores = (
        (one, {region: value.z for region, value in one.values.items() if not isnan(value.z)}) for one in scan.readings
    )
    return [picture for one, z in scores if (picture := score_picture(z, one.quantity.kind, width))]
