"""Empty boxes among the rows, in one view of up to three coordinates.

The view is laid on a grid. A cell is occupied if a row falls in it, and its mass is its share of the
*probes*: points that are spread evenly over the region, and so measure volume.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter, uniform_filter
from scipy.spatial import KDTree

from safe_init._util.arrays import Array, Mask

# The resolution's range. A finer one would let dense rows in one part open gaps in a sparse one. A coarser
# one would spare logs of under 400 rows a few cuts, and hide more.
FINEST, COARSEST = 0.01, 0.05
# A window is large if evenly spread rows would have put this many in it: chance then leaves it empty in
# under one view of 200.
_EXPECTED_ROWS = 18
# By the number of coordinates: the cells along each, and the widths in cells that are tried on all but the
# last. Along the last, every length is tried. Narrower boxes would slip between the rows at a gap's edge.
_GRIDS = {1: (512, ()), 2: (64, (5, 7, 9, 13, 19, 29, 45)), 3: (24, (3, 5, 9, 15))}


class Gap(NamedTuple):
    """The centres of the cells in large empty windows, their size, and the box (low, high) of the largest."""

    cells: Array
    cell_size: Array
    largest: tuple[Array, Array]


def find_gap(rows: Array, probes: Array, weight: float) -> tuple[Gap | None, float]:
    """The large empty windows, if any, and the resolution. Each probe stands for `weight` of the volume."""
    count = _GRIDS[rows.shape[1]][0]
    shape, low, size = (count,) * rows.shape[1], probes.min(axis=0), np.ptp(probes, axis=0) / count
    row_cells, probe_cells = (np.floor((points - low) / size).astype(np.intp) for points in (rows, probes))
    on_grid = ((row_cells >= -1) & (row_cells <= count)).all(axis=1)
    row_cells = np.ravel_multi_index(tuple(row_cells[on_grid].T), shape, mode="clip")
    probe_cells = np.ravel_multi_index(tuple(probe_cells.T), shape, mode="clip")
    occupied, mass = (
        np.bincount(c, minlength=np.prod(shape)).reshape(shape) for c in (row_cells, probe_cells)
    )

    share, largest = _largest_empty_windows(occupied > 0, weight * mass)
    if share.max() < FINEST:
        return None, FINEST
    # Plain gaps say nothing of how far apart the rows lie elsewhere.
    elsewhere = probes[share.flat[probe_cells] < COARSEST] / size
    evenly_thinned = rows[on_grid][np.unique(row_cells, return_index=True)[1]] / size
    resolution = float(
        np.clip(_EXPECTED_ROWS * weight * _probes_per_row(evenly_thinned, elsewhere), FINEST, COARSEST)
    )
    cells = np.argwhere((share >= resolution) & (maximum_filter(mass, 3) > 0))
    if not len(cells):
        return None, resolution
    return Gap(
        low + (cells + 0.5) * size, size, (low + largest[0] * size, low + largest[1] * size)
    ), resolution


def _largest_empty_windows(occupied: Mask, mass: Array) -> tuple[Array, Array]:
    """For each cell, the mass of the largest empty box around it if that reaches FINEST; and the largest box."""
    share, largest = np.zeros(mass.shape), np.zeros((2, mass.ndim))
    is_first = np.arange(len(mass)) == 0
    for widths in product(_GRIDS[mass.ndim][1], repeat=mass.ndim - 1):
        section = (*widths, 1)
        free = ~maximum_filter(occupied, section, mode="constant")
        held = free * uniform_filter(mass, section, mode="constant") * np.prod(section)
        # Each run of free sections along the last axis is one box.
        box = np.cumsum(~free | is_first)
        masses = free * np.bincount(box, held.ravel())[box].reshape(mass.shape)
        if masses.max() >= FINEST:
            if masses.max() > share.max():
                run = np.argwhere(free & (box == box[masses.argmax()]).reshape(mass.shape))
                reach = np.array(section) // 2
                largest = np.clip([run[0] - reach, run[-1] + reach + 1], 0, len(mass))
            share = np.maximum(share, maximum_filter(masses, section, mode="constant"))
    return share, largest


def _probes_per_row(rows: Array, probes: Array) -> float:
    """How much sparser the rows are than the probes, judged where they lie farthest apart."""
    if len(probes) < 100 or not len(rows):
        return np.inf
    some = probes[:2000]
    to_row, to_probe = KDTree(rows).query(some)[0], KDTree(probes, balanced_tree=False).query(some, k=[2])[0]
    return float((np.quantile(to_row, 0.9) / np.quantile(to_probe, 0.9)) ** probes.shape[1])
