"""The rows that a growing certificate is learned from, in bounded memory."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from safe_init._util.arrays import Array, Mask
from safe_init.data.archive import Archive
from safe_init.data.trajectories import Indices
from safe_init.learning.regression.kernel import farthest_point_sample

# Every step is kept up to the first number. After that only runs with something new are, up to the second.
# More rows give a slightly better model, and slow every refit.
ALL_ROWS, MOST_ROWS = 10_000, 20_000
# Rows are kept and dropped in runs of this many, since lags and an observer are learned from runs.
RUN = 32
# Thinning leaves this share of the rows, and ranks the runs by this many far-apart rows.
_LEFT, _LANDMARKS = 0.75, 1500
# The columns that follow (x, u, x⁺).
_COPY, _TIME, _IS_RESET, _IS_SURPRISE = range(-4, 0)


class RowStore:
    """The `given` archive, which is kept whole, and steps that are added to it."""

    def __init__(self, given: Archive) -> None:
        self._given, self._parts, self._count, self._lost = given, list[Array](), 0, 0

    def __len__(self) -> int:
        return len(self._given) + self._count

    def add(
        self, steps: Array, copy: Indices, time: Indices, is_reset: Mask, is_new: Mask, is_surprise: Mask
    ) -> None:
        """Add rows (x, u, x⁺), each taken by a `copy` of the plant at a `time` that counts up for ever."""
        rows = np.c_[steps, copy, time, is_reset, is_surprise]
        is_finite = np.isfinite(steps).all(axis=1)
        self._lost += int((~is_finite).sum())
        if self._count + len(rows) > ALL_ROWS:
            is_finite &= np.isin(runs := _runs(rows), runs[is_new | is_surprise])
        if is_finite.any():
            self._parts.append(rows[is_finite])
            self._count += int(is_finite.sum())
        if self._count > MOST_ROWS:
            self._thin()

    @property
    def archive(self) -> Archive:
        """The given rows, and then each copy's in the order of time."""
        given, n, m = self._given, self._given.n_states, self._given.n_inputs
        rows = np.vstack([np.c_[given.x, given.u, given.x_next], self._rows[:, :_COPY]])
        x, u, x_next = np.hsplit(rows, [n, n + m])
        return replace(given, x=x, u=u, x_next=x_next, skipped=given.skipped + self._lost)

    @property
    def is_reset(self) -> Mask:
        """Which rows of the archive are known to be the first after a reset."""
        return np.r_[np.zeros(len(self._given), dtype=bool), self._rows[:, _IS_RESET] > 0]

    @property
    def _rows(self) -> Array:
        rows = np.vstack(
            [np.empty((0, 2 * self._given.n_states + self._given.n_inputs - _COPY)), *self._parts]
        )
        self._parts = [rows[np.lexsort((rows[:, _TIME], rows[:, _COPY]))]]
        return self._parts[0]

    def _thin(self) -> None:
        """Keep the runs that hold a surprise, and then those with the rows that lie furthest apart."""
        rows = self._rows
        runs, points = _runs(rows), rows[:, : self._given.n_states + self._given.n_inputs]
        landmarks = farthest_point_sample(points / (np.ptp(points, axis=0) + 1e-300), _LANDMARKS)
        ranked = np.r_[np.unique(runs[rows[:, _IS_SURPRISE] > 0])[-MOST_ROWS // (4 * RUN) :], runs[landmarks]]
        rank = np.full(runs.max() + 1, len(ranked))
        np.minimum.at(rank, ranked, np.arange(len(ranked)))
        kept = np.lexsort((-runs, rank[runs]))[: int(_LEFT * MOST_ROWS)]
        self._parts, self._count = [rows[kept]], len(kept)


def _runs(rows: Array) -> Indices:
    """A label from 0 up, which the rows of one copy within `RUN` steps share."""
    return np.unique(
        rows[:, _COPY] + (rows[:, _COPY].max() + 1) * (rows[:, _TIME] // RUN), return_inverse=True
    )[1]
