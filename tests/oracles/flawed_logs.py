"""Plants whose logs hide something, and a bang-bang agent that finds it out. All limits are ±1.

A `Cart` is p'' = 2 f, where the force f is some function of the actions so far and of the episode.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import safe_init as si
from safe_init._util.arrays import Array

CART_LIMITS = si.Constraints.box([-1, -1], [1, 1], -1, 1)
Actuator = Callable[[Array], Array]
"""From this step's actions, one for each episode, to the forces. It may remember earlier calls."""


def drawn(gain: float = 0.0, offset: float = 0.0) -> Callable[[int, np.random.Generator], Actuator]:
    """A gain and an offset that are drawn at each reset, within these bounds."""

    def start(episodes: int, rng: np.random.Generator) -> Actuator:
        gains, offsets = rng.uniform(-1, 1, (2, episodes))
        return lambda u: (1 + gain * gains) * u + offset * offsets

    return start


def with_memory(update: Callable[[Array, Array], tuple[Array, Array]], size: int = 1):
    """An actuator whose `update` takes its hidden state and an action to the next such state and a force."""

    def start(episodes: int, rng: np.random.Generator) -> Actuator:
        hidden = np.zeros((size, episodes))

        def force(u: Array) -> Array:
            after, f = update(hidden.copy(), u)
            hidden[:] = after
            return f

        return force

    return start


def delayed(steps: int):
    return with_memory(lambda queue, u: (np.vstack([queue[1:], u]), queue[0]), steps)


def lagging(pole: float):
    return with_memory(lambda f, u: (pole * f + (1 - pole) * u, pole * f[0] + (1 - pole) * u))


DIRECT = drawn()
FADING = with_memory(lambda wear, u: (wear + 1e-4 * np.abs(u), (1 - wear[0]) * u))
HEATING = with_memory(lambda heat, u: (heat + (u**2 - heat) / 200, (1 - 0.3 * heat[0]) * u))


@dataclass(frozen=True)
class Cart:
    actuator: Callable[[int, np.random.Generator], Actuator] = DIRECT
    noise: float = 1e-4
    dt: float = 0.05

    def step(self, x: Array, force: Array, rng: np.random.Generator) -> Array:
        return x + self.dt * np.c_[x[:, 1], 2 * force] + self.noise * rng.uniform(-1, 1, x.shape)

    def log(self, episodes: int, steps: int, seed: int = 0, sensor: float = 0.0) -> si.Archive:
        """Episodes that chase random targets, with a third of the actions wholly random."""
        rng = np.random.default_rng(seed)
        force, x = self.actuator(episodes, rng), [rng.uniform(-0.8, 0.8, (episodes, 2))]
        u = np.zeros((steps, episodes))
        for k in range(steps):
            if k % 25 == 0:
                target = rng.uniform(-1, 1, episodes)
            chase = np.clip(2 * (target - x[-1][:, 0]) - 1.2 * x[-1][:, 1], -0.7, 0.7)
            wild, dither = rng.random(episodes) < 0.4, rng.uniform(-1, 1, episodes)
            u[k] = np.where(wild, dither, chase + 0.3 * dither)
            x.append(self.step(x[-1], force(u[k]), rng))
        y = np.swapaxes(x, 0, 1) + sensor * rng.standard_normal((episodes, steps + 1, 2))
        return si.Archive(
            y[:, :-1].reshape(-1, 2),
            u.T.ravel(),
            y[:, 1:].reshape(-1, 2),
            state_names=["p", "v"],
            action_names=["u"],
        )

    def broken_episodes(self, certificate: si.Certificate, episodes: int = 200, steps: int = 150) -> int:
        """How many fresh episodes break a limit, with no help from a filter that backs off."""
        rng = np.random.default_rng(12345)
        force, x = self.actuator(episodes, rng), np.tile(certificate.x_eq, (episodes, 1))
        periods, broken = rng.integers(5, 70, episodes), np.zeros(episodes, dtype=bool)
        for k in range(steps):
            proposals = np.where(k // periods % 2 == np.arange(episodes) % 2, 1.0, -1.0)
            x = self.step(x, force(certificate.filter(x, proposals[:, None])[:, 0]), rng)
            broken |= (np.abs(x) > 1).any(axis=1)
            x[broken] = certificate.x_eq
        return int(broken.sum())
