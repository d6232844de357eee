"""The small neural networks, and the atlases, that were fitted to real heads. See NOTICE beside their files."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from bids_app.imaging.volume import Volume
from bids_app.templates.builtin import read_packed

FOLDER = Path(__file__).parent / "tpl-IXI"
ATLAS_PATH = FOLDER / "tpl-IXI_hemi-R_seg-deep_probseg.nii.gz"
PARCELS_PATH = FOLDER / "tpl-IXI_seg-territories_dseg.nii.gz"
ATLAS_STEPS = 63  # the file holds the square root of each probability, in this many steps


@dataclass(frozen=True, eq=False)
class Network:
    """A multilayer perceptron with rectified linear units."""

    weights: list[np.ndarray]  # float32 (inputs, outputs), a layer each
    biases: list[np.ndarray]

    def activations(self, features: np.ndarray) -> list[np.ndarray]:
        """Return the `features` (n, inputs), and what each layer makes of them."""
        layers = [features]
        for weights, biases in zip(self.weights, self.biases, strict=True):
            out = layers[-1] @ weights
            out += biases
            layers.append(out if weights is self.weights[-1] else np.maximum(out, 0, out=out))
        return layers

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return self.activations(features)[-1]


def network_path(name: str) -> Path:
    return FOLDER / f"tpl-IXI_desc-{name}_network.npz"


@cache
def load_network(name: str) -> Network:
    with np.load(network_path(name)) as stored:
        arrays = [stored[key].astype(np.float32) for key in stored.files]
    return Network(arrays[::2], arrays[1::2])


@cache
def load_atlas() -> Volume:
    """Return the probabilities (x, y, z, class) of the deep structures, at 1 mm in the template's right half."""
    roots = read_packed(ATLAS_PATH, np.float32)
    return roots.with_data(np.square(roots.data / np.float32(ATLAS_STEPS)))


@cache
def load_territories() -> Volume:
    """Return `Template.territories`, with the borders between cortical parcels where real heads have them."""
    return read_packed(PARCELS_PATH, np.int16)
