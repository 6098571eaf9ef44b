"""Outlines of convex sets projected onto a plane. A `view` is the 2-row matrix that projects onto it."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import ConvexHull

from safe_init._util.arrays import Array, Mask
from safe_init.sets.polytope import extreme_points

# More of each gives a fuller outline of the safe set, and takes longer.
_DIRECTIONS = 48
_ROUNDS = 30  # For each dimension that the view hides, up to four.
_TRIALS = 4


def project_ellipsoid(root: Array, view: Array) -> Array:
    """The outline of the ellipsoid {root s : ‖s‖ ≤ 1}."""
    left, lengths, _ = np.linalg.svd(view @ root)
    return _circle(200) @ (left * lengths).T


def project_polytope(H: Array, h: Array, view: Array, low: Array, high: Array, unit: Array) -> Array:
    """The outline of {z : H z ≤ h}, cut to the window (`low`, `high`).

    The polytope must hold 0. `unit` is the typical size of each coordinate of z.
    """
    # `extreme_points` wants a polytope of about unit size.
    unit = unit * ((high - low) / np.linalg.norm(view * unit, axis=1)).max()
    plane = view * unit / (high - low)[:, None]
    H, h = np.vstack([H, view, -view]) * unit, np.r_[h, high, -low]
    length = np.linalg.norm(H, axis=1)

    def farthest(direction: Array) -> Array:
        return plane @ extreme_points(H / length[:, None], h / length, direction[None] @ plane)[-1]

    def between(start: Array, end: Array) -> list[Array]:
        """The corners from `start` up to `end`, anticlockwise."""
        outward, gap = np.array([end[1] - start[1], start[0] - end[0]]), np.linalg.norm(end - start)
        if gap > 1e-3:
            corner = farthest(outward / gap)
            if (corner - start) @ outward / gap > 1e-3:
                return between(start, corner) + between(corner, end)
        return [start]

    corners = [farthest(direction) for direction in _circle(4)]
    outline = [point for i in range(4) for point in between(corners[i - 1], corners[i])]
    return np.array(outline) * (high - low)


def project_by_search(contains: Callable[[Array], Mask], root: Array, view: Array) -> Array:
    """The outline of a convex set, where `contains` tests its union with {root s : ‖s‖ ≤ 1}.

    The outline joins points that are in the set, so it errs inwards. For each direction of the plane, the
    farthest point so far is moved at random and along the differences between its neighbours.
    """
    rng = np.random.default_rng(0)
    plane = np.linalg.svd(view @ root, full_matrices=False)[2]
    aims = _circle(_DIRECTIONS) @ plane
    found = _edge(contains, root, _circle(8 * _DIRECTIONS) @ plane)
    for step in np.geomspace(0.7, 0.03, _ROUNDS * min(len(root) - 2, 4)):
        best = found[(found @ aims.T).argmax(axis=0)]
        start = np.repeat(best, _TRIALS, axis=0)
        one, other = best[rng.integers(len(best), size=(2, len(start)))]
        noise = rng.normal(size=start.shape) * np.linalg.norm(start, axis=1, keepdims=True) / len(root) ** 0.5
        moves = (one - other) * rng.random((len(start), 1)) + noise * rng.random((len(start), 1))
        found = np.vstack([found, _edge(contains, root, start + step * moves)])
    # Points on the ellipsoid stay out of the hull, since the union need not be convex.
    beyond = found[np.linalg.norm(found, axis=1) > 1 + 1e-9]
    found = np.vstack([beyond, 1e-3 * aims])
    return found[ConvexHull(found @ plane.T).vertices] @ (view @ root).T


def _edge(contains: Callable[[Array], Mask], root: Array, rays: Array) -> Array:
    rays = rays / np.linalg.norm(rays, axis=1, keepdims=True)
    return rays * ray_lengths(contains, rays @ root.T)[:, None]


def ray_lengths(contains: Callable[[Array], Mask], rays: Array) -> Array:
    """How many times its own length each ray stays in the set: at least 1, and at most 1,000."""
    inside, outside = np.ones(len(rays)), np.full(len(rays), 1e3)
    for _ in range(13):
        middle = np.sqrt(inside * outside)
        within = contains(rays * middle[:, None])
        inside, outside = np.where(within, middle, inside), np.where(within, outside, middle)
    return inside


def _circle(points: int) -> Array:
    angles = np.linspace(0, 2 * np.pi, points, endpoint=False)
    return np.c_[np.cos(angles), np.sin(angles)]
