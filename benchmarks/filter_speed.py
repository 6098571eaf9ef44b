"""The cost of an intervening call of `Certificate.filter`, beside ampyc's `MinIBSF` on the same calls.

pip install --no-deps ampyc casadi polytope networkx
python -m benchmarks.filter_speed
"""

import time
from collections.abc import Callable
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch
from ampyc.controllers import MinIBSF
from stable_baselines3 import PPO

import lure_envs
import safe_init as si
from safe_init._util.arrays import Array
from tests.oracles.known_plants import cubic, pendulum
from tests.oracles.worst_case import boundary_states, random_certificate

BATCH, PEER_CALLS, ROUNDS, PPO_ROUNDS = 1024, 24, 9, 20


def interventions(certificate: si.Certificate) -> tuple[Array, Array]:
    """Safe states, each with a proposal within the action limits that the filter changes."""
    rng, n = np.random.default_rng(0), certificate.model.n_states
    low, high = certificate.limits.bounds()
    x = boundary_states(certificate, 8 * BATCH, rng)
    u = rng.uniform(low[n:], high[n:], (len(x), len(low) - n))
    changed = np.flatnonzero((certificate.filter(x, u) != u).any(axis=1))
    return x[np.resize(changed, BATCH)], u[np.resize(changed, BATCH)]


def peer(certificate: si.Certificate, x: Array, u: Array) -> Callable[[], object]:
    """`MinIBSF` on the linear part and the ellipsoid, with the states drawn in to where it can solve."""
    model, (low, high) = certificate.model, certificate.limits.bounds()
    n, m = model.B.shape
    box = SimpleNamespace(
        A=np.vstack([np.eye(m), -np.eye(m)]), b=np.r_[high[n:] - model.u_eq, model.u_eq - low[n:]]
    )
    other = MinIBSF(SimpleNamespace(n=n, m=m, A=model.A, B=model.B, U=box), certificate.P, None)
    dx = x[:PEER_CALLS] - model.x_eq
    dx /= np.sqrt(((dx @ certificate.P) * dx).sum(axis=1, keepdims=True))
    return lambda: [other.solve(a, {"u_L": b - model.u_eq}) for a, b in zip(dx, u, strict=False)]


def microseconds(certificate: si.Certificate) -> Array:
    """Per state: the peer, single calls, and one batch. The median of interleaved rounds, in CPU time."""
    x, u = interventions(certificate)
    pairs = list(zip(x[:256], u[:256], strict=True))
    runs = [
        (peer(certificate, x, u), PEER_CALLS),
        (lambda: [certificate.filter(a, b) for a, b in pairs], len(pairs)),
        (lambda: certificate.filter(x, u), BATCH),
    ]
    times = np.empty((ROUNDS, len(runs)))
    for i in range(ROUNDS):
        for j, (run, count) in enumerate(runs):
            start = time.process_time()
            run()
            times[i, j] = (time.process_time() - start) / count * 1e6
    return np.median(times, axis=0)


def ppo_seconds(certificate: si.Certificate) -> Array:
    """Default PPO's time for one rollout and update, in each round, without and with the shield.

    Neither run ends an episode at a violation, so that both reset equally often.
    """
    torch.set_num_threads(1)
    plain, beneath = (gym.make("Lure/CubicReach-v0", terminate_on_violation=False) for _ in range(2))
    agents = [PPO("MlpPolicy", env, seed=0, device="cpu") for env in (plain, si.Shield(beneath, certificate))]
    times = np.empty((PPO_ROUNDS, 2))
    for i in range(PPO_ROUNDS):
        for j in (i % 2, 1 - i % 2):
            start = time.process_time()
            agents[j].learn(2048, reset_num_timesteps=False)
            times[i, j] = time.process_time() - start
    return times


def designed(name: str, *arguments: int) -> si.Certificate:
    plant = lure_envs.PLANTS[name](*arguments)
    return si.design(plant.model(), plant.constraints, alpha=0.98)


def main() -> None:
    cases = {
        "Cubic, learned": cubic().certify(cubic().uniform(0)),
        "Pendulum-v1, learned": pendulum().certify(pendulum().collected(0)),
        "Duffing, q holds u": designed("Duffing"),
        "random plant": random_certificate(0, 3, 2, curved=False),
        "PowerGrid of 3": designed("PowerGrid", 3),
        "PowerGrid of 10": designed("PowerGrid", 10),
        "random, scalar q holds u": random_certificate(0, 3, 2, tallest=1),
        "random, vector q holds u": random_certificate(0, 3, 2),
    }
    print(f"{'µs per state':26}states inputs  faces  MinIBSF   single  ratio    batch  ratio")
    for name, certificate in cases.items():
        other, single, batch = microseconds(certificate)
        (n, m), faces = certificate.model.B.shape, len(certificate.polytope.H) if certificate.polytope else 0
        print(
            f"{name:26}{n:6}{m:7}{faces:7}{other:9.0f}{single:9.1f}{other / single:7.0f}"
            f"{batch:9.2f}{other / batch:7.0f}"
        )

    plain, shielded = ppo_seconds(cases["Cubic, learned"]).T
    first, median, third = np.quantile(shielded / plain - 1, [0.25, 0.5, 0.75])
    print(
        f"\nPPO takes {np.median(plain) / 2048 * 1e6:.0f} µs a step. The shield adds {median:.1%} "
        f"(quartiles {first:.1%} and {third:.1%})."
    )


if __name__ == "__main__":
    main()
