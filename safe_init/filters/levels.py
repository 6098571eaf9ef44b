"""The levels of `ConicConstraints` at a point, and the test that none is positive, as kernels.

The levels are linear in the *features* (z, 1, r) of a point z, whose norms are r. Kernels take the two arrays
of `ConicConstraints.tables`:

    table        a row for each feature, and a column for each inequality
    arguments    a row for each entry of a norm's argument: its factors over (z, 1), then the norm's index

A batch is one flat array, so that a single point is a batch of one and runs the same machine code. Kernels
check no sizes: their callers must.
"""

from math import sqrt

import numpy as np

from safe_init._util.arrays import Array, Mask
from safe_init._util.kernels import entry_point, kernel
from safe_init.filters.loop_hints import long_loops, short_loops

# Below this nothing overflows.
OVERFLOW_GUARD = 1e100


@kernel
def load(batch: Array, index: int, size: int, point: Array) -> bool:
    """Copy one point of a batch. False if it holds NaN, or is so large that a level could overflow."""
    short_loops()
    is_moderate = True
    for i in range(size):
        point[i] = batch[index * size + i]
        is_moderate &= abs(point[i]) < OVERFLOW_GUARD
    return is_moderate


@kernel
def argument(arguments: Array, row: int, features: Array) -> float:
    """One entry of a norm's argument."""
    short_loops()
    total = 0.0
    for i in range(arguments.shape[1] - 1):
        total += arguments[row, i] * features[i]
    return total


@kernel
def complete(arguments: Array, features: Array) -> None:
    """Fill in the features that follow z."""
    short_loops()
    size, square = arguments.shape[1] - 2, 0.0
    features[size] = 1.0
    for row in range(len(arguments)):
        entry, norm = argument(arguments, row, features), arguments[row, size + 1]
        square += entry * entry
        if row + 1 == len(arguments) or arguments[row + 1, size + 1] != norm:
            features[size + 1 + int(norm)], square = sqrt(square), 0.0


@kernel
def clear(levels: Array) -> None:
    long_loops()
    for j in range(len(levels)):
        levels[j] = 0.0


@kernel
def copy(source: Array, levels: Array) -> None:
    long_loops()
    for j in range(len(levels)):
        levels[j] = source[j]


@kernel
def add_terms(table: Array, features: Array, first: int, end: int, levels: Array) -> None:
    """Add the terms of the features from `first` up to `end`. Four go in each pass, to save stores."""
    long_loops()
    while first < end:
        second, third, fourth = min(first + 1, end - 1), min(first + 2, end - 1), min(first + 3, end - 1)
        a, b = features[first], features[second] if first + 1 < end else 0.0
        c, d = features[third] if first + 2 < end else 0.0, features[fourth] if first + 3 < end else 0.0
        for j in range(len(levels)):
            levels[j] += (
                a * table[first, j] + b * table[second, j] + c * table[third, j] + d * table[fourth, j]
            )
        first += 4


@kernel
def evaluate(table: Array, arguments: Array, features: Array, levels: Array) -> None:
    """The levels at the z with which `features` begins."""
    short_loops()
    complete(arguments, features)
    clear(levels)
    add_terms(table, features, 0, len(table), levels)


@kernel
def are_kept(levels: Array) -> bool:
    """Whether every inequality is kept. A level of NaN is not."""
    long_loops()
    kept = 0
    for j in range(len(levels)):
        kept += levels[j] <= 0
    return kept == len(levels)


@kernel
def most_broken(levels: Array) -> int:
    """The index of the highest level, if any is positive. It may overlook NaN, so it is no test of safety."""
    long_loops()
    # Positive floats are ordered as their bits are, and only a maximum of integers vectorises.
    highest, index = 0, 0
    for j in range(len(levels)):
        highest = max(highest, int(np.float64(levels[j]).view(np.int64)))
    for j in range(len(levels)):
        index = max(index, j if np.float64(levels[j]).view(np.int64) == highest else 0)
    return index


@kernel
def keeps_all(table: Array, arguments: Array, features: Array, scratch: Array) -> bool:
    """Whether the z with which `features` begins keeps every inequality."""
    short_loops()
    levels = scratch[: table.shape[1]]
    evaluate(table, arguments, features, levels)
    return are_kept(levels)


@entry_point
def check_points(
    batch: Array, verdicts: Mask, table: Array, arguments: Array, features: Array, levels: Array
) -> None:
    """For each point, whether it keeps every inequality."""
    size = arguments.shape[1] - 2
    for i in range(len(verdicts)):
        verdicts[i] = load(batch, i, size, features) and keeps_all(table, arguments, features, levels)
