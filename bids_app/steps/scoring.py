"""`--reference` at the participant level: one person against a saved model."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from bids_app import __version__
from bids_app.cohort.cohort import Kind
from bids_app.dataset.files import sha256, write_json
from bids_app.dataset.model import check_provenance
from bids_app.dataset.records import find_records, remove_scores
from bids_app.dataset.scan import derivative
from bids_app.dataset.tables import write_table
from bids_app.errors import DataError
from bids_app.report.names import CURVE_MEASURES
from bids_app.settings import Settings
from bids_app.steps.norms import SourceNorms, score_cohort
from bids_app.steps.reference import Reference
from bids_app.steps.sources import OWN

log = logging.getLogger(__name__)


def check_reference(settings: Settings) -> None:
    """Refuse a model that could not score what this run is about to make."""
    reference = _reference(settings)
    planned = {"version": __version__, "registration": settings.registration, "bias": settings.bias}
    check_provenance(reference.of_source(OWN).provenance, planned, reference.path)


def score_participant(settings: Settings, participant: str) -> None:
    """Write the z-scores and predictions of each scan of a person (a label without `sub-`) that passed QC."""
    from bids_app.steps.classification import predict_scans

    records = find_records(settings.output_dir, participant)
    records = [record for record in records if not settings.session_label or record.session in settings.session_label]
    for record in records:
        remove_scores(record.prefix)
    if all(record.status == "fail" for record in records):
        return
    reference = _reference(settings)
    own = replace(settings, participant_label=(participant,), measures=None, freesurfer_dir=None, exclude=None)
    cohort = reference.load_cohort(own)
    reasons = "; ".join(item.reason for item in cohort.excluded)
    if not len(cohort):
        raise DataError(f"sub-{participant} cannot be scored ({reasons}). See participants.tsv, or --participants.")
    norms = score_cohort(cohort, reference)[OWN]
    if reasons:
        log.warning("Some scans of sub-%s are not scored: %s.", participant, reasons)
    for row, (scan, caution) in enumerate(zip(cohort.scans, norms.scores.cautions, strict=True)):
        if caution:
            log.warning("Scores of %s: %s.", scan.label, caution)
        if scan.t1w:
            _write_scan(settings.output_dir / scan.t1w, norms, row, "volume", reference)
        if scan.asl:
            _write_scan(settings.output_dir / scan.asl, norms, row, "flow", reference)
    predict_scans(cohort, settings)


def _reference(settings: Settings) -> Reference:
    assert settings.reference is not None
    return Reference.read(settings.reference)


def _write_scan(prefix: Path, norms: SourceNorms, row: int, kind: Kind, reference: Reference) -> None:
    at = [index for index, measure in enumerate(norms.table.measures) if measure.kind == kind]
    measures, scores = [norms.table.measures[index] for index in at], norms.scores
    flags = np.where(scores.flagged[row, at], np.where(scores.z[row, at] < 0, "low", "high"), "normal")
    columns = {
        "name": [measure.name for measure in measures],
        "value": norms.table.values[row, at],
        "units": [measure.units for measure in measures],
        "expected": scores.expected[row, at],
        "z": scores.z[row, at],
        "centile": scores.centile[row, at],
        "flag": np.where(np.isnan(scores.z[row, at]), "", flags),
        "caution": [scores.caution(row, kind)] * len(at),
    }
    sidecar = {
        "Description": "Each measure among healthy people of the same age and covariates; expected is their median.",
        "Reference": {"Path": reference.path, "SHA256": sha256(reference.path)},
        "Covariates": {name: values[row] for name, values in norms.cohort.covariates.items()},
        "Curves": {
            measure.name: {"Ages": curves.ages, "Bands": curves.bands, "Adjusted": curves.adjusted[row]}
            for measure in measures
            if measure.name in CURVE_MEASURES and (curves := norms.curves(measure.name))
        },
    }
    write_json(derivative(prefix, "zscores.json"), sidecar)
    write_table(derivative(prefix, "zscores.tsv"), columns, digits=6)
