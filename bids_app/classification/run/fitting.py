"""Cross-validate every classifier of a cohort, fit the final ones, and write it all."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bids_app.choices import VOXEL_SETS, feature_set_names
from bids_app.classification.analysis import Analysis, Run, Trial
from bids_app.classification.comparison import compare
from bids_app.classification.contrasts import Contrast
from bids_app.classification.features import ON_EVERYONE, FeatureSet, People
from bids_app.classification.options import ClassifierOptions
from bids_app.classification.outputs.maps import write_study_template
from bids_app.classification.outputs.tables import MAPS
from bids_app.classification.people import (
    EligibleRows,
    describe_people,
    eligible_rows,
    flow_protocols,
    keeping_flow,
    list_unclassified,
    usual_protocol,
)
from bids_app.classification.plan import WORKER_MB, drop_large, drop_small, make_plan, task_megabytes
from bids_app.classification.regions import baseline_features
from bids_app.classification.results import Classification, Unclassified
from bids_app.classification.run.features import tabular_sets
from bids_app.classification.run.saving import region_weights, save_finals
from bids_app.classification.run.voxels import Images
from bids_app.classification.sites import comparable
from bids_app.cohort.cohort import OWN, Cohort
from bids_app.cohort.inputs import scratch_folder
from bids_app.cohort.voxels import VoxelSpace
from bids_app.errors import UsageError
from bids_app.running.tasks import PARENT_MB, Workers

MIN_BATCH_MB, MAX_BATCH_MB = 100, 600


def check_options(cohort: Cohort, options: ClassifierOptions, output_dir: Path) -> None:
    """Refuse a scheme or a feature set that the cohort does not allow."""
    eligible = eligible_rows(cohort)
    _check_people(eligible, describe_people(cohort, eligible.rows), options)
    if options.features:
        _table_sets(cohort, eligible, options, output_dir)


def classify_cohort(
    contrasts: Sequence[Contrast],
    cohort: Cohort,
    options: ClassifierOptions,
    output_dir: Path | None = None,
    folder: Path | None = None,
) -> Classification:
    """Evaluate and fit the classifiers. Images are read from `output_dir`, and maps and a model written to `folder`."""
    eligible = eligible_rows(cohort)
    cohort = keeping_flow(cohort, usual_protocol(cohort, eligible.rows))
    rows, people, flow = (
        eligible.rows,
        describe_people(cohort, eligible.rows),
        flow_protocols(cohort)[eligible.rows] != "",
    )
    notes, unclassified = _check_people(eligible, people, options), list_unclassified(cohort, eligible, contrasts, flow)
    needs_mb = partial(task_megabytes, has_flow=bool(flow.any()), permutations=options.permutations)
    signs = drop_small({contrast: contrast.signs(cohort, rows) for contrast in contrasts}, notes)
    signs = drop_large(signs, notes, needs_mb, options.limits.mem_mb, PARENT_MB)
    if not signs:
        return Classification(notes=(*notes, *_left_out(unclassified)), unclassified=unclassified)

    with ExitStack() as stack:
        run, batch_mb = _runner(stack, options, max(map(needs_mb, signs.values())))
        sets, voxel_names = _table_sets(cohort, eligible, options, output_dir)
        unclassified += tuple(
            Unclassified(cohort.scans[row], "all", own.name, f"under half of these features from {own.source}")
            for own in sets
            for row in rows[~own.measured_in(len(rows))]
        )
        images = space = None
        if output_dir and voxel_names:
            scratch = stack.enter_context(scratch_folder(output_dir, "group"))
            images = Images(output_dir, [cohort.scans[row] for row in rows], flow, voxel_names, scratch, run)
            everyone = np.arange(len(rows))
            in_study = options.space == "study"
            space = _study_space(images, everyone, "all", folder) if in_study else VoxelSpace.of_grey_matter()
            sets += images.feature_sets(space)
        sets.append(baseline_features(eligible.sources[0], people))

        plan = make_plan(sets, signs, flow, people, list(dict.fromkeys(options.cv)), options.seed)
        if images and options.space == "study":
            plan.trials = list(_with_training_templates(plan.trials, images, folder))
        analysis = Analysis(people, rows, run, options.permutations, options.seed, options.prevalence, batch_mb)
        results, multiclass = analysis.evaluate(plan.trials)
        finals = analysis.fit(plan.jobs)
        if folder:
            maps = save_finals(finals, results, space, cohort, options, folder)
        else:
            maps = tuple(region_weights(final, modality) for final in finals for modality in final.significance)

    return Classification(
        results=tuple(results),
        multiclass=tuple(multiclass),
        comparisons=tuple(compare(results)),
        maps=maps,
        notes=tuple(dict.fromkeys((*notes, *_left_out(unclassified), *plan.notes))),
        unclassified=unclassified,
        alerts=tuple(plan.alerts),
        covariates=people.varying,
        detrended=tuple(own.name for own in sets if own.preprocessing.detrend and people.has_control_ages),
        corrects_sites="site" in people.varying
        and any(comparable(own, people.scanner).any() for own in signs.values()),
    )


def _left_out(unclassified: Sequence[Unclassified]) -> list[str]:
    count = len({person.scan.participant for person in unclassified})
    return [f"{count} people are left out of some or all classifiers: see group/unclassified.tsv."] * bool(count)


def _check_people(eligible: EligibleRows, people: People, options: ClassifierOptions) -> list[str]:
    if "site" in options.cv and len(set(people.site) - {""}) < 2:
        raise UsageError(
            "--cv site needs two or more sites. Add a column 'site' to the table of people, "
            "and to --covariates if you give that option."
        )
    notes = [
        f"The classifiers leave out {source}: it has measured under half of the people." for source in eligible.dropped
    ]
    if not people.has_control_ages:
        notes.append("No control has an age, so the classifiers' features are not detrended for it.")
    return notes


def _table_sets(
    cohort: Cohort, eligible: EligibleRows, options: ClassifierOptions, output_dir: Path | None
) -> tuple[list[FeatureSet], list[str]]:
    """Return the feature sets that need no image, and the names of those that do.

    By default, all that the data allow.
    """
    names = options.features or feature_set_names()
    sets = list(tabular_sets(cohort, eligible.rows, eligible.sources, names, output_dir))
    voxel_names = [name for name in VOXEL_SETS if name in names and OWN in eligible.sources]
    possible = {*voxel_names, *(features.name for features in sets)}
    if lacking := [name for name in options.features if name not in possible]:
        raise UsageError(
            f"These data do not allow --features {' '.join(lacking)}. `voxel` and `vbm` need participant results, "
            "`measures` needs --measures, and the rest need their volumes and a head size. Leave the option out to get "
            "all that they allow."
        )
    return sets, voxel_names


def _runner(stack: ExitStack, options: ClassifierOptions, least_mb: int) -> tuple[Run, int]:
    """Return a function that runs tasks within `--mem-mb`, and the megabytes that a batch of folds may take."""
    share = (options.limits.mem_mb - PARENT_MB - WORKER_MB) // options.limits.nprocs - WORKER_MB
    batch_mb = int(np.clip(share, MIN_BATCH_MB, MAX_BATCH_MB))
    workers = stack.enter_context(Workers(options.limits))
    return partial(workers.map, operator.call, task_mb=max(least_mb, WORKER_MB + batch_mb)), batch_mb


def _study_space(images: Images, rows: np.ndarray, purpose: str, folder: Path | None) -> VoxelSpace:
    space = images.study_space(rows)
    if folder and space.study:
        write_study_template(folder / MAPS, space.study.brain, purpose, len(rows))
    return space


def _with_training_templates(trials: Sequence[Trial], images: Images, folder: Path | None) -> Iterator[Trial]:
    """Give each holdout its voxels in a study template that is built from its training people alone."""
    rebuilt: dict[object, dict[str, FeatureSet]] = {}
    for trial in trials:
        name = trial.features.name.removesuffix(ON_EVERYONE)
        if trial.scheme != "holdout" or name not in VOXEL_SETS:
            yield trial
            continue
        if trial.grouping not in rebuilt:
            training = np.setdiff1d(np.flatnonzero(trial.grouping.classes >= 0), trial.folds[0].left_out)
            space = _study_space(images, training, f"holdout{len(rebuilt) + 1}", folder)
            rebuilt[trial.grouping] = {features.name: features for features in images.feature_sets(space)}
        own = rebuilt[trial.grouping][name]
        channels = {channel: own.channels[channel] for channel in trial.features.channels}
        yield replace(trial, features=replace(trial.features, channels=channels, size=own.size))
