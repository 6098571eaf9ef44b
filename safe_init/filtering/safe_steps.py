"""The pairs (x, u) that keep the limits, and lead into a given set whatever φ and w are."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from safe_init._arrays import Array
from safe_init.constraints import Constraints
from safe_init.filtering.frame import Frame
from safe_init.filtering.rows import Rows

if TYPE_CHECKING:
    from safe_init.certificate import Certificate

_SOLVER_ROOM = 2e-7


def into_polytope(certificate: Certificate, frame: Frame, H: Array) -> Rows:
    """H (Ax + Bu) + |HG| r + |H| w̄ ≤ 1: for each face, exactly the worst φ and w."""
    model = certificate.model
    f = 1 - np.abs(H) @ (model.disturbance + frame.slop)
    return Rows(H @ np.hstack([model.A, model.B]), np.abs(H @ model.G), f, model.gains, frame.origin)


def into_ellipsoid(certificate: Certificate, frame: Frame) -> Rows:
    """V(x⁺) ≤ (Ax + Bu)ᵀ M⁻¹ (Ax + Bu) + Σ λᵢ rᵢ² + Σ μⱼ ≤ 1, as one norm of (x, u).

    M = P⁻¹ − Σ GᵢGᵢᵀ/λᵢ − diag(w̄ⱼ²/μⱼ). At u = Kx that norm is at most α in the ellipsoid.
    """
    model, to_ball = certificate.model, np.linalg.inv(frame.T)
    multipliers = np.r_[certificate.channel_multipliers, certificate.disturbance_multipliers]
    present = np.r_[[gain.any() for gain in model.gains], model.disturbance] * multipliers > 0
    entries = to_ball @ np.hstack([model.G, np.diag(model.disturbance)])[:, present]
    M = np.eye(model.n_states) - (entries / multipliers[present]) @ entries.T
    successor = np.linalg.solve(np.linalg.cholesky(M), to_ball @ np.hstack([model.A, model.B]))
    channels = [np.sqrt(weight) * gain for weight, gain in zip(multipliers, model.gains, strict=False)]

    slop = np.linalg.norm(np.abs(to_ball) @ frame.slop)
    radius = np.sqrt(max((1 - slop) ** 2 - certificate.disturbance_multipliers.sum(), certificate.alpha**2))
    F = np.zeros((1, len(frame.origin)))
    return Rows(F, np.ones((1, 1)), np.array([radius]), [np.vstack([successor, *channels])], frame.origin)


def action_limits(limits: Constraints, frame: Frame) -> Rows:
    """The limits that involve u, but for the frame's box; in units of their room at the operating point."""
    kept = limits.D.any(axis=1) & (np.count_nonzero(limits.normals, axis=1) > 1)
    F = limits.normals[kept] / (limits.b - limits.normals @ frame.origin)[kept, None]
    return Rows(F, np.empty((len(F), 0)), 1 - np.abs(F) @ frame.x_error, [], frame.origin)


def state_limits(limits: Constraints, frame: Frame) -> Rows:
    """The limits on the state alone. Beyond them, no action is known to be safe."""
    kept = ~limits.D.any(axis=1)
    F = limits.normals[kept] / (limits.b - limits.normals @ frame.origin)[kept, None]
    return Rows(F, np.empty((len(F), 0)), np.ones(len(F)), [], frame.origin)


def with_limits(rows: Rows, limits: Rows) -> Rows:
    """`rows`, then the linear `limits`."""
    W = np.vstack([rows.W, np.zeros((len(limits), len(rows.gains)))])
    return Rows(np.vstack([rows.F, limits.F]), W, np.r_[rows.f, limits.f], rows.gains, rows.origin)


def after_casts(rows: Rows, frame: Frame, casts: float = 1) -> Rows:
    """The rows, tightened so that they still hold when the action is rounded that many times."""
    return rows.tightened(casts * rows.change(frame.u_error))


def with_room(rows: Rows, frame: Frame) -> Rows:
    """The rows, tightened so that where they can be met, the filter is sure to find an action on its grid."""
    return rows.tightened(2.1 * rows.change(frame.u_error) + _SOLVER_ROOM)


def state_faces(limits: Constraints, frame: Frame) -> Array:
    """H for the limits on the state alone and the frame's box, a rounding inside them."""
    n = limits.n_states
    kept = ~limits.D.any(axis=1) & (np.count_nonzero(limits.C, axis=1) > 1)
    normals = np.vstack([limits.C[kept], np.eye(n), -np.eye(n)])
    room = np.r_[(limits.b - limits.normals @ frame.origin)[kept], frame.x_high, -frame.x_low]
    return normals / (room - np.abs(normals) @ frame.x_error[:n])[:, None]
