"""One person against norms: those of `--reference`, of their own cohort, or the built-in ones."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bids_app.change.run.ageing import CohortReader
from bids_app.classification.options import ClassifierOptions
from bids_app.classification.run.step import predict_scans
from bids_app.cohort.assemble import CohortOptions
from bids_app.cohort.cohort import OWN, Cohort
from bids_app.cohort.people.register import Register, find_people_tables
from bids_app.cohort.run import CohortFiles, read_cohort
from bids_app.cohort.sources.own import key_of
from bids_app.dataset.scan import Scan
from bids_app.derivatives.model import check_provenance
from bids_app.derivatives.records import Record, find_records, read_record
from bids_app.errors import DataError, MorphoflowError
from bids_app.io.files import sha256
from bids_app.modalities import modality_of
from bids_app.norms.cautions import UNSEEN_SITE, in_words
from bids_app.norms.design import AGE
from bids_app.norms.outputs import OWN_MODEL, read_scan_scores, write_scan_scores
from bids_app.norms.run.members import BUILT_IN, adopt_group_scores, group_scores, name_model
from bids_app.norms.run.reference import Reference, why_not_built_in
from bids_app.norms.run.step import score_built_in, score_cohort
from bids_app.norms.scored import SourceNorms
from bids_app.quantities import VOLUME, method_versions
from bids_app.settings import Settings

AGE_PRECISION_YEARS = 0.01

log = logging.getLogger(__name__)


def check_reference(settings: Settings, scans: Sequence[Scan]) -> set[str]:
    """Refuse a model that could not score what this run is about to make.

    A model of an older method can still score results of that method. Returns the suffixes of the scans whose results
    must therefore be kept, rather than brought up to date.
    """
    assert settings.reference is not None
    reference = Reference.read(settings.reference)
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


def score_participant(settings: Settings, participant: str, read: CohortReader = read_cohort) -> None:
    """Score each scan of a person (a label without `sub-`) that passed QC.

    `--reference` comes first, then the scores that a group run gave the scan, then the built-in norms.
    """
    records = find_records(settings.output_dir, participant)
    records = [record for record in records if not settings.session_label or record.session in settings.session_label]
    reference = Reference.read(settings.reference) if settings.reference else None
    kept = _keep_group_scores(settings, records, reference)
    if not any(record.usable for record in records if record not in kept) and (not reference or not kept):
        return
    own, done = _alone(settings, participant), {record.prefix for record in kept}
    if reference:
        _score_against(reference, own, done, read)
    elif settings.built_in_norms:
        _score_by_default(own, done, read)


def _alone(settings: Settings, participant: str) -> Settings:
    return replace(settings, participant_label=(participant,), measures=None, freesurfer_dir=None, exclude=None)


def _keep_group_scores(settings: Settings, records: Sequence[Record], reference: Reference | None) -> list[Record]:
    """Give each scan its scores from the group run, if they still hold and no other model is asked for."""
    kept = []
    for record in records:
        if not (sidecar := group_scores(settings.output_dir, record)):
            continue
        model = sidecar["Reference"]
        wanted = (
            model["SHA256"] == sha256(reference.path)
            if reference
            else settings.built_in_norms or model["Path"] != BUILT_IN
        )
        if wanted and _describes_same_person(settings, record, sidecar["Covariates"]):
            adopt_group_scores(settings.output_dir, record)
            kept.append(record)
    return kept


def _describes_same_person(settings: Settings, record: Record, then: Mapping[str, Any]) -> bool:
    """Tell whether the tables of people still give the age and sex that a scan was scored with, or give none."""
    keys = [key_of(one) for one in (record, *find_records(settings.output_dir, record.participant))]
    try:
        register = Register(find_people_tables(settings.bids_dir, settings.participants, [record.participant]), keys)
        age, sex = (register.covariate(name, keys[:1])[0] for name in ("age", "sex"))
    except MorphoflowError:  # the report says so
        return True
    return not abs(age - (then.get("age") or age)) > AGE_PRECISION_YEARS and sex in ("", then.get("sex", sex))


def _score_against(reference: Reference, settings: Settings, done: Collection[Path], read: CohortReader) -> None:
    cohort, name = _read_person(reference, settings, read), f"sub-{settings.participant_label[0]}"
    reasons = "; ".join(item.reason for item in cohort.excluded)
    if not len(cohort):
        raise DataError(f"{name} cannot be scored ({reasons}). See participants.tsv, or --participants.")
    norms = score_cohort(cohort, reference)[OWN]
    if reasons:
        log.warning("Some scans of %s are not scored: %s.", name, reasons)
    _write(norms, range(len(cohort)), reference, settings.output_dir, done)
    if any(read_scan_scores(prefix)[1]["Reference"]["Path"] == OWN_MODEL for prefix in done):
        log.warning("%s is in the model's cohort, so its classifiers' answers are in group/predictions.tsv.", name)
    else:
        predict_scans(cohort, settings.subset(ClassifierOptions), settings.output_dir, reference.path.parent)


def _score_by_default(settings: Settings, done: Collection[Path], read: CohortReader) -> None:
    """Score with the built-in norms where they apply. Nobody asked for that, so it fails no run."""
    reference = Reference.built_in()
    try:
        cohort = _read_person(reference, settings, read)
    except MorphoflowError as error:
        log.warning("sub-%s is not scored with the built-in norms. %s", settings.participant_label[0], error)
        return
    if len(cohort) and not why_not_built_in(cohort.sources[OWN].provenance, cohort.covariates[AGE]):
        norms = score_built_in(cohort)[OWN]
        scored = np.flatnonzero(np.isfinite(norms.scores.z).any(axis=1)).tolist()
        _write(norms, scored, reference, settings.output_dir, done, suffixes=[VOLUME.suffix])


def _read_person(reference: Reference, settings: Settings, read: CohortReader) -> Cohort:
    options = replace(reference.cohort_options(settings.subset(CohortOptions)), needs_diagnoses=False)
    return read(settings.subset(CohortFiles), options)


def _write(
    norms: SourceNorms,
    rows: Iterable[int],
    reference: Reference,
    output_dir: Path,
    done: Collection[Path],
    suffixes: Collection[str] = (),
) -> None:
    model = name_model(reference.path)
    for row in rows:
        scan = norms.cohort.scans[row]
        prefixes = {
            suffix: output_dir / stem for suffix, stem in scan.stems.items() if suffix in (suffixes or [suffix])
        }
        prefixes = {suffix: prefix for suffix, prefix in prefixes.items() if prefix not in done}
        cautions = [
            one for one in norms.scores.cautions_of(row) if one != UNSEEN_SITE or not norms.model.knows_no_scanner
        ]
        if cautions and prefixes:
            log.warning("Scores of %s: %s.", scan.label, in_words(cautions))
        for suffix, prefix in prefixes.items():
            write_scan_scores(prefix, norms, row, suffix, model)
