"""Certify each benchmark plant from its `.prior` and collected transitions, and check against the truth.

Usage: python -m benchmarks.plant_certificates [--steps N] [--seed N] [plant ...]
"""

import argparse
import time
from collections.abc import Iterator

import numpy as np

import safe_init as si
from lure_envs import PLANTS, Plant
from safe_init import certify
from tests.oracles.plant_checks import (
    collected,
    edge_violations,
    filtered_violations,
    holds_default_starts,
    ignoring_phi,
    reach,
)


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
