"""Checks of a certificate against the true plant of a `lure_envs` environment."""

import gymnasium as gym
import numpy as np

import safe_init as si
from lure_envs import LureEnv, Plant
from lure_envs.task import START_SHARE

STARTS, HORIZON = 2000, 200


def collected(name: str, steps: int, seed: int, **options: int) -> tuple[LureEnv, si.Archive]:
    env = gym.make(f"Lure/{name}-v0", **options)
    return env.unwrapped, si.collect(env, steps, seed=seed, reset_options={"spread": 1.0})


def reach(plant: Plant, certificate: si.Certificate) -> float:
    """The least share of the way from the operating point to a limit, along an axis, that is safe."""
    ways = np.vstack([np.diag(plant.x_low - plant.x_eq), np.diag(plant.x_high - plant.x_eq)])
    shares = np.linspace(0, 1, 101)
    safe = certificate.contains(plant.x_eq + shares[:, None, None] * ways).all(axis=1)
    return shares[np.logical_and.accumulate(safe)].max(initial=0)


def holds_default_starts(plant: Plant, certificate: si.Certificate) -> bool:
    """The safe set is convex, so the corners of the starts decide; a large plant's are sampled."""
    corners = np.random.default_rng(0).choice([-1, 1], (STARTS, plant.n_states))
    return bool(certificate.contains(plant.x_eq + START_SHARE * plant.half_width * corners).all())


def filtered_violations(plant: Plant, certificate: si.Certificate, starts: int = 20) -> int:
    """Steps outside the limits, on the true plant, when full actions that seldom switch are filtered."""
    rng = np.random.default_rng(0)
    x, violations = np.tile(plant.x_eq, (starts, 1)), 0
    for step in range(HORIZON):
        if step % 40 == 0:
            push = rng.choice([-1.0, 1.0], (starts, plant.n_inputs))
        u = certificate.filter(x, push)
        violations += int((~plant.constraints.contains(x, u)).sum())
        x = plant.step(x, u)
    return violations


def edge_violations(plant: Plant, certificate: si.Certificate) -> float:
    """The share of starts on the ellipsoid's edge from which u = Kx takes the true plant past a limit."""
    directions = np.random.default_rng(0).normal(size=(STARTS, plant.n_states))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    x = plant.x_eq + directions @ np.linalg.inv(np.linalg.cholesky(certificate.P))
    for _ in range(HORIZON):
        u = certificate.policy(x)
        kept = plant.constraints.contains(x, u)
        x = plant.step(x[kept], u[kept])
    return 1 - len(x) / STARTS


def ignoring_phi(plant: Plant) -> si.Certificate:
    model = si.LureModel(
        plant.A, plant.B, plant.G, plant.Cq, plant.Dq, lipschitz=0, x_eq=plant.x_eq, u_eq=plant.u_eq
    )
    return si.design(model, plant.constraints, alpha=0.99)
