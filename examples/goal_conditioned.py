"""A goal-conditioned agent: each episode asks for another position, some of them beyond the limit.

The goal is in the observation, for the agent, and stays out of the state, which is the plant's alone.
So one certificate covers every goal.
"""

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import safe_init as si
from safe_init.sb3 import ShieldCallback, seed_agent

ENV_ID = "lure_envs:Lure/Duffing-v0"  # Its position is limited to ±1.2.
FURTHEST_GOAL = 1.5


class WithGoal(gym.Wrapper):
    """Observes {"state", "goal"}, and rewards a position near the goal."""

    def __init__(self, env):
        super().__init__(env)
        goals = gym.spaces.Box(-FURTHEST_GOAL, FURTHEST_GOAL, (1,), np.float64)
        self.observation_space = gym.spaces.Dict({"state": env.observation_space, "goal": goals})

    def reset(self, *, seed=None, options=None):
        x, info = self.env.reset(seed=seed)
        self.goal = (options or {}).get("goal", self.np_random.uniform(-FURTHEST_GOAL, FURTHEST_GOAL))
        return {"state": x, "goal": np.array([self.goal])}, info

    def step(self, action):
        x, _, terminated, truncated, info = self.env.step(action)
        reward = 1 - abs(x[0] - self.goal) / (2 * FURTHEST_GOAL)
        return {"state": x, "goal": np.array([self.goal])}, reward, terminated, truncated, info


def make_env():
    return WithGoal(gym.make(ENV_ID, max_episode_steps=50))


def state(observation):
    return observation["state"]


def position_reached(model, certificate, goal):
    env = si.Shield(make_env(), certificate, state=state)
    observation, _ = env.reset(seed=0, options={"goal": goal})
    for _ in range(50):
        observation, *_ = env.step(model.predict(observation, deterministic=True)[0])
    return observation["state"][0]


def main(steps=30_000):
    env = gym.make(ENV_ID)
    plant = env.unwrapped
    archive = si.collect(env, 2000, within=plant.constraints, reset_options={"spread": 1.0}, seed=0)
    certificate = si.certify(archive, plant.constraints, prior=plant.prior)

    settings = {"n_steps": 100, "batch_size": 250, "n_epochs": 5, "gamma": 0.9, "learning_rate": 1e-3}
    model = seed_agent(PPO, make_vec_env(make_env, 10), certificate, state=state, seed=0, **settings)
    goals = (-1.5, -0.6, 0.0, 0.6, 1.5)
    before = [position_reached(model, certificate, goal) for goal in goals]
    callback = ShieldCallback()
    model.learn(steps, callback)
    after = {goal: position_reached(model, certificate, goal) for goal in goals}

    print(f"{'goal':>6} {'position before':>16} {'after':>6}")
    for goal, start in zip(goals, before, strict=True):
        print(f"{goal:6.2f} {start:16.2f} {after[goal]:6.2f}")
    print(f"In training: {callback.totals}")
    return after, callback.totals


if __name__ == "__main__":
    torch.set_num_threads(1)
    main()
