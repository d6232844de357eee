"""Made-up cohorts whose true distributions are known, as tables and as participant-level results."""

import numpy as np
import pandas as pd

from bids_app.dataset.scan import Scan
from bids_app.derivatives.records import Job
from bids_app.derivatives.results import produce
from bids_app.group import load_cohort
from bids_app.imaging.quality import Quality
from bids_app.settings import Settings
from tests.datasets import make_dataset

T1W = {"MagneticFieldStrength": 3, "VoxelSize": [1, 1, 1], "RepetitionTime": 2.3}
PCASL = {"MagneticFieldStrength": 3, "ArterialSpinLabelingType": "PCASL", "PostLabelingDelay": [1.8]}


def healthy(count, seed=0, sites=1, site_sd=0.0):
    """Tissue grows less than in proportion to the head. Ventricles are skewed, and widen and spread with age."""
    rng = np.random.default_rng(seed)
    age, site = rng.uniform(20, 90, count).round(2), np.arange(count) % sites
    icv = 1500 * np.exp(rng.normal(0, 0.1, count))
    offset = site_sd * np.random.default_rng(1).normal(size=sites)[site]
    old = (age - 20) / 70
    return pd.DataFrame(
        {
            "participant_id": [f"sub-{seed}x{index:05}" for index in range(count)],
            "age": age,
            "sex": rng.choice(["F", "M"], count),
            "site": [f"s{index}" for index in site],
            "group": "CN",
            "icv": icv,
            "hippocampus": 8 * (icv / 1500) ** 0.5 * (1 - 0.2 * old**2) * (1 + offset + rng.normal(0, 0.07, count)),
            "ventricles": 14 * (icv / 1500) ** 1.5 * np.exp(old**2 + rng.normal(size=count) * 0.25 * 2**old),
        }
    )


def settings_for(folder, level="group", **options):
    return Settings(folder / "bids", folder / "out", level, no_report=True, nprocs=1, **options)


def cohort_of(folder, files, **options):
    """The cohort of a dataset of text files, whose `measures.tsv`, if any, is given as --measures."""
    root = make_dataset(folder / "bids", files)
    measures = {"measures": root / "measures.tsv"} if "measures.tsv" in files else {}
    return load_cohort(settings_for(folder, **measures, **options))


def volumes_of(ids, header="participant_id"):
    """A table of measures in which each row differs."""
    return f"{header}\ticv\tvolume\n" + "".join(f"{name}\t{1400 + i}\t{5 + i / 7}\n" for i, name in enumerate(ids))


def process(folder, stem, values, *, asl=False, fail=False, warnings=(), parameters=None, tables=None, **qc):
    """Put a raw scan in the dataset, and write `values` as its results through the participant level's own writer."""
    entities = dict(part.split("-") for part in stem.split("_"))
    folders = "/".join(f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities)
    name = f"{folders}/perf/{stem}_asl.nii.gz" if asl else f"{folders}/anat/{stem}_T1w.nii.gz"
    root = make_dataset(folder / "bids", {name: None})
    scan = Scan(root, root / name, {"subject": entities["sub"]})
    method = {"registration": "native", "bias": "polynomial", **(parameters or {})}

    def compute(out):
        numbers = list(values.values())
        if asl:
            flows = dict.fromkeys(("cbf", "cbf_pvc", "cbf_relative"), numbers)
            coverage = qc.pop("coverage", [1.0] * len(values))
            out.table("seg-structures_cbf", {"name": list(values), **flows, "coverage": coverage}, {})
        else:
            out.table("seg-structures_volumes", {"name": list(values), "volume_ml": numbers}, {})
        for ending, columns in (tables or {}).items():
            out.table(ending, columns, {})
        details = {"Acquisition": PCASL, "T1w": stem} if asl else {"Acquisition": T1W, "SkullStripped": False}
        out.verdict(Quality(("it is noise",) if fail else (), warnings, {}), details | qc)

    produce(Job(scan, scan.prefix(folder / "out"), scan.files, method, {}), compute, threads=1)


def processed_cohort(folder, people, *, asl=False):
    """Results for each row of `people`, and their participants.tsv."""
    for row in people.itertuples():
        process(folder, row.participant_id, {"icv": row.icv, "hippocampus": row.hippocampus})
        if asl:
            process(folder, row.participant_id, {"total_gm": 50 + row.ventricles}, asl=True)
    people.iloc[:, :5].to_csv(folder / "bids" / "participants.tsv", sep="\t", index=False)


def read(folder, name):
    return pd.read_csv(folder / "out" / "group" / f"{name}.tsv", sep="\t", na_values="n/a", keep_default_na=False)


def group_results(output_dir):
    """The content of the group level's page and files, without what is still being built."""
    paths = [path for path in (*output_dir.glob("group.html"), *output_dir.glob("group/**/*")) if path.is_file()]
    return {name: path.read_bytes() for path in paths if "/." not in (name := str(path.relative_to(output_dir)))}


def reasons(cohort):
    return {item.participant: item.reason for item in cohort.excluded}


HEAD = "# cvs_version 7.4.1\n# Measure EstimatedTotalIntraCranialVol, eTIV, Estimated, total, 1500000.0, mm^3\n"


def aseg(labels, head=HEAD):
    """Each structure's volume is its label, in mL."""
    rows = "".join(f"{i} {label} 1 {label}000.0 name{label}\n" for i, label in enumerate(labels))
    return f"{head}# NRows {len(labels)}\n# ColHeaders Index SegId NVoxels Volume_mm3 StructName\n{rows}"
