"""Sums down the columns of a block (people, features), over chosen rows and without copying them. NaN is missing."""

import numpy as np

from bids_app.imaging.jit import inline, kernel


@inline
def _deviation(value: float, mean: float) -> float:
    return value - mean if value == value else mean - mean


@kernel
def moments(block: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's count, mean and sum of squared deviations, in float64.

    The sums are of differences from the first row, which are small enough to add up in the block's own precision.
    """
    zero, one = block.dtype.type(0), block.dtype.type(1)
    origin = np.array([value if value == value else zero for value in block[rows[0]]])
    counts, sums, squares = np.zeros_like(origin), np.zeros_like(origin), np.zeros_like(origin)
    for n in range(0, len(rows), 2):  # two rows for each reading and writing of the sums
        first, second = block[rows[n]], block[rows[n + 1]] if n + 1 < len(rows) else np.full_like(origin, np.nan)
        for k in range(len(origin)):
            a, b = _deviation(first[k], origin[k]), _deviation(second[k], origin[k])
            counts[k] += (one if first[k] == first[k] else zero) + (one if second[k] == second[k] else zero)
            sums[k] += a + b
            squares[k] += a * a + b * b
    shifts = sums / np.maximum(counts, 1.0).astype(np.float64)
    return counts.astype(np.float64), origin + shifts, np.maximum(squares - sums * shifts, 0.0)


@kernel
def weighted_sum(block: np.ndarray, rows: np.ndarray, weights: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return ``weights @ (block[rows] - means)``."""
    total = np.zeros(len(means), block.dtype)
    for n, row in enumerate(rows):
        values, weight = block[row], block.dtype.type(weights[n])
        if weight != 0:
            for k in range(len(means)):
                total[k] += weight * _deviation(values[k], means[k])
    return total


@kernel
def project(block: np.ndarray, rows: np.ndarray, weights: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return ``(block[rows] - means) @ weights``."""
    scores = np.empty(len(rows))
    for n, row in enumerate(rows):
        values, total = block[row], block.dtype.type(0)
        for k in range(len(means)):
            total += weights[k] * _deviation(values[k], means[k])
        scores[n] = total
    return scores


@kernel
def centre(
    block: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    means: np.ndarray,
    ages: np.ndarray,
    slopes: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write ``block[rows][:, columns] - means - ages[rows, None] * slopes`` to `out`, and zeros to its padding."""
    for n, row in enumerate(rows):
        values, target, age = block[row], out[n], block.dtype.type(ages[row])
        if len(columns) == len(values):
            for k in range(len(columns)):
                target[k] = _deviation(values[k], means[k]) - age * slopes[k]
        else:
            for k in range(len(columns)):
                target[k] = _deviation(values[np.uint64(columns[k])], means[k]) - age * slopes[k]
        for k in range(len(columns), len(target)):
            target[k] = 0


@kernel
def group_sums(matrix: np.ndarray, codes: np.ndarray, groups: int) -> np.ndarray:
    """Return the sums (groups, columns) of the rows with each code."""
    sums = np.zeros((groups, matrix.shape[1]), matrix.dtype)
    for n, code in enumerate(codes):
        total, values = sums[code], matrix[n]
        for k in range(len(values)):
            total[k] += values[k]
    return sums


@kernel
def subtract_groups(matrix: np.ndarray, codes: np.ndarray, offsets: np.ndarray) -> None:
    """Take its group's row of `offsets` from each row, in place. Code -1 has none."""
    for n, code in enumerate(codes):
        if code >= 0:
            values, offset = matrix[n], offsets[code]
            for k in range(len(values)):
                values[k] -= offset[k]
