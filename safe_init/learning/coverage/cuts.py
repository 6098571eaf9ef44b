"""Directions and faces that part a cloud of rows, around the origin, from what it does not cover."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.optimize import linprog, nnls
from scipy.spatial import KDTree

from safe_init._util.arrays import Array

# A gap may taper on unseen, as far as this many rows reach; but not by more than this share of its distance.
_RIM_ROWS, _WIDEST_RIM = 14, 0.25


def whitening(points: Array) -> Array:
    covariance = np.atleast_2d(np.cov(points.T))
    return np.linalg.inv(np.linalg.cholesky(covariance + 1e-12 * np.eye(len(covariance))))


def plain_directions(probes: Array) -> Array:
    """The axes, and the sums and differences of their pairs, in units of the probes' ranges."""
    axes = np.diag(1 / np.ptp(probes, axis=0))
    pairs = [first + sign * second for first, second in combinations(axes, 2) for sign in (1, -1)]
    return np.vstack([axes, *pairs])


def thin_directions(rows: Array, n_states: int) -> Array:
    """Across the band of any linear feedback law, and wherever else the rows hardly spread."""
    centred = rows - rows.mean(axis=0)
    variances, principal = np.linalg.eigh(centred.T @ centred)
    directions = list(principal.T[variances < 0.02 * variances[-1]])
    x = np.c_[centred[:, :n_states], np.ones(len(rows))]
    for axis, u in zip(np.eye(rows.shape[1])[n_states:], centred.T[n_states:], strict=True):
        dither = u - x @ np.linalg.lstsq(x, u)[0]
        if dither.var() < 0.7 * u.var():
            # The narrowest band: least squares would tilt it, and leave wedges of untried actions.
            outer = np.argsort(-np.abs(dither))[:1000]
            A, ones = x[outer], np.ones((len(outer), 1))
            cost = np.eye(n_states + 2)[-1]
            inequalities = np.block([[A, -ones], [-A, -ones]])
            fit = linprog(cost, inequalities, np.r_[u[outer], -u[outer]], bounds=(None, None))
            if fit.success:
                directions.append(axis - fit.x[:n_states] @ np.eye(n_states, len(axis)))
    return np.reshape(directions, (-1, rows.shape[1]))


def separating_faces(
    hole: Array, view: Array, probes: Array, rows: Array, *, tapers: bool
) -> Iterator[tuple[Array, float]]:
    """(normal, offset) of faces that together cut off all of `hole`, which was found in `view`.

    One face does where it can, chosen to lose the least volume and rows. A hole that bends around the origin
    is cut at its nearest point, again and again. If it `tapers`, its tip is too narrow to have been found, so
    a rim goes with it.
    """
    view = whitening(rows @ view.T) @ view
    seen, plain = hole @ view.T, plain_directions(probes)
    rim = _spacing(rows @ view.T) if tapers else 0.0

    def before_rim(offset: float, pace: float) -> float:
        """`pace` is how fast the offset changes with distance in the view."""
        return offset - min(rim * pace, _WIDEST_RIM * offset)

    normals = np.vstack([plain, -plain, seen.mean(axis=0) @ view, _nearest_in_hull(seen) @ view])
    offsets, paces = (hole @ normals.T).min(axis=0), np.linalg.norm(normals @ np.linalg.pinv(view), axis=1)
    # A face that grazes the operating point would leave no ellipsoid.
    clear = offsets > 0.3 * np.linalg.norm(seen, axis=1).min() * paces + 1e-12
    if clear.any():
        losses = sum((points @ normals[clear].T >= offsets[clear]).mean(axis=0) for points in (probes, rows))
        cheapest = np.flatnonzero(clear)[np.argmin(losses)]
        normal, heights = normals[cheapest], rows @ normals[cheapest]
        offset = before_rim(offsets[cheapest], paces[cheapest])
        # The hole begins at the last row before it, not at its first probe.
        yield normal, float(heights[heights < offset].max(initial=0.0))
        return
    while len(seen):
        point = seen[np.linalg.norm(seen, axis=1).argmin()]
        offset = before_rim(0.97 * float(point @ point), float(np.linalg.norm(point)))
        yield point @ view, offset
        seen = seen[seen @ point < offset]


def _spacing(points: Array) -> float:
    """How far a typical point is from its `_RIM_ROWS` nearest."""
    some = points[:: len(points) // 200 + 1]
    return float(np.median(KDTree(points, balanced_tree=False).query(some, k=[_RIM_ROWS + 1])[0]))


def _nearest_in_hull(points: Array) -> Array:
    """The point of the convex hull that is nearest the origin, up to a positive factor."""
    target = np.r_[np.zeros(points.shape[1]), 1.0]
    return nnls(np.vstack([points.T, np.ones(len(points))]), target)[0] @ points
