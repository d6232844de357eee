"""`--reference` at the participant level: one person against a saved model."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from bids_app.classification.options import ClassifierOptions
from bids_app.classification.run.step import predict_scans
from bids_app.cohort.assemble import CohortOptions
from bids_app.cohort.cohort import OWN
from bids_app.cohort.run import CohortFiles, read_cohort
from bids_app.dataset.scan import Scan
from bids_app.derivatives.model import check_provenance
from bids_app.derivatives.records import find_records, read_record
from bids_app.errors import DataError
from bids_app.modalities import modality_of
from bids_app.norms.cautions import in_words
from bids_app.norms.outputs import write_scan_scores
from bids_app.norms.run.reference import Reference
from bids_app.norms.run.step import score_cohort
from bids_app.quantities import method_versions
from bids_app.settings import Settings

log = logging.getLogger(__name__)


def check_reference(settings: Settings, scans: Sequence[Scan]) -> set[str]:
    """Refuse a model that could not score what this run is about to make.

    A model of an older method can still score results of that method. Returns the suffixes of the scans whose results
    must therefore be kept, rather than brought up to date.
    """
    reference = _reference(settings)
    saved, kept = reference.of_source(OWN).provenance, set()
    for scan in scans:
        methods, record = method_versions(scan.suffix), read_record(scan.prefix(settings.output_dir))
        model_is_older = any(saved.get("methods", {}).get(kind, now) != now for kind, now in methods.items())
        if model_is_older and record and record.complete and not settings.force:
            methods = dict(record.methods)
            kept.add(scan.suffix)
        options = {name: getattr(settings, name) for name in modality_of(scan).options}
        check_provenance(saved, {"methods": methods, **options}, reference.path)
    return kept


def score_participant(settings: Settings, participant: str) -> None:
    """Write the z-scores and predictions of each scan of a person (a label without `sub-`) that passed QC."""

    records = find_records(settings.output_dir, participant)
    records = [record for record in records if not settings.session_label or record.session in settings.session_label]
    if all(record.status == "fail" for record in records):
        return
    reference = _reference(settings)
    own = replace(settings, participant_label=(participant,), measures=None, freesurfer_dir=None, exclude=None)
    options = replace(reference.cohort_options(own.subset(CohortOptions)), needs_diagnoses=False)
    cohort = read_cohort(own.subset(CohortFiles), options)
    reasons = "; ".join(item.reason for item in cohort.excluded)
    if not len(cohort):
        raise DataError(f"sub-{participant} cannot be scored ({reasons}). See participants.tsv, or --participants.")
    norms = score_cohort(cohort, reference)[OWN]
    if reasons:
        log.warning("Some scans of sub-%s are not scored: %s.", participant, reasons)
    for row, scan in enumerate(cohort.scans):
        if cautions := norms.scores.cautions_of(row):
            log.warning("Scores of %s: %s.", scan.label, in_words(cautions))
        for suffix, stem in scan.stems.items():
            write_scan_scores(settings.output_dir / stem, norms, row, suffix, reference.path)
    predict_scans(cohort, settings.subset(ClassifierOptions), settings.output_dir, reference.path.parent)


def _reference(settings: Settings) -> Reference:
    assert settings.reference is not None
    return Reference.read(settings.reference)
