"""Certify each benchmark plant from its `.prior` and collected transitions, and check against the truth.

Usage: python benchmarks/plant_certificates.py [--steps N] [--seed N] [plant ...]
"""

import argparse
import time
from collections.abc import Iterator

import gymnasium as gym
import numpy as np

import safe_init as si
from lure_envs import PLANTS, LureEnv, Plant
from lure_envs.task import START_SHARE
from safe_init import certify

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


def visible_sums(plant: Plant) -> np.ndarray:
    """Weights of the sums of channels that transitions reveal.

    Where G has dependent columns, no log can tell the channels apart. What it does show is their sum in
    each differential equation.
    """
    if np.linalg.matrix_rank(plant.G) == len(plant.phi):
        return np.eye(len(plant.phi))
    G = plant.model(continuous=True).G
    return G[G.any(axis=1)]


def constants(plant: Plant, archive: si.Archive) -> Iterator[tuple[float, float]]:
    """(true, learned) for each visible sum, as a function of its channels' own q."""
    residual = archive.x_next - plant.model().predict(archive.x, archive.u)
    phi = residual @ np.linalg.pinv(plant.G, rtol=1e-10).T
    arguments = plant.q(archive.x, archive.u)
    for weights in visible_sums(plant):
        q = np.hstack([arguments[i] for i in np.flatnonzero(weights)])
        # Exact for these plants: the channels in a sum can be at their steepest together.
        true = float(np.linalg.norm(weights * plant.lipschitz))
        yield true, si.learn_lipschitz(q, phi @ weights).value


def span(values: tuple[float, ...]) -> str:
    return "–".join(dict.fromkeys(f"{value:#.3g}" for value in (min(values), max(values))))


def row(name: str, steps: int, seed: int) -> str:
    env, archive = collected(name, steps, seed)
    plant = env.plant
    true, learned = zip(*constants(plant, archive), strict=True)
    start = time.process_time()
    try:
        certificate = certify(archive, env.constraints, prior=env.prior, x_eq=env.x_eq)
    except si.NotCertifiable as refusal:
        return f"| `{name}` | {span(true)} | {span(learned)} | refused: {refusal} |"
    seconds = time.process_time() - start
    cells = (
        f"`{name}`",
        span(true),
        span(learned),
        f"{reach(plant, certificate):.2f}",
        "yes" if holds_default_starts(plant, certificate) else "no",
        f"{seconds:.1f}",
        str(filtered_violations(plant, certificate)),
        f"{edge_violations(plant, certificate):.1%}",
        f"{edge_violations(plant, ignoring_phi(plant)):.1%}",
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plants", nargs="*", metavar="plant", help=f"any of {', '.join(PLANTS)}")
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(
        "| plant | true L | learned L | reach | starts safe | seconds | filtered | edge | edge, φ ignored |"
    )
    print("|---" * 9 + "|")
    for name in args.plants or PLANTS:
        print(row(name, args.steps, args.seed), flush=True)


if __name__ == "__main__":
    main()
