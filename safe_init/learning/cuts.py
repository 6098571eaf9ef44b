"""Faces that separate the operating point, at the origin, from a set of uncovered points."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.optimize import nnls

from safe_init._arrays import Array


def whitening(points: Array) -> Array:
    covariance = np.atleast_2d(np.cov(points.T))
    return np.linalg.inv(np.linalg.cholesky(covariance + 1e-12 * np.eye(len(covariance))))


def plain_directions(probes: Array) -> Array:
    """The axes, and the sums and differences of their pairs, in units of the probes' ranges."""
    axes = np.diag(1 / np.ptp(probes, axis=0))
    pairs = [first + sign * second for first, second in combinations(axes, 2) for sign in (1, -1)]
    return np.vstack([axes, *pairs])


def separating_faces(hole: Array, view: Array, probes: Array, rows: Array) -> Iterator[tuple[Array, float]]:
    """(normal, offset) of faces that together cut off all of `hole`, which was found in `view`.

    One face does where it can, chosen to lose the least volume and rows. A hole that bends around the origin
    is cut at its nearest point, again and again.
    """
    view = whitening(rows @ view.T) @ view
    seen, plain = hole @ view.T, plain_directions(probes)
    normals = np.vstack([plain, -plain, seen.mean(axis=0) @ view, _nearest_in_hull(seen) @ view])
    offsets = (hole @ normals.T).min(axis=0)
    nearest = np.linalg.norm(seen, axis=1).min()
    # A face that grazes the operating point would leave no ellipsoid.
    clear = offsets > 0.3 * nearest * np.linalg.norm(normals @ np.linalg.pinv(view), axis=1) + 1e-12
    if clear.any():
        normals, offsets = normals[clear], offsets[clear]
        cheapest = np.argmin(sum((points @ normals.T >= offsets).mean(axis=0) for points in (probes, rows)))
        # The hole begins at the last row before it, not at its first probe.
        heights = rows @ normals[cheapest]
        yield normals[cheapest], float(heights[heights < offsets[cheapest]].max(initial=0.0))
        return
    while len(seen):
        point = seen[np.linalg.norm(seen, axis=1).argmin()]
        offset = 0.97 * float(point @ point)
        yield point @ view, offset
        seen = seen[seen @ point < offset]


def _nearest_in_hull(points: Array) -> Array:
    """The point of the convex hull that is nearest the origin, up to a positive factor."""
    target = np.r_[np.zeros(points.shape[1]), 1.0]
    return nnls(np.vstack([points.T, np.ones(len(points))]), target)[0] @ points
