"""A simulated cohort as a BIDS dataset, with its truth as a derivative."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from bids_app import __version__
from bids_app.dataset.layout import BIDS_VERSION
from bids_app.errors import OutputError
from bids_app.io.files import read_json, write_json, write_text
from bids_app.io.images import write_image
from bids_app.io.tables import write_table
from bids_app.running.resources import Limits, available_memory_mb
from bids_app.running.tasks import Workers
from bids_app.simulate import scanner
from bids_app.simulate.head import make_head
from bids_app.simulate.people import PlannedVisit, StudyPlan, recruit
from bids_app.templates.structures import LABELS

DESCRIPTION = "dataset_description.json"
TRUTH = Path("derivatives/truth")
FIRST_SESSION = datetime(2020, 1, 6, 9)
TASK_MB_AT_1MM = 800
SCANNER = {"Manufacturer": "Simulated", "MagneticFieldStrength": 3, "MRAcquisitionType": "3D"}
T1W_SIDECAR = SCANNER | {"RepetitionTime": 2.3, "EchoTime": 0.003, "InversionTime": 0.9, "FlipAngle": 9}
READOUT = SCANNER | {"EchoTime": 0.012, "AcquisitionVoxelSize": scanner.ASL_VOXEL_MM}
ASL_SIDECAR = READOUT | {
    "ArterialSpinLabelingType": "PCASL",
    "PostLabelingDelay": scanner.DELAY_S,
    "LabelingDuration": scanner.BOLUS_S,
    "LabelingEfficiency": scanner.MODEL.efficiency,
    "BackgroundSuppression": True,
    "M0Type": "Separate",
    "TotalAcquiredPairs": scanner.PAIRS,
    "RepetitionTimePreparation": 4.5,
}
M0_SIDECAR = READOUT | {"RepetitionTimePreparation": 10.0}
COLUMNS = {
    "age": {"Description": "Age at the first session", "Units": "year"},
    "sex": {"Description": "Sex", "Levels": {"F": "female", "M": "male"}},
    "group": {
        "Description": "Diagnosis",
        "Levels": {"CN": "cognitively normal", "AD": "Alzheimer's disease", "FTD": "frontotemporal dementia"},
    },
    "site": {"Description": "Scanner"},
}
README = """\
A cohort made by morphoflow-simulate. Nobody was scanned: every head is the ICBM152 2009c template (McConnell Brain
Imaging Centre, Montreal Neurological Institute), deformed. The true volumes, thickness and flows are in
derivatives/truth. Results on these scans are optimistic, since morphoflow measures them with the same template.
"""

log = logging.getLogger(__name__)


def simulate_study(root: Path, design: StudyPlan, nprocs: int) -> None:
    """Write a simulated dataset. The same plan always gives the same files, whatever `nprocs` is."""
    _claim(root, design)
    visits = recruit(design)
    task_mb = round(TASK_MB_AT_1MM / min(design.voxel_mm, 1) ** 3)
    with Workers(Limits(nprocs, available_memory_mb())) as workers:
        truths = list(workers.map(partial(_scan, root, design), visits, "Simulating", task_mb))
    _write_truth(root / TRUTH, design, visits, truths)
    _write_people(root, design, visits)
    log.info("Simulated %d sessions in %s. The truth is in %s.", len(visits), root, root / TRUTH)


def _claim(root: Path, design: StudyPlan) -> None:
    """Write only in an empty folder, or over this very cohort, as after an interruption."""
    description = _description("Simulated dementia cohort", "raw", design)
    occupied = root.exists() and (not root.is_dir() or any(root.iterdir()))
    if occupied and not ((root / DESCRIPTION).is_file() and read_json(root / DESCRIPTION) == description):
        raise OutputError(f"{root} already holds something other than this cohort. Name a new or empty folder.")
    write_json(root / DESCRIPTION, description)
    write_text(root / "README", README)


def _description(name: str, kind: str, design: StudyPlan) -> dict[str, Any]:
    options = ", ".join(f"{option}={value}" for option, value in asdict(design).items())
    made_by = {"Name": "morphoflow-simulate", "Version": __version__, "Description": options}
    return {"Name": name, "BIDSVersion": BIDS_VERSION, "DatasetType": kind, "GeneratedBy": [made_by]}


def _ids(visit: PlannedVisit, design: StudyPlan) -> list[str]:
    return [f"sub-{visit.number:03d}", *([f"ses-{visit.session:02d}"] if design.follow_up else [])]


def _scan(root: Path, design: StudyPlan, visit: PlannedVisit) -> tuple[dict[str, float], ...]:
    """Write one session, and return its true volumes, flows and thickness."""
    ids, random, site = _ids(visit, design), visit.passing(), scanner.Site.numbered(visit.site)

    def name(datatype: str, ending: str) -> Path:
        return Path(*ids, datatype, "_".join([*ids, ending]))

    head = make_head(visit, design.voxel_mm, random)
    write_image(root / name("anat", "T1w.nii.gz"), scanner.scan_t1w(head, site, random), step=1)
    write_json(root / name("anat", "T1w.json"), T1W_SIDECAR)
    write_image(root / TRUTH / name("anat", "dseg.nii.gz"), head.labels())
    if not design.anat_only:
        series, m0 = scanner.scan_asl(head, site, random)
        write_image(root / name("perf", "asl.nii.gz"), series, step=1)
        write_json(root / name("perf", "asl.json"), ASL_SIDECAR)
        write_table(root / name("perf", "aslcontext.tsv"), {"volume_type": ["control", "label"] * scanner.PAIRS})
        write_image(root / name("perf", "m0scan.nii.gz"), m0, step=1)
        intended = {"IntendedFor": f"bids::{name('perf', 'asl.nii.gz').as_posix()}"}
        write_json(root / name("perf", "m0scan.json"), M0_SIDECAR | intended)
    return *head.truth(), head.thickness()


def _write_truth(
    folder: Path, design: StudyPlan, visits: Sequence[PlannedVisit], truths: Sequence[Sequence[Mapping[str, float]]]
) -> None:
    write_json(folder / DESCRIPTION, _description("The truth of a simulated cohort", "derivative", design))
    write_table(folder / "dseg.tsv", {"index": list(LABELS.values()), "name": list(LABELS)})
    labels = zip(*(_ids(visit, design) for visit in visits), strict=True)
    ids = dict(zip(("participant_id", "session_id"), labels, strict=False))
    tables = (("volumes", "mL"), ("cbf", "mL/100g/min"), ("thickness", "mm"))
    for (name, units), rows in zip(tables, zip(*truths, strict=True), strict=True):
        write_table(folder / f"{name}.tsv", ids | {key: [row.get(key) for row in rows] for key in rows[0]})
        write_json(folder / f"{name}.json", {key: {"Units": units} for key in rows[0]})


def _write_people(root: Path, design: StudyPlan, visits: Sequence[PlannedVisit]) -> None:
    people = [visit for visit in visits if visit.session == 1]
    columns = {
        "age": [person.age for person in people],
        "sex": [person.sex for person in people],
        "group": [person.group for person in people],
        **({"site": [f"site{person.site + 1}" for person in people]} if design.sites > 1 else {}),
    }
    for person in people if design.follow_up else ():
        own, participant = [visit for visit in visits if visit.number == person.number], _ids(person, design)[0]
        dates = [FIRST_SESSION + timedelta(days=round(365.25 * visit.years)) for visit in own]
        sessions = {
            "session_id": [_ids(visit, design)[1] for visit in own],
            "acq_time": [date.isoformat() for date in dates],
        }
        write_table(root / participant / f"{participant}_sessions.tsv", sessions)
    write_json(root / "participants.json", {name: COLUMNS[name] for name in columns})
    write_table(root / "participants.tsv", {"participant_id": [_ids(person, design)[0] for person in people]} | columns)
