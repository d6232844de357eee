"""`--reference`: saved classifiers applied to new scans. Nothing is fitted."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bids_app.cohort.classification.comparison import compare
from bids_app.cohort.classification.features import FeatureSet, People
from bids_app.cohort.classification.metrics import performance
from bids_app.cohort.classification.people import describe_people, flow_protocols, keeping_flow, measured
from bids_app.cohort.classification.permutation import fixed_prediction_p
from bids_app.cohort.classification.plan import WORKER_MB
from bids_app.cohort.classification.probability import at_prevalence
from bids_app.cohort.classification.regions import baseline_features
from bids_app.cohort.classification.results import Classification, Key, Predictions, Result
from bids_app.cohort.classification.saved import Saved
from bids_app.cohort.classification.voxels import VOXEL_SETS
from bids_app.cohort.cohort import Cohort
from bids_app.dataset.classification.saved import SavedModel
from bids_app.dataset.classification.tables import write_evaluation
from bids_app.dataset.model import check_provenance
from bids_app.errors import UsageError
from bids_app.running.tasks import Workers
from bids_app.settings import FEATURE_SETS, Settings
from bids_app.steps.classifiers.features import tabular_sets
from bids_app.steps.classifiers.voxels import Images, scratch_folder

EXTERNAL = "external"


def validate_externally(folder: Path, cohort: Cohort, settings: Settings) -> Classification:
    """Write every scan's predictions and, where both sides of a contrast are present, the performance."""
    predictions, notes = predict_cohort(folder, cohort, settings)
    results = [result for own in predictions for result in _evaluate(own, cohort, settings)]
    found = Classification(tuple(results), comparisons=tuple(compare(results)), notes=tuple(notes))
    write_evaluation(settings.output_dir / "group", found, cohort.scans, predictions)
    return found


def predict_cohort(folder: Path, cohort: Cohort, settings: Settings) -> tuple[list[Predictions], list[str]]:
    """Each saved classifier's predictions for every scan that has its features; and notes for the user."""
    model, rows, notes = SavedModel.read(folder), np.arange(len(cohort)), []
    sources = [source for source in cohort.sources if source in model.content["provenance"]]
    for source in sources:
        check_provenance(model.content["provenance"][source], cohort.sources[source].provenance, model.path)
    chosen = [saved for saved in _asked_for(model, settings) if saved.source in sources]
    people, protocols = describe_people(cohort, rows), flow_protocols(cohort)
    flow = np.isin(protocols, model.content["flow_protocols"])
    if model.content["flow_protocols"] and (other := np.count_nonzero((protocols != "") & ~flow)):
        notes.append(f"The blood flow of {other} scans is not classified: the saved model has another ASL protocol.")
    cohort = keeping_flow(cohort, flow)

    with ExitStack() as stack:
        names = {saved.option for saved in chosen}
        sets = list(tabular_sets(cohort, rows, sources, names, settings.output_dir))
        if voxel_names := names & set(VOXEL_SETS):
            # At the participant level this is already one person's task, on one worker.
            own = settings if settings.analysis_level == "group" else replace(settings, nprocs=1, scheduler=None)
            run = partial(stack.enter_context(Workers(own)).map, operator.call, task_mb=2 * WORKER_MB)
            name = "group" if settings.analysis_level == "group" else cohort.scans[0].participant
            scratch = stack.enter_context(scratch_folder(settings.output_dir, name))
            sets += Images(settings.output_dir, cohort.scans, flow, voxel_names, scratch, run).feature_sets(
                model.space()
            )
        by_name = {(own.source, own.name): own for own in sets}
        predictions: list[Predictions] = []
        for saved in chosen:
            if saved.set_name == "covariates":
                by_name[saved.source, saved.set_name] = baseline_features(saved.source, people, saved.columns)
            if features := by_name.get((saved.source, saved.set_name)):
                predictions += _predict(saved, features, people, cohort, settings.prevalence)
            else:
                notes.append(
                    f"The saved classifiers of {saved.features} are not applied: these scans lack its features."
                )
    return predictions, list(dict.fromkeys(notes))


def _asked_for(model: SavedModel, settings: Settings) -> list[Saved]:
    """Those that `--features`, `--contrast` and `--conversion` leave. The baseline stays."""
    every = list(model.classifiers())
    contrasts = {text.casefold() for text in (*settings.contrast, *settings.conversion)}
    names = {saved.contrast.name.casefold(): saved.contrast.name for saved in every}
    if unknown := sorted(contrasts - set(names)):
        raise UsageError(f"The saved model {model.path} has no {unknown[0]}. Choose from: {', '.join(names.values())}.")
    sets = {*(settings.features or FEATURE_SETS), "covariates"}
    return [saved for saved in every if saved.option in sets and saved.contrast.name.casefold() in (contrasts or names)]


def _predict(
    saved: Saved, features: FeatureSet, people: People, cohort: Cohort, prevalence: float | None
) -> Iterator[Predictions]:
    contrast = saved.contrast
    signs = contrast.signs(cohort, np.arange(len(cohort)))
    truth = np.select([signs > 0, signs < 0], contrast.sides, "")
    cautions = ["; ".join(saved.cautions(people, row)) for row in range(len(cohort))]
    for modality, probability in saved.predict(features, people).items():
        rows = np.flatnonzero(np.isfinite(probability) & measured(cohort, saved.source))
        if len(rows):
            key = Key(saved.source, contrast.name, saved.features, modality, EXTERNAL)
            adjusted = at_prevalence(probability[rows], prevalence)
            doubts, validation = tuple(cautions[row] for row in rows), saved.validation.get(modality, {})
            yield Predictions(key, *contrast.sides, rows, truth[rows], adjusted, doubts, validation)


def _evaluate(predictions: Predictions, cohort: Cohort, settings: Settings) -> Sequence[Result]:
    """On each person's earliest scan that has a diagnosis, if there are people on both sides."""
    predicted = np.isin(np.arange(len(cohort)), predictions.rows)
    tested = cohort.first_scans(predicted & (cohort.groups != ""))[predictions.rows] & (predictions.truth != "")
    truth, probability = predictions.truth[tested] == predictions.positive, predictions.probability[tested]
    if truth.all() or not truth.any():
        return []
    metrics = performance(probability, truth, cross_validated=False, prevalence=settings.prevalence)
    metrics["p_chance"] = fixed_prediction_p(probability, truth, settings.permutations, settings.seed)
    sides = predictions.positive, predictions.negative
    return [Result(predictions.key, *sides, predictions.rows[tested], truth, probability, metrics)]
