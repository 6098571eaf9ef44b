"""Holes inside a cloud of rows: places that hold many probes of the region, and no row."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from safe_init._util.arrays import Array, Mask

# Evenly spread rows leave no hole that should have held this many, in any of the views below.
_MISSING_ROWS = 22
# There are far fewer orthants to choose from than balls, so a smaller one is telling.
_MISSING_FROM_ORTHANT = 15
_SMALLEST_SHARE, _LARGEST_SHARE = 0.005, 0.1
# The rows of a trajectory come in strings, and so leave wider holes everywhere.
_PATCHIEST = 3
_CENTRES = 1500
# With no allowance for patchiness, more rows than this would eat into any cloud that thins out.
_KEENEST = 1600
_TRIPLES_UP_TO = 6
_THIN = 0.1
_CELLS = {2: 128, 3: 32}  # Along each axis of the grid on which orthants are sought.


class Gap(NamedTuple):
    """The probes in a hole, and the linear view in which it was seen."""

    probes: Mask
    view: Array


def find_gaps(
    rows: Array, probes: Array, directions: Array, n_inputs: int, views: list[Array], rng: np.random.Generator
) -> Iterator[Gap]:
    """Large empty slabs along `directions`, and large empty balls and orthants in low-dimensional views.

    The last `n_inputs` columns are actions, and probe 0 is the operating point. `views` are tried beside the
    usual ones, with no allowance for patchiness: there the rows are known to be uneven for a reason.
    """
    rows = _off_lattice(rows, rng)
    for direction in directions:
        for inside in _empty_intervals(rows @ direction, probes @ direction):
            yield Gap(inside, direction[None])
    # The usual views go first: a slanted one sees only part of a plain gap, and its cut would hide the rest.
    for view in _views(rows, n_inputs):
        yield from _gaps_in_view(rows, probes, view, len(rows), _PATCHIEST)
    for view in views:
        yield from _gaps_in_view(rows, probes, view, min(len(rows), _KEENEST), 1)


def _gaps_in_view(rows: Array, probes: Array, view: Array, count: int, patchiest: float) -> Iterator[Gap]:
    """The large empty ball and orthant, judged as for `count` rows that are at most this patchy."""
    # A ball should be round against the region's own shape.
    white = np.linalg.solve(np.linalg.cholesky(np.cov(view @ probes.T)), view)
    hole, patchiness = _empty_ball(rows @ white.T, probes @ white.T, count, patchiest)
    if len(view) in _CELLS:
        orthant, weight = _empty_orthant(rows @ view.T, probes @ view.T)
        if weight > _many(count, len(probes), patchiness, _MISSING_FROM_ORTHANT):
            # Where both see one hole, each may reach a part of its tip that the other misses.
            if hole.any() and not (hole & orthant).any():
                yield Gap(orthant, white)
            else:
                hole |= orthant
    if hole.any():
        yield Gap(hole, white)


def _many(rows: int, probes: int, patchiness: float, missing: int = _MISSING_ROWS) -> float:
    """The most probes that a hole may hold. Patchiness is the size of a typical hole, against even rows'."""
    share = missing / rows * np.clip(patchiness, 1, _PATCHIEST)
    return float(probes * np.clip(share, _SMALLEST_SHARE, _LARGEST_SHARE))


def _off_lattice(rows: Array, rng: np.random.Generator) -> Array:
    """Rows smeared over one step of an encoder or a grid, which is no hole if it is fine enough."""
    steps = []
    for column in rows.T:
        spacings = np.diff(np.unique(column.round(7)))
        steps.append(min(np.median(spacings), np.ptp(column) / 8) if len(spacings) else 0.0)
    return rows + np.array(steps) * rng.uniform(-0.5, 0.5, rows.shape)


def _empty_intervals(logged: Array, probed: Array) -> list[Mask]:
    edges = np.sort(logged)
    counts = np.diff(np.searchsorted(np.sort(probed), edges))
    typical = np.median(np.repeat(counts, counts)) if counts.any() else 0.0
    many = _many(len(logged), len(probed), typical / (1.7 * len(probed) / len(logged) + 1))
    return [(probed > edges[i]) & (probed < edges[i + 1]) for i in np.flatnonzero(counts > many)]


def _views(rows: Array, n_inputs: int) -> list[Array]:
    """Pairs and triples of axes, the states, each action beside its feedback law, and the whole space."""
    d = rows.shape[1]
    n, axes = d - n_inputs, np.eye(d)
    groups = [*combinations(range(d), 2), *(combinations(range(d), 3) if d <= _TRIPLES_UP_TO else ())]
    views = [axes[list(group)] for group in dict.fromkeys([*groups, tuple(range(n)), tuple(range(d))])]
    laws = np.linalg.lstsq(rows[:, :n] - rows[:, :n].mean(axis=0), rows[:, n:])[0].T
    views += [np.vstack([law @ axes[:n], axes[n + j]]) for j, law in enumerate(laws) if n > 1 and law.any()]
    return [view for view in views if len(view) > 1]


def _empty_orthant(logged: Array, probed: Array) -> tuple[Mask, float]:
    """The probes in the fullest orthant that holds no row, as "fast and far right" may; and their weight."""
    size = probed.shape[1]
    shape, low, span = (_CELLS[size],) * size, probed.min(axis=0), np.ptp(probed, axis=0)
    cells = [((points - low) / span * shape).astype(int).clip(0, shape[0] - 1) for points in (logged, probed)]
    grids = np.array([np.bincount(np.ravel_multi_index(c.T, shape), minlength=np.prod(shape)) for c in cells])
    # A thin one is often just the fringe of the cloud, so it counts for half.
    weights = np.where(np.indices(shape).min(axis=0) >= _THIN * shape[0], 1.0, 0.5)
    fullest, most = np.zeros(len(probed), dtype=bool), 0.0
    for signs in product((1, -1), repeat=size):
        below = grids.reshape(2, *shape)[:, *(slice(None, None, sign) for sign in signs)]
        for axis in range(size):
            below = below.cumsum(axis=1 + axis)
        counts = np.where(below[0] == 0, below[1] * weights, 0)
        if counts.max() > most:
            tip, most = np.unravel_index(counts.argmax(), shape), float(counts.max())
            fullest = (np.where(np.array(signs) > 0, cells[1], shape[0] - 1 - cells[1]) <= tip).all(axis=1)
    return fullest, most


def _empty_ball(logged: Array, probed: Array, count: int, patchiest: float) -> tuple[Mask, float]:
    """The probes in and around the fullest ball that holds no row, if it is large; and the patchiness."""
    rows, probes = KDTree(logged, balanced_tree=False), KDTree(probed, balanced_tree=False)
    radii = rows.query(probed[:_CENTRES])[0]
    widest = np.argsort(-radii)[: _CENTRES // 8]
    counts = probes.query_ball_point(probed[widest], radii[widest], return_length=True)
    between_probes = probes.query(probed[:_CENTRES], k=[2])[0]
    wider = np.quantile(radii, 0.85) / np.quantile(between_probes, 0.85)
    patchiness = min(wider ** logged.shape[1] * len(logged) / len(probed), patchiest)
    inside = np.zeros(len(probed), dtype=bool)
    if counts.max() <= _many(count, len(probed), patchiness):
        return inside, patchiness
    best = widest[counts.argmax()]
    ball = np.array(probes.query_ball_point(probed[best], radii[best]))
    inside[ball] = True
    # A hole is seldom round, so the empty balls that overlap this one are part of it.
    members = ball[:: len(ball) // 400 + 1]
    reach = rows.query(probed[members])[0]
    wide = reach > 0.3 * radii[best]
    for neighbours in probes.query_ball_point(probed[members[wide]], reach[wide]):
        inside[neighbours] = True
    return inside, patchiness
