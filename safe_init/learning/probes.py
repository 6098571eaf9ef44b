"""Points that stand for a bounded polytope {p : H p ≤ h} around the origin."""

import daqp
import numpy as np

from safe_init._arrays import Array

_FAR = 1e4


def spread_evenly(H: Array, h: Array, starts: Array, count: int, rng: np.random.Generator) -> Array:
    """Nearly uniform points, by Gibbs sampling from `starts`, which lie inside.

    Sweeps along the axes fill a box in one pass; those along the cloud's own axes fill a slanted band.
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


def corners(H: Array, h: Array, directions: Array) -> Array:
    """For each direction, a point of the polytope that lies about as far along it as any."""
    identity, lower = np.eye(H.shape[1]), np.full(len(h), -1e30)
    found = [np.zeros(H.shape[1])]
    for direction in directions:
        # The nearest point to a very distant one: a linear program, at a fraction of an LP solver's overhead.
        target = _FAR * direction / (np.linalg.norm(direction) + 1e-300)
        point, _, status, _ = daqp.solve(identity, -target, np.ascontiguousarray(H), h.copy(), lower)
        if status > 0:
            found.append(point)
    return np.array(found)


def directions_in(span: Array, count: int, rng: np.random.Generator) -> Array:
    """The rows of `span` and, if there are several, `count` mixes of them; each with both signs."""
    mixes = rng.standard_normal((count if len(span) > 1 else 0, len(span)))
    directions = np.vstack([span, mixes @ span])
    return np.vstack([directions, -directions])


def without_idle_faces(H: Array, h: Array) -> tuple[Array, Array]:
    """Drops faces that repeat a nearer one, or that lie clear of the polytope. Rows of H have length 1."""
    order = np.argsort(h, kind="stable")
    repeats = np.triu(np.abs(H[order, None] - H[order]).max(axis=2) < 1e-12, k=1).any(axis=0)
    H, h = H[order][~repeats], h[order][~repeats]
    reached = corners(H, h, H)
    if len(reached) <= len(h):
        return H, h
    # A corner falls short of the farthest point p by at most ‖p‖² / (2 _FAR).
    shortfall = H.shape[1] * (reached**2).sum(axis=1).max() / _FAR
    touched = (reached @ H.T).max(axis=0) > h - shortfall
    return H[touched], h[touched]
