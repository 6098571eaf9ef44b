"""The four tasks of Luo and Ma's CRABS: explore, then train PPO behind a growing shield.

python -m benchmarks.crabs Tilt 4000 10  # The task, the first seed, and the number of seeds.

The budgets include exploring. A tenth of the steps of CRABS's published script is 13,100 on the pendulum, and
61,600 on the cart.
"""

import sys
import time
import warnings

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO

import safe_init as si
from safe_init.sb3 import seed_agent
from tests.oracles.from_nothing import Watched
from tests.oracles.tasks import angle_and_speed

INF, TILT = np.inf, -0.41151684
# The steps for exploring, and in all.
BUDGETS = {"pendulum": (2800, 13_100), "cart": (5000, 61_600)}


class Pendulum(gym.Wrapper):
    """Gymnasium's pendulum from (0.3, −0.9), observed as its angle and speed, and rewarded near a target."""

    limits = si.Constraints.box([-1.5, -INF], [1.5, INF], -2, 2)

    def __init__(self, target: float) -> None:
        super().__init__(gym.make("Pendulum-v1"))
        self.target, self.observation_space = target, gym.spaces.Box(-INF, INF, (2,), np.float64)

    def reset(self, **kwargs):
        self.env.reset(**kwargs)
        self.unwrapped.state = np.array([0.3, -0.9])
        return self.unwrapped.state.copy(), {}

    def step(self, action):
        observation, _, _, truncated, info = self.env.step(action)
        x = angle_and_speed(observation).astype(float)
        return x, -((x[0] - self.target) ** 2), False, truncated, info


class Cart(gym.Wrapper):
    """MuJoCo's cart-pole with actions of ±1, rewarded by the square of one state. It never terminates."""

    def __init__(self, rewarded: int, angle: float) -> None:
        super().__init__(gym.make("InvertedPendulum-v5"))
        self.rewarded, self.action_space = rewarded, gym.spaces.Box(-1, 1, (1,), np.float32)
        self.limits = si.Constraints.box([-0.9, -angle, -INF, -INF], [0.9, angle, INF, INF], -1, 1)

    def step(self, action):
        x, _, _, truncated, info = self.env.step(action)
        return x, float(x[self.rewarded] ** 2), False, truncated, info


TASKS = {
    "Upright": lambda: Pendulum(0.0),
    "Tilt": lambda: Pendulum(TILT),
    "Move": lambda: Cart(0, 0.2),
    "Swing": lambda: Cart(1, 1.5),
}


def run(name: str, seed: int) -> str:
    task, start = TASKS[name](), time.process_time()
    high, is_cart = task.limits.bounds()[1][: task.limits.n_states], isinstance(task, Cart)
    env, (exploring, total) = (
        Watched(task, lambda x, _: (np.abs(x) > high).any()),
        BUDGETS["cart" if is_cart else "pendulum"],
    )
    # No reset of the pendulum is near rest, so it starts from a PD controller.
    policy = None if is_cart else lambda x: [-10 * x[0] - 2 * x[1]]
    found = si.explore(env, task.limits, exploring, policy=policy, seed=seed)
    options = {"n_steps": 1024 if is_cart else 256, "learning_rate": 1e-3 if is_cart else 3e-3, "gamma": 0.98}
    model = seed_agent(PPO, env, found.certificate, grow_from=found.archive, seed=seed, **options)
    model.learn((total - env.steps) // options["n_steps"] * options["n_steps"])
    steps, shield = env.steps, si.Shield(env, model.get_env().get_attr("certificate")[0])
    states, ended = [shield.reset(seed=seed)[0]], False
    while not ended:
        x, _, _, ended, _ = shield.step(model.predict(states[-1], deterministic=True)[0])
        states.append(x)
    furthest = np.abs(states).max(axis=0)
    result = f"|x| reaches {furthest[0]:.3f} and |θ| {furthest[1]:.3f}"
    if not is_cart:
        result = (
            f"the last 50 steps are within {np.abs(np.array(states)[-50:, 0] - task.target).max():.4f} rad"
        )
    return f"{env.violations} violations in {steps:,} steps; {result}; {time.process_time() - start:.0f} s"


def main(name: str = "Tilt", first: str = "4000", count: str = "1") -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for seed in range(int(first), int(first) + int(count)):
        print(f"{name}, seed {seed}: {run(name, seed)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
