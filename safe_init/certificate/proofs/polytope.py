"""The polytope's invariance, checked on a certificate's own numbers. It shares no code with the builders."""

from __future__ import annotations

from collections.abc import Sequence

import daqp
import numpy as np

from safe_init._util.arrays import Array
from safe_init.errors import NotCertifiable
from safe_init.models.core import Core
from safe_init.models.invariant_polytope import InvariantPolytope

MAX_FACES = 5000
MAX_VERTICES = 100_000
MAX_STATES_WITH_VERTICES = 5
_MARGIN = 1e-11
_SAME_VERTEX = 1e-7


def verify_polytope(core: Core, polytope: InvariantPolytope, names: Sequence[str]) -> None:
    """Raise unless every state of the polytope has an action that keeps the limits and the polytope.

    Every test is made where the ellipsoid is the unit ball, and is written to fail on NaN.
    """
    if core.model.continuous:
        raise _failure("has no meaning in continuous time")
    if not core.model.n_states < len(polytope.H) <= MAX_FACES:
        raise _failure(f"has {len(polytope.H)} faces: too few to be bounded, or more than {MAX_FACES}")
    unit = 1 / np.sqrt(np.diag(core.P))
    eigenvalues, axes = np.linalg.eigh(core.P * np.outer(unit, unit))
    T = unit[:, None] * axes / np.sqrt(eigenvalues)
    with np.errstate(all="ignore"):
        if polytope.vertices is None or polytope.actions is None:
            _check_under_policy(core, polytope.H, T, names)
        else:
            _check_vertices(core, polytope.H, T, polytope.vertices, polytope.actions, names)


def _check_vertices(
    core: Core, H: Array, T: Array, vertices: Array, actions: Array, names: Sequence[str]
) -> None:
    """The conditions are convex in (x, u), so it is enough that they hold at every vertex."""
    from scipy.spatial import KDTree  # Slow to import.

    if len(T) > MAX_STATES_WITH_VERTICES or not 0 < len(vertices) <= MAX_VERTICES:
        raise _failure(
            f"must list 1 to {MAX_VERTICES} vertices, in at most {MAX_STATES_WITH_VERTICES} states"
        )
    found, listed = _all_vertices(H @ T), np.linalg.solve(T, vertices.T).T
    if not (np.isfinite(found).all() and np.isfinite(listed).all()):
        raise _failure("is not bounded")
    distance, nearest = KDTree(listed).query(found)
    if not (distance <= _SAME_VERTEX * np.linalg.norm(found, axis=1)).all():
        raise _failure("has a vertex for which no action is listed")

    model, limits = core.model, core.limits
    pairs = np.vstack([np.hstack([found @ T.T, actions[nearest]]), np.hstack([vertices, actions])])
    successor, spread = H @ np.hstack([model.A, model.B]), np.abs(H @ model.G)
    _require_limits(core, np.array([(pairs @ normal).max() for normal in limits.normals]), names)
    for part in np.array_split(pairs, len(pairs) // 128 + 1):
        phi = np.array([np.linalg.norm(part @ gain.T, axis=1) for gain in model.gains]).reshape(-1, len(part))
        reached = np.hstack([successor, spread]) @ np.vstack([part.T, phi])
        _require_faces(core, H, reached.max(axis=1))


def _all_vertices(H: Array) -> Array:
    from scipy.spatial import HalfspaceIntersection, QhullError

    if H.shape[1] == 1:
        return 1 / np.array([[H.min(initial=0)], [H.max(initial=0)]])
    try:
        intersection = HalfspaceIntersection(np.column_stack([H, -np.ones(len(H))]), np.zeros(H.shape[1]))
    except (QhullError, ValueError) as error:
        raise _failure("has faces from which no vertices can be computed") from error
    if not (intersection.dual_equations[:, -1] < 0).all():
        raise _failure("is not bounded")
    return intersection.intersections


def _check_under_policy(core: Core, H: Array, T: Array, names: Sequence[str]) -> None:
    """Each condition is bounded over the polytope term by term, with u = Kx."""
    model, n = core.model, len(T)
    faces, Z = np.ascontiguousarray(H @ T), np.vstack([T, core.K @ T])
    # If ±yⱼ ≤ total + left ‖y‖∞ for every j, with left < 1, then ‖y‖∞ is bounded.
    total, left = _dual_bounds(faces, np.vstack([np.eye(n), -np.eye(n)]))
    if not left.max() < 0.5:
        raise _failure("is not bounded")
    radius = total.max() / (1 - left.max())

    def most(directions: Array) -> Array:
        total, left = _dual_bounds(faces, directions)
        return total + left * radius

    _require_limits(core, most(core.limits.normals @ Z), names)
    phi = np.array([np.linalg.norm(np.maximum(most(gain @ Z), most(-gain @ Z))) for gain in model.gains])
    _require_faces(core, H, most(H @ np.hstack([model.A, model.B]) @ Z) + np.abs(H @ model.G) @ phi)


def _dual_bounds(faces: Array, directions: Array) -> tuple[Array, Array]:
    """(total, left) with direction · y ≤ total + left ‖y‖∞ in the polytope.

    That holds for any weights ≥ 0 on the faces, with `left` the 1-norm of what they miss of the direction.
    So the solver only suggests weights, and is not trusted.
    """
    total, left = np.zeros(len(directions)), np.zeros(len(directions))
    for i, direction in enumerate(directions):
        if direction.any():
            length = np.linalg.norm(direction)
            info = daqp.solve(None, -direction / length, faces, np.ones(len(faces)), primal_tol=1e-9)[3]
            weights = np.maximum(info["lam"], 0) * length
            total[i], left[i] = weights.sum(), np.abs(direction - weights @ faces).sum()
    return total, left


def _require_limits(core: Core, reached: Array, names: Sequence[str]) -> None:
    limits = core.limits
    kept = reached <= limits.slack(core.x_eq, core.u_eq) * (1 - _MARGIN)
    if not kept.all():
        limit = limits.describe(int(kept.argmin()), names)
        raise _failure(f"breaks the limit {limit}")


def _require_faces(core: Core, H: Array, reached: Array) -> None:
    if not (reached + np.abs(H @ core.model.generators).sum(axis=1) <= 1 - _MARGIN).all():
        raise _failure("is not shown to be invariant for every φ and w that the model allows")


def _failure(reason: str) -> NotCertifiable:
    return NotCertifiable(f"The certificate does not hold: its safe set {reason}.")
