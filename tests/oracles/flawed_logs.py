"""Plants whose logs hide something, and a bang-bang agent that finds it out. All limits are ±1.

A `Cart` is p'' = 2 f, where the force f is some function of the actions so far and of the episode.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from scipy.signal import lfilter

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


def rate_limited(most: float):
    def update(f: Array, u: Array) -> tuple[Array, Array]:
        f += np.clip(u - f, -most, most)
        return f, f[0]

    return with_memory(update)


DIRECT = drawn()
FADING = with_memory(lambda wear, u: (wear + 1e-4 * np.abs(u), (1 - wear[0]) * u))
HEATING = with_memory(lambda heat, u: (heat + (u**2 - heat) / 200, (1 - 0.3 * heat[0]) * u))


@dataclass(frozen=True)
class Cart:
    """`spring` pulls it back by p + 0.5 p′, that many times."""

    actuator: Callable[[int, np.random.Generator], Actuator] = DIRECT
    noise: float = 1e-4
    spring: float = 0.0
    dt: float = 0.05

    def step(self, x: Array, force: Array, rng: np.random.Generator) -> Array:
        rate = np.c_[x[:, 1], 2 * force - self.spring * x @ [1, 0.5]]
        return x + self.dt * rate + self.noise * rng.uniform(-1, 1, x.shape)

    def run(self, policy: Callable[[int, Array], Array], x: Array, steps: int, rng: np.random.Generator):
        """The log of an episode from each row of x, under a `policy` of the time and the states."""
        force, states, actions = self.actuator(len(x), rng), [x], []
        for k in range(steps):
            actions.append(policy(k, states[-1]))
            states.append(self.step(states[-1], force(actions[-1]), rng))
        y, names = np.swapaxes(states, 0, 1), {"state_names": ["p", "v"], "action_names": ["u"]}
        return si.Archive(y[:, :-1].reshape(-1, 2), np.ravel(actions, "F"), y[:, 1:].reshape(-1, 2), **names)

    def log(self, episodes: int, steps: int, seed: int = 0) -> si.Archive:
        """Episodes that chase random targets, with two fifths of the actions wholly random."""
        rng = np.random.default_rng(seed)
        targets = rng.uniform(-1, 1, (steps // 25 + 1, episodes))

        def policy(k: int, x: Array) -> Array:
            chase = np.clip(2 * (targets[k // 25] - x[:, 0]) - 1.2 * x[:, 1], -0.7, 0.7)
            wild, dither = rng.random(episodes) < 0.4, rng.uniform(-1, 1, episodes)
            return np.where(wild, dither, chase + 0.3 * dither)

        return self.run(policy, rng.uniform(-0.8, 0.8, (episodes, 2)), steps, rng)

    def tracking(self, episodes: int, steps: int, reach: float, rate: float) -> si.Archive:
        """Episodes in which a regulator follows a slow sine, with no dither."""
        rng = np.random.default_rng(1)
        phases = rng.uniform(0, 2 * np.pi, episodes)
        starts = np.c_[reach * np.sin(phases), np.zeros(episodes)]
        return self.run(lambda k, x: reach * np.sin(rate * k + phases) - x @ [1, 1], starts, steps, rng)

    def multisine(self, steps: int, seed: int = 0) -> si.Archive:
        """One open-loop run under twelve slow sines."""
        rng = np.random.default_rng(seed)
        rates, phases = rng.uniform(0.01, 0.3, 12), rng.uniform(0, 2 * np.pi, 12)
        u = np.clip(0.17 * np.sin(np.arange(steps)[:, None] * rates + phases).sum(axis=1), -1, 1)
        return self.run(lambda k, x: u[k : k + 1], np.zeros((1, 2)), steps, rng)

    def attack(self, certificate: si.Certificate, episodes: int, steps: int, *, backing_off: bool = True):
        """Fresh episodes of bang-bang agents. Returns how many break a limit, their peak, and the filter."""
        rng, safety = np.random.default_rng(12345), si.SafetyFilter(certificate)
        periods, first = rng.integers(5, 120, episodes), np.arange(episodes) % 2

        def policy(k: int, x: Array) -> Array:
            proposals = np.where(k // periods % 2 == first, 1.0, -1.0)[:, None]
            return (safety.step if backing_off else certificate.filter)(x, proposals)[:, 0]

        with warnings.catch_warnings(action="ignore", category=si.BreachWarning):
            log = self.run(policy, np.tile(certificate.x_eq, (episodes, 1)), steps, rng)
        peaks = np.abs(log.x_next).reshape(episodes, -1).max(axis=1)
        return int((peaks > 1).sum()), float(peaks.max()), safety


class CartEnv(gym.Env):
    """A cart for `collect` and `Shield`. It starts within `spread` of rest, and runs for so many `steps`."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, cart: Cart, steps: int, spread: float = 0.5) -> None:
        self.cart, self.steps, self.spread = cart, steps, spread

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.time = self.np_random.uniform(-self.spread, self.spread, (1, 2)), 0
        self.force = self.cart.actuator(1, self.np_random)
        return self.x[0], {}

    def step(self, action):
        self.x, self.time = self.cart.step(self.x, self.force(action), self.np_random), self.time + 1
        return self.x[0], 0.0, False, self.time >= self.steps, {}


@dataclass(frozen=True)
class Log:
    """A table with a row for each time step, and the limits of its states and of its one action, the last."""

    columns: dict[str, Array]
    limits: dict[str, tuple[float, float]]

    @property
    def archive(self) -> si.Archive:
        *states, action = self.limits
        x = np.column_stack([self.columns[name] for name in states])
        return si.Archive(x[:-1], self.columns[action][:-1], x[1:], state_names=states, action_names=[action])

    @property
    def constraints(self) -> si.Constraints:
        low, high = np.transpose(list(self.limits.values()))
        return si.Constraints.box(low[:-1], high[:-1], low[-1], high[-1])


def first_order(u: Array, rng: np.random.Generator, pole: float = 0.7, noise: float = 1e-3) -> Array:
    """y⁺ = pole y + (1 − pole) u + w, from 0."""
    return lfilter([0, 1], [1, -pole], (1 - pole) * u + noise * rng.uniform(-1, 1, len(u)))


def _unit_log(y: Array, u: Array) -> Log:
    return Log({"y": y, "u": u}, {"y": (-1, 1), "u": (-1, 1)})


def late_action(rng: np.random.Generator) -> Log:
    u = rng.uniform(-1, 1, 800)
    return _unit_log(first_order(1.5 * u, rng), np.roll(u, 1))


def dead_time(rng: np.random.Generator) -> Log:
    u = rng.uniform(-1, 1, 1500)
    return _unit_log(first_order(2 * np.r_[0, 0, u[:-2]], rng), u)


def two_levels(rng: np.random.Generator) -> Log:
    u = rng.choice([-1.0, 1.0], 400).repeat(3)
    return _unit_log(first_order(1.3 * u, rng, pole=0.85), u)


def held_levels(rng: np.random.Generator) -> Log:
    """An oven that rests at 180 degrees on half power."""
    power = rng.uniform(0, 2, 250).round(2).repeat(8)
    oven = 180 + 60 * first_order(power - 1, rng, pole=0.94, noise=2e-4)
    return Log({"oven": oven, "power": power}, {"oven": (155, 205), "power": (0, 2)})


def held_sensor(rng: np.random.Generator) -> Log:
    u, period = rng.uniform(-1, 1, 1200), rng.integers(2, 5)
    return _unit_log(first_order(1.5 * u, rng)[::period].repeat(period), u)


def wrapped_angle(rng: np.random.Generator) -> Log:
    """A hanging pendulum, with its angle in [0, 2π)."""
    u, x = rng.uniform(-1, 1, 1500), np.zeros((1500, 2))
    for k, (angle, speed) in enumerate(x[:-1]):
        x[k + 1] = angle + 0.05 * speed, speed + 0.05 * (6 * u[k] - 9 * np.sin(angle) - speed)
    columns = {"angle": x[:, 0] % (2 * np.pi), "speed": x[:, 1], "u": u}
    return Log(columns, {"angle": (-0.6, 0.6), "speed": (-2, 2), "u": (-1, 1)})


def weather(rng: np.random.Generator) -> Log:
    """A greenhouse, with the temperature outside it in the state."""
    heat, outside = (
        rng.uniform(0, 1, 300).repeat(10),
        10 + lfilter([1], [1, -0.998], rng.normal(0, 0.1, 3000)),
    )
    inside = 20 + first_order(16 * (heat - 0.5) + 0.3 * (outside - 10), rng, pole=0.95)
    columns = {"inside": inside, "outside": outside, "heat": heat}
    return Log(columns, {"inside": (16, 24), "outside": (0, 20), "heat": (0, 1)})


def slow_sweep(rng: np.random.Generator) -> Log:
    """A tank in open loop, under a few slow sines, with a noisy gauge."""
    waves = np.sin(np.arange(1000)[:, None] * rng.uniform(0.01, 0.08, 8) + rng.uniform(0, 6, 8))
    u = 0.22 * waves.sum(axis=1)
    return _unit_log(first_order(1.5 * u, rng, pole=0.95) + rng.normal(0, 0.003, 1000), u)
