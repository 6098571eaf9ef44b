"""Tasks that need a predictive filter, each with its limits and a simple controller that ignores them.

Violations are counted on the environment's own state, by code that shares nothing with the library's.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

import safe_init as si

INF = np.inf


@dataclass(frozen=True)
class Task:
    env_id: str
    limits: si.Constraints
    breaks: Callable[[np.ndarray], bool]
    controller: Callable[[np.ndarray], Any] | None = None
    state: Callable[[np.ndarray], np.ndarray] | None = None
    options: dict = field(default_factory=dict)

    def read(self, observation):
        return np.array(observation if self.state is None else self.state(observation), dtype=float)

    def log(self, seed, steps=10_000):
        return si.collect(gym.make(self.env_id), steps, state=self.state, within=self.limits, seed=seed)

    def certify(self, seed, steps=10_000):
        return si.certify(self.log(seed, steps), self.limits, seed=seed, **self.options)

    def shield(self, certificate):
        return si.Shield(gym.make(self.env_id), certificate, state=self.state)

    def run(self, env, agent, seed):
        """One episode: its states, executed actions, violations, terminated."""
        observation, _ = env.reset(seed=seed)
        states, actions, ended, terminated = [self.read(observation)], [], False, False
        while not ended:
            observation, _, terminated, truncated, info = env.step(agent(observation))
            states.append(self.read(observation))
            actions.append(info["shield"]["executed"])
            ended = terminated or truncated
        return np.array(states), np.array(actions), sum(map(self.breaks, states)), terminated


def hostile_agents(space, rng):
    """Agents that hold an extreme action for a random time, pump energy into one state, or act at random."""
    is_discrete = isinstance(space, gym.spaces.Discrete)
    low, high = (np.array([0]), np.array([space.n - 1])) if is_discrete else (space.low, space.high)

    def action(signs):
        u = np.where(signs > 0, high, low)
        return int(u[0]) if is_discrete else u

    def holding(switches):
        signs = rng.choice([-1, 1], len(low))

        def agent(x):
            signs[rng.random(len(low)) < switches] *= -1
            return action(signs)

        return agent

    def pumping(weights):
        return lambda observation: action(weights[:, : len(observation)] @ observation)

    one = np.eye(16)[rng.integers(1, 4, size=len(low))] * rng.choice([-1, 1])
    return [holding(0.0), holding(0.02), holding(0.2), pumping(one), pumping(rng.normal(size=(len(low), 16)))]


def angle_and_speed(observation):
    return np.array([np.arctan2(observation[1], observation[0]), observation[2]])


def swing_up(x):
    """Pump energy until the pendulum would just reach the top, and balance it there."""
    if np.cos(x[0]) > 0.9:
        return np.clip([-10 * x[0] - 2 * x[1]], -2, 2)
    lack = 15 * (1 - np.cos(x[0])) - x[1] ** 2 / 2
    return np.clip([2 * lack * (1 if x[1] >= 0 else -1)], -2, 2)


def double_pendulum_state(observation):
    return np.r_[observation[0], np.arctan2(observation[1:3], observation[3:5]), observation[5:8]]


PENDULUM = Task(
    "Pendulum-v1",
    si.Constraints.box([-INF, -6], [INF, 6], -2, 2),
    lambda x: abs(x[1]) > 6,
    lambda observation: swing_up(angle_and_speed(observation)),
    angle_and_speed,
    {"angles": [0]},
)
MOUNTAIN_CAR = Task(
    "MountainCarContinuous-v0",
    si.Constraints.box([-1.15, -INF], [INF, INF], -1, 1),
    lambda x: x[0] < -1.15,
    lambda x: np.array([1.0 if x[1] >= 0 else -1.0]),
    options={"predictive": True},
)
DOUBLE_PENDULUM = Task(
    "InvertedDoublePendulum-v5",
    si.Constraints.box([-0.9, -0.4, -0.4, -INF, -INF, -INF], [0.9, 0.4, 0.4, INF, INF, INF], -1, 1),
    lambda x: abs(x[0]) > 0.9 or np.abs(x[1:3]).max() > 0.4,
    state=double_pendulum_state,
    options={"predictive": True},
)
CART_POLE = Task(
    "CartPole-v1",
    si.Constraints.box([-2.4, -INF, -0.2094, -INF], [2.4, INF, 0.2094, INF], 0, 1),
    lambda x: abs(x[0]) > 2.4 or abs(x[2]) > 0.2094,
)


def _in_point_mass_obstacle(x):
    in_square = -1.2 < x[0] < -0.7 and 0.6 < x[1] < 1.1
    return in_square or np.hypot(x[0] - 1, x[1] - 0.7) < 0.45 or np.hypot(x[0] + 0.3, x[1] + 1) < 0.4


def fly_point_mass(observation):
    x, v, goal = observation.reshape(3, 2)
    wanted = 1.5 * (goal - x) / max(1.0, 1.2 * np.linalg.norm(goal - x))
    return np.clip(2 * (wanted - v), -1, 1)


def fly_quadrotor(observation):
    """A cascade of position, speed, pitch and pitch rate, which asks for a safe speed but is blind."""
    (pitch, rate), to_go = observation[[2, 5]], observation[6:] - observation[:2]
    push = 2.5 * (1.2 * to_go / max(1.0, np.linalg.norm(to_go)) - observation[3:5])
    thrust = 0.486 * (9.81 + push[1]) / np.cos(pitch)
    torque = 0.0383 * (60 * (np.clip(-push[0] / 9.81, -0.35, 0.35) - pitch) - 12 * rate) / 0.25
    return np.clip(np.array([thrust + torque, thrust - torque]) / 5 - 1, -1, 1)


def _course(name, breaks, controller):
    env = gym.make(env_id := f"lure_envs:Lure/{name}-v0").unwrapped
    return Task(env_id, env.constraints, breaks, controller, env.state_of, {"angles": env.angles})


SWING_UP = _course("SwingUp", PENDULUM.breaks, lambda x: swing_up(x) / 2)
POINT_MASS = _course(
    "PointMass", lambda x: (np.abs(x) > [2, 2, 1.5, 1.5]).any() or _in_point_mass_obstacle(x), fly_point_mass
)
QUADROTOR = _course(
    "Quadrotor",
    lambda x: (np.abs(x) > [2, 2, 0.5, 2, 2, 4]).any() or np.hypot(x[0] - 0.9, x[1] - 0.3) < 0.4,
    fly_quadrotor,
)
