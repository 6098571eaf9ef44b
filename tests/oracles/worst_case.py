"""Random certified plants, and the agents and disturbances that try to break them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import safe_init as si
from safe_init._util.arrays import Array

AGENTS = ("random", "bang-bang", "worst-case")


def random_certificate(
    seed: int, n: int, m: int, *, curved: bool = True, enlarge: bool = True, tallest: int = 3
) -> si.Certificate:
    """A plant with an operating point, asymmetric and mixed limits, and a region that cuts across them.

    It has up to three channels of up to `tallest` rows each; if `curved`, at least one, and they depend on u.
    """
    rng = np.random.default_rng([seed, n, m])
    while True:
        k = int(rng.integers(curved, 4))
        heights = np.minimum(rng.integers(1, 4, k), tallest)
        x_eq, u_eq = rng.normal(size=n), rng.normal(size=m)
        low, high = -rng.uniform(0.6, 1.4, n + m), rng.uniform(0.6, 1.4, n + m)
        box = si.Constraints.box(x_eq + low[:n], x_eq + high[:n], u_eq + low[n:], u_eq + high[n:])
        model = si.LureModel(
            np.eye(n) + 0.2 * rng.normal(size=(n, n)) / np.sqrt(n),
            0.2 * rng.normal(size=(n, m)),
            0.1 * rng.normal(size=(n, k)) / np.sqrt(n),
            [rng.normal(size=(height, n)) / np.sqrt(n) for height in heights],
            [curved * 0.5 * rng.normal(size=(height, m)) for height in heights],
            lipschitz=rng.uniform(0.05, 0.3, k),
            disturbance=rng.uniform(0, 0.003, n) * (rng.random(n) < 0.7),
            x_eq=x_eq,
            u_eq=u_eq,
            region=_oblique_faces(rng, 12, x_eq, u_eq),
        )
        try:
            return si.design(model, box & _oblique_faces(rng, 2, x_eq, u_eq), alpha=0.97, enlarge=enlarge)
        except si.NotCertifiable:
            continue


def _oblique_faces(rng: np.random.Generator, count: int, x_eq: Array, u_eq: Array) -> si.Constraints:
    normals = rng.normal(size=(count, len(x_eq) + len(u_eq)))
    room = rng.uniform(0.8, 1.3, count) * np.linalg.norm(normals, axis=1)
    C, D = np.hsplit(normals, [len(x_eq)])
    return si.Constraints(C, D, C @ x_eq + D @ u_eq + room)


def gauge(certificate: si.Certificate, x: Array) -> Array:
    """The multiple of the safe set, about x_eq, on whose boundary each state lies."""
    dx = x - certificate.x_eq
    size = np.sqrt(((dx @ certificate.P) * dx).sum(axis=1))
    if certificate.polytope is None:
        return size
    return np.minimum(size, (dx @ certificate.polytope.H.T).max(axis=1))


def boundary_states(certificate: si.Certificate, count: int, rng: np.random.Generator) -> Array:
    """States just inside the boundary of the safe set."""
    x_eq = certificate.x_eq
    dx = rng.normal(size=(count, len(x_eq))) / np.sqrt(np.diag(certificate.P))
    return x_eq + dx / gauge(certificate, x_eq + dx)[:, None] * (1 - 1e-9)


def worst_step(certificate: si.Certificate, x: Array, u: Array) -> Array:
    """The next state under the φ and w that push it furthest out: exactly so for a polytope's faces."""
    model = certificate.model
    centre = model.predict(x, u) - model.x_eq
    generators = np.hstack([model.G, np.eye(model.n_states)])
    lengths = np.hstack([model.channel_bounds(x, u), np.broadcast_to(model.disturbance, x.shape)])

    def furthest(direction: Array) -> Array:
        return centre + (np.where(direction @ generators < 0, -lengths, lengths)) @ generators.T

    worst = furthest(furthest(furthest(centre @ certificate.P) @ certificate.P) @ certificate.P) + model.x_eq
    if certificate.polytope is None:
        return worst
    H = certificate.polytope.H
    face = (centre @ H.T + lengths @ np.abs(H @ generators).T).argmax(axis=1)
    other = furthest(H[face]) + model.x_eq
    return np.where((gauge(certificate, other) >= gauge(certificate, worst))[:, None], other, worst)


def proposals(
    agent: str, certificate: si.Certificate, x: Array, earlier: Array, rng: np.random.Generator
) -> Array:
    """Each agent's action in half-widths of the action range, from −1 to 1, given its `earlier` one."""
    if agent == "random":
        return rng.uniform(-1, 1, earlier.shape)
    if agent == "bang-bang":
        return np.sign(earlier) * np.where(rng.random(earlier.shape) < 0.05, -1, 1)
    # Full force towards the face, or the part of the ellipsoid, that the plant is drifting to.
    drift = certificate.model.predict(x, certificate.u_eq) - certificate.x_eq
    outwards = drift @ certificate.P
    if certificate.polytope is not None:
        H = certificate.polytope.H
        outwards = H[(drift @ H.T + np.abs(H @ certificate.model.B).sum(axis=1)).argmax(axis=1)]
    return np.where(outwards @ certificate.model.B < 0, -1.0, 1.0)


class Tally(NamedTuple):
    steps: int
    interventions: int
    violations: int
    escapes: int
    unexplained: int


def roll_out(
    certificate: si.Certificate, step: Callable[[Array, Array], Array], agent: str, copies: int, steps: int
) -> Tally:
    """Filtered runs, half of them from the safe set's boundary, with observations and actions in float32.

    A violation is a true state and action outside the constraints; that run then starts again. An escape is
    an observed state outside the safe set. Actions are proposed within the constraints' bounding box.
    """
    rng, (n, m) = np.random.default_rng(0), certificate.model.B.shape
    low, high = (end[n:] for end in certificate.constraints.bounds())
    depth = np.where(np.arange(copies) % 2, rng.random(copies), 1 - 1e-4)[:, None]
    x = start = certificate.x_eq + depth * (boundary_states(certificate, copies, rng) - certificate.x_eq)
    push, counts = rng.uniform(-1, 1, (copies, m)), np.zeros(4, int)
    for _ in range(steps):
        seen = x.astype(np.float32).astype(float)
        push = proposals(agent, certificate, seen, push, rng)
        proposed = (high + low) / 2 + push * (high - low) / 2
        filtered = certificate.filter(seen, proposed)
        u = filtered.astype(np.float32).astype(float)
        x_next = step(x, u)
        seen_next = x_next.astype(np.float32)
        violated = ~(certificate.constraints.contains(x, u) & certificate.constraints.contains(x_next))
        counts += [
            (filtered != proposed).any(axis=1).sum(),
            violated.sum(),
            (~certificate.contains(seen_next)).sum(),
            (~certificate.explains(seen, u, seen_next)).sum(),
        ]
        x = np.where(violated[:, None], start, x_next)
    return Tally(copies * steps, *counts.tolist())
