"""Write the final classifiers and the maps of their weights."""

from collections.abc import Iterable, Sequence

import numpy as np

from bids_app.cohort.classification.analysis import Final
from bids_app.cohort.classification.people import (
    flow_protocols,
)
from bids_app.cohort.classification.results import Key, Result, WeightMap
from bids_app.cohort.classification.voxels import VoxelSpace
from bids_app.cohort.cohort import Cohort
from bids_app.dataset.classification import tables
from bids_app.dataset.classification.maps import write_images, write_map_tables
from bids_app.dataset.classification.saved import ModelWriter
from bids_app.settings import Settings


def save_finals(
    finals: Iterable[Final], results: Sequence[Result], space: VoxelSpace | None, cohort: Cohort, settings: Settings
) -> tuple[WeightMap, ...]:
    folder = settings.output_dir / "group"
    model, maps = ModelWriter(folder / "model"), []
    for final in finals:
        model.add(final.saved.with_validation(results))
        maps += [_weight_map(final, modality, space, settings) for modality in final.significance]
    if space:
        model.add_space(space)
    write_map_tables(folder / tables.MAPS, maps)
    model.finish(cohort.sources, sorted(set(flow_protocols(cohort).tolist()) - {""}))
    return tuple(maps)


def _weight_map(final: Final, modality: str, space: VoxelSpace | None, settings: Settings) -> WeightMap:
    saved, tests = final.saved, final.significance[modality]
    key, classifier = Key(saved.source, saved.contrast.name, saved.features, modality, ""), saved.classifiers[modality]
    part = classifier.parts[modality]
    weights = np.where(part.scales > 0, part.weights, np.nan)
    if saved.columns or space is None:
        return WeightMap(
            key, {"name": np.array(saved.columns), "weight": weights, "p": tests.p, "p_fwe": tests.p_fwe}, {}
        )
    images = {"weight": space.image(weights), "p": space.image(tests.p), "pfwe": space.image(tests.p_fwe)}
    parameters = {"C": classifier.cost, "Permutations": settings.permutations, "FittedInSpace": settings.space}
    paths = write_images(settings.output_dir / "group" / tables.MAPS, key, images, parameters)
    return WeightMap(key, space.significant_by_region(tests.p, tests.p_fwe), paths)
