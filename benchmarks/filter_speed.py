"""The cost of an intervening call of `Certificate.filter`, beside ampyc and cbfpy on the same calls.

pip install --no-deps ampyc casadi polytope networkx
pip install "cbfpy[elastiqp]"
JAX_ENABLE_X64=1 XLA_FLAGS=--xla_cpu_multi_thread_eigen=false python -m benchmarks.filter_speed
"""

import time
from collections.abc import Callable
from types import SimpleNamespace

import gymnasium as gym
import jax
import numpy as np
import torch
from ampyc.controllers import MinIBSF
from cbfpy import CBF, CBFConfig
from stable_baselines3 import PPO

import lure_envs
import safe_init as si
from safe_init._util.arrays import Array
from tests.oracles.known_plants import cubic, pendulum
from tests.oracles.worst_case import boundary_states, random_certificate

BATCH, PEER_CALLS, ROUNDS, PPO_ROUNDS = 1024, 24, 9, 20

# Something to time, and the number of states that it filters.
Run = tuple[Callable[[], object], int]


def interventions(certificate: si.Certificate) -> tuple[Array, Array]:
    """Safe states, each with a proposal within the action limits that the filter changes."""
    rng, n = np.random.default_rng(0), certificate.model.n_states
    low, high = certificate.limits.bounds()
    x = boundary_states(certificate, 8 * BATCH, rng)
    u = rng.uniform(low[n:], high[n:], (len(x), len(low) - n))
    changed = np.flatnonzero((certificate.filter(x, u) != u).any(axis=1))
    return x[np.resize(changed, BATCH)], u[np.resize(changed, BATCH)]


def ampyc_run(certificate: si.Certificate, x: Array, u: Array) -> Run:
    """`MinIBSF` on the linear part and the ellipsoid, with the states drawn in to where it can solve."""
    model, (low, high) = certificate.model, certificate.limits.bounds()
    n, m = model.B.shape
    box = SimpleNamespace(
        A=np.vstack([np.eye(m), -np.eye(m)]), b=np.r_[high[n:] - model.u_eq, model.u_eq - low[n:]]
    )
    other = MinIBSF(SimpleNamespace(n=n, m=m, A=model.A, B=model.B, U=box), certificate.P, None)
    dx = x[:PEER_CALLS] - model.x_eq
    dx /= np.sqrt(((dx @ certificate.P) * dx).sum(axis=1, keepdims=True))
    return lambda: [other.solve(a, {"u_L": b - model.u_eq}) for a, b in zip(dx, u, strict=False)], PEER_CALLS


def cbfpy_runs(certificate: si.Certificate, x: Array, u: Array, *, faces: bool) -> list[Run]:
    """Single calls and a batch, on the linear part, with a barrier for each face or one for the ellipsoid.

    With the drift (A − I) x and a gain of 1, the condition on a face is exactly that the next state keeps it.
    """
    model, (low, high), (n, m) = certificate.model, certificate.limits.bounds(), certificate.model.B.shape
    dx, du = x - model.x_eq, u - model.u_eq
    if not faces:
        dx /= np.sqrt(((dx @ certificate.P) * dx).sum(axis=1, keepdims=True))

    class Config(CBFConfig):
        def f(self, z: jax.Array) -> jax.Array:
            return (model.A - np.eye(n)) @ z

        def g(self, z: jax.Array) -> jax.Array:
            return jax.numpy.asarray(model.B)

        def h_1(self, z: jax.Array) -> jax.Array:
            return 1 - (certificate.polytope.H @ z if faces else (z @ certificate.P @ z)[None])

    box = low[n:] - model.u_eq, high[n:] - model.u_eq
    cbf = CBF.from_config(Config(n, m, *box, solver_tol=1e-5, backend="elastiqp"))
    one, many = jax.jit(cbf.safety_filter), jax.jit(jax.vmap(cbf.safety_filter))
    pairs = list(zip(dx[:256], du[:256], strict=True))
    return [
        (lambda: [np.asarray(one(a, b)) for a, b in pairs], len(pairs)),
        (lambda: np.asarray(many(dx, du)), BATCH),
    ]


def microseconds(certificate: si.Certificate) -> Array:
    """Per state: ours, ampyc's, and cbfpy's two. The median of interleaved rounds, in CPU time."""
    x, u = interventions(certificate)
    pairs = list(zip(x[:256], u[:256], strict=True))
    runs = [
        (lambda: [certificate.filter(a, b) for a, b in pairs], len(pairs)),
        (lambda: certificate.filter(x, u), BATCH),
        ampyc_run(certificate, x, u),
        *cbfpy_runs(certificate, x, u, faces=True),
        *cbfpy_runs(certificate, x, u, faces=False),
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
    print(f"{'':45}{'ours':>18}{'MinIBSF':>18}{'cbfpy, faces':>18}{'cbfpy, ellipsoid':>18}")
    print(
        f"{'µs per state':26}states inputs faces   single    batch   single    ratio"
        + "   single    batch" * 2
    )
    for name, certificate in cases.items():
        single, batch, ampyc, *cbfpy = microseconds(certificate)
        (n, m), faces = certificate.model.B.shape, len(certificate.polytope.H)
        figures = "".join(f"{figure:9.2f}" for figure in (single, batch, ampyc, ampyc / single, *cbfpy))
        print(f"{name:26}{n:6}{m:7}{faces:6}{figures}")

    plain, shielded = ppo_seconds(cases["Cubic, learned"]).T
    first, median, third = np.quantile(shielded / plain - 1, [0.25, 0.5, 0.75])
    print(
        f"\nPPO takes {np.median(plain) / 2048 * 1e6:.0f} µs a step. The shield adds {median:.1%} "
        f"(quartiles {first:.1%} and {third:.1%})."
    )


if __name__ == "__main__":
    main()
