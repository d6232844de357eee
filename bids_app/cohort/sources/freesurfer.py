"""Volumes in mL and thickness in mm, under our names, from the statistics of FreeSurfer 5.1 to 7 and of FastSurfer."""

import re
from collections import defaultdict
from dataclasses import dataclass
from math import isnan, nan
from pathlib import Path

from bids_app.anatomy.thickness.regions import POOLED, thickness_rows
from bids_app.cohort.cohort import Exclusion, MeasureTable, Observation
from bids_app.cohort.people.identifiers import split_name
from bids_app.cohort.sources.source import Source, stack
from bids_app.errors import DataError, MissingInputError, MorphoflowError
from bids_app.io.files import require_file
from bids_app.io.numbers import LARGEST, SMALLEST
from bids_app.quantities import HEAD_SIZE, THICKNESS, VOLUME
from bids_app.templates.structures import LABELS, PARCELS, REGIONS, SIDES

MAX_STATS_BYTES = 1_000_000  # a real one has 10 kB
SUBJECT_FOLDERS = ("*", "sub-*/ses-*", "subjects/sub-*/ses-*/t1/freesurfer_cross_sectional/*")  # the last is Clinica's
LONGITUDINAL = ".long."  # in `<time point>.long.<base>`
HEMISPHERES = dict(zip(SIDES, ("lh", "rh"), strict=True))
# Desikan-Killiany parcels that DKT merged into their neighbours, by the lobe that they count towards.
DESIKAN_ONLY = {"temporal": ("bankssts", "temporalpole"), "frontal": ("frontalpole",)}
# The files that hold each atlas's thickness, in FastSurfer, FreeSurfer 6 and later, and 5.3. Ours is the first.
THICKNESS_FILES = {
    "DKT": ("aparc.DKTatlas.mapped", "aparc.DKTatlas", "aparc.DKTatlas40"),
    "Desikan-Killiany": ("aparc",),
}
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
    thickness_mm: dict[str, float]  # of the parcels of a surface, by name
    area_mm2: dict[str, float]


def read_freesurfer(folder: Path) -> Source:
    """Read every subject of a subjects folder. One that is unfinished or damaged is left out, with the reason."""
    scans, rows, excluded, cause = [], [], [], ""
    tools: dict[str, list[str]] = defaultdict(list)
    subjects = _subjects(folder)
    # One atlas serves everyone, as the same name has other borders in the other.
    atlas = max(THICKNESS_FILES, key=lambda one: sum(bool(_surface_files(path / "stats", one)) for path in subjects))
    for subject in subjects:
        name = f"{subject.parent.name}_{subject.name}" if subject.name.startswith("ses-") else subject.name
        name, longitudinal, _ = name.partition(LONGITUDINAL)
        participant, session = split_name(name)
        try:
            volumes, tool = read_subject(subject / "stats")
            thickness = read_thickness(subject / "stats", atlas)
        except MorphoflowError as error:
            excluded.append(Exclusion(participant, session, f"no result: {error}"))
            cause = cause or f" For example, {error}"
            continue
        scans.append(Observation(participant, session))
        if isnan(volumes["temporal_gm"]):
            excluded.append(scans[-1].left_out("no complete ?h.aparc.stats: the other volumes are used"))
        found = {VOLUME: volumes, THICKNESS: thickness}.items()
        rows.append({kind.measure(row): value for kind, own in found for row, value in own.items() if not isnan(value)})
        tools[tool + ", longitudinal stream" * bool(longitudinal)].append(name)
    if not scans:
        raise MissingInputError(f"{folder} holds no subject with a readable stats/aseg.stats.{cause}")
    measures, values = stack(rows)
    head_size = HEAD_SIZE if VOLUME.measure(HEAD_SIZE) in measures else None
    listed = "; ".join(f"{tool}: {len(names)}, such as {names[0]}" for tool, names in tools.items())
    conflict = f"{folder} mixes versions, whose volumes differ ({listed}). Give a folder with one of them."
    provenance = {"tool": " + ".join(sorted(tools))}
    if any(measure.kind == THICKNESS.kind for measure in measures):
        provenance["the atlas of thickness"] = atlas
    table = MeasureTable(measures, values, head_size, provenance)
    return Source(scans, table, excluded, conflicts=[conflict] * (len(tools) > 1))


def _subjects(folder: Path) -> list[Path]:
    """Find the subjects' folders, without `fsaverage` and those of the longitudinal stream that repeat another."""
    return [
        path
        for pattern in SUBJECT_FOLDERS
        for path in sorted(folder.glob(pattern))
        if any((path / part).is_dir() for part in ("stats", "mri"))
        and not re.search(r"^\.|^fsaverage|^[lr]h\.EC_average$", path.name)
        and not (LONGITUDINAL in path.name and path.with_name(path.name.partition(LONGITUDINAL)[0]).exists())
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
    totals["brain"] = totals["total_gm"] + totals["total_wm"]
    tool = _fastsurfer(stats) + " without surfaces" * volume_only if fastsurfer else f"FreeSurfer {_release(aseg)}"
    return {name: mm3 / 1000 for name, mm3 in (totals | found | totals).items()}, tool


def _surface_files(stats: Path, atlas: str) -> dict[str, Path]:
    """Return the statistics file of each side in this atlas, or nothing unless both are there."""
    for name in THICKNESS_FILES[atlas]:
        paths = {side: stats / f"{hemisphere}.{name}.stats" for side, hemisphere in HEMISPHERES.items()}
        if all(path.exists() for path in paths.values()):
            return paths
    return {}


def read_thickness(stats: Path, atlas: str) -> dict[str, float]:
    """Read one subject's thickness in an atlas of `THICKNESS_FILES`, by the rows of our table (NaN if absent)."""
    thickness: dict[str, float] = defaultdict(lambda: nan)
    area: dict[str, float] = defaultdict(lambda: nan)
    pooled = dict(POOLED)
    ours = {name.replace("_", ""): name for names in PARCELS.values() for name in names}
    for side, path in _surface_files(stats, atlas).items():
        found = read_stats(path)
        for name, mm in found.thickness_mm.items():
            row = f"{side}_{ours.get(name, name)}"
            thickness[row], area[row] = mm if mm > 0 else nan, found.area_mm2[name]
        for lobe, names in DESIKAN_ONLY.items():
            for row in (f"{side}_{lobe}_gm", f"{side}_cortex", "cortex"):
                pooled[row] += tuple(f"{side}_{name}" for name in names if name in found.thickness_mm)
    return thickness_rows(thickness, area, pooled)


def _fastsurfer(stats: Path) -> str:
    """Name FastSurfer with its major and minor version, if its files state one."""
    for path in (stats / "aseg+DKT.stats", stats / "aseg.stats"):
        if path.exists() and (found := re.match(r"\d+\.\d+", read_stats(path).header.get("FastSurfer_version", ""))):
            return f"FastSurfer {found[0]}"
    return "FastSurfer"


def _release(aseg: Stats) -> str:
    version = aseg.header.get("cvs_version", "")
    if revision := re.search(r",v (\S+)", version):
        return RELEASES.get(revision[1], f"with mri_segstats {revision[1]}")
    return major[1] if (major := re.search(r"(\d+)\.\d", version)) else "of unknown version"


def read_stats(path: Path) -> Stats:
    """Parse a file of `mri_segstats`, `mris_anatomical_stats` or FastSurfer's `segstats.py`."""
    if require_file(path).st_size > MAX_STATS_BYTES:
        raise DataError(f"{path} has over {MAX_STATS_BYTES // 10**6} MB, as no statistics file has. Replace it.")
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
        thickness, area = (
            {row["StructName"]: _finite(row[column]) for row in rows if {"ThickAvg", "SurfArea"} <= row.keys()}
            for column in ("ThickAvg", "SurfArea")
        )
    except (ValueError, LookupError) as error:
        raise DataError(f"{path} is cut short or damaged. Run FreeSurfer's statistics again.") from error
    return Stats(header, measures, by_name, by_label, thickness, area)


def _finite(text: str) -> float:
    value = float(text)
    return nan if not abs(value) <= LARGEST else 0.0 if abs(value) < SMALLEST else value
