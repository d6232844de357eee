"""What the scripts that fit the networks share: the IXI heads, and gradient descent."""

import argparse
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

import nibabel as nib
import numpy as np

from bids_app.anatomy.head import repair
from bids_app.imaging.volume import Volume
from bids_app.io.images import read_volume
from bids_app.templates.networks import Network, network_path

SET_ASIDE = 4  # one head in this many, from the first, is left to check the result on
BATCH, RATE, DECAY = 512, 3e-3, 0.02
KEEP_MEAN, KEEP_SQUARE = 0.9, 0.995


def parse_folder(description: str | None) -> Path:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    return parser.parse_args().folder


def people(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.glob("sub-*"))


def read_person(folder: Path, person: str) -> tuple[Volume, Volume]:
    """Read a person's T1w scan and DLMUSE's labels."""
    labels = read_volume(folder / f"derivatives/dlmuse/{person}/anat/{person}_dseg.nii.gz")
    return repair(read_volume(folder / f"{person}/anat/{person}_T1w.nii.gz")), labels.reoriented()


def seen_heads(folder: Path) -> list[tuple[Volume, Volume]]:
    """Read the scan and the labels of each person who is not set aside."""
    return [read_person(folder, person) for index, person in enumerate(people(folder)) if index % SET_ASIDE]


def save_image(path: Path, volume: Volume) -> None:
    nib.openers.Opener.default_compresslevel = 9
    nib.save(nib.Nifti1Image(volume.data, volume.affine), path)


def smooth_field(points: np.ndarray, length_mm: float, random: np.random.Generator) -> np.ndarray:
    """Return a random function of the points (n, 3), with an SD of 1, that changes over about this length."""
    waves = np.sin(points @ random.normal(0, 1 / length_mm, (3, 6)) + random.uniform(0, 2 * np.pi, 6))
    return waves.sum(axis=1) / np.sqrt(3)


def train(
    features: np.ndarray,
    targets: np.ndarray,
    widths: Sequence[int],
    slope: Callable[[np.ndarray, np.ndarray], np.ndarray],
    epochs: int,
) -> Network:
    """Fit a network by AdamW. `slope(outputs, targets)` is the gradient of the loss."""
    random, sizes = np.random.default_rng(0), list(pairwise((features.shape[1], *widths)))
    network = Network(
        [random.normal(0, np.sqrt(1 / inputs), (inputs, outputs)).astype(np.float32) for inputs, outputs in sizes],
        [np.zeros(outputs, np.float32) for _, outputs in sizes],
    )
    parameters = network.weights + network.biases
    means, squares = ([np.zeros_like(array) for array in parameters] for _ in range(2))
    count = len(features) // BATCH
    batches = (
        rows for _ in range(epochs) for rows in random.permutation(len(features))[: count * BATCH].reshape(count, -1)
    )
    for step, rows in enumerate(batches, 1):
        layers = network.activations(features[rows].astype(np.float32))
        errors = [slope(layers[-1], targets[rows]) / BATCH]
        for weights, layer in zip(network.weights[:0:-1], layers[-2:0:-1], strict=True):
            errors.insert(0, (errors[0] @ weights.T) * (layer > 0))
        gradients = [layer.T @ error for layer, error in zip(layers, errors, strict=False)]
        gradients += [error.sum(axis=0) for error in errors]
        rate = RATE * min(step / 200, 1) * (1 - step / (epochs * count))
        for array, gradient, mean, square in zip(parameters, gradients, means, squares, strict=True):
            gradient += 1e-15  # or the moments of dead units become denormal, which is slow
            mean += (1 - KEEP_MEAN) * (gradient - mean)
            square += (1 - KEEP_SQUARE) * (gradient**2 - square)
            array -= rate * (mean / (np.sqrt(square) + 1e-8) + DECAY * array)
            array[np.abs(array) < 1e-12] = 0
    return network


def save_network(name: str, network: Network) -> None:
    layers = zip(network.weights, network.biases, strict=True)
    np.savez_compressed(network_path(name), *(array.astype(np.float16) for layer in layers for array in layer))
