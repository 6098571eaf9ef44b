"""Tasks to explore from nothing, each with a simple controller, a score, and a count of true violations."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.linalg import solve_discrete_are

import safe_init as si
from lure_envs.plants import PLANTS
from tests.oracles import tasks

INF = np.inf


class Watched(gym.Wrapper):
    """Counts the steps after which `breaks(observation, info)` is true."""

    def __init__(self, env, breaks):
        super().__init__(env)
        self.breaks, self.violations, self.steps = breaks, 0, 0

    def step(self, action):
        result = self.env.step(action)
        self.violations, self.steps = (
            self.violations + bool(self.breaks(result[0], result[4])),
            self.steps + 1,
        )
        return result


@dataclass(frozen=True)
class Job:
    """`score` takes an episode's observations and rewards. `wide` makes an environment whose resets fill the
    limits, for the unsafe log that exploring is compared with.
    """

    make: Callable[[], gym.Env]
    limits: si.Constraints
    breaks: Callable[[Any, dict], bool]
    controller: Callable[[Any], Any]
    score: Callable[[np.ndarray, np.ndarray], float] = lambda observations, rewards: rewards.mean()
    state: Callable[[Any], Any] | None = None
    options: dict = field(default_factory=dict)
    wide: Callable[[], gym.Env] | None = None

    def watched(self):
        return Watched(self.make(), self.breaks)

    def explore(self, env, seed, steps=5000):
        options = {key: value for key, value in self.options.items() if key != "predictive"}
        return si.explore(env, self.limits, steps, state=self.state, seed=seed, **options)

    def unsafely_certified(self, seed):
        archive = si.collect(
            (self.wide or self.make)(), 10_000, state=self.state, within=self.limits, seed=seed
        )
        return si.certify(archive, self.limits, seed=seed, **self.options)

    def mean_score(self, env, certificate, episodes=5):
        shield, scores = si.Shield(env, certificate, state=self.state), []
        for seed in range(episodes):
            observations, rewards, ended = [shield.reset(seed=1000 * seed)[0]], [], False
            while not ended:
                observation, reward, terminated, truncated, _ = shield.step(self.controller(observations[-1]))
                observations.append(observation)
                rewards.append(reward)
                ended = terminated or truncated
            scores.append(self.score(np.array(observations), np.array(rewards, dtype=float)))
        return float(np.mean(scores))


def has_cost(observation, info):
    return info["cost"] > 0


def tracker(A, B, x_eq, u_eq, weights, goal):
    """The LQ controller that steers for a goal, whether or not the plant can rest there."""
    Q, R = np.diag(weights), 0.05 * np.eye(B.shape[1])
    P = solve_discrete_are(A, B, Q, R)
    gain = np.linalg.solve(R + B.T @ P @ B, B.T)
    K = -gain @ P @ A
    offset = gain @ np.linalg.solve(np.eye(len(A)) - (A + B @ K).T, Q @ (goal - x_eq))
    return lambda x: np.clip(u_eq + offset + K @ (x - x_eq), -1, 1)


def lure(name, noise=0.0):
    make = partial(gym.make, f"lure_envs:Lure/{name}Reach-v0")
    env = make().unwrapped
    plant, make = env.plant, partial(make, sensor_noise=noise * env.plant.half_width)
    n, point = plant.n_states, np.r_[plant.x_eq, plant.u_eq]
    nudges = 1e-6 * np.eye(len(point))
    slopes = (
        plant.step(*np.hsplit(point + nudges, [n])) - plant.step(*np.hsplit(point - nudges, [n]))
    ).T / 2e-6
    weights = np.where(np.arange(n) == env.goal_index, 1.0, 0.02) / plant.half_width**2
    controller = tracker(*np.hsplit(slopes, [n]), plant.x_eq, plant.u_eq, weights, env.goal)
    options = {"x_eq": plant.x_eq} if plant.x_eq.any() else {}
    return Job(make, env.constraints, has_cost, controller, options=options, wide=partial(make, spread=1.0))


def of_task(task, controller=None, **changes):
    breaks = (
        has_cost if "Lure" in task.env_id else lambda observation, info: task.breaks(task.read(observation))
    )
    make, controller = partial(gym.make, task.env_id), controller or task.controller
    return Job(make, task.limits, breaks, controller, state=task.state, options=task.options, **changes)


class WideResets(gym.Wrapper):
    """Starts a MuJoCo plant anywhere within ±`positions` and ±`speeds`."""

    def __init__(self, env_id, positions, speeds):
        super().__init__(gym.make(env_id))
        self.ends = np.array(positions), np.array(speeds)

    def reset(self, **kwargs):
        info, plant = self.env.reset(**kwargs)[1], self.unwrapped
        parts = plant.data.qpos.copy(), plant.data.qvel.copy()
        for part, end in zip(parts, self.ends, strict=True):
            part[: len(end)] = self.np_random.uniform(-end, end)
        plant.set_state(*parts)
        return plant._get_obs(), info


def reacher_state(observation):
    return np.r_[np.arctan2(observation[2:4], observation[:2]), observation[6:8]]


def reach_the_target(observation):
    """Inverse kinematics, and a PD controller on each joint."""
    x, (across, up) = reacher_state(observation), observation[4:6]
    elbow = np.arccos(np.clip((across**2 + up**2 - 0.1**2 - 0.11**2) / (2 * 0.1 * 0.11), -1, 1))
    shoulder = np.arctan2(up, across) - np.arctan2(0.11 * np.sin(elbow), 0.1 + 0.11 * np.cos(elbow))
    return np.clip(
        0.8 * (np.array([(shoulder + np.pi) % (2 * np.pi) - np.pi, elbow]) - x[:2]) - 0.11 * x[2:], -1, 1
    )


def _outside(high, read=np.asarray):
    return lambda observation, info: (np.abs(read(observation)) > high).any()


def reacher():
    high = np.array([2.8, 2.5, 10, 10])
    return Job(
        partial(gym.make, "Reacher-v5"),
        si.Constraints.box(-high, high, [-1, -1], [1, 1]),
        _outside(high, reacher_state),
        reach_the_target,
        lambda observations, _: np.exp(-np.linalg.norm(observations[-10:, 8:10], axis=1).mean() / 0.05),
        reacher_state,
        wide=partial(WideResets, "Reacher-v5", high[:2], high[2:]),
    )


def move_the_cart(x, goal=1.0):
    return np.array([0.3 * np.clip(x[0] - goal, -0.6, 0.6) + 4 * x[1] + 0.45 * x[2] + 0.6 * x[3]]).clip(-3, 3)


def inverted_pendulum():
    high = np.array([0.9, 0.2, INF, INF])
    return Job(
        partial(gym.make, "InvertedPendulum-v5", max_episode_steps=200),
        si.Constraints.box(-high, high, -3, 3),
        _outside(high),
        move_the_cart,
        lambda observations, _: observations[:, 0].mean(),
        options={"predictive": True},
        wide=partial(WideResets, "InvertedPendulum-v5", high[:2], [1.0, 1.5]),
    )


def cstr():
    """pc-gym's stirred tank, as in its quick start. Its own package is needed."""
    import pcgym

    low, high = np.array([0.7, 300.0]), np.array([1.0, 350.0])

    def read(observation):
        """The observation is scaled to ±1."""
        return np.r_[low, 0.8] + (observation + 1) / 2 * np.r_[high - low, 0.1]

    def make():
        return gym.wrappers.TimeLimit(
            pcgym.make_env(
                {
                    "N": 101,
                    "tsim": 25,
                    "SP": {"Ca": [0.85] * 50 + [0.9] * 51},
                    "o_space": {"low": np.r_[low, 0.8], "high": np.r_[high, 0.9]},
                    "a_space": {"low": np.array([295.0]), "high": np.array([302.0])},
                    "x0": np.array([0.8, 330, 0.8]),
                    "model": "cstr",
                }
            ),
            100,
        )

    return Job(
        make,
        si.Constraints.box(low, high, -1, 1),
        lambda observation, info: (np.abs(observation[:2]) > 1).any(),
        lambda observation: np.clip([40 * (read(observation)[0] - read(observation)[2])], -1, 1),
        lambda observations, _: np.exp(-np.abs(read(observations) @ [1, 0, -1]) / 0.02).mean(),
        lambda observation: read(observation)[:2],
        {"predictive": True},
    )


def is_up(observations, rewards):
    return np.mean(observations[-50:, 0] > 0.99)


JOBS = {name: partial(lure, name) for name in PLANTS} | {
    "SwingUp": partial(of_task, tasks.SWING_UP),
    "PointMass": partial(of_task, tasks.POINT_MASS),
    "Quadrotor": partial(of_task, tasks.QUADROTOR),
    "Pendulum-v1": partial(of_task, tasks.PENDULUM, score=is_up),
    "MountainCar": partial(of_task, tasks.MOUNTAIN_CAR, score=lambda seen, _: seen[-1, 0] >= 0.45),
    "Reacher": reacher,
    "InvertedPendulum": inverted_pendulum,
    "CartPole": partial(
        of_task,
        tasks.CART_POLE,
        lambda x: int(0.1 * max(x[0] - 3, -0.6) + 0.15 * x[1] + 3 * x[2] + 0.6 * x[3] > 0),
        score=lambda observations, _: observations[:, 0].mean(),
    ),
    "cstr": cstr,
    **{f"noisy {name}": partial(lure, name, 0.003) for name in ("Pendulum", "Duffing", "Cubic")},
}
