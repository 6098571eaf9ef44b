"""A small plant whose units, observations and rewards each test can choose."""

from functools import cache

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import safe_init as si

# An unstable pair of states, far from the origin, with two inputs whose bounds are unequal and off centre.
A = np.array([[1.02, 0.1], [0.0, 1.01]])
B = np.array([[0.02, 0.0], [0.01, 0.004]])
X_EQ, U_EQ = np.array([300.0, -2.0]), np.array([1.0, 50.0])
LOW, HIGH = np.float32([-1.0, 20.0]), np.float32([5.0, 100.0])
CONSTRAINTS = si.Constraints.box(X_EQ - 1, X_EQ + 1, LOW, HIGH)


@cache
def certificate():
    model = si.LureModel(A, B, np.zeros((2, 0)), None, lipschitz=[], disturbance=1e-6, x_eq=X_EQ, u_eq=U_EQ)
    return si.design(model, CONSTRAINTS, alpha=0.9)


class Plant(gym.Env):
    """Rewards nearness to the operating point or, given a `target`, to that action."""

    def __init__(self, target=None, scale=1.0):
        self.observation_space = spaces.Box(X_EQ - 50, X_EQ + 50, dtype=np.float64)
        self.action_space = spaces.Box(LOW, HIGH)
        self.target, self.scale, self.log = target, scale, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = X_EQ + self.np_random.uniform(-0.2, 0.2, 2), 0
        return self.x.copy(), {}

    def step(self, u):
        self.log.append((self.x, np.array(u)))
        self.x = X_EQ + A @ (self.x - X_EQ) + B @ (u - U_EQ)
        self.steps += 1
        cost = float(not CONSTRAINTS.contains(self.x))
        if self.target is not None:
            reward = -float(np.abs((u - self.target) / (HIGH - LOW)).sum())
            return self.x.copy(), self.scale * reward, True, False, {"cost": cost}
        reward = 1 - float(np.abs(self.x - X_EQ).mean())
        return self.x.copy(), self.scale * reward, bool(cost), self.steps == 25, {"cost": cost}


def encode(x):
    """A Dict observation, from which only a nonlinear function recovers the state."""
    return {"warped": np.sinh(x - X_EQ), "mode": np.int64(1), "goal": np.float32([0.5])}


def decode(observation):
    assert observation["warped"].shape == (2,), "one observation at a time"
    return [None, X_EQ + np.arcsinh(observation["warped"])][observation["mode"]]


def dict_plant():
    parts = {
        "warped": spaces.Box(-np.inf, np.inf, (2,), np.float64),
        "mode": spaces.Discrete(2),
        "goal": spaces.Box(0, 1, (1,)),
    }
    return gym.wrappers.TransformObservation(Plant(), encode, spaces.Dict(parts))


def states(count=40):
    """From the operating point out to where the policy saturates."""
    rng = np.random.default_rng(0)
    return X_EQ + rng.uniform(-1, 1, (count, 2)) * np.linspace(0, 3, count)[:, None]


def encoded(x):
    rows = [encode(one) for one in x]
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def error(actions, x):
    """The largest distance from the clipped certified policy, as a share of the action range."""
    return (np.abs(actions - certificate().policy(x).clip(LOW, HIGH)) / (HIGH - LOW)).max()
