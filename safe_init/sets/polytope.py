"""The geometry of a polytope {z : H z ≤ h}. Each of its inequalities is a *face*.

Linear programs go to DAQP, whose cost per call is a small fraction of a general solver's. The checkers of
proofs do their own geometry, so that a mistake here cannot vouch for itself.
"""

import daqp
import numpy as np

from safe_init._util.arrays import Array, Mask
from safe_init.errors import BadData

_DAQP_OPTIMAL, _DAQP_INFEASIBLE, _LINPROG_INFEASIBLE = 1, -1, 2
# A distance that stands for infinity, for polytopes of about unit size.
_FAR = 1e4
# More take more memory, and are hardly faster.
_POINTS_AT_ONCE = 20_000


def satisfied(H: Array, h: Array, points: Array) -> Mask:
    """Which of the points lie in the polytope. Memory does not grow with points times faces."""
    parts = np.array_split(points, len(points) // _POINTS_AT_ONCE + 1)
    return np.concatenate([(part @ H.T <= h).all(axis=1) for part in parts])


def axis_bounds(H: Array, h: Array) -> tuple[Array, Array]:
    """The box (low, high) that the faces on a single coordinate make; infinite where there is none."""
    alone = np.where((np.count_nonzero(H, axis=1) == 1)[:, None], H, 0)
    crossing = h[:, None] / np.where(alone == 0, 1, alone)
    low = np.where(alone < 0, crossing, -np.inf).max(axis=0, initial=-np.inf)
    high = np.where(alone > 0, crossing, np.inf).min(axis=0, initial=np.inf)
    return low, high


def bounding_box(H: Array, h: Array) -> tuple[Array, Array]:
    """The smallest box (low, high) around the polytope; infinite where it is unbounded."""
    low, high = axis_bounds(H, h)
    if (np.count_nonzero(H, axis=1) == 1).all():
        return low, high
    from scipy.optimize import linprog  # Slow to import. Unlike DAQP, it tells unbounded from infeasible.

    # The solver's tolerances are absolute, so it works in units of the polytope's own size.
    with np.errstate(divide="ignore", invalid="ignore"):
        crossing = h[:, None] / H
    unit = np.where((H != 0) & (crossing != 0), np.abs(crossing), np.inf).min(axis=0)
    unit = np.where(np.isfinite(high - low) & (high > low), high - low, np.where(unit < np.inf, unit, 1.0))
    length = np.linalg.norm(H * unit, axis=1)
    for axis, direction in enumerate(np.eye(H.shape[1])):
        for cost, ends in ((direction, low), (-direction, high)):
            result = linprog(
                cost, H * unit / length[:, None], h / length, bounds=(None, None), options={"presolve": False}
            )
            if result.status == _LINPROG_INFEASIBLE:
                raise BadData("The constraints contradict each other: no state and action meet them all.")
            if result.success:
                ends[axis] = result.x[axis] * unit[axis]
    return low, high


def support(H: Array, h: Array, direction: Array) -> float:
    """The support function: the largest direction · z in the polytope. Infinite if the solver fails."""
    length = np.linalg.norm(direction)
    if not length:
        return 0.0
    z, _, status, _ = daqp.solve(None, -direction / length, H, h, primal_tol=1e-9)
    return float(direction @ z) if status == _DAQP_OPTIMAL else np.inf


def extreme_points(H: Array, h: Array, directions: Array) -> Array:
    """The origin, and for each direction a point of the polytope that lies about as far along it as any.

    Each is the projection of a distant point, so on a face across the direction it is near the middle.
    """
    identity, H, lower = np.eye(H.shape[1]), np.ascontiguousarray(H), np.full(len(h), -1e30)
    found = [np.zeros(H.shape[1])]
    for direction in directions:
        target = _FAR * direction / (np.linalg.norm(direction) + 1e-300)
        point, _, status, _ = daqp.solve(identity, -target, H, h.copy(), lower)
        if status == _DAQP_OPTIMAL:
            found.append(point)
    return np.array(found)


def directions_in(span: Array, count: int, rng: np.random.Generator) -> Array:
    """The vectors in `span` and, if there are several, `count` mixes of them; each with both signs."""
    mixes = rng.standard_normal((count if len(span) > 1 else 0, len(span)))
    directions = np.vstack([span, mixes @ span])
    return np.vstack([directions, -directions])


def cuts_off(H: Array, h: Array, normal: Array, offset: float) -> bool:
    """Whether some point of the polytope has normal · z ≥ offset; also true if the solver cannot tell."""
    if not normal.any():
        return offset <= 0
    n, faces, bounds = len(normal), np.vstack([H, -normal]), np.append(h, -offset)
    return bool(daqp.solve(np.eye(n), np.zeros(n), faces, bounds, primal_tol=1e-11)[2] != _DAQP_INFEASIBLE)


def remove_redundant(H: Array, h: Array) -> tuple[Array, Array]:
    """The same polytope, which holds the origin, without the faces that the others imply."""
    kept = np.count_nonzero(H, axis=1) > 0
    for i in np.flatnonzero(kept):
        kept[i] = False
        kept[i] = cuts_off(H[kept], h[kept], H[i] / (1 + 1e-10), h[i])
    return H[kept], h[kept]


def double_description(H: Array) -> tuple[Array, Array]:
    """The facets and the vertices of the bounded {z : H z ≤ 1}: the vertices and facets of its polar.

    Raises:
        scipy.spatial.QhullError: the faces are degenerate.
    """
    from scipy.spatial import ConvexHull  # Slow to import.

    if H.shape[1] == 1:
        ends = np.array([[H.min()], [H.max()]])
        return ends, 1 / ends
    polar = ConvexHull(H)
    return H[np.sort(polar.vertices)], -polar.equations[:, :-1] / polar.equations[:, -1:]


def sample_polytope(H: Array, h: Array, starts: Array, count: int, rng: np.random.Generator) -> Array:
    """`count` nearly uniform points of a bounded polytope, by Gibbs sampling from `starts`, which lie in it.

    Sweeps along the axes fill a box in one pass; those along the points' own axes fill a slanted band.
    """
    points = starts[rng.integers(len(starts), size=count)]
    slack = np.clip(h[:, None] - H @ points.T, 0, _FAR**2).astype(np.float32)
    axes = np.eye(H.shape[1])
    for sweep in range(5):
        for direction in np.linalg.cholesky(np.cov(points.T) + 1e-12 * axes).T if sweep % 2 else axes:
            rate = (H @ direction).astype(np.float32)
            ahead, behind = rate > 1e-12, rate < -1e-12
            forward = (slack[ahead] / rate[ahead, None]).min(axis=0)
            backward = (slack[behind] / rate[behind, None]).max(axis=0)
            move = backward + (forward - backward) * rng.random(count, dtype=np.float32)
            points = points + move[:, None] * direction
            slack -= rate[:, None] * move
    return points


def separating_faces(
    centres: Array, margin: Array, hints: Array, samples: Array, metric: Array
) -> list[tuple[Array, float]]:
    """Faces (normal, offset) between the origin and the boxes `centres ± margin`, that keep most `samples`.

    As in IRIS (Deits and Tedrake, 2014), the box that is nearest under `metric` gets a face first, and those
    behind that face need none. Its normal is the radial one, or one of that box's `hints`.
    """
    hints = np.broadcast_to(hints, (len(centres), *hints.shape[1:]))
    nearest = np.sign(centres) * np.maximum(np.abs(centres) - margin, 0)

    def greedily(foresight: float) -> tuple[int, list[tuple[Array, float]]]:
        """Each face loses the fewest samples: in all, or with foresight for each box that it removes."""
        left, kept, faces = np.argsort(np.linalg.norm(nearest @ metric.T, axis=1), kind="stable"), samples, []
        while len(left):
            normals = np.vstack([metric.T @ metric @ nearest[left[0]], hints[left[0]], -hints[left[0]]])
            padding = np.abs(normals) @ margin
            heights = centres[left] @ normals.T - padding
            # A box that reaches past the face by a fifth of its margin is not worth another.
            removed, lost = heights >= heights[0] - padding / 5, kept @ normals.T > heights[0]
            best = np.where(
                heights[0] > 0, (lost.sum(axis=0) + 1) / removed.sum(axis=0) ** foresight, np.inf
            ).argmin()
            faces.append((normals[best], float(heights[0, best])))
            left, kept = left[~removed[:, best]], kept[~lost[:, best]]
        return len(kept), faces

    return max(greedily(1.0), greedily(0.0), key=lambda result: result[0])[1]


def size_with_unit_ball(H: Array) -> float:
    """About the volume of {z : H z ≤ 1} joined with the unit ball, in unit balls. For comparing safe sets.

    It is the geometric mean of radiusⁿ over fixed rays; the true volume would rest on a few long ones.
    """
    n = H.shape[1]
    rays = np.random.default_rng(0).standard_normal((n, 2000))
    gauges = (H @ rays).max(axis=0) / np.linalg.norm(rays, axis=0)
    return float(np.exp(-n * np.log(np.minimum(gauges, 1)).mean()))
