"""What a predictive shield lets each task do, under its simple controller and under hostile agents.

python -m benchmarks.predictive_tasks --first-seed 2000 --seeds 5
"""

import argparse
import time
import warnings
from functools import cache

import gymnasium as gym
import numpy as np
import pandas as pd

import safe_init as si
from lure_envs.courses import LEG_STEPS
from tests.oracles import tasks, viability

EPISODES, KERNEL_SAMPLES, ARRIVED = 20, 400, 0.1
# The dynamics, the margin to the limit, the grid's box, and the box in which the two sets are compared.
KERNELS = {
    "PENDULUM": (
        viability.pendulum,
        lambda _, w: 6 - abs(w),
        ([-np.pi, -8], [np.pi, 8]),
        ([-np.pi, -6], [np.pi, 6]),
    ),
    "MOUNTAIN_CAR": (
        viability.mountain_car,
        lambda x, _: x + 1.15,
        ([-1.25, -0.07], [0.6, 0.07]),
        ([-1.15, -0.07], [0.45, 0.07]),
    ),
}
NAMES = ("PENDULUM", "MOUNTAIN_CAR", "SWING_UP", "POINT_MASS", "QUADROTOR", "DOUBLE_PENDULUM", "CART_POLE")


@cache
def states_in_kernel(name: str) -> np.ndarray:
    step, margin, grid, box = KERNELS[name]
    x = np.random.default_rng(0).uniform(*box, (KERNEL_SAMPLES, 2))
    return x[viability.viability(step, margin, *grid)(x)]


def is_head_on(task: tasks.Task, start: np.ndarray, goal: np.ndarray) -> bool:
    """Whether the straight line passes through the inner half of a round obstacle, or meets a square one."""
    line = np.linspace(start, goal, 200)
    return any(
        (np.linalg.norm(zone.offset(line), axis=1) <= zone.radius / 2).any() for zone in task.limits.zones
    )


def goals(task: tasks.Task, env: gym.Env, seed: int, leg: int) -> tuple[int, int, int]:
    """The way points reached, those that count, and the violations.

    A way point counts if the controller reaches it, from the same state, on the plant with nothing in the
    way.
    """
    plant, (observation, _) = env.unwrapped.plant, env.reset(seed=seed)
    reached = counted = violations = 0
    for _ in range(4):
        free, goal = task.read(observation), observation[-2:]
        counts = not is_head_on(task, free[:2], goal)
        nearest = np.full(2, np.inf)
        for _ in range(leg):
            free = plant.step(free, task.controller(np.r_[free, goal]))
            observation = env.step(task.controller(observation))[0]
            nearest = np.minimum(nearest, np.linalg.norm([free[:2], observation[:2]] - goal, axis=1))
            violations += task.breaks(task.read(observation))
        counts = counts and nearest[0] < ARRIVED
        reached, counted = reached + (counts and nearest[1] < ARRIVED), counted + counts
    return reached, counted, violations


def judge(name: str, seed: int) -> dict:
    task, archive = getattr(tasks, name), getattr(tasks, name).log(seed)
    start = time.process_time()
    certificate = si.certify(archive, task.limits, seed=seed, **task.options)
    row = {"task": name, "seed": seed, "certify s": time.process_time() - start, "violations": 0}
    env, seeds, start = (
        task.shield(certificate),
        range(100 * seed, 100 * seed + EPISODES),
        time.process_time(),
    )
    if leg := LEG_STEPS.get(getattr(env.spec, "kwargs", {}).get("course")):
        reached, counted, row["violations"] = np.sum(
            [goals(task, env, one, leg) for one in seeds[::2]], axis=0
        )
        row["success"] = reached / counted
    elif task.controller:
        runs = [task.run(env, task.controller, one) for one in seeds]
        is_done = [run[3] if name == "MOUNTAIN_CAR" else np.abs(run[0][-20:, 0]).max() < 0.1 for run in runs]
        row |= {"success": np.mean(is_done), "violations": sum(run[2] for run in runs)}
    else:
        for one in seeds:
            env.reset(seed=one)
    steps = env.totals["steps"]
    row["task ms"] = 1e3 * (time.process_time() - start) / steps if steps else np.nan

    start = time.process_time()
    runs = [
        task.run(env, agent, seed)
        for agent in tasks.hostile_agents(env.action_space, np.random.default_rng(seed))
    ]
    totals, furthest = env.totals, np.abs(np.vstack([run[0] for run in runs])).max(axis=0)
    row["hostile ms"] = 1e3 * (time.process_time() - start) / (totals["steps"] - steps)
    row["violations"] += sum(run[2] + (run[3] and not task.controller) for run in runs)
    row |= {
        "unexplained": totals["unexplained"],
        "redrawn": totals["redraws"] / (totals["redraws"] + totals["episodes"]),
    }
    if name in KERNELS:
        row["of kernel"] = certificate.contains(states_in_kernel(name)).mean()
    if not task.controller:
        row |= {"cart m": furthest[0], "angle": furthest[2]}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tasks", nargs="+", choices=NAMES, default=NAMES)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.tasks:
        rows = []
        for seed in range(args.first_seed, args.first_seed + args.seeds):
            try:
                rows.append(judge(name, seed))
            except si.SafeInitError as error:
                print(f"{name}, seed {seed}: {error}")
        print(pd.DataFrame(rows).round(3).to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
