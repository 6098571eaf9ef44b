"""How much of the true viability kernel the safe set holds, and what it gains over the ellipsoid.

python -m benchmarks.room
"""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import map_coordinates
from scipy.sparse import csr_array

import lure_envs
import safe_init as si
from safe_init._util.arrays import Array, Mask
from safe_init.synthesis.safe_set import enlarge
from tests.oracles.known_plants import Case, cubic, pendulum

SEEDS, SAMPLES = 10, 200_000


def viability_kernel(case: Case) -> Callable[[Array], Mask]:
    """The states from which some input keeps the true plant in its box for ever.

    They have W ≤ 1, where W(x) = max(|x / x_max|∞, min over u of W(x⁺)), iterated on a grid with five inputs
    and multilinear interpolation. The grid overhangs the box, so that its edge decides nothing.
    """
    n, points, edge = len(case.x_max), case.grid_points, 1.2 * case.x_max
    shape = (points,) * n

    def index(x: Array) -> Array:
        return np.clip((x / edge + 1) / 2, 0, 1 - 1e-12) * (points - 1)

    nodes = (np.indices(shape).reshape(n, -1).T / (points - 1) * 2 - 1) * edge
    inputs = np.linspace(-case.u_max, case.u_max, 5)
    moves = [_interpolation(index(case.step(nodes, np.full((len(nodes), 1), u))), shape) for u in inputs]
    W = box = np.abs(nodes / case.x_max).max(axis=1)
    change = np.inf
    while change > 1e-5:
        updated = np.maximum(box, np.min([move @ W for move in moves], axis=0))
        W, change = updated, (updated - W)[updated > 0.95].max()
    return lambda x: map_coordinates(W.reshape(shape), index(x).T, order=1) <= 1


def _interpolation(index: Array, shape: tuple[int, ...]) -> csr_array:
    """The matrix that takes values on the grid to values at fractional indices."""
    corners = np.array(list(product((0, 1), repeat=len(shape))))
    cell, within = np.divmod(index[:, None], 1)
    weights = np.where(corners, within, 1 - within).prod(axis=2)
    columns = np.ravel_multi_index(tuple((cell.astype(int) + corners).reshape(-1, len(shape)).T), shape)
    return csr_array((weights.ravel(), columns, np.arange(len(index) + 1) * len(corners)), (len(index),) * 2)


def against_the_kernel(case: Case) -> tuple[si.Certificate, Callable[[Array], Mask]]:
    kernel, x = viability_kernel(case), case.states(SAMPLES, np.random.default_rng(0))
    viable = kernel(x)
    print(
        f"\n{case.env_id}: the kernel is {viable.mean():.3f} of the box. Shares of it, least / median / most:"
    )
    for name, archive in (("collect", case.collected), ("uniform", case.uniform)):
        certificates = [case.certify(archive(seed)) for seed in range(SEEDS)]
        for label, test in (
            ("ellipsoid", si.Certificate.in_ellipsoid),
            ("safe set", si.Certificate.contains),
        ):
            shares = [test(certificate, x).sum() / viable.sum() for certificate in certificates]
            print(f"  {name:8}{label:10}", " / ".join(f"{s:.1%}" for s in np.quantile(shares, [0, 0.5, 1])))
        print(f"  {name:8}{'by seed':10}", " ".join(f"{share:.3f}" for share in shares))
        print(f"  {name:8}{'seconds':10} {max(map(seconds_to_enlarge, certificates)):.2f} at most")
    return certificates[0], kernel


def seconds_to_enlarge(certificate: si.Certificate) -> float:
    start = time.process_time()
    enlarge(replace(certificate.core, polytope=None))
    return time.process_time() - start


def against_the_ellipsoid() -> None:
    arm = gym.make("Lure/FlexibleArm-v0")
    declared: Any = arm.unwrapped
    archive = si.collect(arm, 10_000, seed=0, reset_options={"spread": 1.0})
    cases = {
        "FlexibleArm, learned": (
            declared.plant,
            si.certify(archive, declared.constraints, prior=declared.prior),
        )
    }
    for machines in (3, 10):
        grid = lure_envs.PLANTS["PowerGrid"](machines)
        cases[f"PowerGrid of {machines}, true model"] = (
            grid,
            si.design(grid.model(), grid.constraints, alpha=0.98),
        )
    print(f"\n{'':30}states  ellipsoid  safe set      gain  faces  seconds")
    for name, (plant, certificate) in cases.items():
        n, box = plant.n_states, np.prod(2 * plant.half_width)
        ball = np.pi ** (n // 2) / np.prod(np.arange(1.0, n // 2 + 1))  # n is even in each case.
        ellipsoid = ball / np.sqrt(np.linalg.det(certificate.P)) / box
        safe = certificate.contains(plant.sample(SAMPLES)[0]).mean()
        faces = 0 if certificate.polytope is None else len(certificate.polytope.H)
        print(
            f"{name:30}{n:6}{ellipsoid:11.3g}{safe:10.3g}{safe / ellipsoid:10.3g}{faces:7}"
            f"{seconds_to_enlarge(certificate):9.2f}"
        )


def draw(axes: Any, case: Case, certificate: si.Certificate, kernel: Callable[[Array], Mask]) -> None:
    first, second = np.meshgrid(*(np.linspace(-end, end, 400) for end in case.x_max[:2]))
    x = np.zeros((first.size, len(case.x_max)))
    x[:, 0], x[:, 1] = first.ravel(), second.ravel()
    sets = {
        "viability kernel": kernel,
        "safe set": certificate.contains,
        "ellipsoid": certificate.in_ellipsoid,
    }
    for (label, test), colour in zip(sets.items(), ("#d95f02", "#9ecae1", "#3182bd"), strict=True):
        axes.contourf(first, second, test(x).reshape(first.shape), [0.5, 1.5], colors=colour)
        axes.fill([], [], color=colour, label=label)


def main() -> None:
    figure, panels = plt.subplots(1, 2, figsize=(8, 3.6), layout="constrained")
    for axes, case in zip(panels, (cubic(), pendulum()), strict=True):
        draw(axes, case, *against_the_kernel(case))
    panels[0].set(title="Cubic, at x₃ = 0", xlabel="x₁", ylabel="x₂")
    panels[1].set(title="Pendulum-v1", xlabel="θ", ylabel="ω")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/safe-set.png", dpi=90)
    against_the_ellipsoid()


if __name__ == "__main__":
    main()
