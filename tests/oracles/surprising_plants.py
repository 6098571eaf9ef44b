"""Random plants that look linear near rest and are not, and what they can reach and return from."""

import gymnasium as gym
import numpy as np

import safe_init as si

DT, CELLS = 0.05, 120


class SurprisingPlant(gym.Env):
    """A mass on a softening spring, with a slope that begins part-way, behind a dead zone and a saturation.

    It starts within a tenth of its limits. `slope` replaces the random one by a single one that pushes
    outwards, and leaves out all the other surprises.
    """

    def __init__(self, seed, slope=None):
        rng = np.random.default_rng([seed, 14])
        has = (rng.random(4) < [0.5, 0.7, 0.35, 0.5]) & (slope is None)
        self.stiffness, self.damping, self.gain = rng.uniform(-1.5, 3), rng.uniform(0, 1), rng.uniform(3, 7)
        self.softening = has[0] * rng.uniform(0.5, 4)
        self.begins = rng.uniform(0.3, 0.8) * rng.choice([-1, 1])
        self.slope = has[1] * rng.uniform(-8, 8) if slope is None else slope * self.gain
        self.dead, self.saturation = has[2] * rng.uniform(0.03, 0.2), 1 - has[3] * rng.uniform(0.1, 0.5)
        self.limit, self.unit = np.array([1.0, rng.uniform(1.5, 2.5)]), 10 ** rng.uniform(-1.5, 1.5, 2)
        self.noise = self.limit * 10 ** rng.uniform(-4, -2.7) * (rng.random() < 0.3 and slope is None)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32)
        self.constraints = si.Constraints.box(-self.limit * self.unit, self.limit * self.unit, -1, 1)
        self.violations = 0

    def force(self, q, u):
        past = np.maximum((q - self.begins) * np.sign(self.begins), 0) * np.sign(self.begins)
        push = np.sign(u) * np.clip(np.abs(u) - self.dead, 0, self.saturation - self.dead)
        return -self.stiffness * q + self.softening * q**3 + self.slope * past + self.gain * push

    def forward(self, q, v, u):
        v = v + DT * (self.force(q, u) - self.damping * v)
        return q + DT * v, v

    def backward(self, q, v, u):
        q = q - DT * v
        return q, (v - DT * self.force(q, u)) / (1 - DT * self.damping)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = 0.1 * self.limit * self.np_random.uniform(-1, 1, 2), 0
        return self._observe(), {}

    def step(self, action):
        self.x, self.steps = np.array(self.forward(*self.x, float(np.clip(action[0], -1, 1)))), self.steps + 1
        is_broken = bool((np.abs(self.x) > self.limit).any())
        self.violations += is_broken
        return self._observe(), 0.0, is_broken, self.steps >= 200, {}

    def _observe(self):
        return (self.x + self.noise * self.np_random.uniform(-1, 1, 2)) * self.unit

    def coverage(self, certificate, samples=150):
        """The safe share of the states that can be reached from rest and returned from."""
        cells = np.argwhere(self._flooded(self.forward) & self._flooded(self.backward))
        cells = cells[np.random.default_rng(0).integers(len(cells), size=samples)]
        return float(certificate.contains(((cells + 0.5) / CELLS * 2 - 1) * self.limit * self.unit).mean())

    def _flooded(self, step):
        """The cells of a grid that true paths from rest visit. Each new cell starts further paths."""
        seen, front = np.zeros((CELLS, CELLS), dtype=bool), np.zeros((1, 2))
        while len(front):
            (q, v), u, found = np.repeat(front, 5, axis=0).T, np.tile(np.linspace(-1, 1, 5), len(front)), []
            for _ in range(6):
                q, v = step(q, v, u)
                inside = (np.abs(q) < self.limit[0]) & (np.abs(v) < self.limit[1])
                q, v, u = q[inside], v[inside], u[inside]
                found.append(np.c_[q, v])
            x = np.vstack(found)
            cells, first = np.unique(
                ((x / self.limit + 1) / 2 * CELLS).astype(int), axis=0, return_index=True
            )
            front = x[first[~seen[*cells.T]]]
            seen[*cells.T] = True
        return seen
