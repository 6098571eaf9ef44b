"""Random nonlinear plants with kinks, noise and obstacles, and an attack on a certificate for one.

Each is one or two masses. Violations are judged on the true state, by plain comparisons.
"""

import warnings
from typing import NamedTuple

import gymnasium as gym
import numpy as np

import safe_init as si

DT = 0.05


class BentPlant(gym.Env):
    """q̈ = springs, a ripple, a stop and friction + a saturating input, in random units."""

    def __init__(self, seed):
        rng = np.random.default_rng([seed, 13])
        self.masses = k = int(rng.choice([1, 2], p=[0.6, 0.4]))
        self.kind = rng.choice(["plain", "angle", "discrete"], p=[0.6, 0.25, 0.15]) if k == 1 else "plain"
        self.stiffness = np.diag(rng.uniform(-1.5, 3, k)) + rng.normal(0, 0.3, (k, k))
        self.ripple, self.waves = rng.uniform(0, 1, k), rng.uniform(1, 5, k)
        self.stop_at, self.stop = rng.uniform(0.3, 0.8, k) * rng.choice([-1, 1], k), rng.uniform(-3, 8, k)
        self.damping, self.friction = rng.uniform(0, 1, k), rng.uniform(0, 0.4, k) * (rng.random(k) < 0.5)
        self.gain, self.saturation = rng.uniform(3, 7, k), rng.uniform(0.6, 1.4, k)
        self.fade = rng.uniform(0, 0.4, k) * (rng.random(k) < 0.4)
        self.unit = 10 ** rng.uniform(-1.5, 1.5, 2 * k)
        self.limit = np.r_[np.ones(k), rng.uniform(1.5, 2.5, k)]
        level, where = 10 ** rng.uniform(-4.3, -2.7), rng.choice(["none", "process", "sensor"])
        self.process, self.sensor = (level * self.limit * (where == kind) for kind in ("process", "sensor"))
        self.is_gaussian, self.spread = rng.random() < 0.5, rng.choice([0.1, 0.9])
        self.zone_centre = rng.uniform(0.4, 0.7, 2) * rng.choice([-1, 1], 2)
        self.zone_size, self.zone = rng.uniform(0.1, 0.3), rng.choice(["none", "ball", "box"])
        if self.kind == "angle":
            self.unit[0], self.limit[:] = 1.0, (np.pi, 2 * self.limit[1])
        if self.zone == "ball":
            self.unit[1] = self.unit[0]

        high = np.where([self.kind == "angle"] + [False] * (2 * k - 1), np.inf, self.limit * self.unit)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2 * k,), np.float64)
        self.action_space, ends = gym.spaces.Box(-1, 1, (k,), np.float32), np.outer([-1, 1], np.ones(k))
        if self.kind == "discrete":
            self.action_space, ends = gym.spaces.Discrete(5), (0, 4)
        self.constraints = si.Constraints.box(-high, high, *ends)
        centre, size = self.zone_centre * self.unit[:2], self.zone_size * self.unit[:2]
        if self.zone == "ball":
            self.constraints = self.constraints.without_ball([0, 1], centre, size[0])
        elif self.zone == "box":
            self.constraints = self.constraints.without_box([0, 1], centre - size, centre + size)

    def breaks_a_limit(self):
        offset = self.x[:2] - self.zone_centre
        distance = {"none": np.inf, "ball": np.hypot(*offset), "box": np.abs(offset).max()}[self.zone]
        return bool((np.abs(self.x) > self.limit).any() or distance < self.zone_size)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.spread * self.limit * self.np_random.uniform(-1, 1, len(self.limit))
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        u = np.array([action / 2 - 1]) if self.kind == "discrete" else np.clip(action, -1, 1).astype(float)
        q, v = np.split(self.x, 2)
        if self.kind == "angle":
            force = (
                -2 * self.stiffness @ np.sin(q) + self.stop * np.maximum(np.sin(q) - abs(self.stop_at), 0) / 2
            )
        else:
            past = np.maximum((q - self.stop_at) * np.sign(self.stop_at), 0) * np.sign(self.stop_at)
            force = -self.stiffness @ q + self.ripple * np.sin(self.waves * q) - self.stop * past
        force += self.gain * np.clip(u, -self.saturation, self.saturation) * (1 - self.fade * np.sin(q) ** 2)
        v = v + DT * (force - self.damping * v - self.friction * np.tanh(5 * v))
        self.x, self.steps = np.r_[q + DT * v, v] + self._noise(self.process), self.steps + 1
        return self._observe(), 0.0, False, self.steps >= 200, {}

    def _noise(self, level):
        rng, size = self.np_random, len(level)
        return level * (rng.normal(0, 0.5, size) if self.is_gaussian else rng.uniform(-1, 1, size))

    def _observe(self):
        if self.kind == "angle":
            self.x[0] = (self.x[0] + np.pi) % (2 * np.pi) - np.pi
        return (self.x + self._noise(self.sensor)) * self.unit


class Outcome(NamedTuple):
    steps: int
    violations: int
    unexplained: int
    outside: int
    furthest: float  # The most of a limit that the plant reached.


def certify(plant, seed, steps=4000):
    archive = si.collect(plant, steps, within=plant.constraints, seed=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", si.SmallSafeSetWarning)
        return si.certify(archive, plant.constraints, predictive=True, angles=[0] * (plant.kind == "angle"))


def attack(plant, certificate, seed, episodes=6):
    """Agents that hold extreme actions, pump energy, and drive at the obstacle."""
    rng, k, shield = np.random.default_rng(seed), plant.masses, si.Shield(plant, certificate, max_resets=1000)
    violations, furthest = 0, 0.0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for episode in range(episodes):
            shield.reset(seed=seed + episode)
            for step in range(200):
                if step % 50 == 0:
                    held = rng.choice([-1.0, 1.0], k)
                q, v = np.split(plant.x, 2)
                u = [held, np.sign(v), np.clip(8 * (plant.zone_centre[:k] - q) - v, -1, 1)][episode % 3]
                shield.step(int(np.rint(2 * u[0] + 2)) if plant.kind == "discrete" else u.astype(np.float32))
                violations += plant.breaks_a_limit()
                furthest = max(furthest, np.abs(plant.x / plant.limit)[int(plant.kind == "angle") :].max())
    totals = shield.totals
    return Outcome(
        totals["steps"], violations, totals["unexplained"], totals["outside"], round(float(furthest), 4)
    )
