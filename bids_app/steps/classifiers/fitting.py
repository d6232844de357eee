"""Cross-validate every classifier of a cohort, fit the final ones, and write it all."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from bids_app.cohort.classification.analysis import Analysis, Run, Trial
from bids_app.cohort.classification.comparison import compare
from bids_app.cohort.classification.contrasts import Contrast
from bids_app.cohort.classification.features import ON_EVERYONE, FeatureSet, People
from bids_app.cohort.classification.people import (
    OWN,
    Sample,
    describe_people,
    flow_protocols,
    keeping_flow,
    shared_sample,
    usual_protocol,
)
from bids_app.cohort.classification.plan import WORKER_MB, drop_large, drop_small, make_plan, task_megabytes
from bids_app.cohort.classification.regions import baseline_features
from bids_app.cohort.classification.results import Classification
from bids_app.cohort.classification.voxels import VOXEL_SETS, VoxelSpace
from bids_app.cohort.cohort import Cohort
from bids_app.dataset.classification import tables
from bids_app.dataset.classification.maps import write_study_template
from bids_app.errors import UsageError
from bids_app.running.tasks import PARENT_MB, Workers
from bids_app.settings import FEATURE_SETS, Settings
from bids_app.steps.classifiers.features import tabular_sets
from bids_app.steps.classifiers.saving import save_finals
from bids_app.steps.classifiers.unclassified import list_unclassified
from bids_app.steps.classifiers.voxels import Images, scratch_folder

MIN_BATCH_MB, MAX_BATCH_MB = 100, 600


def classify_cohort(contrasts: Sequence[Contrast], cohort: Cohort, settings: Settings) -> Classification:
    folder, sample = settings.output_dir / "group", shared_sample(cohort)
    cohort = keeping_flow(cohort, usual_protocol(cohort, sample.rows))
    rows, people, flow = sample.rows, describe_people(cohort, sample.rows), flow_protocols(cohort)[sample.rows] != ""
    notes = [*_check_people(sample, people, settings), *list_unclassified(folder, cohort, sample, contrasts, flow)]
    needs_mb = partial(task_megabytes, has_flow=bool(flow.any()), permutations=settings.permutations)
    signs = drop_small({contrast: contrast.signs(cohort, rows) for contrast in contrasts}, notes)
    signs = drop_large(signs, notes, needs_mb, settings.mem_mb, PARENT_MB)
    if not signs:
        return Classification(notes=tuple(notes))

    with ExitStack() as stack:
        run, batch_mb = _runner(stack, settings, max(map(needs_mb, signs.values())))
        sets, voxel_names = _table_sets(cohort, sample, settings)
        images = space = None
        if voxel_names:
            scratch = stack.enter_context(scratch_folder(settings.output_dir, "group"))
            images = Images(settings.output_dir, [cohort.scans[row] for row in rows], flow, voxel_names, scratch, run)
            everyone = np.arange(len(rows))
            space = _study_space(images, everyone, "all") if settings.space == "study" else VoxelSpace.of_grey_matter()
            sets += images.feature_sets(space)
        sets.append(baseline_features(sample.sources[0], people))

        plan = make_plan(sets, signs, flow, people, list(dict.fromkeys(settings.cv)), settings.seed)
        if images and settings.space == "study":
            plan.trials = list(_with_training_templates(plan.trials, images))
        analysis = Analysis(people, rows, run, settings.permutations, settings.seed, settings.prevalence, batch_mb)
        results, multiclass = analysis.evaluate(plan.trials)
        maps = save_finals(analysis.fit(plan.jobs), results, space, cohort, settings)

    found = Classification(tuple(results), tuple(multiclass), tuple(compare(results)), maps, (*notes, *plan.notes))
    tables.write_evaluation(folder, found, cohort.scans, [result.predictions for result in results])
    return found


def _check_people(sample: Sample, people: People, settings: Settings) -> list[str]:
    if "site" in settings.cv and len(set(people.site) - {""}) < 2:
        raise UsageError(
            "--cv site needs two or more sites. Add a column 'site' to the table of people, "
            "and to --covariates if you give that option."
        )
    notes = [
        f"The classifiers leave out {source}: it has measured under half of the people." for source in sample.dropped
    ]
    if not np.isfinite(people.age[people.is_control]).any():
        notes.append("No control has an age, so the classifiers' features are not detrended for it.")
    return notes


def _table_sets(cohort: Cohort, sample: Sample, settings: Settings) -> tuple[list[FeatureSet], list[str]]:
    """The sets that need no image, and the names of those that do. By default, all that the data allow."""
    names = settings.features or FEATURE_SETS
    sets = list(tabular_sets(cohort, sample.rows, sample.sources, names, settings.output_dir))
    voxel_names = [name for name in VOXEL_SETS if name in names and OWN in sample.sources]
    possible = {*voxel_names, *(features.name for features in sets)}
    if lacking := [name for name in settings.features if name not in possible]:
        raise UsageError(
            f"These data do not allow --features {' '.join(lacking)}. `voxel` and `vbm` need participant results, "
            "`measures` needs --measures, and the rest need their volumes and a head size. Leave the option out to get "
            "all that they allow."
        )
    return sets, voxel_names


def _runner(stack: ExitStack, settings: Settings, least_mb: int) -> tuple[Run, int]:
    """Runs tasks within `--mem-mb`; and the megabytes that a batch of folds may take."""
    share = (settings.mem_mb - PARENT_MB - WORKER_MB) // settings.nprocs - WORKER_MB
    batch_mb = int(np.clip(share, MIN_BATCH_MB, MAX_BATCH_MB))
    workers = stack.enter_context(Workers(settings))
    return partial(workers.map, operator.call, task_mb=max(least_mb, WORKER_MB + batch_mb)), batch_mb


def _study_space(images: Images, rows: np.ndarray, purpose: str) -> VoxelSpace:
    space = images.study_space(rows)
    assert space.study is not None
    write_study_template(images.output_dir / "group" / tables.MAPS, space.study.brain, purpose, len(rows))
    return space


def _with_training_templates(trials: Sequence[Trial], images: Images) -> Iterator[Trial]:
    """A holdout gets voxels in a template of its own training set."""
    rebuilt: dict[object, dict[str, FeatureSet]] = {}
    for trial in trials:
        name = trial.features.name.removesuffix(ON_EVERYONE)
        if trial.scheme != "holdout" or name not in VOXEL_SETS:
            yield trial
            continue
        if trial.design not in rebuilt:
            training = np.setdiff1d(np.flatnonzero(trial.design.classes >= 0), trial.folds[0].left_out)
            space = _study_space(images, training, f"holdout{len(rebuilt) + 1}")
            rebuilt[trial.design] = {features.name: features for features in images.feature_sets(space)}
        own = rebuilt[trial.design][name]
        channels = {channel: own.channels[channel] for channel in trial.features.channels}
        yield replace(trial, features=replace(trial.features, channels=channels, size=own.size))
