"""Write the final classifiers and the maps of their weights."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from bids_app.classification.analysis import Final
from bids_app.classification.options import ClassifierOptions
from bids_app.classification.outputs.maps import map_tables, write_images
from bids_app.classification.outputs.tables import MAPS
from bids_app.classification.people import flow_protocols
from bids_app.classification.results import ClassifierKey, Result, WeightMap
from bids_app.classification.store import ModelWriter
from bids_app.cohort.cohort import Cohort
from bids_app.cohort.voxels import VoxelSpace


def save_finals(
    finals: Iterable[Final],
    results: Sequence[Result],
    space: VoxelSpace | None,
    cohort: Cohort,
    options: ClassifierOptions,
    folder: Path,
) -> tuple[WeightMap, ...]:
    model, maps = ModelWriter(folder / "model"), []
    for final in finals:
        model.add(final.saved.with_validation(results).with_cohort(cohort, final.rows))
        for modality in final.significance:
            weights = region_weights(final, modality)
            if space and not final.saved.columns:
                weights = _as_images(weights, final.saved.classifiers[modality].cost, space, options, folder)
            maps.append(weights)
    if space:
        model.add_space(space)
    for name, table in map_tables(maps):
        table.write(folder / MAPS / f"{name}.tsv")
    model.finish(cohort.sources, sorted(set(flow_protocols(cohort).tolist()) - {""}))
    return tuple(maps)


def region_weights(final: Final, modality: str) -> WeightMap:
    """Return the weight of each feature of a final classifier, with its p values."""
    saved, tests = final.saved, final.significance[modality]
    key, part = (
        ClassifierKey(saved.source, saved.contrast.name, saved.features, modality, ""),
        saved.classifiers[modality].parts[modality],
    )
    weights = np.where(part.scales > 0, part.weights, np.nan)
    return WeightMap(key, {"name": np.array(saved.columns), "weight": weights, "p": tests.p, "p_fwe": tests.p_fwe}, {})


def _as_images(
    weights: WeightMap, cost: float, space: VoxelSpace, options: ClassifierOptions, folder: Path
) -> WeightMap:
    table = weights.table
    images = {"weight": space.image(table["weight"]), "p": space.image(table["p"]), "pfwe": space.image(table["p_fwe"])}
    parameters = {"C": cost, "Permutations": options.permutations, "FittedInSpace": options.space}
    paths = write_images(folder / MAPS, weights.key, images, parameters)
    return WeightMap(weights.key, space.significant_by_region(table["p"], table["p_fwe"]), paths)
