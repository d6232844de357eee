"""Volumes from the statistics files of FreeSurfer 5.1 to 7 and of FastSurfer, under our names and in mL."""

import re
from collections import defaultdict
from dataclasses import dataclass
from math import isfinite, isnan, nan
from pathlib import Path

from bids_app.cohort.cohort import Exclusion, MeasureTable, Observation
from bids_app.cohort.people.identifiers import split_name
from bids_app.cohort.sources.source import Source, stack
from bids_app.errors import DataError, MissingInputError, MorphoflowError
from bids_app.io.files import require_file
from bids_app.quantities import HEAD_SIZE, VOLUME
from bids_app.templates.structures import LABELS, PARCELS, REGIONS, SIDES

MAX_STATS_BYTES = 1_000_000  # a real one has 10 kB
SUBJECT_FOLDERS = ("*", "sub-*/ses-*", "subjects/sub-*/ses-*/t1/freesurfer_cross_sectional/*")  # the last is Clinica's
HEMISPHERES = dict(zip(SIDES, ("lh", "rh"), strict=True))
# Desikan-Killiany parcels that DKT merged into their neighbours, by the lobe that they count towards.
DESIKAN_ONLY = {"temporal": ("bankssts", "temporalpole"), "frontal": ("frontalpole",)}
CSF_LABELS = (4, 43, 5, 44, 14, 15, 24)  # every ventricle and the CSF outside them (Schmitter, section 4.1)
FIFTH_VENTRICLE = 72
TOTALS = {
    HEAD_SIZE: ("eTIV", "ICV"),
    "total_gm": ("TotalGrayVol",),
    "total_wm": ("CerebralWhiteMatterVol", "CorticalWhiteMatterVol"),
    "cortical_gm": ("CortexVol",),
    **{
        f"{side}_cerebral_white_matter": (f"{h}CerebralWhiteMatterVol", f"{h}CorticalWhiteMatterVol")
        for side, h in HEMISPHERES.items()
    },
}
RELEASES = {"1.75.2.2": "5.1", "1.75.2.9": "5.3", "1.121": "6"}  # before 7, only mri_segstats.c's revision is given


@dataclass(frozen=True)
class Stats:
    """One statistics file: its ``# key value`` lines, its ``# Measure`` lines, and its volumes in mm^3."""

    header: dict[str, str]
    measures: dict[str, float]
    by_name: dict[str, float]
    by_label: dict[int, float]


def read_freesurfer(folder: Path) -> Source:
    """Read every subject of a subjects folder. One that is unfinished or damaged is left out, with the reason."""
    scans, rows, excluded, cause = [], [], [], ""
    tools: dict[str, list[str]] = defaultdict(list)
    for subject in _subjects(folder):
        name = f"{subject.parent.name}_{subject.name}" if subject.name.startswith("ses-") else subject.name
        participant, session = split_name(name)
        try:
            volumes, tool = read_subject(subject / "stats")
        except MorphoflowError as error:
            excluded.append(Exclusion(participant, session, f"no result: {error}"))
            cause = cause or f" For example, {error}"
            continue
        scans.append(Observation(participant, session))
        if isnan(volumes["temporal_gm"]):
            excluded.append(scans[-1].left_out("no complete ?h.aparc.stats: the other volumes are used"))
        rows.append({VOLUME.measure(name): value for name, value in volumes.items() if not isnan(value)})
        tools[tool].append(name)
    if not scans:
        raise MissingInputError(f"{folder} holds no subject with a readable stats/aseg.stats.{cause}")
    measures, values = stack(rows)
    head_size = HEAD_SIZE if VOLUME.measure(HEAD_SIZE) in measures else None
    listed = "; ".join(f"{tool}: {len(names)}, such as {names[0]}" for tool, names in tools.items())
    conflict = f"{folder} mixes versions, whose volumes differ ({listed}). Give a folder with one of them."
    table = MeasureTable(measures, values, head_size, {"tool": " + ".join(sorted(tools))})
    return Source(scans, table, excluded, conflicts=[conflict] * (len(tools) > 1))


def _subjects(folder: Path) -> list[Path]:
    """Find the subjects' folders, without `fsaverage` and the longitudinal streams, which repeat the others."""
    return [
        path
        for pattern in SUBJECT_FOLDERS
        for path in sorted(folder.glob(pattern))
        if any((path / part).is_dir() for part in ("stats", "mri"))
        and not re.search(r"^\.|^fsaverage|^[lr]h\.EC_average$|\.long\.", path.name)
    ]


def read_subject(stats: Path) -> tuple[dict[str, float], str]:
    """Read one subject's volumes in mL (NaN if absent), and the tool that made them."""
    fastsurfer = (stats / "aseg+DKT.stats").exists() or (stats / "lh.aparc.DKTatlas.mapped.stats").exists()
    volume_only = not (stats / "aseg.stats").exists() and (stats / "aseg+DKT.stats").exists()
    aseg = read_stats(stats / ("aseg+DKT.stats" if volume_only else "aseg.stats"))
    found = {name: aseg.by_label.get(label, nan) for name, label in LABELS.items()}
    for side, hemisphere in HEMISPHERES.items():
        path = stats / f"{hemisphere}.{'aparc.DKTatlas.mapped' if fastsurfer else 'aparc'}.stats"
        parcels = read_stats(path).by_name if path.exists() and not volume_only else {}
        for lobe, names in PARCELS.items():
            found |= {f"{side}_{name}": parcels.get(name.replace("_", ""), found[f"{side}_{name}"]) for name in names}
            extra = () if fastsurfer else DESIKAN_ONLY.get(lobe or "", ())
            if lobe:
                parts = [*(found[f"{side}_{name}"] for name in names), *(parcels.get(name, nan) for name in extra)]
                found[f"{side}_{lobe}_gm"] = sum(parts)
    by_label = {label: found[name] for name, label in LABELS.items()}
    found = {name: sum(by_label[label] for label in labels) for name, labels in REGIONS.items()} | found
    found["temporal_gm"] = found["left_temporal_gm"] + found["right_temporal_gm"]
    totals = {
        name: next((aseg.measures[key] for key in keys if key in aseg.measures), found.get(name, nan))
        for name, keys in TOTALS.items()
    }
    totals["total_csf"] = sum(by_label[label] for label in CSF_LABELS) + aseg.by_label.get(FIFTH_VENTRICLE, 0.0)
    tool = f"FastSurfer{' without surfaces' * volume_only}" if fastsurfer else f"FreeSurfer {_release(aseg)}"
    return {name: mm3 / 1000 for name, mm3 in (totals | found | totals).items()}, tool


def _release(aseg: Stats) -> str:
    version = aseg.header.get("cvs_version", "")
    if revision := re.search(r",v (\S+)", version):
        return RELEASES.get(revision[1], f"with mri_segstats {revision[1]}")
    return major[1] if (major := re.search(r"(\d+)\.\d", version)) else "of unknown version"


def read_stats(path: Path) -> Stats:
    """Parse a file of `mri_segstats`, `mris_anatomical_stats` or FastSurfer's `segstats.py`."""
    if require_file(path).st_size > MAX_STATS_BYTES:
        raise DataError(f"{path} is larger than any statistics file (the limit is {MAX_STATS_BYTES // 10**6} MB).")
    lines = [line.strip() for line in path.read_text("utf-8-sig", errors="replace").splitlines()]
    comments = [line[1:].split(maxsplit=1) for line in lines if line.startswith("#")]
    header = {parts[0]: parts[1] for parts in comments if len(parts) == 2}
    try:
        fields = [parts[1].split(",") for parts in comments if len(parts) == 2 and parts[0] == "Measure"]
        measures = {parts[1].strip(): _finite(parts[-2]) for parts in fields}
        columns = header["ColHeaders"].split()
        rows = [dict(zip(columns, line.split(), strict=True)) for line in lines if line and not line.startswith("#")]
        if not rows or len(rows) != int(header.get("NRows", len(rows))):
            raise ValueError("rows are missing")
        by_name = {row["StructName"]: _finite(row.get("Volume_mm3") or row["GrayVol"]) for row in rows}
        by_label = {int(row["SegId"]): by_name[row["StructName"]] for row in rows if "SegId" in row}
    except (ValueError, LookupError) as error:
        raise DataError(f"{path} is cut short or damaged. Run FreeSurfer's statistics again.") from error
    return Stats(header, measures, by_name, by_label)


def _finite(text: str) -> float:
    return value if isfinite(value := float(text)) else nan
