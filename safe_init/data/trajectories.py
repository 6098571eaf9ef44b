"""The order in time of an archive's rows, recovered from their values.

An archive holds transitions and no clock. Row j led to row i if x[i] = x_next[j], and chains of such links
are the episodes. This holds for rows that were shuffled, or interleaved by parallel environments, too.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from safe_init._util.arrays import Array
from safe_init.data.archive import Archive

Indices = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Trajectories:
    """For each row, its place in an episode.

    Attributes:
        previous: the row that led to it, or -1. No row leads to two.
        episode: a label from 0 up, which linked rows share.
        time: how many steps into its episode it lies.

    Example:
        >>> shuffled = si.Archive(x=[1.0, 7.0, 0.0], u=[0.0, 0.0, 0.0], x_next=[2.0, 8.0, 1.0])
        >>> found = Trajectories.of(shuffled)
        >>> found.previous.tolist(), found.episode.tolist(), found.time.tolist()
        ([2, -1, -1], [1, 0, 1], [1, 0, 0])
    """

    previous: Indices
    episode: Indices
    time: Indices

    @classmethod
    def of(cls, archive: Archive) -> Trajectories:
        """Link each row to the one just above if that fits, and else to the only other row that does."""
        x, x_next = archive.x, archive.x_next
        follows = np.zeros(len(x), dtype=bool)
        follows[1:] = (x[1:] == x_next[:-1]).all(axis=1)
        previous = np.where(follows, np.arange(len(x)) - 1, -1)
        starts, ends = np.flatnonzero(~follows), np.flatnonzero(~np.roll(follows, -1))
        if len(starts) > 1:
            later, earlier = _unambiguous_links(x, x_next, starts, ends)
            previous[later] = earlier
        return cls(previous, *_episodes(previous))

    def __getitem__(self, rows: Indices) -> Trajectories:
        """Some distinct rows, numbered anew. Links to other rows are cut; episodes and times stay."""
        renumbered = np.full(len(self.previous) + 1, -1)
        renumbered[rows] = np.arange(len(rows))
        return Trajectories(renumbered[self.previous[rows]], self.episode[rows], self.time[rows])

    @cached_property
    def following(self) -> Indices:
        """The row that each row led to, or -1."""
        following = np.full(len(self.previous) + 1, -1)
        following[self.previous] = np.arange(len(self.previous))
        return following[:-1]

    @cached_property
    def order(self) -> Indices:
        """The rows, episode by episode, in the order of time."""
        return np.lexsort((self.time, self.episode))

    def shifted(self, steps: int) -> Indices:
        """For each row, the one that many steps later (earlier, if negative), or -1."""
        links = np.r_[self.following if steps > 0 else self.previous, -1]
        rows = np.arange(len(self.previous))
        for _ in range(abs(steps)):
            rows = links[rows]
        return rows

    def time_within(self, rows: Indices) -> Indices:
        """For rows in the order of time: how many of them lead up to each without a break."""
        place = np.arange(len(rows))
        return place - np.maximum.accumulate(place * (self.previous[rows] != np.roll(rows, 1)))

    def lagged(
        self, archive: Archive, entries: list[tuple[int, int]], u_before: Array, rows: Indices | None = None
    ) -> Array:
        """Each (column of (x, u), lag), for some rows or all. Before an episode, the plant stood still."""
        n, table = archive.n_states, np.c_[archive.x, archive.u]
        back = np.where(self.previous >= 0, self.previous, np.arange(len(table)))
        earlier = [np.arange(len(table)) if rows is None else rows]
        for _ in range(max(lag for _, lag in entries)):
            earlier.append(back[earlier[-1]])
        time = self.time[earlier[0]]
        return np.column_stack(
            [
                np.where((time >= lag) | (j < n), table[earlier[lag], j], u_before[max(j - n, 0)])
                for j, lag in entries
            ]
        )


def _unambiguous_links(x: Array, x_next: Array, starts: Indices, ends: Indices) -> tuple[Indices, Indices]:
    """Pairs of a start and an end at a state that the log passes only once. A coarse sensor repeats many."""
    leaving, arriving = _hashes(x), _hashes(x_next)
    starts, ends = starts[_occurs_once(leaving)[starts]], ends[_occurs_once(arriving)[ends]]
    _, i, j = np.intersect1d(leaving[starts], arriving[ends], assume_unique=True, return_indices=True)
    equal = (x[starts[i]] == x_next[ends[j]]).all(axis=1)
    return starts[i][equal], ends[j][equal]


def _hashes(states: Array) -> NDArray[np.uint64]:
    """One number for each row, since sorting whole rows is ten times slower."""
    hashes = np.zeros(len(states), dtype=np.uint64)
    for column in states.T:
        hashes = (hashes ^ (column + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    return hashes


def _occurs_once(values: NDArray[np.uint64]) -> NDArray[np.bool_]:
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(counts[inverse] == 1)


def _episodes(previous: Indices) -> tuple[Indices, Indices]:
    """Each row's episode and time. A closed orbit has no start, so `previous` is cut at its first row."""
    count, linked = len(previous), np.flatnonzero(previous >= 0)
    graph = coo_array((np.ones(len(linked), dtype=bool), (linked, previous[linked])), shape=(count, count))
    chain = connected_components(graph, directed=False)[1]
    closed = np.flatnonzero(~np.isin(chain, chain[previous < 0]))
    previous[closed[np.unique(chain[closed], return_index=True)[1]]] = -1

    # Pointer jumping: each pass doubles how far back `start` looks.
    start, time = np.where(previous < 0, np.arange(count), previous), (previous >= 0).astype(np.intp)
    while (further := time[start]).any():
        start, time = start[start], time + further
    return (np.cumsum(previous < 0) - 1)[start], time
