"""Rigs with noise, delays and unmeasured states, their logs, and hostile agents. The truth is known.

States and actions are limited to ±`reach` and ±1. Noise is a standard deviation, as a share of `reach`.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_discrete_are

import safe_init as si
from safe_init._util.arrays import Array


def _cart(x, force):
    return np.c_[x[:, 1], 2 * force]


def _pendulum(x, force):
    return np.c_[x[:, 1], 15 * np.sin(x[:, 0]) + 12 * force]


def _cart_pole(x, force):
    """Gymnasium's CartPole, with a continuous force of up to 10 N."""
    sine, cosine = np.sin(x[:, 2]), np.cos(x[:, 2])
    push = (10 * force + 0.05 * x[:, 3] ** 2 * sine) / 1.1
    turn = (9.8 * sine - cosine * push) / (0.5 * (4 / 3 - 0.1 * cosine**2 / 1.1))
    return np.c_[x[:, 1], push - 0.05 * turn * cosine / 1.1, x[:, 3], turn]


def _tank(x, force):
    return -x + 0.3 * force[:, None]


@dataclass(frozen=True)
class Rig:
    """x⁺ = x + dt · rate(x, force) + process noise.

    The force is u, `delay` steps late, through a first-order `lag` with that pole. `measured` lists the
    states that are read. With `differenced`, the second one is the difference of two readings of the first.
    """

    rate: Callable[[Array, Array], Array]
    reach: tuple[float, ...]
    dt: float = 0.05
    sensor: float = 0.0
    sensor_pole: float = 0.0
    process: float = 0.0
    delay: int = 0
    lag: float = 0.0
    measured: tuple[int, ...] | None = None
    differenced: bool = False
    start_spread: float = 0.6

    def but(self, **changes) -> "Rig":
        return replace(self, **changes)

    @property
    def read(self) -> list[int]:
        return list(self.measured or range(len(self.reach)))

    @property
    def constraints(self) -> si.Constraints:
        reach = np.array(self.reach)[self.read]
        return si.Constraints.box(-reach, reach, -1, 1)

    def log(self, seed: int, seconds: float = 200.0, episode: float = 10.0) -> si.Archive:
        """Episodes in which a regulator chases random targets, under a dither of held levels."""
        rng, reach = np.random.default_rng(seed), np.array(self.reach)
        count, steps = round(seconds / episode), round(episode / self.dt)
        run, K = Run(self, self.starts(count, rng), rng), self._regulator()
        y, u, target, dither = [run.reading], [], np.zeros((count, len(reach))), np.zeros(count)
        for _ in range(steps):
            new_target, new_level = rng.random((2, count)) < np.array([[self.dt / 0.8], [self.dt / 0.12]])
            target[new_target] = rng.uniform(-1.3, 1.3, (new_target.sum(), len(reach))) * reach
            dither[new_level] = rng.uniform(-1.3, 1.3, new_level.sum())
            # The regulator sees the readings where it can, so that the sensor's noise is fed back.
            seen = run.x.copy()
            seen[:, self.read] = run.x[:, self.read] if self.differenced else y[-1]
            for queued in run.queue.T:
                seen = seen + self.dt * self.rate(seen, queued)
            is_far = (np.abs(seen) > 0.9 * reach).any(axis=1)
            chase = np.clip((seen - target) @ K, -0.8, 0.8) + dither
            is_far |= np.abs(seen @ K) > 1.6
            u.append(np.clip(np.where(is_far, seen @ K + 0.3 * dither, chase), -1, 1))
            y.append(run.step(u[-1]))
        y, u = np.swapaxes(y, 0, 1), np.transpose(u)
        # An episode that has run away is over.
        kept = np.cumprod((np.abs(y[:, :-1]) < 2 * reach[self.read]).all(axis=2), axis=1) > 0
        return si.Archive(y[:, :-1][kept], u[kept], y[:, 1:][kept], dt=self.dt)

    def starts(self, count: int, rng: np.random.Generator, spread: float | None = None) -> Array:
        """Unmeasured states start within `start_spread` / 2, whatever the others' `spread`."""
        spreads = np.full(len(self.reach), self.start_spread / 2)
        spreads[self.read] = self.start_spread if spread is None else spread
        return rng.uniform(-1, 1, (count, len(self.reach))) * spreads * self.reach

    def attack(self, certificate: si.Certificate, seed: int, episodes: int = 60, seconds: float = 6.0):
        """Bang-bang agents, from any start that is accepted. Returns the true violations and the peak.

        The peak is how far the first state came, as a share of its limit.
        """
        rng, reach = np.random.default_rng([seed, 1]), np.array(self.reach)
        run = Run(
            self,
            self.starts(min(200 * episodes, 300 if certificate.predictive else 10**6), rng, spread=1.0),
            rng,
        )
        run.keep(np.flatnonzero(certificate.contains(run.reading))[:episodes])
        safety, count = si.SafetyFilter(certificate), len(run.x)
        switching, push = self.dt / rng.choice([0.1, 0.5, 2, 100], count), rng.choice([-1.0, 1.0], count)
        broken, peak = np.zeros(count, dtype=bool), 0.0
        with warnings.catch_warnings(action="ignore", category=si.BreachWarning):
            for k in range(round(seconds / self.dt)):
                push = np.where(rng.random(count) < switching, -push, push)
                u = safety.step(run.reading, push[:, None])[:, 0]
                run.step(u)
                broken |= (np.abs(run.x) > reach)[:, self.read].any(axis=1) | (np.abs(u) > 1)
                peak = max(peak, np.abs(run.x[:, 0]).max() / reach[0] * (k * self.dt > 1))
        return int(broken.sum()), peak, safety

    def share(self, certificate: si.Certificate) -> float:
        """The safe set's share of the limits."""
        x = (
            np.random.default_rng(0).uniform(-1, 1, (40_000, len(self.read)))
            * np.array(self.reach)[self.read]
        )
        return float(certificate.contains(x).mean())

    def linearised(self) -> tuple[Array, Array]:
        """A and B at rest, from the force."""
        n = len(self.reach)
        probes = 1e-6 * np.eye(n + 1)
        slopes = self.dt * self.rate(probes[:, :n], probes[:, n]).T / 1e-6
        return np.eye(n) + slopes[:, :n], slopes[:, n:]

    def _regulator(self) -> Array:
        (A, B), effort = self.linearised(), np.eye(1) * (1 + 20 * self.dt * self.lag) ** 2
        P = solve_discrete_are(A, B, np.diag(np.array(self.reach) ** -2.0), effort)
        return -np.linalg.solve(effort + B.T @ P @ B, B.T @ P @ A)[0]


class Run:
    """Copies of a rig, from these true states, with the actuator at rest."""

    def __init__(self, rig: Rig, x: Array, rng: np.random.Generator) -> None:
        self.rig, self.x, self._rng = rig, x, rng
        self._actuator = np.zeros((len(x), rig.delay + 1))
        self._noise = rig.sensor * rng.standard_normal(x.shape)
        self.reading = (x + self._noise * rig.reach)[:, rig.read]

    @property
    def queue(self) -> Array:
        """The actions that are on their way, oldest first."""
        return self._actuator[:, 1:]

    def keep(self, copies) -> None:
        for name in ("x", "_actuator", "_noise", "reading"):
            setattr(self, name, getattr(self, name)[copies])

    def step(self, u: Array) -> Array:
        rig, (kick, renewal) = self.rig, self._rng.standard_normal((2, *self.x.shape))
        force, queue = self._actuator[:, 0], np.c_[self._actuator[:, 1:], u]
        force = rig.lag * force + (1 - rig.lag) * queue[:, 0]
        self._actuator = np.c_[force, queue[:, 1:]]
        self.x = self.x + rig.dt * rig.rate(self.x, force) + rig.process * kick * rig.reach
        self._noise = rig.sensor_pole * self._noise + rig.sensor * np.sqrt(1 - rig.sensor_pole**2) * renewal
        reading = (self.x + self._noise * rig.reach)[:, rig.read]
        if rig.differenced:
            reading[:, 1] = (reading[:, 0] - self.reading[:, 0]) / rig.dt
        self.reading = reading
        return reading


CART = Rig(_cart, (1.0, 1.0))
PENDULUM = Rig(_pendulum, (0.5, 2.0))
CART_POLE = Rig(_cart_pole, (1.0, 1.5, 0.25, 1.5), dt=0.02, start_spread=0.3)
TANK = Rig(_tank, (1.0,), start_spread=0.3)
