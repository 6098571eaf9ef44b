"""Seeded PPO on a plant with a delay and noisy sensors, from `collect` on. Violations are the true state's.

python benchmarks/seeded_through_noise.py [--steps 80000] [--seeds 3]
"""

import argparse

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import safe_init as si
from safe_init.sb3 import ShieldCallback, seed_agent

PLANT = "lure_envs:Lure/PendulumReach-v0"
DELAY, NOISE = 2, 0.03  # In steps, and as a share of each limit.
LOGGED_STEPS = 4000


class TrueViolations(ShieldCallback):
    """Also sums `info["cost"]`, which the plant computes from its true state."""

    cost = 0.0

    def _on_step(self) -> bool:
        self.cost += sum(info["cost"] for info in self.locals["infos"])
        return super()._on_step()


def run(seed: int, steps: int) -> str:
    options = {"input_delay": DELAY, "sensor_noise": NOISE * gym.make(PLANT).unwrapped.plant.half_width}
    env = gym.make(PLANT, **options)
    certificate = si.certify(si.collect(env, LOGGED_STEPS, seed=seed), env.unwrapped.constraints)
    memory = certificate.memory
    kind = "none" if memory is None else f"{memory.depth} steps{', observer' if memory.observer else ''}"

    callback, settings = TrueViolations(), {"n_steps": 256, "batch_size": 256, "seed": 4 * seed}
    model = seed_agent(PPO, make_vec_env(PLANT, 4, env_kwargs=options), certificate, **settings)
    model.learn(steps, callback)
    episodes = model.get_env().env_method("get_episode_rewards")
    first, last = (np.mean([returns[part] for returns in episodes]) for part in (np.s_[:2], np.s_[-2:]))
    totals = callback.totals
    return (
        f"seed {seed}: memory {kind}; return {first:.0f} to {last:.0f}; "
        f"{callback.cost:.0f} true violations, "
        f"{totals['interventions']} interventions and {totals['unexplained']} unexplained in "
        f"{model.num_timesteps} steps"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=80_000)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for seed in range(arguments.seeds):
        print(run(seed, arguments.steps), flush=True)
