"""Score a cohort against norms: fitted to its own controls, or saved by an earlier run."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from bids_app.choices import ModelName
from bids_app.cohort.cautions import Concern
from bids_app.cohort.cohort import OWN, Cohort, MeasureTable
from bids_app.cohort.summary import MIN_PER_LEVEL
from bids_app.derivatives.model import MODEL
from bids_app.errors import DataError, UsageError
from bids_app.norms.adaptation import adapt_norms
from bids_app.norms.builtin import OLDEST, YOUNGEST, within_ages
from bids_app.norms.design import AGE
from bids_app.norms.detection import detect
from bids_app.norms.fit import MIN_CONTROLS, MIN_FLEXIBLE_CONTROLS, fit_norms
from bids_app.norms.model import Norms
from bids_app.norms.outputs import write_detection, write_scores
from bids_app.norms.run.members import write_members
from bids_app.norms.run.reference import TOOLS, Reference, why_not_built_in
from bids_app.norms.scored import SourceNorms
from bids_app.norms.scoring import Scores, score_fitted, score_new
from bids_app.norms.screening import named, wild_values, without
from bids_app.norms.store import write_norms

log = logging.getLogger(__name__)


def run_norms(
    cohort: Cohort, reference: Reference | None, folder: Path, model: ModelName, adapt: bool, *, built_in: bool = False
) -> dict[str, SourceNorms]:
    """Score each source, and write the scores, the detection rates and any model that is new.

    With `built_in` and no reference, the built-in norms are the ones to adapt, and stand in if controls are too few.
    """
    if built_in and not reference and (adapt or (_controls(cohort) < MIN_CONTROLS and not _obstacle(cohort))):
        reference, norms = Reference.built_in(), score_built_in(cohort, adapt=adapt)
    else:
        norms = score_cohort(cohort, reference, model, adapt=adapt)
    write_scores(folder, cohort, {source: found.scores for source, found in norms.items()})
    write_detection(folder, {source: found.detection for source, found in norms.items()})
    if reference is None or adapt:
        write_norms(folder / MODEL, {source: found.model for source, found in norms.items() if found.model.families})
    if OWN in norms and norms[OWN].model.families:
        write_members(folder, norms[OWN], reference.path if reference and not adapt else None)
    scored = np.any([np.isfinite(found.scores.z).any(axis=1) for found in norms.values()], axis=0)
    log.info("Scored %d scans: group/zscores.tsv", scored.sum())
    return norms


def score_built_in(cohort: Cohort, *, adapt: bool = False) -> dict[str, SourceNorms]:
    """Score our own measures against the built-in norms. Those of other tools get no score."""
    require_built_in(cohort)
    sexes = {**cohort.categories, **cohort.covariates}.get("sex", np.full(len(cohort), ""))
    own = replace(cohort, sources={OWN: cohort.sources[OWN]}, covariates={**cohort.covariates, "sex": sexes})
    found = score_cohort(own, Reference.built_in(), adapt=adapt)[OWN]
    reason = "" if adapt else f", as {_controls(cohort)} controls are too few to fit norms, which takes {MIN_CONTROLS}"
    notes = [f"The built-in norms were used{reason}. They are thin, and score only the main volumes.", *found.notes]
    if outside := np.unique(cohort.people[np.isfinite(ages := cohort.covariates[AGE]) & ~within_ages(ages)]).tolist():
        notes.append(f"Not scored, as they are not aged {YOUNGEST:g} to {OLDEST:g}: {', '.join(outside)}.")
    notes += [f"They are not for {TOOLS[source]}, which gets no score." for source in cohort.sources if source != OWN]
    return {OWN: replace(found, notes=notes)}


def require_built_in(cohort: Cohort) -> None:
    if obstacle := _obstacle(cohort):
        raise UsageError(f"{obstacle} Name a saved model with --reference.")


def _obstacle(cohort: Cohort) -> str | None:
    if OWN not in cohort.sources:
        return "The built-in norms score only morphoflow's own measures."
    return why_not_built_in(cohort.sources[OWN].provenance, cohort.covariates.get(AGE, np.empty(0)))


def _controls(cohort: Cohort) -> int:
    """Count the controls that norms could be fitted to."""
    usable = np.isfinite(cohort.covariates.get(AGE, np.zeros(len(cohort))))
    return int((cohort.first_scans(usable) & cohort.is_control & ~cohort.unfitted).sum())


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
        new = [name for name in table.names if name not in {measure.name for measure in norms.measures}]
        if new and not norms.built_in:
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
    count = _controls(cohort)
    if count >= MIN_CONTROLS:
        needed = f"Norms need a measure that {MIN_CONTROLS} or more controls have, and that varies among them."
        return DataError(" ".join([needed, *notes]))
    return DataError(
        f"Too few controls for norms: {count} with an age and a result, and {MIN_CONTROLS} are needed. "
        "See excluded.tsv and notes.tsv, add controls, or score these people with --reference."
    )
