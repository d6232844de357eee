"""One person's step of a run: bring their table and map of change up to date."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bids_app.anatomy.outputs.stored import PREPROC, StoredAnatomy
from bids_app.change.network import linked_groups
from bids_app.change.outputs import MAP_STEP_PERCENT, ChangeFiles, describe_pair, fingerprint, pair_key, restore_pair
from bids_app.change.pair import LEAST_LIKENESS, PairChange
from bids_app.change.run.visits import StoredVisit, find_visits, link_between
from bids_app.change.series import WITHHELD, Ageing, ChangeRow, Step, change_rows, steps
from bids_app.dataset.scan import derivative
from bids_app.derivatives.records import Record, find_records
from bids_app.derivatives.regions import BUILT_IN
from bids_app.io.files import exclusive
from bids_app.io.images import read_header, write_image
from bids_app.io.locks import locked
from bids_app.modalities import T1W

if TYPE_CHECKING:
    from bids_app.change.scans import VisitScan

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ChangeOptions:
    bids_dir: Path
    output_dir: Path
    participants: Path | None = None
    no_change: bool = False
    same_person: bool = False
    force: bool = False


def update_change(label: str, options: ChangeOptions, ageing: Ageing | None = None) -> None:
    """Bring the change of one person (a label without `sub-`) up to date with all their sessions on disk.

    Sessions are read under a lock, so the last of several jobs leaves the whole table. Scans that were compared before
    are not compared again, and files that are up to date are not touched.
    """
    files = ChangeFiles(options.output_dir, label)
    several = len({record.session for record in find_records(options.output_dir, label)}) > 1
    if not (files.sidecar.exists() or (several and not options.no_change)):
        return
    with exclusive(files.table):
        if not files.read_current():
            files.table.unlink(missing_ok=True)
        series = (
            [] if options.no_change else find_visits(options.bids_dir, options.output_dir, label, options.participants)
        )
        if series:
            _write_change(files, series, options, ageing)
        elif not (options.no_change and files.table.exists()):
            files.remove()


def update_ageing(label: str, options: ChangeOptions, ageing: Ageing) -> None:
    """Judge a person's table of change by other norms. It stays as it is unless it holds just their present scans."""
    files = ChangeFiles(options.output_dir, label)
    with exclusive(files.table):
        if not (sidecar := files.read_current()):
            return
        series = find_visits(options.bids_dir, options.output_dir, label, options.participants)
        now = [fingerprint(visit.record) for visits in series for visit in visits]
        if now == [scan["Fingerprint"] for scan in sidecar["Scans"]]:
            overruled = any(pair.measured and not pair.alike for pair in map(restore_pair, sidecar["Pairs"].values()))
            _write_change(files, series, replace(options, same_person=overruled, force=False), ageing)


def _write_change(
    files: ChangeFiles, series: Sequence[Sequence[StoredVisit]], options: ChangeOptions, ageing: Ageing | None
) -> None:
    heads = [visit.record for own in series for visit in own if visit.record.suffix == T1W.suffix]
    pairs, mapped = _compare_heads(files, heads, options)
    groups = linked_groups(len(heads), [step for step, pair in pairs.items() if pair.measured])
    person = {head.session: group for head, group in zip(heads, groups.tolist(), strict=True)}
    rows: list[ChangeRow] = []
    for visits in series:
        links = {}
        for step in steps(len(visits)):
            earlier, later = (visits[place] for place in step)
            links[step] = link = link_between(earlier, later)
            if earlier.record.suffix == T1W.suffix:
                links[step] = replace(link, pair=pairs[step])
            elif len({person.get(visit.record.session) for visit in (earlier, later)} - {None}) > 1:
                links[step] = replace(link, cautions=(WITHHELD, *link.cautions), comparable=False)
        rows += change_rows([visit.point for visit in visits], links, ageing)
    described = {
        pair_key(heads[a], heads[b]): {"From": heads[a].stem, "To": heads[b].stem, **describe_pair(pair)}
        for (a, b), pair in pairs.items()
    }
    scans = [_describe_scan(visit, files.output_dir) for visits in series for visit in visits]
    files.write(rows, {"Scans": scans, "Map": mapped, "Pairs": described})


def _describe_scan(visit: StoredVisit, output_dir: Path) -> dict[str, Any]:
    return {
        "Session": visit.point.session,
        "Suffix": visit.record.suffix,
        "Prefix": visit.record.prefix.relative_to(output_dir).as_posix(),
        "Years": visit.point.years,
        "Age": visit.point.age,
        "Fingerprint": fingerprint(visit.record),
    }


def _compare_heads(
    files: ChangeFiles, heads: Sequence[Record], options: ChangeOptions
) -> tuple[Mapping[Step, PairChange], str | None]:
    """Compare the T1w scans, and map the first against the last. Also returns the key of the pair that is mapped."""
    earlier = {} if options.force else files.read_sidecar()
    read = lru_cache(maxsize=3)(_read_scan)
    pairs, mapped = {}, None
    for step in steps(len(heads)):
        first, second = (heads[place] for place in step)
        key, spans_all = pair_key(first, second), step == (0, len(heads) - 1)
        pair = restore_pair(earlier["Pairs"][key]) if key in earlier.get("Pairs", ()) else None
        if pair and not pair.alike and not options.same_person:
            pair = PairChange(pair.likeness, pair.first_to_second)
        elif not (pair and pair.measured and (not spans_all or (earlier["Map"] == key and files.map.exists()))):
            from bids_app.change.pipeline import measure_pair  # its kernels take time to load

            log.info("Measuring change from %s to %s", first.stem, second.stem)
            pair = measure_pair(read(first), read(second), options.same_person)
            if spans_all and pair.percent_map:
                files.sidecar.unlink(missing_ok=True)  # which names the pair of the old map
                header = read_header(derivative(first.prefix, f"{PREPROC}.nii.gz"))
                write_image(files.map, pair.percent_map, MAP_STEP_PERCENT, header)
        if not pair.measured:
            log.warning(
                "%s and %s look like two different people (likeness %.2f, where one person has %.2f or more), so their "
                "change is withheld. Check how they were filed. If they are one person, give --same-person.",
                *(first.stem, second.stem, pair.likeness, LEAST_LIKENESS),
            )
        pairs[step], mapped = pair, key if spans_all and pair.measured else mapped
    if mapped is None:
        files.map.unlink(missing_ok=True)
    return pairs, mapped


def _read_scan(record: Record) -> "VisitScan":
    from bids_app.change.scans import AtlasLabels, VisitScan

    stored = StoredAnatomy(record.prefix)
    with locked(record.prefix, shared=True):
        further = {name: stored.segmentation(name) for name in record.qc.get("Segmentations", ()) if name != BUILT_IN}
        atlases = {name: AtlasLabels(image.labels, image.regions) for name, image in further.items()}
        return VisitScan(stored.corrected, stored.labels, stored.template_to_scan, record.qc["SkullStripped"], atlases)
