"""Voxel-wise tests of the cohort's smoothed grey matter and flow."""

import logging
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bids_app.cohort.cohort import OWN, Cohort
from bids_app.cohort.inputs import MapKind, map_path, scratch_folder, store_maps
from bids_app.cohort.store import VoxelStore
from bids_app.cohort.voxels import VoxelSpace
from bids_app.figures.words import listed
from bids_app.imaging.filters import smooth
from bids_app.imaging.resample import resample
from bids_app.running.tasks import Workers
from bids_app.statistics.clusters import find_clusters, nearest_grey
from bids_app.statistics.design import Adjustment
from bids_app.statistics.model import LinearModel, Obstacle
from bids_app.statistics.options import StatisticsOptions
from bids_app.statistics.results import MAP_NAMES, VoxelTest
from bids_app.statistics.terms import Term
from bids_app.statistics.voxelwise import lattice_spacing, voxelwise_test
from bids_app.templates.builtin import analysis_grid, load_template

MASK_SIGMA_MM, MASK_GREY = 2.0, 0.3  # the template's grey matter, a little wider, so that the cortex has no holes
LEAST_MEAN = {"gm": 0.1, "cbf": -np.inf}  # CAT12's absolute threshold: emptier voxels are far from normal
WORTH_A_NOTE = 0.8  # a share of the grey matter: flow that is tested in less is remarked on
READER_MB = 400
THREAD_MB = 500  # a batch of t maps on the finer lattice, with room to spare

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class _Planned:
    kind: MapKind
    adjustment: Adjustment
    model: LinearModel


@dataclass(frozen=True, eq=False)
class _SomePeople:
    """Some rows of a store, which can be read block by block, many times."""

    store: VoxelStore
    rows: np.ndarray

    def __iter__(self) -> Iterator[np.ndarray]:
        return (block[self.rows] for block in self.store)


def statistics_space() -> VoxelSpace:
    """Return the voxels that may be tested."""
    template, grid = load_template(), analysis_grid()
    grey = resample(smooth(template.gm, MASK_SIGMA_MM), grid)
    return VoxelSpace(grey.with_data((grey.data > MASK_GREY) & resample(template.icv, grid, order=0).data))


def voxel_tests(
    cohort: Cohort, terms: Sequence[Term], options: StatisticsOptions, output_dir: Path, notes: list[str]
) -> Iterator[VoxelTest]:
    """Test each term in each kind of image that the cohort has, and add to `notes` what could not be tested."""
    if not (plans := list(_plan(cohort, terms, options.smoothing_mm, output_dir, notes))):
        return
    rows, space = np.unique(np.concatenate([plan.model.rows for plan in plans])), statistics_space()
    scans, wanted = (
        [cohort.scans[row] for row in rows],
        [{p.kind for p in plans if row in p.model.rows} for row in rows],
    )
    labels = nearest_grey(resample(load_template().labels, space.mask.grid, order=0).data)
    lattice_mm = lattice_spacing(space.mask, options.smoothing_mm)
    with scratch_folder(output_dir, "statistics") as scratch:
        with Workers(options.limits) as workers:
            run = partial(workers.map, operator.call, task_mb=READER_MB)
            stores = store_maps(output_dir, scans, wanted, space, scratch, run)
        for plan in plans:
            model, term, image = plan.model, plan.adjustment.term, plan.kind.image
            log.info("Testing %s in each voxel of %s", term.name, MAP_NAMES[image])
            t, p_fwe = voxelwise_test(
                model,
                _SomePeople(stores[plan.kind], rows.searchsorted(model.rows)),
                space.mask,
                least_mean=LEAST_MEAN[image],
                smoothing_mm=options.smoothing_mm,
                draws=options.permutations,
                seed=options.seed,
                threads=min(options.limits.nprocs, max(options.limits.mem_mb // THREAD_MB, 1)),
            )
            if (share := np.isfinite(t.data).sum() / space.size) < WORTH_A_NOTE:
                notes.append(
                    f"{term.name} is tested in only {share:.0%} of the voxels of {MAP_NAMES[image]}: those that every "
                    "scan covers. To test more, leave out the scans of least coverage with --exclude."
                )
            if share:
                covariates, clusters = tuple(plan.adjustment.covariates), find_clusters(t, p_fwe, labels)
                yield VoxelTest(
                    term, image, len(model.rows), model.degrees_of_freedom, covariates, lattice_mm, t, p_fwe, clusters
                )


def _plan(
    cohort: Cohort, terms: Sequence[Term], smoothing_mm: float, output_dir: Path, notes: list[str]
) -> Iterator[_Planned]:
    table, has_t1w = cohort.sources[OWN], np.array([bool(scan.t1w) for scan in cohort.scans])
    has_flow = np.isfinite(table.values[:, [name.endswith("_cbf_pvc") for name in table.names]]).any(axis=1)
    images = {
        MapKind("gm", smoothing_mm): (has_t1w & table.measured("volume"), table.icv, None),
        MapKind("cbf", smoothing_mm): (has_t1w & has_flow, None, table.protocols.get("flow")),
    }
    for kind, (measured, head_size, protocols) in images.items():
        scans = [cohort.scans[row] for row in np.flatnonzero(measured)]
        if absent := [scan.label for scan in scans if not map_path(output_dir, scan, kind.image).exists()]:
            notes.append(
                f"There are no voxel-wise statistics of {MAP_NAMES[kind.image]}, since the maps of {len(absent)} "
                f"scans are not in the output folder, such as {listed(absent[:3])}."
            )
            continue
        for term in terms if scans else ():
            adjustment = Adjustment.of(cohort, term, measured, head_size, protocols)
            if isinstance(model := adjustment.model(), Obstacle):
                cause = adjustment.explain(model)
                notes.append(f"{term.name} is not tested in the voxels of {MAP_NAMES[kind.image]}: {cause}.")
            else:
                yield _Planned(kind, adjustment, model)
