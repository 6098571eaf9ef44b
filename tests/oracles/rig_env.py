"""Rigs as Gymnasium environments, and certificates with memory for them."""

from functools import cache

import gymnasium as gym
import numpy as np

import safe_init as si
from tests.oracles.rigs import CART, Rig, Run


class RigEnv(gym.Env):
    """Nothing ends its episodes. `info["cost"]` says whether a measured state truly broke its limit."""

    def __init__(self, rig: Rig, spread: float | None = None) -> None:
        self.rig, self.spread, self.dt = rig, spread, rig.dt
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(rig.read),), np.float64)
        self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.run = Run(self.rig, self.rig.starts(1, self.np_random, self.spread), self.np_random)
        return self.run.reading[0], {}

    def step(self, action):
        reading = self.run.step(np.ravel(action).astype(float))[0]
        is_broken = (np.abs(self.run.x[0]) > self.rig.reach)[self.rig.read].any()
        return reading, float(self.run.x[0, 0]), False, False, {"cost": float(is_broken)}


# Between them: lags of states and of actions, an observer, a hold, and a bound on the action's change.
RIGS = {
    "delay": CART.but(delay=2),
    "noise": CART.but(delay=1, sensor=0.02),
    "position": CART.but(measured=(0,), sensor=0.003),
    "rate": CART,
}
RATE_LIMIT = 0.3


@cache
def certified(name: str) -> tuple[si.Certificate, si.Archive]:
    """A certificate with memory for one of `RIGS`, and a log of that rig."""
    rig = RIGS[name]
    archive = rig.log(0, seconds=150)
    if name != "rate":
        return si.certify(archive, rig.constraints), archive
    model = si.LureModel(*rig.linearised(), np.zeros((2, 0)), None, lipschitz=[], disturbance=1e-6)
    return si.design(model, rig.constraints, rate_limit=RATE_LIMIT), archive


def episodic(name: str, steps: int = 60, spread: float = 1.0) -> gym.Env:
    """By default its starts fill the limits, so that some are drawn again."""
    return gym.wrappers.TimeLimit(RigEnv(RIGS[name], spread), steps)
