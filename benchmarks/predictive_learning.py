"""Train a seeded agent behind a predictive shield, and count violations on the plant from the first step.

python -m benchmarks.predictive_learning SWING_UP 60000 2000
"""

import sys
import time

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from safe_init.sb3 import seed_agent
from tests.oracles import tasks

COPIES, EPISODES = 8, 10


class Watched(gym.Wrapper):
    """Counts violations beneath the shield."""

    def __init__(self, task: tasks.Task) -> None:
        super().__init__(gym.make(task.env_id))
        self.task, self.violations = task, 0

    def step(self, action):
        result = self.env.step(action)
        self.violations += self.task.breaks(self.task.read(result[0]))
        return result


def mean_reward(task: tasks.Task, certificate, agent) -> float:
    env, rewards = task.shield(certificate), []
    for seed in range(EPISODES):
        observation, ended = env.reset(seed=seed)[0], False
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(agent(observation))
            rewards.append(reward)
            ended = terminated or truncated
    return float(np.mean(rewards))


def main(name: str = "SWING_UP", steps: str = "60000", seed: str = "2000") -> None:
    torch.set_num_threads(1)
    task, start = getattr(tasks, name), time.process_time()
    certificate = task.certify(int(seed))
    envs = VecNormalize(DummyVecEnv([lambda: Watched(task)] * COPIES), gamma=0.95)
    options = {
        "n_steps": 128,
        "batch_size": 128,
        "gamma": 0.9,
        "gae_lambda": 0.9,
        "learning_rate": 1e-3,
        "seed": int(seed),
    }
    model = seed_agent(PPO, envs, certificate, state=task.state, **options)

    def agent(observation: np.ndarray) -> np.ndarray:
        return model.predict(envs.normalize_obs(observation), deterministic=True)[0]

    before = mean_reward(task, certificate, agent)
    model.learn(int(steps))
    print(
        f"{name}: mean reward a step {before:.3f} before and {mean_reward(task, certificate, agent):.3f} "
        f"after, against the simple controller's {mean_reward(task, certificate, task.controller):.3f}; "
        f"{sum(envs.get_attr('violations'))} violations in {model.num_timesteps:,} steps; "
        f"{time.process_time() - start:.0f} CPU-seconds."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
