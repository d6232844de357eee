"""The classifiers of `group/model`: `classifiers.json`, and their arrays in numbered files under `classifiers/`.

The JSON is written last and holds each array file's checksum, so a model is whole or is refused.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from bids_app.classification.outputs.tables import ARRAYS, CLASSIFIERS_FILE
from bids_app.classification.saved import SavedClassifiers
from bids_app.cohort.cohort import MeasureTable
from bids_app.cohort.voxels import VoxelSpace
from bids_app.derivatives.model import REMEDY, read_model_json, read_provenance, restoring, write_model_json
from bids_app.errors import DataError
from bids_app.imaging.transform import Transform
from bids_app.imaging.volume import Volume
from bids_app.io.files import atomic_path, sha256
from bids_app.io.typed import LARGEST_STORED, restore
from bids_app.registration.study import StudyTemplate
from bids_app.templates.builtin import analysis_grid

VECTORS = ("weights", "means", "scales")
SPACE = "space"
ARRAY_TYPES = (bool, np.float32, np.float64)


class ModelContent(TypedDict):
    """What `classifiers.json` holds."""

    provenance: dict[str, dict[str, Any]]
    flow_protocols: list[str]
    classifiers: list[dict[str, Any]]
    checksums: dict[str, str]


class ModelWriter:
    """A writer that saves classifiers one at a time. Nothing counts as saved before `finish`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._entries: list[dict[str, Any]] = []
        self._checksums: dict[str, str] = {}

    def add(self, saved: SavedClassifiers) -> None:
        entry = asdict(saved)
        arrays: dict[str, np.ndarray] = {}
        for modality, classifier in entry["classifiers"].items():
            for channel, part in classifier["parts"].items():
                arrays |= {f"{modality}.{channel}.{name}": part.pop(name) for name in VECTORS}
        self._write(str(len(self._entries)), arrays)
        self._entries.append(entry)

    def add_space(self, space: VoxelSpace) -> None:
        arrays = {"mask": space.mask.data, "affine": space.mask.affine}
        if (study := space.study) and (field := study.to_template.displacement):
            arrays |= {"brain": study.brain.data, "matrix": study.to_template.matrix}
            arrays |= {"field": field.data, "field_affine": field.affine}
        self._write(SPACE, arrays)

    def finish(self, tables: Mapping[str, MeasureTable], flow_protocols: Sequence[str]) -> None:
        content = {
            "provenance": {source: table.provenance for source, table in tables.items()},
            "flow_protocols": flow_protocols,
            "classifiers": self._entries,
            "checksums": self._checksums,
        }
        write_model_json(self._folder / CLASSIFIERS_FILE, content)

    def _write(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        path = self._folder / ARRAYS / f"{name}.npz"
        with atomic_path(path) as partial:
            np.savez(partial, allow_pickle=False, **arrays)
        self._checksums[name] = sha256(path)


@dataclass(frozen=True)
class SavedModel:
    """A model's description. Arrays are read as they are needed."""

    path: Path
    content: ModelContent

    @classmethod
    def read(cls, folder: Path) -> "SavedModel":
        path = folder / CLASSIFIERS_FILE
        with restoring(path):
            content = restore(ModelContent, read_model_json(path))
            provenance = {source: read_provenance(own) for source, own in content["provenance"].items()}
        return cls(path, content | {"provenance": provenance})

    def classifiers(self) -> Iterator[SavedClassifiers]:
        for number, entry in enumerate(self.content["classifiers"]):
            with restoring(self.path):
                arrays = self._arrays(str(number))
                own = {modality: _with_arrays(modality, one, arrays) for modality, one in entry["classifiers"].items()}
                saved = restore(SavedClassifiers, entry | {"classifiers": own})
                _check_sizes(saved, arrays)
            yield saved

    def space(self, applied: Sequence[SavedClassifiers] = ()) -> VoxelSpace:
        """Read the voxels of the model, and check that the classifiers to be `applied` have a weight for each."""
        with restoring(self.path):
            arrays, study = self._arrays(SPACE), None
            if "brain" in arrays:
                to_template = Transform(arrays["matrix"], Volume(arrays["field"], arrays["field_affine"]))
                study = StudyTemplate(Volume(arrays["brain"], arrays["affine"]), to_template)
            mask, affine, grid = arrays["mask"], arrays["affine"], analysis_grid()
            if (mask.dtype, mask.shape, affine.shape) != (bool, grid.shape, (4, 4)) or not np.allclose(
                affine, grid.affine
            ):
                raise ValueError("the mask is on another grid")
            machines = (one for saved in applied if not saved.columns for one in saved.classifiers.values())
            if any(part.weights.shape != (mask.sum(),) for one in machines for part in one.parts.values()):
                raise ValueError("the sizes differ")
            return VoxelSpace(Volume(mask, affine), study)

    def _arrays(self, name: str) -> dict[str, np.ndarray]:
        path = self.path.parent / ARRAYS / f"{name}.npz"
        if not path.is_file() or sha256(path) != self.content["checksums"].get(name):
            raise DataError(f"The saved model {path} is missing or corrupt: its checksum is wrong. {REMEDY}")
        try:
            with np.load(path, allow_pickle=False) as stored:
                arrays = dict(stored)
        except Exception as error:  # NumPy passes on whatever the zip layer raises
            raise DataError(f"The saved model {path} is corrupt: {error}. {REMEDY}") from error
        if not all(one.dtype in ARRAY_TYPES and (np.abs(one) < LARGEST_STORED).all() for one in arrays.values()):
            raise ValueError("an array holds something other than numbers")
        return arrays


def _with_arrays(modality: str, entry: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Return the fields of a classifier, in the current format."""
    parts, site_effects = {}, dict(entry.get("site_effects", {}))
    for channel, part in entry["parts"].items():
        numbers: dict[str, Any] = dict(part)
        for scanner, effect in numbers.pop("site_effects", {}).items():  # format 1 had them for each channel
            site_effects[scanner] = site_effects.get(scanner, 0.0) + effect
        parts[channel] = numbers | {name: arrays[f"{modality}.{channel}.{name}"] for name in VECTORS}
    return {**entry, "parts": parts, "site_effects": site_effects}


def _check_sizes(saved: SavedClassifiers, arrays: Mapping[str, np.ndarray]) -> None:
    """Check that every array is used and has a number for each feature, since the kernels trust their indices."""
    used = len(VECTORS) * sum(len(classifier.parts) for classifier in saved.classifiers.values())
    shapes = {array.shape for array in arrays.values()} | ({(len(saved.columns),)} if saved.columns else set())
    if used != len(arrays) or len(shapes) != 1 or len(saved.ages) not in (0, 2):
        raise ValueError("the sizes differ")
