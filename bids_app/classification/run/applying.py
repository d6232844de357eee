"""`--reference`: saved classifiers applied to new scans. Nothing is fitted."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bids_app.choices import VOXEL_SETS, feature_set_names
from bids_app.classification.comparison import compare
from bids_app.classification.features import BASELINE_SET, FeatureSet, People
from bids_app.classification.metrics import performance
from bids_app.classification.options import ClassifierOptions
from bids_app.classification.outputs.tables import write_evaluation
from bids_app.classification.people import describe_people, flow_protocols, keeping_flow, measured
from bids_app.classification.permutation import fixed_prediction_p
from bids_app.classification.plan import WORKER_MB
from bids_app.classification.probability import at_prevalence
from bids_app.classification.regions import baseline_features
from bids_app.classification.results import Classification, ClassifierKey, Predictions, Result
from bids_app.classification.run.features import tabular_sets
from bids_app.classification.run.voxels import Images
from bids_app.classification.saved import MAX_SIZE_RATIO, SavedClassifiers
from bids_app.classification.scores import FoldScores
from bids_app.classification.store import SavedModel
from bids_app.cohort.cohort import Cohort
from bids_app.cohort.inputs import scratch_folder
from bids_app.derivatives.model import check_provenance, read_provenance
from bids_app.errors import UsageError
from bids_app.running.tasks import Workers

EXTERNAL = "external"


def validate_externally(
    model: Path, cohort: Cohort, options: ClassifierOptions, output_dir: Path, folder: Path
) -> Classification:
    """Write every scan's predictions to `folder` and, where both sides of a contrast are present, the performance."""
    predictions, notes = predict_cohort(model, cohort, options, output_dir)
    results = [result for own in predictions for result in _evaluate(own, cohort, options)]
    found = Classification(tuple(results), comparisons=tuple(compare(results)), notes=tuple(notes))
    write_evaluation(folder, found, cohort.scans, predictions)
    return found


def predict_cohort(
    folder: Path, cohort: Cohort, options: ClassifierOptions, output_dir: Path
) -> tuple[list[Predictions], list[str]]:
    """Apply each saved classifier to every scan that has its features.

    Returns the predictions, and notes for the user.
    """
    model, rows, notes = SavedModel.read(folder), np.arange(len(cohort)), []
    chosen = choose_saved(model, cohort, options)
    sources = list(dict.fromkeys(saved.source for saved in chosen))
    if lacking := sorted(set(options.features) - {saved.option for saved in chosen}):
        notes.append(f"The saved model has no classifier of --features {' '.join(lacking)} for these data.")
    people, protocols = describe_people(cohort, rows), flow_protocols(cohort)
    flow = np.isin(protocols, model.content["flow_protocols"])
    if model.content["flow_protocols"] and (other := np.count_nonzero((protocols != "") & ~flow)):
        notes.append(f"The blood flow of {other} scans is not classified: the saved model has another ASL protocol.")
    cohort = keeping_flow(cohort, flow)

    with ExitStack() as stack:
        names = {saved.option for saved in chosen}
        sets = list(tabular_sets(cohort, rows, sources, names, output_dir))
        if voxel_names := names & set(VOXEL_SETS):
            run = partial(stack.enter_context(Workers(options.limits)).map, operator.call, task_mb=2 * WORKER_MB)
            name = "group" if len(set(cohort.people)) > 1 else cohort.scans[0].participant
            scratch = stack.enter_context(scratch_folder(output_dir, name))
            sets += Images(output_dir, cohort.scans, flow, voxel_names, scratch, run).feature_sets(model.space(chosen))
        by_name = {(own.source, own.name): own for own in sets}
        predictions: list[Predictions] = []
        for saved in chosen:
            if saved.set_name == BASELINE_SET:
                by_name[saved.source, saved.set_name] = baseline_features(saved.source, people, saved.columns)
            if features := by_name.get((saved.source, saved.set_name)):
                predictions += _predict(saved, features, people, cohort, options.prevalence)
                if count := np.count_nonzero(saved.in_other_units(features, len(cohort))):
                    notes.append(
                        f"The saved classifiers of {saved.features} are not applied to {count} scans, whose measures "
                        f"are over {MAX_SIZE_RATIO} times larger or smaller than the model's. Check their units, and "
                        "that both tables have a head size or neither has."
                    )
            else:
                notes.append(
                    f"The saved classifiers of {saved.features} are not applied: these scans lack its features."
                )
    return predictions, list(dict.fromkeys(notes))


def choose_saved(model: SavedModel, cohort: Cohort, options: ClassifierOptions) -> list[SavedClassifiers]:
    """Return the saved classifiers to apply. A model that is damaged, or not comparable with the cohort, is refused."""
    sources = [source for source in cohort.sources if source in model.content["provenance"]]
    for source in sources:
        check_provenance(
            read_provenance(model.content["provenance"][source]), cohort.sources[source].provenance, model.path
        )
    return [saved for saved in _asked_for(model, options) if saved.source in sources]


def _asked_for(model: SavedModel, options: ClassifierOptions) -> list[SavedClassifiers]:
    """Return the saved classifiers that `--features`, `--contrast` and `--conversion` select, and
    always the baseline.
    """
    every = list(model.classifiers())
    contrasts = {text.casefold() for text in (*options.contrast, *options.conversion)}
    names = {saved.contrast.name.casefold(): saved.contrast.name for saved in every}
    if unknown := sorted(contrasts - set(names)):
        raise UsageError(f"The saved model {model.path} has no {unknown[0]}. Choose from: {', '.join(names.values())}.")
    offered = [name for name in feature_set_names() if any(saved.option == name for saved in every)]
    if options.features and not set(options.features) & set(offered):
        raise UsageError(
            f"The saved model {model.path} has no --features {' '.join(options.features)}. "
            f"Choose from: {', '.join(offered)}."
        )
    sets = {*(options.features or feature_set_names()), BASELINE_SET}
    return [saved for saved in every if saved.option in sets and saved.contrast.name.casefold() in (contrasts or names)]


def _predict(
    saved: SavedClassifiers, features: FeatureSet, people: People, cohort: Cohort, prevalence: float | None
) -> Iterator[Predictions]:
    contrast = saved.contrast
    signs = contrast.signs(cohort, np.arange(len(cohort)))
    truth = np.select([signs > 0, signs < 0], contrast.sides, "")
    cautions = saved.cautions(features, people, cohort)
    for modality, probability in saved.predict(features, people).items():
        rows = np.flatnonzero(np.isfinite(probability) & measured(cohort, saved.source))
        if len(rows):
            key = ClassifierKey(saved.source, contrast.name, saved.features, modality, EXTERNAL)
            adjusted = at_prevalence(probability[rows], prevalence)
            own_cautions, validation = (
                tuple(cautions[modality][row] for row in rows),
                saved.validation.get(modality, {}),
            )
            yield Predictions(key, *contrast.sides, rows, truth[rows], adjusted, own_cautions, validation)


def _evaluate(predictions: Predictions, cohort: Cohort, options: ClassifierOptions) -> Sequence[Result]:
    """Measure the performance on each person's earliest scan that has a diagnosis, if both sides have people."""
    predicted = np.isin(np.arange(len(cohort)), predictions.rows)
    tested = cohort.first_scans(predicted & (cohort.groups != ""))[predictions.rows] & (predictions.truth != "")
    truth, probability = predictions.truth[tested] == predictions.positive, predictions.probability[tested]
    if truth.all() or not truth.any():
        return []
    scores = FoldScores.of_one_classifier(probability, truth)
    metrics = performance(scores, EXTERNAL, options.prevalence)
    metrics["p_chance"] = fixed_prediction_p(probability, truth, options.permutations, options.seed)
    sides = predictions.positive, predictions.negative
    return [Result(predictions.key, *sides, replace(scores, row=predictions.rows[tested]), metrics)]
