"""A group run's scores, scan by scan, in `group/members/`.

Its members keep these scores. Scoring them against the saved model would flatter a control, whom that model has seen.
"""

import shutil
from math import isclose, isnan
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bids_app.dataset.scan import derivative
from bids_app.derivatives.model import MODEL, is_finished
from bids_app.derivatives.records import Record
from bids_app.derivatives.regions import read_values, segmentations
from bids_app.derivatives.staging import GROUP
from bids_app.io.files import atomic_path, sha256
from bids_app.norms import builtin
from bids_app.norms.outputs import OWN_MODEL, read_scan_scores, write_scan_scores
from bids_app.norms.store import NORMS_FILE
from bids_app.quantities import quantities_of

if TYPE_CHECKING:
    from bids_app.norms.scored import SourceNorms

MEMBERS = "members"
BUILT_IN = "built-in"  # in place of a path, which differs between installations
WRITTEN_PRECISION = 1e-4  # relative, of a value in a table of scores


def name_model(path: Path) -> dict[str, Any]:
    """Return how a scan's scores name the file of norms that made them."""
    return {"Path": BUILT_IN if path.parent == builtin.FOLDER else path, "SHA256": sha256(path)}


def write_members(folder: Path, norms: "SourceNorms", reference: Path | None) -> None:
    """Write the scores of each scan that has any. Without a `reference`, the model is the one in `folder`."""
    model = name_model(reference) if reference else name_model(folder / MODEL / NORMS_FILE) | {"Path": OWN_MODEL}
    for row in np.flatnonzero(np.isfinite(norms.scores.z).any(axis=1)).tolist():
        for suffix, stem in norms.cohort.scans[row].stems.items():
            write_scan_scores(folder / MEMBERS / stem, norms, row, suffix, model | {"GroupRun": True})


def group_scores(output_dir: Path, record: Record) -> dict[str, Any]:
    """Return the sidecar of a scan's scores from the group run. It is empty unless they are of its present values."""
    if not record.usable or not is_finished(output_dir / GROUP):
        return {}
    rows, sidecar = read_scan_scores(_member(output_dir, record))
    for quantity in quantities_of(record.suffix) if rows else ():
        column = quantity.columns[0]
        values = read_values(record.prefix, quantity)[column.name] if segmentations(record, quantity) else {}
        for region, value in values.items():
            scored = rows.get(region + column.ending, {}).get("value", value)
            if not (isnan(scored) or isclose(scored, value, rel_tol=WRITTEN_PRECISION)):
                return {}
    return sidecar


def adopt_group_scores(output_dir: Path, record: Record) -> None:
    """Copy a scan's scores from the group run to its other results."""
    for name in ("zscores.json", "zscores.tsv"):
        with atomic_path(derivative(record.prefix, name)) as copy:
            shutil.copyfile(derivative(_member(output_dir, record), name), copy)


def _member(output_dir: Path, record: Record) -> Path:
    return output_dir / GROUP / MEMBERS / record.prefix.relative_to(output_dir)
