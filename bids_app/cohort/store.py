"""A matrix of people by voxels on disk, so that no process holds more than a block of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

BLOCK_VALUES = 2**18  # a block of about this size stays in a core's own cache
MIN_WIDTH, MAX_WIDTH = 1024, 8192
VALUE = np.dtype(np.float32)


@dataclass(frozen=True)
class VoxelStore:
    """A matrix of people by voxels on disk.

    Iterating yields blocks (people, some voxels), and workers need only the path.
    """

    path: Path
    people: int
    voxels: int

    @property
    def spans(self) -> list[slice]:
        width = int(np.clip(BLOCK_VALUES // self.people // MIN_WIDTH * MIN_WIDTH, MIN_WIDTH, MAX_WIDTH))
        return [slice(start, min(start + width, self.voxels)) for start in range(0, self.voxels, width)]

    def write(self, person: int, values: np.ndarray) -> None:
        """Store one row (voxels,). Every row is written, by one process, before any is read."""
        self.path.touch()
        values = values.astype(VALUE, copy=False)
        with self.path.open("r+b") as file:
            for span in self.spans:
                file.seek((span.start * self.people + person * (span.stop - span.start)) * VALUE.itemsize)
                file.write(values[span].tobytes())

    def __iter__(self) -> Iterator[np.ndarray]:
        with self.path.open("rb") as file:
            for span in self.spans:
                yield np.fromfile(file, VALUE, self.people * (span.stop - span.start)).reshape(self.people, -1)
