"""A sample of a log in which no place outweighs the rest.

A plant may sit at rest for most of its log. Statistics over all rows then describe that one place.
"""

import numpy as np
from numpy.typing import NDArray

from safe_init._util.arrays import Array

# Odd, so that the middle, where crowds are usual, is one cell and not the corner of many.
_CELLS_PER_AXIS = 7
# A cell keeps this many times the rows of the median cell, so that an even log loses none.
_CROWDED, _ALWAYS_KEPT = 4, 8


def uncrowded_rows(z: Array, share: float = 0.0) -> NDArray[np.intp]:
    """The rows' indices, in order, with those in crowded cells of a grid over their range thinned evenly.

    Any cell may keep this `share` of the rows that would otherwise be kept in all.
    """
    cell = np.zeros(len(z), dtype=np.int64)
    for column in z.T:
        place = (column - column.min()) / (np.ptp(column) or 1.0) * (_CELLS_PER_AXIS - 1e-9)
        cell = cell * _CELLS_PER_AXIS + place.astype(np.int64)  # With many columns this wraps, as a hash.
    order = np.argsort(cell, kind="stable")
    _, first, counts = np.unique(cell[order], return_index=True, return_counts=True)
    most = max(_CROWDED * np.median(counts), _ALWAYS_KEPT)
    strides = np.ceil(counts / max(most, share * np.minimum(counts, most).sum())).astype(np.intp)
    rank = np.arange(len(z)) - np.repeat(first, counts)
    return np.sort(order[rank % np.repeat(strides, counts) == 0])


def at_most(rows: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    """No more than `count` of these rows, in order, picked at random so as not to follow a periodic log."""
    if len(rows) <= count:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), count, replace=False))]
