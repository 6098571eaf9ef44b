"""Small predictive certificates that several test files share."""

from functools import cache

import gymnasium as gym
import numpy as np

import safe_init as si
from tests.oracles import bent_plants, tasks

ROOM = si.Constraints.box([-1, -1], [1, 1], [-1, -1], [1, 1]).without_ball([0, 1], [0.5, 0.0], 0.25)


@cache
def pendulum():
    archive = tasks.PENDULUM.log(0)
    return si.certify(archive, tasks.PENDULUM.limits, angles=[0]), archive


@cache
def cart_pole():
    archive = tasks.CART_POLE.log(0, 5000)
    return si.certify(archive, tasks.CART_POLE.limits), archive


@cache
def bent(seed):
    return bent_plants.certify(bent_plants.BentPlant(seed), seed, 2500)


def walk(x, u):
    """A point in a plane, whose speed is the action."""
    return x + 0.1 * u


def walker_log(rows=800):
    x, u = np.random.default_rng(0).uniform(-1, 1, (2, rows, 2))
    return si.Archive(x, u, walk(x, u), state_names=["x", "y"])


@cache
def walker():
    return si.certify(walker_log(), ROOM)


class Walker(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.np_random.uniform(-0.9, 0.9, 2), 0
        return self.x, {}

    def step(self, action):
        self.x, self.steps = walk(self.x, action.astype(float)), self.steps + 1
        cost = float(np.abs(self.x).max() > 1 or np.hypot(self.x[0] - 0.5, self.x[1]) < 0.25)
        return self.x, -cost, False, self.steps >= 15, {}
