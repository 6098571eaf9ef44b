"""A plant, a certificate and an agent that the shield's tests share."""

from functools import cache

import gymnasium as gym
import numpy as np

import safe_init as si

CUBIC = "lure_envs:Lure/Cubic-v0"


def cubic(**options):
    """Its starts fill the box, so some are outside the safe set, and its episodes are short."""
    return gym.make(CUBIC, **{"spread": 1.0, "max_episode_steps": 25} | options)


@cache
def certificate():
    plant = cubic().unwrapped
    return si.design(plant.true_model, plant.constraints, alpha=0.99)


def hostile_actions(steps, *copies):
    """Full force, in a direction that changes every ten steps."""
    signs = np.random.default_rng(0).choice([-1, 1], (steps // 10, *copies, 1))
    return np.repeat(signs, 10, axis=0).astype(np.float32)


class Witness(gym.Wrapper):
    """Notes (x, u, x⁺) beneath the shield, and can add a `push` to the next observation."""

    def __init__(self, env):
        super().__init__(env)
        self.rows, self.resets, self.push = [], 0, 0.0

    def reset(self, *, seed=None, options=None):
        self.resets += 1
        self.x, info = self.env.reset(seed=seed, options=options)
        return self.x, {**info, "start": self.x.copy()}

    def step(self, action):
        x_next, *rest = self.env.step(action)
        x_next, self.push = x_next + self.push, 0.0
        self.rows.append(np.r_[self.x, action, x_next])
        self.x = x_next
        return x_next, *rest


def witnessed():
    return Witness(cubic())


def assert_same_record(record, expected):
    assert record.keys() == expected.keys()
    np.testing.assert_allclose(
        np.hstack([record[key] for key in expected]), np.hstack([*expected.values()]), atol=1e-6
    )


def rows(archive):
    return np.hstack([archive.x, archive.u, archive.x_next])
