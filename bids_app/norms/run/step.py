"""Score a cohort against norms: fitted to its own controls, or saved by an earlier run."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from bids_app.choices import ModelName
from bids_app.cohort.cautions import Concern
from bids_app.cohort.cohort import Cohort, MeasureTable
from bids_app.cohort.summary import MIN_PER_LEVEL
from bids_app.errors import DataError, UsageError
from bids_app.norms.adaptation import adapt_norms
from bids_app.norms.design import AGE
from bids_app.norms.detection import detect
from bids_app.norms.fit import MIN_CONTROLS, MIN_FLEXIBLE_CONTROLS, fit_norms
from bids_app.norms.model import Norms
from bids_app.norms.outputs import write_detection, write_scores
from bids_app.norms.run.reference import Reference
from bids_app.norms.scored import SourceNorms
from bids_app.norms.scoring import Scores, score_fitted, score_new
from bids_app.norms.screening import named, wild_values, without
from bids_app.norms.store import write_norms

log = logging.getLogger(__name__)


def run_norms(
    cohort: Cohort, reference: Reference | None, folder: Path, model: ModelName, adapt: bool
) -> dict[str, SourceNorms]:
    """Score each source, and write the scores, the detection rates and any model that is new."""
    norms = score_cohort(cohort, reference, model, adapt=adapt)
    write_scores(folder, cohort, {source: found.scores for source, found in norms.items()})
    write_detection(folder, {source: found.detection for source, found in norms.items()})
    if reference is None or adapt:
        write_norms(folder / "model", {source: found.model for source, found in norms.items() if found.model.families})
    scored = np.any([np.isfinite(found.scores.z).any(axis=1) for found in norms.values()], axis=0)
    log.info("Scored %d scans: group/zscores.tsv", scored.sum())
    return norms


def score_cohort(
    cohort: Cohort, reference: Reference | None, model: ModelName = "auto", *, adapt: bool = False
) -> dict[str, SourceNorms]:
    if AGE in cohort.covariates and np.isnan(cohort.covariates[AGE]).all():
        raise DataError(
            "Norms need ages, and no scan has one. Add a column 'age', in years, to participants.tsv or sessions.tsv, "
            "or name a table that has one with --participants."
        )
    found = {}
    for source, table in cohort.sources.items():
        wild = wild_values(cohort, table) if reference is None or adapt else np.zeros(table.values.shape, bool)
        fitted = without(table, wild)
        if reference is None:
            norms = fit_norms(cohort, fitted, model)
            scores, notes = score_fitted(norms, cohort, table, fitted), list(_fit_notes(norms))
        elif adapt:
            norms, scores, notes = _adapt(reference.for_cohort(cohort, source), cohort, table, fitted)
        else:
            norms = reference.for_cohort(cohort, source)
            scores, notes = score_new(norms, cohort, table), []
        if wild.any():
            listed = "; ".join(named(cohort, table, wild))
            notes.append(f"These values of controls are so extreme that they are not fitted. Check them: {listed}.")
        if reference and (new := [name for name in table.names if name not in {m.name for m in norms.measures}]):
            notes.append(f"The saved model has no norms for: {', '.join(new)}.")
        found[source] = SourceNorms(cohort, table, norms, scores, detect(cohort, table, scores.z), notes)
    if not any(source.model.families for source in found.values()):
        raise _too_few(cohort, [note for source in found.values() for note in source.notes])
    return found


def with_findings(cohort: Cohort, norms: Mapping[str, SourceNorms]) -> Cohort:
    """Return the cohort with what the norms found, and with each scan that has an age but could not be scored."""
    notes, excluded = [], []
    aged = np.isfinite(cohort.covariates.get(AGE, np.zeros(len(cohort))))
    for source, found in norms.items():
        tag, table = f" [{source}]" * (len(norms) > 1), found.table
        notes += [note + tag for note in found.notes]
        scored = np.isfinite(found.scores.z).any(axis=1)
        worded: dict[str, np.ndarray] = {}
        for caution, rows in found.scores.cautioned.items():
            worded[str(caution)] = worded.get(str(caution), rows) | rows
        for words, rows in worded.items():
            whom = (
                "everyone" if len(cohort) > 1 and (rows == scored).all() else ", ".join(np.unique(cohort.people[rows]))
            )
            notes.append(
                f"Caution for {whom}: {words}.{tag}" if whom == "everyone" else f"Caution, {words}: {whom}.{tag}"
            )
        unscored = {
            str(one): rows for one, rows in found.scores.cautioned.items() if one.concern is Concern.OTHER_PROTOCOL
        }
        if table.icv is not None:
            unscored["no head size: volumes are not scored"] = table.measured("volume") & np.isnan(table.icv)
        for reason, holds in unscored.items():
            excluded += [cohort.scans[row].left_out(reason + tag) for row in np.flatnonzero(holds & aged)]
    return cohort.adding(notes, excluded)


def _adapt(norms: Norms, cohort: Cohort, table: MeasureTable, fitted: MeasureTable) -> tuple[Norms, Scores, list[str]]:
    adapted, scores, sites = adapt_norms(norms, cohort, table, fitted)
    if not sites:
        raise UsageError(
            f"--adapt-site needs {MIN_PER_LEVEL} or more controls with an age at a site, and no site has them. "
            "Check --control and --group-column."
        )
    return adapted, scores, [f"The norms were adapted to: {', '.join(site or 'this site' for site in sorted(sites))}."]


def _fit_notes(norms: Norms) -> Iterator[str]:
    for reason in dict.fromkeys(norms.skipped.values()):
        yield f"No norms ({reason}) for: {', '.join(name for name, why in norms.skipped.items() if why == reason)}."
    if not norms.families:
        return
    family = max(norms.families, key=lambda family: (family.controls, len(family.scope.measures)))
    if norms.model == "auto" and family.controls < MIN_FLEXIBLE_CONTROLS:
        yield f"With {family.controls} controls, the norms are log-normal, straight in age and of constant spread."
    by_size = sorted(norms.families, key=lambda family: (len(family.scope.measures), family.controls))
    for of, largest in {" of flow" * bool(family.scope.protocol): family for family in by_size}.items():
        if left_out := largest.design.left_out:
            yield f"The controls are too few or too alike for the norms{of} to allow for: {', '.join(left_out)}."
    if not any(family.scope.per_head_size or family.scope.protocol for family in norms.families):
        yield "There is no head size (icv or eTIV), so the norms do not allow for it."


def _too_few(cohort: Cohort, notes: list[str]) -> DataError:
    usable = np.isfinite(cohort.covariates.get(AGE, np.zeros(len(cohort))))
    count = (cohort.first_scans(usable) & cohort.is_control & ~cohort.unfitted).sum()
    if count >= MIN_CONTROLS:
        needed = f"Norms need a measure that {MIN_CONTROLS} or more controls have, and that varies among them."
        return DataError(" ".join([needed, *notes]))
    return DataError(
        f"Too few controls for norms: {count} with an age and a result, and {MIN_CONTROLS} are needed. "
        "See excluded.tsv and notes.tsv, add controls, or score these people with --reference."
    )
