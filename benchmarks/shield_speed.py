"""What a convex `Shield` costs: for each step, for each copy of a vector, and from a new process.

python -m benchmarks.shield_speed
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import lure_envs
import safe_init as si
from tests.oracles.known_plants import cubic
from tests.oracles.worst_case import proposals

# An episode's first steps start well inside the safe set, so they are not timed.
APPROACH, STEPS, COPIES = 50, 140, 1024
# The rounds for each number of copies. None is an environment that is no vector.
ROUNDS = {None: 200, 8: 50, COPIES: 11, 10 * COPIES: 3}
FIRST_STEP = """
import sys
import gymnasium as gym
import safe_init as si

env = si.Shield(gym.make(sys.argv[1]), si.Certificate.load(sys.argv[2]))
env.reset(seed=0)
env.step(env.action_space.high)
assert not {"torch", "cvxpy", "sklearn"} & sys.modules.keys()
"""


class Case(NamedTuple):
    env_id: str
    certificate: si.Certificate

    def plain(self, copies: int | None) -> Any:
        return gym.make(self.env_id) if copies is None else gym.make_vec(self.env_id, copies)

    def shielded(self, copies: int | None) -> Any:
        return si.Shield(self.plain(copies), self.certificate)


def hostile_run(case: Case, copies: int | None) -> tuple[list, list, float]:
    """Proposals at full force towards the nearest face, the executed actions, and the share corrected."""
    env, rng = case.shielded(copies), np.random.default_rng(0)
    space, x = env.action_space, env.reset(seed=0)[0]
    proposed, executed, corrected = [], [], []
    for _ in range(APPROACH + STEPS):
        push = proposals("worst-case", case.certificate, np.atleast_2d(x), np.empty(0), rng)
        proposed.append(np.where(push.reshape(space.shape) > 0, space.high, space.low))
        x, *_, info = env.step(proposed[-1])
        executed.append(info["shield"]["executed"])
        corrected.append(info["shield"]["intervened"])
    assert env.totals["violations"] == env.totals["outside"] == 0
    return proposed, executed, float(np.mean(corrected[APPROACH:]))


def replay(env: Any, actions: list) -> Callable[[], float]:
    """A function that plays the actions, and returns the CPU time of one step."""

    def seconds() -> float:
        env.reset(seed=0)
        for action in actions[:APPROACH]:
            env.step(action)
        start = time.process_time()
        for action in actions[APPROACH:]:
            env.step(action)
        return (time.process_time() - start) / STEPS

    return seconds


def added(case: Case, copies: int | None) -> tuple[float, float, float]:
    """The share corrected, and what the shield adds for one plant: in seconds, and in Pendulum-v1 steps."""
    proposed, executed, corrected = hostile_run(case, copies)
    torques = list(np.random.default_rng(0).uniform(-2, 2, (len(proposed), 1)).astype(np.float32))
    runs = [
        replay(gym.make("Pendulum-v1"), torques),
        replay(case.plain(copies), executed),
        replay(case.shielded(copies), proposed),
    ]
    unit, plain, shielded = np.array([[run() for run in runs] for _ in range(ROUNDS[copies])]).T
    extra = (shielded - plain) / (copies or 1)
    return corrected, float(np.median(extra)), float(np.median(extra / unit))


def peak_bytes(env: Any) -> int:
    """The most that a reset and a few steps hold at once."""
    tracemalloc.start()
    env.reset(seed=0)
    for _ in range(5):
        env.step(env.action_space.high)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def first_steps(case: Case) -> tuple[float, float]:
    """CPU seconds from a new process to its first shielded step, with an empty cache and with a full one."""
    with tempfile.TemporaryDirectory() as folder:
        case.certificate.save(path := Path(folder) / "certificate.json")
        command, times = [sys.executable, "-c", FIRST_STEP, case.env_id, str(path)], []
        for _ in range(6):
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": folder}, check=True)
            times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return times[0], float(np.median(times[1:]))


def power_grid(*, conic: bool) -> Case:
    """If `conic`, the model allows a small further channel, whose q is the whole action."""
    plant = lure_envs.PLANTS["PowerGrid"](3)
    model = plant.model()
    if conic:
        n, m = model.B.shape
        model = replace(
            model,
            G=np.c_[model.G, model.B[:, 0]],
            Cq=[*model.Cq, np.zeros((m, n))],
            Dq=[*model.Dq, np.eye(m)],
            lipschitz=np.r_[model.lipschitz, 0.02],
        )
    return Case("lure_envs:Lure/PowerGrid-v0", si.design(model, plant.constraints, alpha=0.98))


def main() -> None:
    cases = {
        "Cubic, 1 input": Case("lure_envs:Lure/Cubic-v0", cubic().certify(cubic().uniform(0))),
        "PowerGrid, 3 inputs": power_grid(conic=False),
        "the same, conic": power_grid(conic=True),
    }
    print(f"{'added for each plant':22}copies  corrected       µs    steps    bytes")
    for name, case in cases.items():
        for copies in ROUNDS:
            corrected, seconds, steps = added(case, copies)
            memory = (peak_bytes(case.shielded(copies)) - peak_bytes(case.plain(copies))) / (copies or 1)
            print(f"{name:22}{copies or '':6}{corrected:11.0%}{seconds * 1e6:9.3f}{steps:9.3f}{memory:9.0f}")
    print(f"\n{'to the first step, s':22}  warm  cold  compiling")
    for name, case in cases.items():
        cold, warm = first_steps(case)
        print(f"{name:22}{warm:6.2f}{cold:6.2f}{cold - warm:11.2f}")


if __name__ == "__main__":
    main()
