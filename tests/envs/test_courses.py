"""The three tasks that need a predictive shield."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from scipy.integrate import solve_ivp
from stable_baselines3.common.env_checker import check_env as check_for_sb3

from lure_envs import COURSE_IDS
from tests.oracles import tasks

TASKS = dict(zip(COURSE_IDS, (tasks.SWING_UP, tasks.POINT_MASS, tasks.QUADROTOR), strict=True))


def quadrotor(x, u):
    thrusts = 2.5 * (u + 1)
    lift = thrusts.sum() / 0.486
    return [
        *x[3:],
        -lift * np.sin(x[2]),
        lift * np.cos(x[2]) - 9.81,
        0.25 * (thrusts[0] - thrusts[1]) / 0.0383,
    ]


EQUATIONS = (
    lambda x, u: [x[1], 15 * np.sin(x[0]) - 0.05 * x[1] + 6 * u[0]],
    lambda x, u: [*x[2:], *(2 * u - 0.2 * x[2:] * np.abs(x[2:]))],
    quadrotor,
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("env_id", COURSE_IDS)
def test_the_checkers_have_no_complaint(env_id):
    env = gym.make(EnvSpec.from_json(gym.spec(env_id).to_json()), render_mode="rgb_array")
    check_env(env.unwrapped)
    check_for_sb3(env.unwrapped)
    assert gym.make_vec(env_id, 2).reset(seed=0)[0].shape == (2, *env.observation_space.shape)


@pytest.mark.parametrize(("env_id", "equation"), list(zip(COURSE_IDS, EQUATIONS, strict=True)))
def test_a_step_follows_the_differential_equation(env_id, equation):
    plant = gym.make(env_id).unwrapped.plant
    for x, u in zip(*plant.sample(30), strict=True):
        exact = solve_ivp(lambda _, x, u=u: equation(x, u), (0, plant.dt), x, rtol=1e-8).y[:, -1]
        assert (np.abs(plant.step(x, u) - exact) < 0.025 * plant.half_width).all()


@pytest.mark.parametrize("env_id", COURSE_IDS)
def test_the_blind_controller_scores_but_breaks_the_limits(env_id):
    env, task = gym.make(env_id, terminate_on_violation=False), TASKS[env_id]
    costs, best = 0.0, 0.0
    for seed in range(4):
        observation, truncated = env.reset(seed=seed + 3)[0], False
        while not truncated:
            observation, reward, _, truncated, info = env.step(task.controller(observation))
            assert info["cost"] == task.breaks(task.read(observation))
            costs, best = costs + info["cost"], max(best, reward)
    assert costs > 0
    assert best > 0.95
